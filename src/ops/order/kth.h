/* The k-th smallest value, counting from 1, with NaN after every number. The time is linear in the
 * number of elements, whatever their values. The tensor must be usable, and is not changed. */
#ifndef SP_OPS_ORDER_KTH_H
#define SP_OPS_ORDER_KTH_H

#include "tensor/tensor.h"

/* Of all elements, at rank 0, as f64, i64 or bool. */
SpTensor *sp_kth_whole(SpRuntime *rt, SpTensor *tensor, int64_t k);

/* Of each line along dimension d. The result has the other dimensions. */
SpTensor *sp_kth_along(SpRuntime *rt, SpTensor *tensor, int64_t k, int d);

#endif
