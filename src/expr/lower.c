#include "expr/lower.h"

/* These return an instruction's place. Past the limit, places repeat, and the caller refuses the IR. */
static inline unsigned append(SpIr *ir, SpNode *node, unsigned a, unsigned b, unsigned c) {
  unsigned place = (unsigned)ir->count++ % SP_MAX_IR_LENGTH;
  ir->instructions[place] = (SpIrInstruction){
      node->op, node->dtype, node->work_dtype, node->category, {(uint16_t)a, (uint16_t)b, (uint16_t)c},
      ir->wide};
  return node->place = place;
}

static unsigned lower_operation(SpIr *ir, SpNode *node, uint64_t epoch);

static inline unsigned lower_node(SpIr *ir, SpNode *node, uint64_t epoch) {
  if (node->epoch == epoch) return node->place;
  node->epoch = epoch;
  if (sp_is_pending(node)) return lower_operation(ir, node, epoch);
  bool is_input = node->op == SP_OP_INPUT;
  unsigned index = (unsigned)(is_input ? ir->inputs++ : ir->numbers++) % SP_MAX_IR_LENGTH;
  ir->leaves[is_input ? index : SP_MAX_IR_LENGTH - 1 - index] = node;
  return append(ir, node, index, 0, 0);
}

static unsigned lower_operation(SpIr *ir, SpNode *node, uint64_t epoch) {
  unsigned a = lower_node(ir, node->operands[0], epoch);
  unsigned b = node->operands[1] ? lower_node(ir, node->operands[1], epoch) : 0;
  unsigned c = node->operands[2] ? lower_node(ir, node->operands[2], epoch) : 0;
  return append(ir, node, a, b, c);
}

bool sp_ir_of(SpRuntime *rt, SpNode *const *roots, int count, bool wide, SpIr *ir) {
  uint64_t epoch = ++rt->last_epoch;
  ir->count = ir->inputs = ir->numbers = 0;
  ir->outputs = count;
  ir->wide = wide;
  for (int i = 0; i < count; i++) lower_node(ir, roots[i], epoch);
  if (ir->count > SP_MAX_IR_LENGTH) return sp_ir_too_long(rt);
  for (int i = 0; i < count; i++)
    ir->instructions[ir->count++] = (SpIrInstruction){
        .op = SP_OP_OUTPUT, .dtype = roots[i]->dtype, .operands = {(uint16_t)roots[i]->place}, .wide = wide};
  return true;
}
