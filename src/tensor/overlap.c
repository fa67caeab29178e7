#include "tensor/overlap.h"
#include "tensor/iterator.h"
#include "tensor/tracer.h"

#include <stdlib.h>

static uint64_t address_of(const SpTensor *tensor) {
  uint64_t start = tensor->storage->stand_in | (uintptr_t)tensor->storage->data;
  return start + (uint64_t)(tensor->offset * sp_dtype_size(tensor->dtype));
}

bool sp_same_view(const SpTensor *a, const SpTensor *b) {
  if (a == b) return true;
  if (a->dtype != b->dtype || address_of(a) != address_of(b) || !sp_same_shape(a, b)) return false;
  for (int d = 0; d < a->rank; d++)
    if (a->shape[d] > 1 && a->strides[d] != b->strides[d]) return false;
  return true;
}

SpExtent sp_extent(const SpTensor *tensor) {
  uint64_t begin = address_of(tensor);
  return (SpExtent){begin, begin + (uint64_t)(sp_span(tensor) * sp_dtype_size(tensor->dtype))};
}

bool sp_may_overlap(const SpTensor *a, const SpTensor *b) {
  if (a->count == 0 || b->count == 0) return false;
  SpExtent first = sp_extent(a), second = sp_extent(b);
  return first.begin < second.end && second.begin < first.end;
}

/* True if each dimension steps over all that the shorter-stepping ones reach, which decides nearly
 * every view without a look at its elements. */
static bool is_plainly_distinct(const SpTensor *tensor) {
  if (tensor->contiguous) return true;
  for (int d = 0; d < tensor->rank; d++) {
    int64_t reach = 0;
    for (int e = 0; e < tensor->rank; e++)
      if (e != d && tensor->strides[e] <= tensor->strides[d])
        reach += (tensor->shape[e] - 1) * tensor->strides[e];
    if (tensor->shape[d] > 1 && tensor->strides[d] <= reach) return false;
  }
  return true;
}

typedef struct {
  SpExtent extent;
  int64_t index;
} Span;

static int by_address(const void *left, const void *right) {
  const Span *a = left, *b = right;
  if (a->extent.begin != b->extent.begin) return a->extent.begin < b->extent.begin ? -1 : 1;
  return (a->index > b->index) - (a->index < b->index);
}

/* Sets bits [first, first + count), and says whether all were clear. */
static bool claim_bits(uint64_t *bits, uint64_t first, uint64_t count) {
  while (count > 0) {
    uint64_t shift = first % 64, taken = count < 64 - shift ? count : 64 - shift;
    uint64_t mask = UINT64_MAX >> (64 - taken) << shift;
    if (bits[first / 64] & mask) return false;
    bits[first / 64] |= mask;
    first += taken;
    count -= taken;
  }
  return true;
}

/* One bit stands for `unit` bytes from `origin` on. Dense rows are claimed whole. */
static bool claim_tensor(uint64_t *bits, uint64_t origin, uint64_t unit, const SpTensor *tensor) {
  SpIterator it;
  sp_iterate_tensor(&it, tensor, SP_ALL_DIMENSIONS);
  sp_iterator_sort(&it, 0);
  int64_t size = sp_dtype_size(tensor->dtype), max_length = sp_iterator_stride(&it, 0, 0) == 1 ? it.count : 1;
  SpPosition at;
  for (sp_iterator_seek(&it, &at, 0); at.element < it.count;) {
    SpRuns run = sp_iterator_run(&it, &at, max_length);
    uint64_t address = address_of(tensor) + (uint64_t)(sp_iterator_offset(&it, &at, 0) * size);
    if (!claim_bits(bits, (address - origin) / unit, (uint64_t)(run.length * size) / unit)) return false;
    sp_iterator_advance(&it, &at, run);
  }
  return true;
}

/* Decides for tensors whose extents meet, such as the columns of one matrix, by marking their memory. */
static bool search_cluster(SpRuntime *rt, SpTensor *const *tensors, const Span *spans, int64_t count,
                           uint64_t end, int64_t *culprit) {
  if (count == 1 && is_plainly_distinct(tensors[spans->index])) return true;
  int64_t unit = 8;
  for (int64_t i = 0; i < count; i++) unit = sp_min(unit, sp_dtype_size(tensors[spans[i].index]->dtype));
  uint64_t *bits = sp_alloc_zeroed(rt, (int64_t)(end - spans->extent.begin) / unit / 64 + 1, sizeof *bits);
  if (!bits) return false;
  for (int64_t i = 0; i < count && *culprit < 0; i++)
    if (!claim_tensor(bits, spans->extent.begin, (uint64_t)unit, tensors[spans[i].index]))
      *culprit = spans[i].index;
  sp_free(rt, bits);
  return true;
}

