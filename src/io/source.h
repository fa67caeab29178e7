/* Counted bytes to read: a file, or memory. Parsers see only this, so each works on both. */
#ifndef SP_IO_SOURCE_H
#define SP_IO_SOURCE_H

#include "io/path.h"

typedef struct SpSource {
  int64_t references;
  int64_t size;
  const char *memory; /* NULL for a file */
  bool owns_memory;
  char *path; /* NULL for memory, and for a part */
  SpFile file;
  SpFileStatus status;
  bool changed; /* whether reopening has found another file at the path, or none */
  char *mapping;
  const struct SpSource *whole; /* what this is a part of, or NULL */
  int64_t start;                /* in `whole` */
  bool in_archive;              /* whether it is a member of a zip archive */
} SpSource;

/* Each returns one reference, or NULL. `bytes` must outlast the source. */
SpSource *sp_source_open(SpRuntime *rt, const char *path);
SpSource *sp_source_over(SpRuntime *rt, SpString bytes);

/* Takes over memory from sp_alloc, even if it fails. `bytes` may be the NULL of a failure. */
SpSource *sp_source_adopt(SpRuntime *rt, char *bytes, int64_t size);

/* A range that lies inside `whole`, for parsing while `whole` is open. */
SpSource *sp_source_part(SpRuntime *rt, const SpSource *whole, int64_t start, int64_t size);

/* Takes NULL too. */
void sp_source_release(SpRuntime *rt, SpSource *source);

/* A process may hold few files open, so a source can close its own until it is next needed.
 * Reopening fails if the file has changed meanwhile. */
void sp_source_close(SpSource *source);
bool sp_source_reopen(SpRuntime *rt, SpSource *source);

/* Finds out whether the path of an open file now leads to another file, or to none. */
bool sp_source_is_replaced(SpRuntime *rt, const SpSource *source, bool *replaced);

/* Sets `mapping`, which lasts as long as the source. */
bool sp_source_map(SpRuntime *rt, SpSource *source);

/* Fails, saying how many bytes are missing, unless the source reaches to `end`. */
bool sp_source_reaches(SpRuntime *rt, const SpSource *source, int64_t end);

/* Reads a range that lies inside, from any thread. Returns as system.h's calls do. */
int sp_source_fetch(const SpSource *source, int64_t offset, void *bytes, int64_t count);

/* Checks the range, and reads it. */
bool sp_source_read(SpRuntime *rt, const SpSource *source, int64_t offset, void *bytes, int64_t count);

/* The same into new memory with a zero after it, for the caller to sp_free. NULL on failure. */
char *sp_source_copy(SpRuntime *rt, const SpSource *source, int64_t offset, int64_t count);

/* Reads in small steps without a system call for each. Start it as {.source = source}. */
typedef struct {
  const SpSource *source;
  int64_t position; /* may be set at will */
  int64_t window_start, window_end;
  char window[4096];
} SpScanner;

bool sp_scan(SpRuntime *rt, SpScanner *scanner, void *bytes, int64_t count);

static inline uint64_t sp_little_endian(const void *bytes, int count) {
  uint64_t value = 0;
  while (count-- > 0) value = value << 8 | ((const unsigned char *)bytes)[count];
  return value;
}

#endif
