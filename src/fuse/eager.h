/* Whole-tensor conversions and fills, for the rest of the core. They run on the same engine. */
#ifndef SP_FUSE_EAGER_H
#define SP_FUSE_EAGER_H

#include "tensor/tensor.h"

/* A contiguous copy of this type, always in new memory. */
SpTensor *sp_convert(SpRuntime *rt, SpTensor *tensor, SpDtype dtype);

/* Broadcasts and converts `from` into `to`, through the write barrier, however the two overlap.
 * Refuses floats for integers, and numbers for booleans. */
bool sp_assign(SpRuntime *rt, SpTensor *to, SpTensor *from);

/* Sets every element, through the write barrier. */
bool sp_fill(SpRuntime *rt, SpTensor *tensor, SpScalar value);

#endif
