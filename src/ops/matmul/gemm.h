/* A batch of matrix products, cut into blocks that fit the caches and shared between threads. Both matmul
 * and convolution are planned and run as one. No BLAS promises its order of additions, so this is ours. */
#ifndef SP_OPS_MATMUL_GEMM_H
#define SP_OPS_MATMUL_GEMM_H

#include "kernel/matmul.h"
#include "ops/operator.h"
#include "tensor/iterator.h"

/* c = a b for each item of a batch, where a is m by k and b is k by n. Only k may be 0. The results follow
 * each other, and each is dense. The operands have the type of the sums, or are halves if that is f32. */
typedef struct {
  int64_t m, n, k;
  SpMatrix a, b;    /* without `data` */
  SpIterator batch; /* of a and b */
  bool swapped;     /* for the operator: a is its second input, and b its first */

  /* If set, these take the place of the strides of a, as in SpPanelProduct. Then a and the result must have
   * the type of the sums, and each result is stored transposed, as n by m. */
  const int64_t *a_rows, *a_columns;
} SpGemm;

/* f32 for halves, i32 for narrower integers, and otherwise the type itself. */
SpDtype sp_sum_type(SpDtype result);

/* The tensor itself if the loops can read it for a result of this type, and otherwise a converted copy. */
SpTensor *sp_gemm_operand(SpRuntime *rt, SpTensor *tensor, SpDtype result);

/* An operator's `plan` calls the first, describes its product there, and then calls the second. The plan
 * starts with that SpGemm, and has room for `table_length` offsets at `*table`. NULL on failure. */
SpGemm *sp_new_gemm(SpRuntime *rt, SpCall *call, int64_t table_length, int64_t **table);
void sp_plan_gemm(const SpRuntime *rt, SpCall *call);

/* For its `run`, with the operands' first elements. Runs the epilogue too. */
void sp_run_gemm(const SpRuntime *rt, const SpCall *call, const char *a, const char *b);

#endif
