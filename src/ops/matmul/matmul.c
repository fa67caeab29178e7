#include "ops/matmul/matmul.h"
#include "ops/elementwise/eager.h"
#include "ops/matmul/gemm.h"
#include "tensor/view.h"
#include "tensor/write.h"

#include <inttypes.h>

static int batch_rank(const SpTensor *tensor) { return tensor->rank > 2 ? tensor->rank - 2 : 0; }

static bool find_shape(SpRuntime *rt, const SpTensor *a, const SpTensor *b, SpShape *shape) {
  if (a->rank == 0 || b->rank == 0) return sp_fail(rt, "both need at least one dimension; use * to scale");
  int64_t columns = a->shape[a->rank - 1], rows = b->shape[batch_rank(b)];
  if (columns != rows)
    return sp_fail(rt, "the inner sizes %" PRId64 " and %" PRId64 " differ", columns, rows);
  shape->rank = batch_rank(a);
  for (int d = 0; d < shape->rank; d++) shape->sizes[d] = a->shape[d];
  if (!sp_broadcast_shape(rt, shape, batch_rank(b), b->shape)) return sp_context(rt, "batch dimensions");
  if (a->rank > 1) shape->sizes[shape->rank++] = a->shape[a->rank - 2];
  if (b->rank > 1) shape->sizes[shape->rank++] = b->shape[b->rank - 1];
  return true;
}

static bool check_operands(SpRuntime *rt, const SpTensor *a, const SpTensor *b, SpShape *shape) {
  if (!sp_check_computes(rt, a->dtype) || !sp_check_computes(rt, b->dtype)) return false;
  if (a->dtype == SP_BOOL || b->dtype == SP_BOOL)
    return sp_fail(rt, "bool values have no matrix product; convert them first, as with to(\"f32\")");
  if (!sp_check_repeats(rt, a) || !sp_check_repeats(rt, b)) return false;
  return find_shape(rt, a, b, shape) ||
         sp_context(rt, "cannot multiply %s by %s", sp_shape_of(a).text, sp_shape_of(b).text);
}

/* Narrow integers wrap to the same result when they are summed as i32. */
static SpDtype working_type(SpDtype dtype) {
  if (sp_dtype_size(dtype) == 8) return dtype;
  return sp_is_float(dtype) ? SP_F32 : SP_I32;
}

static SpTensor *as_type(SpRuntime *rt, SpTensor *tensor, SpDtype dtype) {
  return tensor->dtype == dtype ? sp_tensor_retain(tensor) : sp_convert(rt, tensor, dtype);
}

static SpTensor *operand_for(SpRuntime *rt, SpTensor *tensor, const SpTensor *out) {
  return tensor->dtype == out->dtype ? sp_apart_from(rt, tensor, out) : sp_convert(rt, tensor, out->dtype);
}

/* `out` has a working type, and is ready to be written. */
static bool multiply(SpRuntime *rt, SpTensor *out, SpTensor *a, SpTensor *b) {
  if (out->count == 0) return true;
  if (a->count == 0) return sp_fill(rt, out, sp_integer(0));
  SpTensor *left = operand_for(rt, a, out), *right = left ? operand_for(rt, b, out) : NULL;
  if (right) sp_gemm(rt, out, left, right);
  sp_tensor_release(rt, left);
  sp_tensor_release(rt, right);
  return right != NULL;
}

SpTensor *sp_matmul(SpRuntime *rt, SpTensor *a, SpTensor *b) {
  SpShape shape;
  if (!check_operands(rt, a, b, &shape)) return NULL;
  SpDtype dtype = sp_promote(a->dtype, b->dtype);
  SpTensor *sums = sp_tensor_new(rt, working_type(dtype), shape.rank, shape.sizes);
  SpTensor *result = sums && multiply(rt, sums, a, b) ? as_type(rt, sums, dtype) : NULL;
  sp_tensor_release(rt, sums);
  return result;
}

bool sp_matmul_into(SpRuntime *rt, SpTensor *out, SpTensor *a, SpTensor *b) {
  SpShape shape;
  if (!check_operands(rt, a, b, &shape)) return false;
  if (!sp_check_shape(rt, out, shape.rank, shape.sizes) || !sp_check_computes(rt, out->dtype) ||
      !sp_will_overwrite(rt, out))
    return sp_context(rt, "destination");
  SpDtype dtype = sp_promote(a->dtype, b->dtype);
  if (out->dtype == dtype && dtype == working_type(dtype)) return multiply(rt, out, a, b);
  SpTensor *result = sp_matmul(rt, a, b);
  bool ok = result && sp_assign(rt, out, result);
  sp_tensor_release(rt, result);
  return ok;
}
