#include "io/zip.h"
#include "io/limits.h"

void sp_zip_clear(SpRuntime *rt, SpZip *zip) {
  sp_names_release(rt, zip->names);
  sp_free(rt, zip->members);
}

#ifndef SP_HAVE_MINIZIP

bool sp_zip_read(SpRuntime *rt, SpSource *source, SpZip *zip) {
  (void)source;
  *zip = (SpZip){0};
  return sp_fail_missing(rt, ".npz and zipped PyTorch", SP_NEEDS_MINIZIP);
}

#else

#include <minizip/unzip.h>

#define MAX_NAME 65535
#define MAX_INFLATION 1032 /* what deflate can reach at best */
#define SPARE_MEMBERS 16   /* that hold no tensor */
#define ENCRYPTED_FLAG 1

/* What minizip has in place of a file. */
typedef struct {
  SpRuntime *rt;
  SpScanner scanner;
  bool failed; /* and the runtime has the reason */
} Stream;

static void *open_stream(void *stream, const void *name, int mode) {
  (void)name, (void)mode;
  return stream;
}

/* minizip takes zeros for what lies past the end, so a short read has to be a failure. */
static uLong read_stream(void *opaque, void *file, void *bytes, uLong count) {
  (void)opaque;
  Stream *stream = file;
  stream->failed = stream->failed || !sp_scan(stream->rt, &stream->scanner, bytes, (int64_t)count);
  return stream->failed ? 0 : count;
}

static ZPOS64_T tell_stream(void *opaque, void *file) {
  (void)opaque;
  return (ZPOS64_T)((Stream *)file)->scanner.position;
}

static long seek_stream(void *opaque, void *file, ZPOS64_T offset, int origin) {
  (void)opaque;
  Stream *stream = file;
  int64_t size = stream->scanner.source->size;
  offset += (ZPOS64_T)(origin == ZLIB_FILEFUNC_SEEK_END   ? size
                       : origin == ZLIB_FILEFUNC_SEEK_CUR ? stream->scanner.position
                                                          : 0);
  if (offset > (ZPOS64_T)size) return -1;
  stream->scanner.position = (int64_t)offset;
  return 0;
}

static int has_failed(void *opaque, void *file) {
  (void)opaque;
  return ((Stream *)file)->failed;
}

static zlib_filefunc64_def functions_of(Stream *stream) {
  return (zlib_filefunc64_def){open_stream, read_stream, NULL,       tell_stream,
                               seek_stream, has_failed,  has_failed, stream};
}

static bool check_read(const Stream *stream, int status) {
  return !stream->failed &&
         (status == UNZ_OK || sp_fail(stream->rt, "corrupt: the zip archive's directory is damaged"));
}

static bool read_field(Stream *stream, uint64_t at, int width, uint64_t *value) {
  char bytes[8];
  stream->scanner.position = at > INT64_MAX ? -1 : (int64_t)at;
  if (!sp_scan(stream->rt, &stream->scanner, bytes, width)) return false;
  *value = sp_little_endian(bytes, width);
  return true;
}

typedef struct {
  uint64_t size, stored_size, offset;
} Extent;

/* The minizip that Debian ships overlooks zip64's wide fields, which every archive past 4 GiB has. So a
 * member's extent is read from its record in the directory, at `record`. */
static bool read_extent(Stream *stream, uint64_t record, const unz_file_info64 *info, Extent *extent) {
  enum { SIZE_AT = 24, STORED_SIZE_AT = 20, OFFSET_AT = 42, NAME_AT = 46, ZIP64_TAG = 1 };
  uint64_t at = record + NAME_AT + info->size_filename, end = at + info->size_file_extra, tag = 0;
  for (; at + 4 <= end; at += 4 + (tag >> 16)) {
    if (!read_field(stream, at, 4, &tag)) return false;
    if ((tag & 0xFFFF) == ZIP64_TAG) break;
  }
  at += 4;
  uint64_t *fields[] = {&extent->size, &extent->stored_size, &extent->offset};
  const int places[] = {SIZE_AT, STORED_SIZE_AT, OFFSET_AT};
  for (int i = 0; i < 3; i++) {
    if (!read_field(stream, record + places[i], 4, fields[i])) return false;
    if (*fields[i] != UINT32_MAX || at + 8 > end) continue;
    if (!read_field(stream, at, 8, fields[i])) return false;
    at += 8;
  }
  return true;
}

/* Moves `*offset` from a member's own header to its data. */
static bool skip_header(Stream *stream, uint64_t *offset) {
  enum { SIGNATURE = 0x04034B50, LENGTHS_AT = 26, NAME_AT = 30 };
  uint64_t signature = 0, lengths = 0;
  if (!read_field(stream, *offset, 4, &signature) || !check_read(stream, signature != SIGNATURE) ||
      !read_field(stream, *offset + LENGTHS_AT, 4, &lengths))
    return false;
  *offset += NAME_AT + (lengths & 0xFFFF) + (lengths >> 16);
  return true;
}

