/* The limits that all file formats share, and the libraries that a build may lack. */
#ifndef SP_IO_LIMITS_H
#define SP_IO_LIMITS_H

#include "base/status.h"

#include <inttypes.h>

#define SP_MAX_HEADER 100000000 /* bytes of a JSON header, a shard index or a pickle */
#define SP_MAX_ENTRIES 1000000
#define SP_MAX_NESTING 64

static inline bool sp_check_max_entries(SpRuntime *rt, int64_t count) {
  return count <= SP_MAX_ENTRIES ||
         sp_fail(rt, "%" PRId64 " entries are past the limit of %d", count, SP_MAX_ENTRIES);
}

static inline bool sp_check_max_header(SpRuntime *rt, const char *what, uint64_t bytes) {
  return bytes <= SP_MAX_HEADER ||
         sp_fail(rt, "%s of %" PRIu64 " bytes is past the limit of %d", what, bytes, SP_MAX_HEADER);
}

#define SP_NEEDS_JANSSON "jansson (the package libjansson-dev)"
#define SP_NEEDS_MINIZIP "minizip (the package libminizip-dev)"

/* Fails, naming the library that this build lacks. */
static inline bool sp_fail_missing(SpRuntime *rt, const char *what, const char *library) {
  return sp_fail(rt, "%s files need %s, and statepack was built without it", what, library);
}

#endif
