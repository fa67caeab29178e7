#include "base/checked.h"
#include "base/runtime.h"
#include "base/text.h"
#include "base/thresholds.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((int64_t)1 << 20)
#define HUGE_PAGE (2 * MIB)

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SANITIZED 1
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#define SANITIZED 1
#endif
#ifndef SANITIZED
#define SANITIZED 0 /* a sanitizer must see each block's true size and end of life */
#endif

#define MIN_CACHE (SANITIZED ? 0 : 256 * MIB)

_Static_assert(offsetof(SpRuntime, heap) == 0, "see sp_heap");

void sp_heap_start(SpHeap *heap) {
  heap->limit = heap->host_limit = SP_NO_LIMIT;
  heap->small_cache = MIN_CACHE - SP_SMALL_BLOCK;
}

#ifdef __linux__
#include <sys/mman.h>

#define MAX_PAGE (64 << 10)

/* A sanitizer cannot see the ends of a mapping, so it gets them only where thresholds are being tested. */
static bool is_mapped(int64_t size) { return size >= SP_MIN_MAPPED_BYTES && SP_THRESHOLD(!SANITIZED, true); }
static int64_t whole_pages(int64_t size) { return sp_ceil_div(size, MAX_PAGE) * MAX_PAGE; }

static void *system_alloc(int64_t size) {
  if (!is_mapped(size)) return malloc((size_t)size);
  size = whole_pages(size);
  /* Only aligned ranges get huge pages, so map too much and trim both ends. */
  char *range =
      mmap(NULL, (size_t)(size + HUGE_PAGE), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) return NULL;
  size_t before = -(uintptr_t)range % HUGE_PAGE;
  if (before) munmap(range, before);
  munmap(range + before + size, HUGE_PAGE - before);
  madvise(range + before, (size_t)size, MADV_HUGEPAGE);
  return range + before;
}

static void system_free(SpBlock *block) {
  if (is_mapped(block->size))
    munmap(block, (size_t)whole_pages(block->size));
  else
    free(block);
}
#else
static void *system_alloc(int64_t size) { return malloc((size_t)size); }
static void system_free(SpBlock *block) { free(block); }
#endif

/* Sizes go in steps of 32 bytes, and above 2 KiB in 32 steps to each doubling: at most 3% is wasted. */
static int step_bits(int64_t size) {
  return size <= SP_SMALL_BLOCK ? 5 : 58 - __builtin_clzll((uint64_t)size - 1);
}

static int64_t round_up(int64_t size) { return ((size - 1) | (((int64_t)1 << step_bits(size)) - 1)) + 1; }

static SpBlock **free_list(SpHeap *heap, int64_t size) {
  int bits = step_bits(size);
  return &heap->free_blocks[(int64_t)(bits - 5) * 32 + ((size - 1) >> bits)];
}

static void shrink_cache(SpHeap *heap, int64_t max_bytes) {
  while (heap->cached > sp_max(max_bytes, 0)) {
    SpBlock *block = heap->free_blocks[heap->next_evicted];
    if (!block) {
      heap->next_evicted = (heap->next_evicted + SP_SIZE_CLASSES - 1) % SP_SIZE_CLASSES;
      continue;
    }
    heap->free_blocks[heap->next_evicted] = block->next_free;
    heap->cached -= block->size;
    system_free(block);
  }
}

void sp_drop_cache(SpRuntime *rt) { shrink_cache(&rt->heap, 0); }

static void *out_of_memory(SpRuntime *rt, int64_t bytes) {
  sp_fail(rt, "out of memory: cannot allocate %" PRId64 " bytes", bytes);
  rt->error.out_of_memory = true;
  return NULL;
}

bool sp_charge(SpRuntime *rt, int64_t bytes) {
  SpHeap *heap = &rt->heap;
  if (bytes > heap->limit - heap->used) {
    sp_fail(rt,
            "out of memory: %" PRId64 " bytes on top of %" PRId64 " would pass the memory limit of %" PRId64,
            bytes, heap->used, heap->limit);
    rt->error.out_of_memory = true;
    return false;
  }
  if (bytes > SP_MAX_BYTES) return out_of_memory(rt, bytes) != NULL;
  heap->used += bytes;
  return true;
}

void sp_refund(SpRuntime *rt, int64_t bytes) { rt->heap.used -= bytes; }

static SpBlock *fresh_block(SpHeap *heap, int64_t size) {
  /* The cache may fill the room that was once in use, but hardly adds to the process's peak. */
  int64_t room = sp_min(sp_max(heap->peak_used, heap->used) + 16 * MIB, heap->limit);
  shrink_cache(heap, room - heap->used);
  SpBlock *block = system_alloc(size);
  if (!block) {
    shrink_cache(heap, 0);
    block = system_alloc(size);
  }
  if (block) block->size = size;
  return block;
}

void *sp_alloc_slowly(SpRuntime *rt, int64_t count, size_t size) {
  SpHeap *heap = &rt->heap;
  int64_t bytes = 0;
  if (count < 0 || !sp_mul(count, (int64_t)size, &bytes)) return out_of_memory(rt, INT64_MAX);
  if (bytes > SP_MAX_BYTES) return out_of_memory(rt, bytes);
  int64_t whole = bytes + (int64_t)sizeof(SpBlock);
  if (!SANITIZED) whole = round_up(whole);
  if (!sp_charge(rt, whole)) return NULL;

  SpBlock **list = free_list(heap, whole);
  SpBlock *block = *list;
  if (block) {
    *list = block->next_free;
    heap->cached -= whole;
  } else if (!(block = fresh_block(heap, whole))) {
    sp_refund(rt, whole);
    return out_of_memory(rt, bytes);
  }
  heap->peak_used = sp_max(heap->peak_used, heap->used);
  return block + 1;
}

void *sp_alloc_zeroed(SpRuntime *rt, int64_t count, size_t size) {
  void *memory = sp_alloc(rt, count, size);
  return memory ? memset(memory, 0, (size_t)count * size) : NULL;
}

void sp_free_slowly(SpRuntime *rt, SpBlock *block) {
  SpHeap *heap = &rt->heap;
  sp_refund(rt, block->size);
  /* A loop's dropped results are about as large as its inputs, so the bound follows what is in use. */
  int64_t bound = SANITIZED ? 0 : sp_max(MIN_CACHE, sp_min(heap->used + heap->used / 4, 4096 * MIB));
  if (!SANITIZED) bound = sp_max(bound, heap->min_cache);
  if (block->size > bound) {
    system_free(block);
    shrink_cache(heap, bound);
    return;
  }
  shrink_cache(heap, bound - block->size);
  SpBlock **list = free_list(heap, block->size);
  block->next_free = *list;
  *list = block;
  heap->cached += block->size;
}

void *sp_grow_slowly(SpRuntime *rt, void *items, int64_t count, size_t size) {
  int64_t bytes = items ? ((SpBlock *)items - 1)->size - (int64_t)sizeof(SpBlock) : 0;
  void *larger = sp_alloc(rt, sp_max(count, sp_max(4, 2 * bytes / (int64_t)size)), size);
  if (!larger) return NULL;
  if (items) memcpy(larger, items, (size_t)bytes);
  sp_free(rt, items);
  return larger;
}

bool sp_find_device(SpRuntime *rt, const char *name, const SpDevice **device) {
  *device = NULL;
  if (strcmp(name, "cpu") == 0) return true;
  for (*device = rt->devices; *device; *device = (*device)->next)
    if (strcmp(name, (*device)->name) == 0) return true;
  return sp_fail(rt, "unknown device %s (see sp.devices)", sp_quote(sp_string(name)).text);
}
