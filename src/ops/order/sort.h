/* Stable sorting along a dimension, with NaN as the greatest value. Positions are i64, from 1. */
#ifndef SP_OPS_ORDER_SORT_H
#define SP_OPS_ORDER_SORT_H

#include "tensor/tensor.h"

/* The first k of each sorted line, which may be all of it. `results` gets their values and their positions.
 */
bool sp_top_k(SpRuntime *rt, SpTensor *tensor, int64_t k, int d, bool descending, SpTensor *results[2]);

/* The positions of a whole sort. */
SpTensor *sp_argsort(SpRuntime *rt, SpTensor *tensor, int d, bool descending);

#endif
