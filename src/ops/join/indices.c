#include "ops/join/indices.h"
#include "ops/elementwise/eager.h"

#include <inttypes.h>
#include <stdatomic.h>

SpTensor *sp_prepare_indices(SpRuntime *rt, SpTensor *indices, SpIndexing *attributes) {
  if (sp_kind(indices->dtype) != SP_INTEGER) {
    sp_fail(rt, "expected indices of an integer type, got %s", sp_dtype_name(indices->dtype));
    return NULL;
  }
  attributes->was_unsigned = indices->dtype == SP_U64;
  return indices->dtype == SP_I64 ? sp_tensor_retain(indices) : sp_convert(rt, indices, SP_I64);
}

bool sp_check_covers_indices(SpRuntime *rt, const char *name, const SpTensor *tensor, const SpTensor *indices,
                             int free) {
  if (tensor->rank != indices->rank)
    return sp_fail(rt, "expected indices with the rank of the %s, %s, got %s", name, sp_shape_of(tensor).text,
                   sp_shape_of(indices).text);
  for (int d = 0; d < tensor->rank; d++)
    if (d != free && indices->shape[d] > tensor->shape[d])
      return sp_fail(rt, "expected indices no larger than the %s, %s, in dimension %d, got %s", name,
                     sp_shape_of(tensor).text, d + 1, sp_shape_of(indices).text);
  return true;
}

void sp_plan_index_check(SpIndexCheck *check, const SpTensor *indices) {
  uint64_t dimensions = 0;
  for (int d = 0; d < indices->rank; d++)
    if (indices->strides[d] != 0 || indices->count == 0) dimensions |= (uint64_t)1 << d;
  sp_iterate_tensor(&check->distinct, indices, dimensions);
}

typedef struct {
  const SpPickKernels *kernels;
  const SpIterator *it;
  const int64_t *indices;
  int64_t size;
  atomic_int *flags;
} Classifying;

static void classify_range(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const Classifying *check = context;
  int flags = 0;
  SpPosition at;
  for (sp_iterator_seek(check->it, &at, first); at.element < end;) {
    SpRuns run = sp_iterator_run(check->it, &at, end - at.element);
    flags |= check->kernels->classify(check->indices + sp_iterator_offset(check->it, &at, 0),
                                      sp_iterator_stride(check->it, 0, 0), run.length, check->size);
    sp_iterator_advance(check->it, &at, run);
  }
  if (flags) atomic_fetch_or(check->flags, flags);
}

bool sp_check_indices(SpRuntime *rt, const SpCall *call, SpIndexCheck *planned, SpPickBlock *block) {
  const SpIterator *distinct = &planned->distinct;
  if (!sp_ran_before(rt)) planned->flags = 0;
  const SpIndexing *attributes = call->attributes;
  Classifying check = {SP_KERNELS(rt->isa, sp_pick_kernels), distinct,
                       (const int64_t *)sp_data(call->inputs[1]), block->size, &planned->flags};
  SpParallelLoop loop = {.count = distinct->count, .cost = distinct->count * (int64_t)sizeof(int64_t)};
  if (!sp_parallel_for(rt, &loop, NULL, classify_range, &check)) return false;
  block->has_negatives = planned->flags & SP_INDEX_NEGATIVE;
  bool only_positive = attributes->was_unsigned || attributes->from_start;
  bool suspect = planned->flags & SP_INDEX_OUT_OF_RANGE || (block->has_negatives && only_positive);
  for (int64_t i = 0; suspect && i < distinct->count; i++) {
    int64_t index = check.indices[sp_iterator_offset_of(distinct, i, 0)];
    bool negative = index < 0 && !attributes->was_unsigned;
    if ((index < 0 && only_positive) || !sp_index_in_range(index, block->size))
      return sp_fail(rt, "index %s%" PRIu64 " is out of range for dimension %d of shape %s%s",
                     negative ? "-" : "", negative ? -(uint64_t)index : (uint64_t)index,
                     attributes->dimension + 1, sp_shape_of(call->inputs[0]).text,
                     index == 0 || (negative && only_positive) ? " (indices start at 1)" : "");
  }
  return true;
}
