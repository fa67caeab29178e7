/* Reductions, with PyTorch's conventions for result types, NaN, ties and empty input.
 *
 * The order of the arithmetic depends on the shape and the reduced dimensions alone: not on strides,
 * threads or instruction set. Inputs must be usable. Each call fails on a type that does not compute. */
#ifndef SP_OPS_REDUCE_REDUCE_H
#define SP_OPS_REDUCE_REDUCE_H

#include "ops/operator.h"
#include "ops/reduce/kinds.h"

/* Reduces over a set of dimensions, which may be empty. The result is new and contiguous, and has the
 * other dimensions, in their order. */
SpTensor *sp_reduce(SpRuntime *rt, SpReduction op, const SpTensor *tensor, SpDimensions reduced);

/* Over every dimension, to rank 0. The result has sp_item_type, so a real is not rounded. */
SpTensor *sp_reduce_whole(SpRuntime *rt, SpReduction op, const SpTensor *tensor);

/* sp_reduce's SP_ARGMAX along dimension d, written through the write barrier to a tensor of that
 * result's shape, and of any type that holds every position. The two may overlap. */
bool sp_argmax_into(SpRuntime *rt, SpTensor *out, SpTensor *tensor, int d);

/* The type of a Lua value that stands for an element: f64, i64 or bool. */
static inline SpDtype sp_item_type(SpDtype dtype) {
  return sp_is_float(dtype) ? SP_F64 : dtype == SP_BOOL ? SP_BOOL : SP_I64;
}

/* For `infer`: a result of this type, with the dimensions that are not reduced. */
void sp_reduced_type(SpResultType *result, SpDtype dtype, const SpTensor *tensor, SpDimensions reduced);

#endif
