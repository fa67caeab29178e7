/* Turning recorded values into tensors. */
#ifndef SP_FUSE_EVALUATE_H
#define SP_FUSE_EVALUATE_H

#include "fuse/batch.h"

/* Computes, in one batch, those of the nodes that are pending, each into a new `value`. Any may be NULL.
 * On failure all are as they were. */
bool sp_evaluate(SpRuntime *rt, SpNode *const *nodes, int64_t count);

/* Adds the job of writing a node's values to `out`, which they must fit in kind and broadcast to.
 * The batch does not hold the node. Release it before running in place, or the write barrier will
 * copy its inputs for it. */
bool sp_batch_add_node(SpBatch *batch, SpTensor *out, SpNode *node, int64_t label);

#endif