/* The usual case, decided in one look at each tensor: no two have the same storage. */
static bool have_own_storages(SpRuntime *rt, SpTensor *const *tensors, int64_t count) {
  uint64_t epoch = ++rt->last_epoch;
  for (int64_t i = 0; i < count; i++) {
    SpStorage *storage = tensors[i]->storage;
    if (storage->epoch == epoch || (storage->lent && count > 1)) return false;
    storage->epoch = epoch;
  }
  return true;
}

bool sp_find_overlap(SpRuntime *rt, SpTensor *const *tensors, int64_t count, int64_t *culprit) {
  *culprit = -1;
  bool plain = have_own_storages(rt, tensors, count);
  for (int64_t i = 0; plain && i < count; i++) plain = is_plainly_distinct(tensors[i]);
  if (plain) return true;

  Span *spans = sp_alloc(rt, count, sizeof *spans);
  if (!spans) return false;
  int64_t filled = 0;
  for (int64_t i = 0; i < count; i++)
    if (tensors[i]->count > 0) spans[filled++] = (Span){sp_extent(tensors[i]), i};
  qsort(spans, (size_t)filled, sizeof *spans, by_address);
  bool ok = true;
  for (int64_t first = 0, next = 0; ok && *culprit < 0 && first < filled; first = next) {
    uint64_t end = spans[first].extent.end;
    for (next = first + 1; next < filled && spans[next].extent.begin < end; next++)
      if (spans[next].extent.end > end) end = spans[next].extent.end;
    ok = search_cluster(rt, tensors, spans + first, next - first, end, culprit);
  }
  sp_free(rt, spans);
  return ok;
}

bool sp_each_meeting(SpRuntime *rt, SpTensor *const *tensors, int64_t count,
                     void (*visit)(void *context, int64_t lower, int64_t higher), void *context) {
  uint64_t once = ++rt->last_epoch, again = ++rt->last_epoch;
  bool any_shared = false;
  for (int64_t i = 0; i < count; i++) {
    SpStorage *storage = tensors[i]->storage;
    storage->epoch = storage->lent || storage->epoch >= once ? again : once;
    any_shared |= storage->epoch == again;
  }
  if (!any_shared) return true;

  Span *spans = sp_alloc(rt, count, sizeof *spans);
  if (!spans) return false;
  int64_t filled = 0;
  for (int64_t i = 0; i < count; i++)
    if (tensors[i]->count > 0 && tensors[i]->storage->epoch == again)
      spans[filled++] = (Span){sp_extent(tensors[i]), i};
  qsort(spans, (size_t)filled, sizeof *spans, by_address);
  for (const Span *a = spans; a < spans + filled; a++)
    for (const Span *b = a + 1; b < spans + filled && b->extent.begin < a->extent.end; b++)
      visit(context, sp_min(a->index, b->index), sp_max(a->index, b->index));
  sp_free(rt, spans);
  return true;
}

static uint64_t hash_view(const SpTensor *tensor) {
  uint64_t hash = address_of(tensor);
  for (int d = 0; d < tensor->rank; d++) {
    int64_t stride = tensor->shape[d] > 1 ? tensor->strides[d] : 0;
    hash = (hash * 1000003 + (uint64_t)tensor->shape[d]) * 1000003 + (uint64_t)stride;
  }
  return hash * 0x9E3779B97F4A7C15 >> 32;
}

bool sp_find_ties(SpRuntime *rt, SpTensor *const *tensors, int64_t count, int64_t *first) {
  if (rt->tracer && !rt->tracer->ties(rt, tensors, count)) return false;
  for (int64_t i = 0; i < count; i++) first[i] = i;
  if (have_own_storages(rt, tensors, count)) return true;
  uint64_t size = 2 * (uint64_t)count + 1;
  int64_t *table = sp_alloc_zeroed(rt, (int64_t)size, sizeof *table); /* index + 1 */
  if (!table) return false;
  for (int64_t i = 0; i < count; i++) {
    uint64_t slot = hash_view(tensors[i]) % size;
    while (table[slot] && !sp_same_view(tensors[table[slot] - 1], tensors[i])) slot = (slot + 1) % size;
    if (!table[slot]) table[slot] = i + 1;
    first[i] = table[slot] - 1;
  }
  sp_free(rt, table);
  return true;
}
