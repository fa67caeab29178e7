/* Runs a matrix product whose shapes have been checked: picks the inner loop, and shares out the work. */
#ifndef SP_OPS_MATMUL_GEMM_H
#define SP_OPS_MATMUL_GEMM_H

#include "tensor/tensor.h"

/* All three have the same type, which is f64, f32, i64 or i32, and none is empty. `out` has the shape
 * that sp_matmul gives, and shares no element with the others or with itself. */
void sp_gemm(SpRuntime *rt, const SpTensor *out, const SpTensor *a, const SpTensor *b);

#endif
