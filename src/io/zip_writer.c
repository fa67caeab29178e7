/* Zip archives of stored members. They are written by hand because minizip copies a byte at a time, which
 * halves the speed of a save, and miscounts past 65,535 members; and libzip takes data only when it closes.
 */
#include "io/zip.h"

#ifdef SP_HAVE_MINIZIP

#include <zlib.h>

enum {
  MEMBER_HEADER = 0x04034B50,
  MEMBER_RECORD = 0x02014B50,
  WIDE_END = 0x06064B50,
  WIDE_END_LOCATOR = 0x07064B50,
  END = 0x06054B50,
};

#define PLAIN_VERSION 20
#define WIDE_VERSION 45 /* zip64, which has 64-bit fields */
#define MADE_ON_UNIX (3 << 8 | WIDE_VERSION)
#define UTF8_FLAG (1 << 11)
#define FIRST_DAY_OF_1980 (1 << 5 | 1)
#define PLAIN_FILE_MODE (0100644UL << 16)
#define WIDE_TAG 1
#define PADDING_TAG ('F' | 'B' << 8) /* as in PyTorch's own files */
#define STEP ((int64_t)1 << 18)      /* so that bytes are still in the cache when they are written */

struct SpZipWriter {
  SpRuntime *rt;
  SpSink *sink;
  SpText header, directory;
  int64_t count;
  /* Of the member that is being written: */
  SpText name;
  int64_t offset, start; /* of its header, and of its data */
  int alignment;
  bool is_wide;
  uint32_t checksum;
};

static void put(SpText *text, int width, uint64_t value) {
  char bytes[8];
  for (int i = 0; i < width; i++) bytes[i] = (char)(value >> 8 * i & 0xFF);
  sp_append(text, (SpString){bytes, (size_t)width});
}

/* A narrow field is all ones where a wide one has the value. */
static void put_narrow(SpText *text, int width, int64_t value, bool is_wide) {
  put(text, width, is_wide ? UINT64_MAX : (uint64_t)value);
}

/* The fields that a member's header and its record in the directory share. */
static void put_shared(SpText *text, const SpZipWriter *writer, int64_t size, bool is_wide,
                       int extra_length) {
  put(text, 2, is_wide ? WIDE_VERSION : PLAIN_VERSION);
  put(text, 2, UTF8_FLAG);
  put(text, 4, 0); /* stored, at midnight */
  put(text, 2, FIRST_DAY_OF_1980);
  put(text, 4, writer->checksum);
  for (int i = 0; i < 2; i++) put_narrow(text, 4, size, is_wide);
  put(text, 2, writer->name.length);
  put(text, 2, (uint64_t)extra_length);
}

static void put_wide_field(SpText *text, int count, const int64_t *values) {
  put(text, 2, WIDE_TAG);
  put(text, 2, 8 * (uint64_t)count);
  for (int i = 0; i < count; i++) put(text, 8, (uint64_t)values[i]);
}

/* It is written before the data, and again once their size and checksum are known. */
static bool write_header(SpZipWriter *writer, int64_t size) {
  enum { FIXED_SIZE = 30, WIDE_FIELD_SIZE = 20, FIELD_HEADER_SIZE = 4 };
  SpText *text = &writer->header;
  int alignment = writer->alignment;
  int extra = (writer->is_wide ? WIDE_FIELD_SIZE : 0) + (alignment > 1 ? FIELD_HEADER_SIZE : 0);
  int64_t end = writer->offset + FIXED_SIZE + (int64_t)writer->name.length + extra;
  int padding = (int)((alignment - end % alignment) % alignment);
  writer->start = end + padding;
  text->length = 0;
  put(text, 4, MEMBER_HEADER);
  put_shared(text, writer, size, writer->is_wide, extra + padding);
  sp_append(text, (SpString){writer->name.bytes, writer->name.length});
  if (writer->is_wide) put_wide_field(text, 2, (const int64_t[]){size, size});
  if (alignment > 1) put(text, 4, PADDING_TAG | (uint64_t)padding << 16);
  for (int i = 0; i < padding; i++) put(text, 1, 0);
  return !text->failed &&
         sp_sink_write(writer->rt, writer->sink, writer->offset, text->bytes, (int64_t)text->length);
}

