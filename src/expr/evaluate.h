/* Turning recorded values into tensors. */
#ifndef SP_EXPR_EVALUATE_H
#define SP_EXPR_EVALUATE_H

#include "expr/lower.h"
#include "ops/elementwise/batch.h"

/* Computes, in one batch, those of the nodes that are pending, each into a new `value`. Any may be NULL.
 * On failure all are as they were. */
bool sp_evaluate(SpRuntime *rt, SpNode *const *nodes, int64_t count);

/* Adds the job of writing a node's values to `out`, which they must fit in kind and broadcast to.
 * The batch does not hold the node. Release it before running in place, or the write barrier will
 * copy its inputs for it. */
bool sp_batch_add_node(SpBatch *batch, SpTensor *out, SpNode *node, int64_t label);

/* The arguments of sp_batch_add, all borrowed. */
typedef struct {
  SpProgram *program;
  SpTensor *tensors[1 + SP_MAX_RECORDED];
  SpScalar numbers[SP_MAX_RECORDED];
} SpBoundProgram;

/* Fills in how a node's values are stored as `dtype`, but for the output, which is the first tensor. */
bool sp_bind_node(SpRuntime *rt, SpNode *node, SpDtype dtype, SpBoundProgram *bound);

#endif
