/* Adding an operation to the graph: its result's type and shape, and the checks on its operands. */
#ifndef SP_EXPR_OPERATION_H
#define SP_EXPR_OPERATION_H

#include "expr/node.h"
#include "ops/elementwise/rules.h"

/* A pending node, or else a tensor, or else a number. All are borrowed. */
typedef struct {
  SpNode *node;
  SpTensor *tensor;
  SpScalar number;
} SpOperand;

/* `recording` may be NULL for a node that is computed or released before any script runs. Where a map's graph
 * would grow too large, the operands are computed first. */
SpNode *sp_node_apply(SpRuntime *rt, SpRecording *recording, SpOp op, const SpOperand *operands);
SpNode *sp_node_convert(SpRuntime *rt, SpRecording *recording, const SpOperand *operand, SpDtype dtype);

#endif
