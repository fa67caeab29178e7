/* Picking slices along one dimension, into new, contiguous memory. Any element type will do. */
#ifndef SP_OPS_JOIN_TAKE_H
#define SP_OPS_JOIN_TAKE_H

#include "tensor/tensor.h"

/* Dimension d gives way to the dimensions of `shape`, which has one of `indices` for each element.
 * The indices must be in range. */
SpTensor *sp_take(SpRuntime *rt, SpTensor *tensor, int d, const int64_t *indices, int rank,
                  const int64_t *shape);

SpTensor *sp_flip(SpRuntime *rt, SpTensor *tensor, int d);

#endif
