/* A batch of matrix products, cut into blocks that fit the caches and shared between threads. No BLAS
 * promises its order of additions, so this is ours. */
#ifndef SP_OPS_MATMUL_GEMM_H
#define SP_OPS_MATMUL_GEMM_H

#include "ops/matmul/blocking.h"
#include "tensor/iterator.h"

/* c = a b + bias for each item of a batch, where a is m by k and b is k by n. Only k may be 0. The results
 * follow each other, and each is dense. An operand has the type of the sums, or is a half if that is f32. */
typedef struct {
  int64_t m, n, k;
  SpMatrix a, b, bias; /* without `data`; the bias is one row, and is the call's third input */
  SpIterator batch;    /* of those three */
  bool has_bias;
  bool swapped; /* for the operator: a is its second input, and b its first */
} SpGemm;

/* f32 for halves, i32 for narrower integers, and otherwise the type itself. */
SpDtype sp_sum_type(SpDtype result);

/* An operator's `plan` calls the first, describes its product there, and then calls the second. The plan
 * starts with that SpGemm. NULL on failure. */
SpGemm *sp_new_gemm(SpRuntime *rt, SpCall *call);
void sp_plan_gemm(const SpRuntime *rt, SpCall *call);

/* For its `run`, with the operands' first elements. Runs the epilogue too. */
bool sp_run_gemm(SpRuntime *rt, const SpCall *call, const char *a, const char *b);

#endif
