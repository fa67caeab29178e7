/* Zip archives. They are read through minizip: libzip tells no member's offset, which mapping needs. */
#ifndef SP_IO_ZIP_H
#define SP_IO_ZIP_H

#include "io/sink.h"
#include "io/source.h"

typedef struct {
  int64_t offset, stored_size; /* where its data lies in the archive */
  int64_t size;                /* once inflated */
  uint32_t checksum;           /* CRC-32 */
  bool deflated;
} SpZipMember;

typedef struct {
  SpSource *source; /* borrowed */
  int64_t count;
  SpNames *names;
  SpZipMember *members;
  char tail[22]; /* its last bytes, which even an empty one has */
} SpZip;

static inline bool sp_is_zip(SpString head) {
  return sp_starts_with(head, "PK\3\4") || sp_starts_with(head, "PK\5\6");
}

/* Whether it ends in this comment, of at most 20 bytes. minizip overlooks the comment of a zip64 archive. */
static inline bool sp_zip_has_comment(const SpZip *zip, const char *comment) {
  size_t length = strlen(comment);
  const char *start = zip->tail + sizeof zip->tail - length;
  return sp_little_endian(start - 2, 2) == length && memcmp(start, comment, length) == 0;
}

/* Lists an archive's members. Clear `zip` afterwards, whether this failed or not. */
bool sp_zip_read(SpRuntime *rt, SpSource *source, SpZip *zip);
void sp_zip_clear(SpRuntime *rt, SpZip *zip);

#ifdef SP_HAVE_MINIZIP

/* Writes stored members, with a fixed date so that equal contents give equal bytes. */
typedef struct SpZipWriter SpZipWriter;

/* NULL on failure. The sink must outlast it. */
SpZipWriter *sp_zip_writer_new(SpRuntime *rt, SpSink *sink);

/* Ends the member before, and starts one of about `size` bytes. Its data starts at a multiple of `alignment`.
 */
bool sp_zip_begin_member(SpZipWriter *writer, const char *name, int64_t size, int alignment);

/* An SpTakeBytes, whose context is the writer. */
bool sp_zip_append(SpRuntime *rt, void *writer, const char *bytes, int64_t count);

/* `comment` may be NULL. */
bool sp_zip_finish(SpZipWriter *writer, const char *comment);

/* Takes NULL too. */
void sp_zip_writer_free(SpRuntime *rt, SpZipWriter *writer);

#endif
#endif
