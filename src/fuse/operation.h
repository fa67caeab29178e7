/* Adding an operation to the graph: its result's type and shape, and the checks on its operands. */
#ifndef SP_FUSE_OPERATION_H
#define SP_FUSE_OPERATION_H

#include "fuse/node.h"

int sp_operand_count(SpOp op);

/* The operands are borrowed; none may have been computed or have expired. `recording` may be NULL
 * for a node that is computed or released before any script runs. Where a map's graph would grow
 * too large, the operands are computed first. */
SpNode *sp_node_apply(SpRuntime *rt, SpRecording *recording, SpOp op, SpNode *const *operands);
SpNode *sp_node_convert(SpRuntime *rt, SpRecording *recording, SpNode *operand, SpDtype dtype);

/* Whether the operation gives bool, whatever it works on. */
bool sp_is_test(SpOp op);

/* Fails if a result of one type may not be written to a tensor of the other: see fuse/eager.h. */
bool sp_check_storable(SpRuntime *rt, SpDtype result, SpDtype destination);

#endif
