/* Matrix products with PyTorch's shapes: a vector counts as a row on the left and a column on the right,
 * and dimensions before the last two broadcast. kernel/matmul.h gives the order of the sums. */
#ifndef SP_OPS_MATMUL_MATMUL_H
#define SP_OPS_MATMUL_MATMUL_H

#include "tensor/tensor.h"

/* The result has the promoted type of a and b. `bias` may be NULL. Otherwise it is {..., n}, and is added to
 * each row of its matrix while that is still in registers. */
SpTensor *sp_matmul(SpRuntime *rt, SpTensor *a, SpTensor *b, SpTensor *bias);

/* Sums in the type of `out` if that is wider than the promoted one. Writes through the write barrier,
 * however the three overlap. On failure `out` is as it was. */
bool sp_matmul_into(SpRuntime *rt, SpTensor *out, SpTensor *a, SpTensor *b);

#endif
