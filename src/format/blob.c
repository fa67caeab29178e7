#include "format/blob.h"

#include <errno.h>

enum { BAD_STREAM = SP_FILE_ENDED - 1, BAD_CHECKSUM = SP_FILE_ENDED - 2 };

#ifdef SP_HAVE_MINIZIP
#include <zlib.h>

#define STEP ((int64_t)1 << 18) /* so that bytes are still in the cache when they are summed */

typedef struct {
  const SpBlob *blob;
  int64_t consumed;
  z_stream inflater;
  unsigned char input[1 << 14];
} Stream;

static int next_bytes(Stream *stream, char *bytes, int64_t count) {
  const SpBlob *blob = stream->blob;
  if (!blob->deflated) {
    stream->consumed += count;
    return sp_source_fetch(blob->source, blob->offset + stream->consumed - count, bytes, count);
  }
  z_stream *inflater = &stream->inflater;
  inflater->next_out = (Bytef *)bytes;
  inflater->avail_out = (uInt)count;
  while (inflater->avail_out > 0) {
    if (inflater->avail_in == 0) {
      int64_t length = sp_min(sizeof stream->input, blob->stored_size - stream->consumed);
      int error = sp_source_fetch(blob->source, blob->offset + stream->consumed, stream->input, length);
      if (error) return error;
      stream->consumed += length;
      inflater->next_in = stream->input;
      inflater->avail_in = (uInt)length;
    }
    int status = inflate(inflater, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) return ENOMEM;
    if (status != Z_OK && (status != Z_STREAM_END || inflater->avail_out > 0)) return BAD_STREAM;
  }
  return 0;
}

static int fetch_in_sequence(const SpBlob *blob, int64_t start, char *bytes, int64_t count) {
  Stream stream = {.blob = blob};
  if (blob->deflated && inflateInit2(&stream.inflater, -MAX_WBITS) != Z_OK) return ENOMEM;
  char passed[4096];
  uLong checksum = 0;
  int error = 0;
  for (int64_t at = 0, length = 0; !error && at < start + count; at += length) {
    char *into = at < start ? passed : bytes + (at - start);
    length = at < start ? sp_min(sizeof passed, start - at) : sp_min(STEP, start + count - at);
    error = sp_is_abandoned() ? ECANCELED : next_bytes(&stream, into, length);
    if (!error) checksum = crc32(checksum, (const Bytef *)into, (uInt)length);
  }
  if (blob->deflated) inflateEnd(&stream.inflater);
  if (!error && blob->has_checksum && start + count == blob->size && checksum != blob->checksum)
    return BAD_CHECKSUM;
  return error;
}
#endif

int sp_fetch_blob(const SpBlob *blob, int64_t start, char *bytes, int64_t count) {
#ifdef SP_HAVE_MINIZIP /* only zip files have such blobs */
  if (sp_is_sequential(blob)) return fetch_in_sequence(blob, start, bytes, count);
#endif
  return sp_source_fetch(blob->source, blob->offset + start, bytes, count);
}

bool sp_check_fetched(SpRuntime *rt, int code) {
  if (code == BAD_STREAM) return sp_fail(rt, "corrupt: the compressed data does not inflate");
  if (code == BAD_CHECKSUM) return sp_fail(rt, "corrupt: the data does not match its checksum");
  return sp_check_system(rt, code, "read");
}

char *sp_read_blob(SpRuntime *rt, const SpBlob *blob, int64_t count) {
  char *bytes = sp_alloc(rt, count, 1);
  if (bytes && sp_check_fetched(rt, sp_fetch_blob(blob, 0, bytes, count))) return bytes;
  sp_free(rt, bytes);
  return NULL;
}
