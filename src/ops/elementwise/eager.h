/* Whole-tensor conversions and fills, for the rest of the core. They run on the same engine. */
#ifndef SP_OPS_ELEMENTWISE_EAGER_H
#define SP_OPS_ELEMENTWISE_EAGER_H

#include "ops/elementwise/batch.h"

/* A contiguous copy of this type, always in new memory. */
SpTensor *sp_convert(SpRuntime *rt, SpTensor *tensor, SpDtype dtype);

/* Broadcasts and converts `from` into `to`, through the write barrier, however the two overlap.
 * Refuses floats for integers, and numbers for booleans. */
bool sp_assign(SpRuntime *rt, SpTensor *to, SpTensor *from);

/* Sets every element, through the write barrier. */
bool sp_fill(SpRuntime *rt, SpTensor *tensor, SpScalar value);

/* 0 to count - 1. An integer type must hold them all. */
SpTensor *sp_arange(SpRuntime *rt, int64_t count, SpDtype dtype);

/* Add to a batch the job of a conversion between tensors of one shape, or of a fill. */
bool sp_batch_add_copy(SpBatch *batch, SpTensor *to, SpTensor *from, int64_t label);
bool sp_batch_add_fill(SpBatch *batch, SpTensor *tensor, SpScalar value, int64_t label);

#endif
