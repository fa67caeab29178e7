/* The k-th smallest value, counting from 1, with NaN after every number. The time is linear in the
 * number of elements, whatever their values. The tensor must be usable, and is not changed. */
#ifndef SP_OPS_ORDER_KTH_H
#define SP_OPS_ORDER_KTH_H

#include "tensor/tensor.h"

bool sp_kth_whole(SpRuntime *rt, const SpTensor *tensor, int64_t k, SpScalar *result);

/* Of each line along dimension d. The result is new and contiguous, and has the other dimensions. */
SpTensor *sp_kth_along(SpRuntime *rt, const SpTensor *tensor, int64_t k, int d);

#endif
