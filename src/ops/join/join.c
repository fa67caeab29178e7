#include "ops/join/join.h"
#include "ops/join/bands.h"
#include "ops/join/pick.h"
#include "tensor/view.h"

#include <inttypes.h>

static bool infer_type(SpRuntime *rt, const SpCall *call, SpDtype *dtype) {
  *dtype = call->input_count ? call->inputs[0]->dtype : SP_F32;
  for (int64_t i = 1; i < call->input_count; i++) {
    SpDtype next = call->inputs[i]->dtype;
    if (next == *dtype) continue;
    if (!sp_check_computes(rt, *dtype) || !sp_check_computes(rt, next))
      return sp_context(rt, "cannot join %s and %s", sp_dtype_name(*dtype), sp_dtype_name(next));
    *dtype = sp_promote(*dtype, next);
  }
  return true;
}

/* Stops just past the limit, which making the result then reports. */
static int64_t add_sizes(int64_t total, int64_t size) { return sp_min(total + size, SP_MAX_ELEMENTS + 1); }

static bool is_placeholder(const SpTensor *tensor) { return tensor->rank == 1 && tensor->count == 0; }

const SpTensor *sp_cat_reference(SpTensor *const *pieces, int64_t count) {
  int64_t i = 0;
  while (i < count - 1 && is_placeholder(pieces[i])) i++;
  return pieces[i];
}

static bool agrees_apart_from(const SpTensor *piece, const SpTensor *reference, int d) {
  bool agrees = piece->rank == reference->rank;
  for (int e = 0; agrees && e < reference->rank; e++)
    agrees = e == d || piece->shape[e] == reference->shape[e];
  return agrees;
}

static bool infer_cat(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpTensor *reference = sp_cat_reference(call->inputs, call->input_count);
  int d = *(const int *)call->attributes;
  SpShape *shape = &result->shape;
  shape->rank = reference->rank;
  for (int e = 0; e < shape->rank; e++) shape->sizes[e] = e == d ? 0 : reference->shape[e];
  for (int64_t i = 0; i < call->input_count; i++) {
    const SpTensor *piece = call->inputs[i];
    if (is_placeholder(piece)) continue;
    if (!agrees_apart_from(piece, reference, d))
      return sp_fail(rt, "tensor %" PRId64 ": expected %s apart from dimension %d, got %s", i + 1,
                     sp_shape_of(reference).text, d + 1, sp_shape_of(piece).text);
    shape->sizes[d] = add_sizes(shape->sizes[d], piece->shape[d]);
  }
  return infer_type(rt, call, &result->dtype);
}

static bool infer_stack(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpTensor *first = call->inputs[0];
  int d = *(const int *)call->attributes;
  if (!sp_check_rank(rt, first->rank + 1)) return false;
  for (int64_t i = 1; i < call->input_count; i++)
    if (!sp_check_shape(rt, call->inputs[i], first->rank, first->shape))
      return sp_context(rt, "tensor %" PRId64, i + 1);
  result->shape.rank = first->rank + 1;
  for (int e = 0; e <= first->rank; e++)
    result->shape.sizes[e] = e == d ? call->input_count : first->shape[e - (e > d)];
  return infer_type(rt, call, &result->dtype);
}

static bool infer_flat(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  int64_t length = 0;
  for (int64_t i = 0; i < call->input_count; i++) length = add_sizes(length, call->inputs[i]->count);
  result->shape.rank = 1;
  result->shape.sizes[0] = length;
  return infer_type(rt, call, &result->dtype);
}

#define JOIN_OPERATOR(title, inference)                                                                      \
  {                                                                                                          \
    .name = (title), .attribute_bytes = sizeof(int), .described = sp_leading_dimension, .result_count = 1,   \
    .infer = (inference), .plan = sp_plan_bands, .run = sp_run_bands, .release = sp_release_bands            \
  }

static const SpOperator cat = JOIN_OPERATOR("cat", infer_cat);
static const SpOperator stack = JOIN_OPERATOR("stack", infer_stack);
static const SpOperator flat = JOIN_OPERATOR("toVector", infer_flat);

SpTensor *sp_cat(SpRuntime *rt, SpTensor *const *pieces, int64_t count, int d) {
  return sp_apply(rt, &cat, &d, pieces, count);
}

SpTensor *sp_stack(SpRuntime *rt, SpTensor *const *pieces, int64_t count, int d) {
  return sp_apply(rt, &stack, &d, pieces, count);
}

SpTensor *sp_join_flat(SpRuntime *rt, SpTensor *const *pieces, int64_t count) {
  return sp_apply(rt, &flat, &(int){0}, pieces, count);
}

static SpTensor *repeated(SpRuntime *rt, const SpTensor *value, const SpTensor *tensor, int d,
                          int64_t count) {
  int64_t shape[SP_MAX_RANK];
  for (int e = 0; e < tensor->rank; e++) shape[e] = e == d ? count : tensor->shape[e];
  return sp_expand(rt, value, tensor->rank, shape);
}

/* The slices that go at one end. */
static SpTensor *border(SpRuntime *rt, const SpTensor *tensor, int d, const SpPadding *padding, bool at_end) {
  int64_t count = at_end ? padding->after : padding->before, size = tensor->shape[d];
  if (count <= 0) return sp_narrow(rt, tensor, d, 0, 0);
  if (padding->mode == SP_PAD_VALUE) return repeated(rt, padding->value, tensor, d, count);
  bool reflects = padding->mode == SP_PAD_REFLECT;
  int64_t taken = padding->mode == SP_PAD_REPLICATE ? 1 : count;
  if (taken > size - reflects) {
    sp_fail(rt, "dimension %d of shape %s has too few slices to pad it by %" PRId64 " from itself", d + 1,
            sp_shape_of(tensor).text, count);
    return NULL;
  }
  bool from_end = at_end != (padding->mode == SP_PAD_CIRCULAR);
  SpTensor *slices = sp_narrow(rt, tensor, d, from_end ? size - reflects - taken : reflects, taken);
  if (!slices) return NULL;
  SpTensor *result = reflects && count > 1 ? sp_flip(rt, slices, d) : repeated(rt, slices, tensor, d, count);
  sp_tensor_release(rt, slices);
  return result;
}

SpTensor *sp_pad(SpRuntime *rt, const SpTensor *tensor, int d, const SpPadding *padding) {
  int64_t size = tensor->shape[d], before = padding->before, after = padding->after;
  if (before < -size || after < -(size + sp_min(before, 0))) {
    sp_fail(rt, "padding of %" PRId64 " and %" PRId64 " would cut off more than dimension %d of shape %s has",
            before, after, d + 1, sp_shape_of(tensor).text);
    return NULL;
  }
  SpTensor *kept = sp_narrow(rt, tensor, d, -sp_min(before, 0), size + sp_min(before, 0) + sp_min(after, 0));
  /* As in PyTorch, a reflection may reach into what is cut off, and a circle closes over what is kept. */
  const SpTensor *source = padding->mode == SP_PAD_CIRCULAR ? kept : tensor;
  SpTensor *pieces[3] = {kept ? border(rt, source, d, padding, false) : NULL, kept};
  if (pieces[0]) pieces[2] = border(rt, source, d, padding, true);
  SpTensor *result = pieces[2] ? sp_cat(rt, pieces, 3, d) : NULL;
  for (int i = 0; i < 3; i++) sp_tensor_release(rt, pieces[i]);
  return result;
}