static bool locate_member(Stream *stream, unzFile archive, const unz_file_info64 *info, SpZipMember *member) {
  SpRuntime *rt = stream->rt;
  if (info->flag & ENCRYPTED_FLAG) return sp_fail(rt, "it is encrypted");
  if (info->compression_method != 0 && info->compression_method != Z_DEFLATED)
    return sp_fail(rt, "compression method %lu is not supported (stored and deflated are)",
                   info->compression_method);
  Extent extent;
  if (!read_extent(stream, unzGetOffset64(archive), info, &extent) || !skip_header(stream, &extent.offset))
    return false;
  uint64_t size = (uint64_t)stream->scanner.source->size;
  member->deflated = info->compression_method == Z_DEFLATED;
  if (extent.offset > size || extent.stored_size > size - extent.offset ||
      (!member->deflated && extent.stored_size != extent.size))
    return sp_fail(rt, "corrupt: its size does not fit the archive");
  if (extent.size / MAX_INFLATION > extent.stored_size)
    return sp_fail(rt, "%" PRIu64 " bytes from %" PRIu64 " are past the limit of inflation, which is %d to 1",
                   extent.size, extent.stored_size, MAX_INFLATION);
  member->offset = (int64_t)extent.offset;
  member->stored_size = (int64_t)extent.stored_size;
  member->size = (int64_t)extent.size;
  member->checksum = (uint32_t)info->crc;
  return true;
}

static bool list_members(Stream *stream, unzFile archive, char *name, SpZip *zip) {
  SpRuntime *rt = stream->rt;
  unz_global_info64 global;
  if (!check_read(stream, unzGetGlobalInfo64(archive, &global))) return false;
  if (global.number_entry > SP_MAX_ENTRIES + SPARE_MEMBERS)
    return sp_check_max_entries(rt,
                                global.number_entry > INT64_MAX ? INT64_MAX : (int64_t)global.number_entry);
  /* Asking for the comment fails if the archive is cut short within it. */
  if (!check_read(stream, unzGetGlobalComment(archive, name, MAX_NAME) < 0) ||
      !sp_source_read(rt, zip->source, zip->source->size - (int64_t)sizeof zip->tail, zip->tail,
                      sizeof zip->tail))
    return false;
  /* Some writers, minizip among them, let the count stop at its 16-bit maximum. */
  int64_t listed = (int64_t)global.number_entry;
  for (; zip->count < listed || listed == UINT16_MAX; zip->count++) {
    int status = zip->count ? unzGoToNextFile(archive) : unzGoToFirstFile(archive);
    if (status != UNZ_OK && zip->count >= listed)
      return !stream->failed || stream->scanner.position == zip->source->size;
    unz_file_info64 info;
    if (!sp_check_max_entries(rt, zip->count - SPARE_MEMBERS) || !check_read(stream, status) ||
        !check_read(stream, unzGetCurrentFileInfo64(archive, &info, name, MAX_NAME, NULL, 0, NULL, 0)))
      return false;
    SpZipMember *members = sp_grow(rt, zip->members, zip->count + 1, sizeof *members);
    if (!members) return false;
    zip->members = members;
    SpString member = {name, info.size_filename};
    if (!sp_names_add(rt, zip->names, member)) return false;
    if (!locate_member(stream, archive, &info, &members[zip->count]))
      return sp_context(rt, "member %s", sp_quote(member).text);
  }
  return true;
}

bool sp_zip_read(SpRuntime *rt, SpSource *source, SpZip *zip) {
  *zip = (SpZip){.source = source, .names = sp_names_new(rt)};
  if (!zip->names) return false;
  Stream stream = {.rt = rt, .scanner = {.source = source}};
  zlib_filefunc64_def functions = functions_of(&stream);
  unzFile archive = unzOpen2_64("", &functions);
  if (!archive) {
    /* minizip takes an end record at offset 0 for none. */
    static const char empty[22] = "PK\5\6";
    char bytes[sizeof empty];
    if (stream.failed) return false;
    if (source->size == sizeof empty && sp_source_read(rt, source, 0, bytes, sizeof bytes) &&
        !memcmp(bytes, empty, sizeof empty))
      return true;
    return sp_fail(
        rt, "cut short or corrupt: the directory that ends a zip archive is missing after %" PRId64 " bytes",
        source->size);
  }
  char *name = sp_alloc(rt, MAX_NAME + 1, 1);
  bool listed = name && list_members(&stream, archive, name, zip);
  sp_free(rt, name);
  unzClose(archive);
  return listed;
}

#endif
