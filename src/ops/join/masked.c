/* Selecting by a mask, in two passes over chunks: one counts, so that each chunk knows where its elements
 * go, and the other moves them. */
#include "base/thresholds.h"
#include "kernel/pick.h"
#include "ops/join/pick.h"
#include "tensor/copy/copy.h"
#include "tensor/view.h"

typedef struct {
  const SpPickKernels *kernels;
  const SpTensor *values, *mask; /* contiguous, and of one shape */
  SpTensor *result;
  int64_t *starts; /* of each chunk in the result, and then its end */
} Selection;

static const uint8_t *mask_of(const Selection *s, int64_t chunk) {
  return (const uint8_t *)sp_data(s->mask) + chunk * SP_MASK_CHUNK;
}

static void count_chunks(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const Selection *s = context;
  for (int64_t i = first; i < end; i++)
    s->starts[i + 1] =
        s->kernels->count_true(mask_of(s, i), sp_min(SP_MASK_CHUNK, s->mask->count - i * SP_MASK_CHUNK));
}

static void move_chunks(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const Selection *s = context;
  int size = sp_dtype_size(s->values->dtype);
  for (int64_t i = first; i < end; i++)
    s->kernels->compress(sp_data(s->result) + s->starts[i] * size,
                         sp_data(s->values) + i * SP_MASK_CHUNK * size, mask_of(s, i),
                         s->starts[i + 1] - s->starts[i], size);
}

static SpTensor *select_from_dense(SpRuntime *rt, const SpTensor *values, const SpTensor *mask) {
  SpParallelLoop loop = {.count = sp_ceil_div(mask->count, SP_MASK_CHUNK), .cost = mask->count};
  Selection s = {SP_KERNELS(rt->isa, sp_pick_kernels), values, mask, NULL,
                 sp_alloc_zeroed(rt, loop.count + 1, sizeof(int64_t))};
  if (!s.starts) return NULL;
  if (sp_parallel_for(rt, &loop, NULL, count_chunks, &s)) {
    for (int64_t i = 0; i < loop.count; i++) s.starts[i + 1] += s.starts[i];
    s.result = sp_tensor_new(rt, values->dtype, 1, &s.starts[loop.count]);
  }
  loop.cost = 8 * mask->count;
  bool moved = s.result && sp_parallel_for(rt, &loop, NULL, move_chunks, &s);
  sp_free(rt, s.starts);
  return sp_keep_if(rt, moved, s.result);
}

static SpTensor *dense_broadcast(SpRuntime *rt, const SpTensor *tensor, const SpShape *shape) {
  SpTensor *view = sp_expand(rt, tensor, shape->rank, shape->sizes);
  SpTensor *dense = view ? sp_contiguous(rt, view) : NULL;
  sp_tensor_release(rt, view);
  return dense;
}

SpTensor *sp_masked_select(SpRuntime *rt, SpTensor *tensor, SpTensor *mask) {
  SpShape shape = {0};
  bool fits =
      (sp_check_has_values(rt) || sp_context(rt, "a result's shape cannot depend on values")) &&
      (mask->dtype == SP_BOOL || sp_fail(rt, "expected a bool mask, got %s", sp_dtype_name(mask->dtype))) &&
      sp_broadcast_shape(rt, &shape, tensor->rank, tensor->shape) &&
      sp_broadcast_shape(rt, &shape, mask->rank, mask->shape);
  SpTensor *values = fits ? dense_broadcast(rt, tensor, &shape) : NULL;
  SpTensor *flags = values ? dense_broadcast(rt, mask, &shape) : NULL;
  SpTensor *result = flags ? select_from_dense(rt, values, flags) : NULL;
  sp_tensor_release(rt, values);
  sp_tensor_release(rt, flags);
  return result;
}
