/* Counted allocation. Fresh pages cost several times what filling them does, so large blocks ask
 * for huge pages, and freed blocks wait in a bounded cache for the next request of their size. */
#ifndef SP_BASE_MEMORY_H
#define SP_BASE_MEMORY_H

#include "base/status.h"

#define SP_NO_LIMIT INT64_MAX
#define SP_MAX_BYTES ((int64_t)1 << 46)
#define SP_SIZE_CLASSES 1248

typedef struct {
  int64_t live;       /* bytes of tensor values */
  int64_t peak;       /* the most that `live` has been */
  int64_t used;       /* all bytes in use: values, descriptors and scratch space */
  int64_t most_used;  /* the most that `used` has been */
  int64_t cached;     /* freed bytes that we still hold */
  int64_t limit;      /* on `used` */
  int64_t host_limit; /* on `limit` */
  int next_evicted;
  struct SpBlock *free_blocks[SP_SIZE_CLASSES];
} SpHeap;

/* A named allocator that the host has registered. It lives as long as its runtime. */
typedef struct SpDevice {
  struct SpDevice *next;
  void *(*allocate)(void *host, size_t bytes, size_t alignment);
  void (*release)(void *host, void *data, size_t bytes);
  void *host;
  char name[];
} SpDevice;

/* Uninitialised memory for `count` things of `size` bytes, aligned to 16. NULL on failure only. */
void *sp_alloc(SpRuntime *rt, int64_t count, size_t size);
void *sp_alloc_zeroed(SpRuntime *rt, int64_t count, size_t size);

/* Takes NULL too. */
void sp_free(SpRuntime *rt, void *memory);

/* Returns `items` (which may be NULL), moved if need be, with room for `count` things.
 * On failure returns NULL, and `items` is as it was. */
void *sp_grow(SpRuntime *rt, void *items, int64_t count, size_t size);

/* Counts against the limit memory that came from elsewhere, and takes it off again. */
bool sp_charge(SpRuntime *rt, int64_t bytes);
void sp_refund(SpRuntime *rt, int64_t bytes);

void sp_drop_cache(SpRuntime *rt);

/* Sets `*device` to the one of this name, which is NULL for "cpu". */
bool sp_find_device(SpRuntime *rt, const char *name, const SpDevice **device);

#endif
