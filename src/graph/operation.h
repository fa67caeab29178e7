/* Adding an operation to the graph: its result's type and shape, and the checks on its operands. */
#ifndef SP_GRAPH_OPERATION_H
#define SP_GRAPH_OPERATION_H

#include "graph/node.h"
#include "ops/elementwise/rules.h"

/* The operands are borrowed; none may have been computed or have expired. `recording` may be NULL
 * for a node that is computed or released before any script runs. Where a map's graph would grow
 * too large, the operands are computed first. */
SpNode *sp_node_apply(SpRuntime *rt, SpRecording *recording, SpOp op, SpNode *const *operands);
SpNode *sp_node_convert(SpRuntime *rt, SpRecording *recording, SpNode *operand, SpDtype dtype);

#endif
