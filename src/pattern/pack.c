#include "pattern/pack.h"
#include "ops/join/join.h"
#include "tensor/view.h"

#include <inttypes.h>

SpPacking sp_packing_of(const SpPattern *pattern) {
  int star = 0;
  while (pattern->left.axes[star] != SP_ELLIPSIS) star++;
  return (SpPacking){star, pattern->left.axis_count - star - 1};
}

/* The tensor with these sizes in place of its starred dimensions. */
static SpTensor *with_starred(SpRuntime *rt, SpPacking packing, SpTensor *tensor, int rank,
                              const int64_t *sizes) {
  int64_t shape[2 * SP_MAX_RANK];
  int total = 0;
  for (int d = 0; d < packing.before; d++) shape[total++] = tensor->shape[d];
  for (int d = 0; d < rank; d++) shape[total++] = sizes[d];
  for (int d = tensor->rank - packing.after; d < tensor->rank; d++) shape[total++] = tensor->shape[d];
  return sp_reshape(rt, tensor, total, shape);
}

static bool check_packable(SpRuntime *rt, SpPacking packing, const SpTensor *tensor, const SpTensor *first) {
  if (sp_starred_rank(packing, tensor) < 0)
    return sp_fail(rt, "expected at least %d dimensions, got %s", packing.before + packing.after,
                   sp_shape_of(tensor).text);
  bool agrees = true;
  for (int d = 0; d < packing.before; d++) agrees &= tensor->shape[d] == first->shape[d];
  for (int back = 1; back <= packing.after; back++)
    agrees &= tensor->shape[tensor->rank - back] == first->shape[first->rank - back];
  return agrees || sp_fail(rt, "expected the named dimensions of %s, got %s", sp_shape_of(first).text,
                           sp_shape_of(tensor).text);
}

SpTensor *sp_pack(SpRuntime *rt, SpPacking packing, SpTensor *const *tensors, int64_t count) {
  SpTensor **flat = sp_alloc_zeroed(rt, count, sizeof(SpTensor *));
  if (!flat) return NULL;
  bool ok = true;
  for (int64_t i = 0, length = 0; ok && i < count; i++) {
    SpTensor *tensor = tensors[i];
    ok = check_packable(rt, packing, tensor, tensors[0]) &&
         sp_count_elements(rt, sp_starred_rank(packing, tensor), tensor->shape + packing.before, &length);
    if (ok) flat[i] = with_starred(rt, packing, tensor, 1, &length);
    ok = flat[i] || sp_context(rt, "tensor %" PRId64, i + 1);
  }
  SpTensor *packed = ok ? sp_cat(rt, flat, count, packing.before) : NULL;
  for (int64_t i = 0; i < count; i++) sp_tensor_release(rt, flat[i]);
  sp_free(rt, flat);
  return packed;
}

bool sp_resolve_packed_shapes(SpRuntime *rt, SpPacking packing, const SpTensor *packed, SpShape *shapes,
                              int64_t count) {
  if (sp_starred_rank(packing, packed) != 1)
    return sp_fail(rt, "expected %d dimensions, as in the pattern, got %s",
                   packing.before + 1 + packing.after, sp_shape_of(packed).text);
  int64_t *unknown = NULL, unit = 0, left = packed->shape[packing.before];
  for (int64_t i = 0; i < count; i++) {
    bool was_known = !unknown;
    for (int d = 0; d < shapes[i].rank; d++) {
      if (shapes[i].sizes[d] != -1) continue;
      if (unknown) return sp_fail(rt, "only one size of all the shapes may be -1");
      unknown = &shapes[i].sizes[d];
      *unknown = 1;
    }
    int64_t length = 0;
    if (!sp_count_elements(rt, shapes[i].rank, shapes[i].sizes, &length))
      return sp_context(rt, "shape %" PRId64, i + 1);
    if (was_known && unknown)
      unit = length;
    else
      left = sp_max(left - length, -1);
  }
  if (unknown ? left < 0 || unit == 0 || left % unit != 0 : left != 0)
    return sp_fail(rt, "the shapes do not add up to the %" PRId64 " elements along dimension %d of %s",
                   packed->shape[packing.before], packing.before + 1, sp_shape_of(packed).text);
  if (unknown) *unknown = left / unit;
  return true;
}

SpTensor *sp_unpack_next(SpRuntime *rt, SpPacking packing, const SpTensor *packed, const SpShape *shape,
                         int64_t *position) {
  int64_t length = 0;
  if (!sp_count_elements(rt, shape->rank, shape->sizes, &length)) return NULL;
  SpTensor *flat = sp_narrow(rt, packed, packing.before, *position, length);
  SpTensor *piece = flat ? with_starred(rt, packing, flat, shape->rank, shape->sizes) : NULL;
  sp_tensor_release(rt, flat);
  *position += length;
  return piece;
}
