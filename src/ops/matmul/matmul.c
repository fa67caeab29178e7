#include "ops/matmul/matmul.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/rules.h"
#include "ops/matmul/gemm.h"
#include "tensor/view.h"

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

static bool check_bias(SpRuntime *rt, const SpTensor *bias, const SpTensor *a, const SpTensor *b,
                       SpShape shape) {
  if (b->rank < 2) return sp_fail(rt, "a bias needs a matrix on the right");
  if (a->rank > 1) {
    shape.sizes[shape.rank - 2] = shape.sizes[shape.rank - 1];
    shape.rank--;
  }
  return sp_check_broadcasts(rt, bias, shape.rank, shape.sizes) || sp_context(rt, "bias");
}

/* The inputs are a, b and an optional bias. The attribute is the result's type. */
static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpTensor *a = call->inputs[0], *b = call->inputs[1];
  result->dtype = *(const SpDtype *)call->attributes;
  if (!find_shape(rt, a, b, &result->shape))
    return sp_context(rt, "cannot multiply %s by %s", sp_shape_of(a).text, sp_shape_of(b).text);
  return !call->inputs[2] || check_bias(rt, call->inputs[2], a, b, result->shape);
}

/* A column of results is laid out as a row is, and the loops want long rows. So computes b^T a^T. */
static void swap_operands(SpGemm *g) {
  SpMatrix a = g->a;
  g->a = sp_transposed(g->b), g->b = sp_transposed(a);
  g->n = g->m, g->m = 1;
  g->swapped = true;
}

/* The strides of a, b and the bias along a batch dimension, which counts back from -1. */
static void batch_strides(const SpCall *call, const SpGemm *g, int d, int64_t *strides) {
  strides[0] = sp_step_along(call->inputs[g->swapped], d - 2);
  strides[1] = sp_step_along(call->inputs[!g->swapped], d - 2);
  strides[2] = sp_step_along(call->inputs[2], d - 1);
}

/* Items that share b and the bias, and whose rows of a are evenly spaced, are more rows of one product. */
static bool add_rows(SpGemm *g, int64_t items, const int64_t *strides) {
  if (items == 1) return true;
  if (strides[1] != 0 || strides[2] != 0 || g->batch.count > 1) return false;
  if (g->m > 1 && strides[0] != g->m * g->a.row_stride) return false;
  if (g->m == 1) g->a.row_stride = strides[0];
  g->m *= items;
  return true;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  SpGemm *g = sp_new_gemm(rt, call);
  if (!g) return false;
  const SpTensor *a = call->inputs[0], *b = call->inputs[1], *result = call->results[0];
  bool rows = a->rank > 1, columns = b->rank > 1;
  g->m = rows ? a->shape[a->rank - 2] : 1;
  g->n = columns ? b->shape[b->rank - 1] : 1;
  g->k = a->shape[a->rank - 1];
  g->a = (SpMatrix){NULL, a->dtype, sp_step_along(a, -2), sp_step_along(a, -1)};
  g->b = (SpMatrix){NULL, b->dtype, sp_step_along(b, batch_rank(b)), columns ? sp_step_along(b, -1) : 0};

  int rank = result->rank - rows - columns, d = rank - 1;
  int64_t strides[3];
  for (; d >= 0; d--) {
    batch_strides(call, g, d - rank, strides);
    if (!add_rows(g, result->shape[d], strides)) break;
  }
  if (g->n == 1 && g->m > 1) swap_operands(g);
  for (; d >= 0; d--) {
    batch_strides(call, g, d - rank, strides);
    if (!add_rows(g, result->shape[d], strides)) sp_iterator_add_axis(&g->batch, result->shape[d], strides);
  }
  sp_plan_gemm(rt, call);
  return true;
}

static bool run(SpRuntime *rt, const SpCall *call) {
  bool swapped = ((const SpGemm *)call->plan)->swapped;
  return sp_run_gemm(rt, call, sp_data(call->inputs[swapped]), sp_data(call->inputs[!swapped]));
}

static const SpOperator matmul = {
    .name = "matmul",
    .attribute_bytes = sizeof(SpDtype),
    .result_count = 1,
    .infer = infer,
    .plan = plan,
    .run = run,
    .runs_epilogue = true,
};

static bool check_operand(SpRuntime *rt, const SpTensor *tensor) {
  if (tensor->dtype == SP_BOOL)
    return sp_fail(rt, "bool values have no matrix product; convert them first, as with to(\"f32\")");
  return sp_check_computes(rt, tensor->dtype) && sp_check_repeats(rt, tensor);
}

/* A reference to the tensor itself if the loops can read it, and otherwise to a converted copy. */
static SpTensor *readable(SpRuntime *rt, SpTensor *tensor, SpDtype sums) {
  bool as_it_is = tensor->dtype == sums || (sums == SP_F32 && sp_is_half(tensor->dtype));
  return as_it_is ? sp_tensor_retain(tensor) : sp_convert(rt, tensor, sums);
}

/* Into `out`, or if that is NULL, into new memory. Returns a reference to either. */
static SpTensor *multiply(SpRuntime *rt, SpTensor *out, SpTensor *const *inputs, SpDtype dtype) {
  SpTensor *operands[3] = {NULL}, *result = NULL;
  bool ok = true;
  for (int i = 0; ok && i < 3; i++)
    ok = !inputs[i] || (operands[i] = readable(rt, inputs[i], sp_sum_type(dtype)));
  if (ok && !out)
    result = sp_apply(rt, &matmul, &dtype, operands, 3);
  else if (ok && sp_apply_into(rt, &matmul, &dtype, operands, 3, out))
    result = sp_tensor_retain(out);
  for (int i = 0; i < 3; i++) sp_tensor_release(rt, operands[i]);
  return result;
}

SpTensor *sp_matmul(SpRuntime *rt, SpTensor *a, SpTensor *b, SpTensor *bias) {
  if (!check_operand(rt, a) || !check_operand(rt, b) || (bias && !check_operand(rt, bias))) return NULL;
  return multiply(rt, NULL, (SpTensor *[]){a, b, bias}, sp_promote(a->dtype, b->dtype));
}

bool sp_matmul_into(SpRuntime *rt, SpTensor *out, SpTensor *a, SpTensor *b) {
  if (!check_operand(rt, a) || !check_operand(rt, b)) return false;
  SpDtype dtype = sp_promote(a->dtype, b->dtype);
  if (!sp_check_computes(rt, out->dtype) || !sp_check_storable(rt, dtype, out->dtype))
    return sp_context(rt, "destination");
  /* Integers on their way to a float are summed exactly. */
  dtype = sp_kind(dtype) == sp_kind(out->dtype) ? sp_promote(dtype, out->dtype) : SP_I64;
  SpTensor *result = multiply(rt, out, (SpTensor *[]){a, b, NULL}, dtype);
  sp_tensor_release(rt, result);
  return result != NULL;
}
