/* Counted allocation. Fresh pages cost several times what filling them does, so large blocks ask
 * for huge pages, and freed blocks wait in a bounded cache for the next request of their size. */
#ifndef SP_BASE_MEMORY_H
#define SP_BASE_MEMORY_H

#include "base/status.h"

#define SP_NO_LIMIT INT64_MAX
/* On one block: what the address space can hold. */
#define SP_MAX_BYTES (sizeof(void *) == 4 ? (int64_t)INT32_MAX : (int64_t)1 << 46)
#define SP_SIZE_CLASSES 1248

/* Up to this size, blocks go in steps of 32 bytes. */
#define SP_SMALL_BLOCK 2048

/* Stands before the memory that callers get. */
typedef struct SpBlock {
  _Alignas(16) int64_t size; /* with this header */
  struct SpBlock *next_free;
} SpBlock;

typedef struct {
  int64_t live;       /* bytes of tensor values */
  int64_t peak;       /* the most that `live` has been */
  int64_t used;       /* all bytes in use: values, descriptors and scratch space */
  int64_t peak_used;  /* the most that `used` has been */
  int64_t cached;     /* freed bytes that we still hold */
  int64_t limit;      /* on `used` */
  int64_t host_limit; /* on `limit` */
  int64_t borrowed;   /* bytes of mapped files and of loans, which a collection may give back */
  int64_t min_cache;  /* the bound on `cached` is at least this: the garbage that a collection waits for */
  int next_evicted;
  int64_t small_cache; /* below which `cached` has room for any small block */
  SpBlock *free_blocks[SP_SIZE_CLASSES];
} SpHeap;

/* A named allocator that the host has registered. It lives as long as its runtime. */
typedef struct SpDevice {
  struct SpDevice *next;
  void *(*allocate)(void *host, size_t bytes, size_t alignment);
  void (*release)(void *host, void *data, size_t bytes);
  void *host;
  char name[];
} SpDevice;

void sp_heap_start(SpHeap *heap);

/* A runtime starts with its heap. */
static inline SpHeap *sp_heap(SpRuntime *rt) { return (SpHeap *)rt; }

/* What the three functions after these do when their common case does not apply. */
void *sp_alloc_slowly(SpRuntime *rt, int64_t count, size_t size);
void sp_free_slowly(SpRuntime *rt, SpBlock *block);
void *sp_grow_slowly(SpRuntime *rt, void *items, int64_t count, size_t size);

/* Uninitialised memory for `count` things of `size` bytes, aligned to 16. NULL on failure only. */
static inline void *sp_alloc(SpRuntime *rt, int64_t count, size_t size) {
  SpHeap *heap = sp_heap(rt);
  uint64_t list = ((uint64_t)count * size + sizeof(SpBlock) - 1) / 32;
  bool small = (uint64_t)count <= SP_SMALL_BLOCK && size <= SP_SMALL_BLOCK && list < SP_SMALL_BLOCK / 32;
  SpBlock *block = small ? heap->free_blocks[list] : NULL;
  if (!block || block->size > heap->limit - heap->used) return sp_alloc_slowly(rt, count, size);
  heap->free_blocks[list] = block->next_free;
  __builtin_prefetch(block->next_free, 1); /* small blocks are asked for in runs, and lie far apart */
  heap->cached -= block->size;
  heap->used += block->size;
  return block + 1;
}

/* Takes NULL too. */
static inline void sp_free(SpRuntime *rt, void *memory) {
  if (!memory) return;
  SpHeap *heap = sp_heap(rt);
  SpBlock *block = (SpBlock *)memory - 1;
  if (block->size > SP_SMALL_BLOCK || heap->cached >= heap->small_cache) {
    sp_free_slowly(rt, block);
    return;
  }
  SpBlock **list = &heap->free_blocks[(block->size - 1) >> 5];
  block->next_free = *list;
  *list = block;
  heap->cached += block->size;
  heap->used -= block->size;
}

/* Returns `items` (which may be NULL), moved if need be, with room for `count` things.
 * On failure returns NULL, and `items` is as it was. */
static inline void *sp_grow(SpRuntime *rt, void *items, int64_t count, size_t size) {
  bool fits = items && (uint64_t)count <= ((uint64_t)((SpBlock *)items - 1)->size - sizeof(SpBlock)) / size;
  return fits ? items : sp_grow_slowly(rt, items, count, size);
}

void *sp_alloc_zeroed(SpRuntime *rt, int64_t count, size_t size);

/* Counts against the limit memory that came from elsewhere, and takes it off again. */
bool sp_charge(SpRuntime *rt, int64_t bytes);
void sp_refund(SpRuntime *rt, int64_t bytes);

void sp_drop_cache(SpRuntime *rt);

/* Sets `*device` to the one of this name, which is NULL for "cpu". */
bool sp_find_device(SpRuntime *rt, const char *name, const SpDevice **device);

#endif
