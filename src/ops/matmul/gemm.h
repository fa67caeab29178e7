/* A batch of matrix products, cut into blocks that fit the caches and shared between threads. Both matmul
 * and convolution are planned and run as one. No BLAS promises its order of additions, so this is ours. */
#ifndef SP_OPS_MATMUL_GEMM_H
#define SP_OPS_MATMUL_GEMM_H

#include "kernel/matmul.h"
#include "ops/operator.h"
#include "tensor/iterator.h"

/* c = a b + bias for each item of a batch, where a is m by k and b is k by n. Only k may be 0. The results
 * follow each other, and each is dense. An operand has the type of the sums, or is a half if that is f32. */
typedef struct {
  int64_t m, n, k;
  SpMatrix a, b, bias; /* without `data`; the bias is one row, and is the call's third input */
  SpIterator batch;    /* of those three */
  bool has_bias;
  bool swapped; /* for the operator: a is its second input, and b its first */

  /* If set, these take the place of the strides of a, as in SpPanelProduct. Then a and the result must have
   * the type of the sums, and each result is stored transposed, as n by m. */
  const int64_t *a_rows, *a_columns;
  bool adjacent_rows; /* `a_rows` ascends, mostly by 1 */
} SpGemm;

/* f32 for halves, i32 for narrower integers, and otherwise the type itself. */
SpDtype sp_sum_type(SpDtype result);

/* Gives a reference to each of a, b and the bias, which may be NULL: to the tensor itself if the loops can
 * read it for a result of this type, and otherwise to a converted copy. */
bool sp_gemm_operands(SpRuntime *rt, SpTensor *const *inputs, SpDtype result, SpTensor **operands);

/* An operator's `plan` calls the first, describes its product there, and then calls the second. The plan
 * starts with that SpGemm, and `extra_bytes` of the operator's own follow the SpGemmPlan. NULL on failure. */
SpGemm *sp_new_gemm(SpRuntime *rt, SpCall *call, int64_t extra_bytes);
void sp_plan_gemm(const SpRuntime *rt, SpCall *call);

/* For its `run`, with the operands' first elements. Runs the epilogue too. */
void sp_run_gemm(const SpRuntime *rt, const SpCall *call, const char *a, const char *b);

/* 0 where no step is ever taken, since the stride there may be anything. A negative `d` counts from the end.
 * The tensor may be NULL, or lack that dimension. */
static inline int64_t sp_gemm_stride(const SpTensor *tensor, int d) {
  if (!tensor || tensor->count == 0 || tensor->rank + d < 0) return 0;
  d += d < 0 ? tensor->rank : 0;
  return tensor->shape[d] > 1 ? tensor->strides[d] : 0;
}

#endif