static bool end_member(SpZipWriter *writer) {
  enum { WIDE_FIELD_SIZE = 28 };
  if (writer->count == 0) return true;
  SpText *text = &writer->directory;
  int64_t size = writer->sink->size - writer->start;
  bool is_wide = writer->is_wide || writer->offset >= UINT32_MAX;
  put(text, 4, MEMBER_RECORD);
  put(text, 2, MADE_ON_UNIX);
  put_shared(text, writer, size, is_wide, is_wide ? WIDE_FIELD_SIZE : 0);
  put(text, 6, 0); /* no comment, the first disk, not text */
  put(text, 4, PLAIN_FILE_MODE);
  put_narrow(text, 4, writer->offset, is_wide);
  sp_append(text, (SpString){writer->name.bytes, writer->name.length});
  if (is_wide) put_wide_field(text, 3, (const int64_t[]){size, size, writer->offset});
  return !text->failed && write_header(writer, size);
}

SpZipWriter *sp_zip_writer_new(SpRuntime *rt, SpSink *sink) {
  SpZipWriter *writer = sp_alloc(rt, 1, sizeof *writer);
  if (writer)
    *writer = (SpZipWriter){.rt = rt, .sink = sink, .header.rt = rt, .directory.rt = rt, .name.rt = rt};
  return writer;
}

bool sp_zip_begin_member(SpZipWriter *writer, const char *name, int64_t size, int alignment) {
  if (!end_member(writer)) return false;
  writer->count++;
  writer->name.length = 0;
  sp_append(&writer->name, sp_string(name));
  writer->offset = writer->sink->size;
  writer->alignment = alignment;
  writer->is_wide = size > INT32_MAX;
  writer->checksum = 0;
  return !writer->name.failed && write_header(writer, 0);
}

bool sp_zip_append(SpRuntime *rt, void *writer, const char *bytes, int64_t count) {
  SpZipWriter *self = writer;
  for (int64_t at = 0; at < count; at += STEP) {
    int64_t length = sp_min(STEP, count - at);
    self->checksum = (uint32_t)crc32(self->checksum, (const Bytef *)bytes + at, (uInt)length);
    if (!sp_sink_write(rt, self->sink, self->sink->size, bytes + at, length)) return false;
  }
  return true;
}

static void put_wide_end(SpText *text, int64_t count, int64_t offset) {
  enum { REST_OF_RECORD = 44 };
  uint64_t size = text->length;
  put(text, 4, WIDE_END);
  put(text, 8, REST_OF_RECORD);
  put(text, 2, MADE_ON_UNIX);
  put(text, 2, WIDE_VERSION);
  put(text, 8, 0); /* on the first disk, as the directory is */
  for (int i = 0; i < 2; i++) put(text, 8, (uint64_t)count);
  put(text, 8, size);
  put(text, 8, (uint64_t)offset);
  put(text, 4, WIDE_END_LOCATOR);
  put(text, 4, 0);
  put(text, 8, (uint64_t)offset + size);
  put(text, 4, 1); /* disk in all */
}

bool sp_zip_finish(SpZipWriter *writer, const char *comment) {
  if (!end_member(writer)) return false;
  SpText *text = &writer->directory;
  SpString remark = sp_string(comment ? comment : "");
  int64_t offset = writer->sink->size, size = (int64_t)text->length;
  bool is_wide = writer->count >= UINT16_MAX || offset + size >= UINT32_MAX;
  if (is_wide) put_wide_end(text, writer->count, offset);
  put(text, 4, END);
  put(text, 4, 0); /* on the first disk, as the directory is */
  for (int i = 0; i < 2; i++) put_narrow(text, 2, writer->count, is_wide);
  put_narrow(text, 4, size, is_wide);
  put_narrow(text, 4, offset, is_wide);
  put(text, 2, remark.length);
  sp_append(text, remark);
  return !text->failed && sp_sink_write(writer->rt, writer->sink, offset, text->bytes, (int64_t)text->length);
}

void sp_zip_writer_free(SpRuntime *rt, SpZipWriter *writer) {
  if (!writer) return;
  sp_free(rt, writer->header.bytes);
  sp_free(rt, writer->directory.bytes);
  sp_free(rt, writer->name.bytes);
  sp_free(rt, writer);
}

#endif
