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

/* The attribute is the result's type. */
static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpTensor *a = call->inputs[0], *b = call->inputs[1];
  result->dtype = *(const SpDtype *)call->attributes;
  return find_shape(rt, a, b, &result->shape) ||
         sp_context(rt, "cannot multiply %s by %s", sp_shape_of(a).text, sp_shape_of(b).text);
}

static SpMatrix transposed(SpMatrix x) { return (SpMatrix){x.data, x.dtype, x.column_stride, x.row_stride}; }

/* A column of results is laid out as a row is, and the loops want long rows. So computes b^T a^T. */
static void swap_operands(SpGemm *g) {
  SpMatrix a = g->a;
  g->a = transposed(g->b), g->b = transposed(a);
  g->n = g->m, g->m = 1;
  g->swapped = true;
}

/* Items that share b, and whose rows of a are evenly spaced, are more rows of one product. */
static bool add_rows(SpGemm *g, int64_t items, int64_t a_stride, int64_t b_stride) {
  if (b_stride != 0 || g->batch.count > 1 || (g->m > 1 && a_stride != g->m * g->a.row_stride)) return false;
  if (g->m == 1) g->a.row_stride = a_stride;
  g->m *= items;
  return true;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  SpGemm *g = sp_new_gemm(rt, call, 0, NULL);
  if (!g) return false;
  const SpTensor *a = call->inputs[0], *b = call->inputs[1], *result = call->results[0];
  bool rows = a->rank > 1, columns = b->rank > 1;
  g->m = rows ? a->shape[a->rank - 2] : 1;
  g->n = columns ? b->shape[b->rank - 1] : 1;
  g->k = a->shape[a->rank - 1];
  g->a = (SpMatrix){NULL, a->dtype, rows ? a->strides[a->rank - 2] : 0, a->strides[a->rank - 1]};
  g->b = (SpMatrix){NULL, b->dtype, b->strides[batch_rank(b)], columns ? b->strides[b->rank - 1] : 0};

  int rank = result->rank - rows - columns, d = rank - 1;
  for (; d >= 0; d--) {
    int64_t size = result->shape[d];
    if (size > 1 &&
        !add_rows(g, size, sp_broadcast_stride(a, rank + 2, d), sp_broadcast_stride(b, rank + 2, d)))
      break;
  }
  if (g->n == 1 && g->m > 1) swap_operands(g);
  for (; d >= 0; d--) {
    int64_t size = result->shape[d];
    int64_t strides[] = {sp_broadcast_stride(call->inputs[g->swapped], rank + 2, d),
                         sp_broadcast_stride(call->inputs[!g->swapped], rank + 2, d)};
    if (size > 1 && !add_rows(g, size, strides[0], strides[1]))
      sp_iterator_add_axis(&g->batch, size, strides);
  }
  sp_plan_gemm(rt, call);
  return true;
}

static bool run(SpRuntime *rt, const SpCall *call) {
  bool swapped = ((const SpGemm *)call->plan)->swapped;
  sp_run_gemm(rt, call, sp_data(call->inputs[swapped]), sp_data(call->inputs[!swapped]));
  return true;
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

/* Into `out`, or if that is NULL, into new memory. Returns a reference to either. */
static SpTensor *multiply(SpRuntime *rt, SpTensor *out, SpTensor *a, SpTensor *b, SpDtype dtype) {
  SpTensor *operands[2] = {sp_gemm_operand(rt, a, dtype)}, *result = NULL;
  if (operands[0]) operands[1] = sp_gemm_operand(rt, b, dtype);
  if (operands[1] && !out) result = sp_apply(rt, &matmul, &dtype, operands, 2);
  if (operands[1] && out && sp_apply_into(rt, &matmul, &dtype, operands, 2, out))
    result = sp_tensor_retain(out);
  sp_tensor_release(rt, operands[0]);
  sp_tensor_release(rt, operands[1]);
  return result;
}

SpTensor *sp_matmul(SpRuntime *rt, SpTensor *a, SpTensor *b) {
  if (!check_operand(rt, a) || !check_operand(rt, b)) return NULL;
  return multiply(rt, NULL, a, b, sp_promote(a->dtype, b->dtype));
}

bool sp_matmul_into(SpRuntime *rt, SpTensor *out, SpTensor *a, SpTensor *b) {
  if (!check_operand(rt, a) || !check_operand(rt, b)) return false;
  SpDtype dtype = sp_promote(a->dtype, b->dtype);
  if (!sp_check_computes(rt, out->dtype) || !sp_check_storable(rt, dtype, out->dtype))
    return sp_context(rt, "destination");
  /* Integers on their way to a float are summed exactly. */
  dtype = sp_kind(dtype) == sp_kind(out->dtype) ? sp_promote(dtype, out->dtype) : SP_I64;
  SpTensor *result = multiply(rt, out, a, b, dtype);
  sp_tensor_release(rt, result);
  return result != NULL;
}
