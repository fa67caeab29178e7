/* Picking elements by their positions, or by a mask. Any element type will do, and results are new and
 * contiguous. Indices are tensors of any integer type, and count from 1 or back from -1, as in Lua. */
#ifndef SP_OPS_JOIN_PICK_H
#define SP_OPS_JOIN_PICK_H

#include "tensor/tensor.h"

/* Whole slices. The dimensions of `indices` take the place of dimension d. */
SpTensor *sp_take(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices);
bool sp_taken_shape(SpRuntime *rt, const SpTensor *tensor, int d, const SpTensor *indices, SpShape *shape);

/* sp_take along the first dimension, for ids that count only from 1. */
SpTensor *sp_take_rows(SpRuntime *rt, SpTensor *table, SpTensor *ids);

/* For d = 1: result[i][j][k] = tensor[i][indices[i][j][k]][k]. */
SpTensor *sp_gather(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices);

/* For d = 1: tensor[i][indices[i][j][k]][k] = source[i][j][k], through the write barrier. Of equal indices
 * the last wins, or with `add` each is added in turn. The source is converted as by sp_assign, and one of
 * rank 0 goes to every position. */
bool sp_scatter(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices, SpTensor *source, bool add);

/* The same for whole slices: the source broadcasts to what sp_take would give. */
bool sp_put(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices, SpTensor *source, bool add);

SpTensor *sp_flip(SpRuntime *rt, SpTensor *tensor, int d);

/* Each matrix, with zeros in place of all that is above its k-th diagonal, or below it if `upper`. */
SpTensor *sp_triangle(SpRuntime *rt, SpTensor *tensor, bool upper, int64_t k);

/* A vector of the elements where the mask is true. The two are broadcast together. The result's size depends
 * on values, so this is no operator. */
SpTensor *sp_masked_select(SpRuntime *rt, SpTensor *tensor, SpTensor *mask);

#endif
