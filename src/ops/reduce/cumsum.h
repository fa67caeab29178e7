#ifndef SP_OPS_REDUCE_CUMSUM_H
#define SP_OPS_REDUCE_CUMSUM_H

#include "tensor/tensor.h"

/* The running sums along dimension d. Floats are added one by one in f64, and each sum is rounded to their
 * type. Integers and booleans give i64, and wrap. */
SpTensor *sp_cumsum(SpRuntime *rt, SpTensor *tensor, int d);

#endif
