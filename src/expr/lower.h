/* From recorded values to the IR of one elementwise program. */
#ifndef SP_EXPR_LOWER_H
#define SP_EXPR_LOWER_H

#include "expr/node.h"

/* On a graph that is not a kernel's. Past this many nodes, one more pass over memory costs little
 * beside the arithmetic. */
#define SP_MAX_RECORDED 160

/* Each output gets the type of its root. Fails if there are too many instructions. */
bool sp_ir_of(SpRuntime *rt, SpNode *const *roots, int count, bool wide, SpIr *ir);

/* The nodes that the IR's inputs and numbers came from. */
static inline const SpNode *sp_ir_input(const SpIr *ir, int index) { return ir->leaves[index]; }
static inline const SpNode *sp_ir_number(const SpIr *ir, int index) {
  return ir->leaves[SP_MAX_IR_LENGTH - 1 - index];
}

#endif
