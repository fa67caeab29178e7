#include "graph/lower.h"

static inline bool append(SpIr *ir, SpNode *node, int a, int b, int c, bool wide) {
  if (ir->count == SP_MAX_IR_LENGTH) return false;
  node->place = ir->count++;
  ir->nodes[node->place] = node;
  ir->instructions[node->place] = (SpIrInstruction){
      node->op, node->dtype, node->work_dtype, node->category, {(uint16_t)a, (uint16_t)b, (uint16_t)c}, wide};
  return true;
}

static bool lower_operation(SpIr *ir, SpNode *node, uint64_t epoch, bool wide);

static inline bool lower_node(SpIr *ir, SpNode *node, uint64_t epoch, bool wide) {
  if (node->epoch == epoch) return true;
  node->epoch = epoch;
  if (sp_is_pending(node)) return lower_operation(ir, node, epoch, wide);
  int index = node->op == SP_OP_INPUT ? ir->inputs++ : ir->numbers++;
  return append(ir, node, index, 0, 0, wide);
}

static bool lower_operation(SpIr *ir, SpNode *node, uint64_t epoch, bool wide) {
  SpNode *a = node->operands[0], *b = node->operands[1], *c = node->operands[2];
  return lower_node(ir, a, epoch, wide) && (!b || lower_node(ir, b, epoch, wide)) &&
         (!c || lower_node(ir, c, epoch, wide)) &&
         append(ir, node, a->place, b ? b->place : 0, c ? c->place : 0, wide);
}

bool sp_ir_of(SpRuntime *rt, SpNode *const *roots, int count, bool wide, SpIr *ir) {
  uint64_t epoch = ++rt->last_epoch;
  ir->count = ir->inputs = ir->numbers = 0;
  ir->outputs = count;
  for (int i = 0; i < count; i++)
    if (!lower_node(ir, roots[i], epoch, wide)) return sp_ir_too_long(rt);
  for (int i = 0; i < count; i++)
    ir->instructions[ir->count++] = (SpIrInstruction){
        .op = SP_OP_OUTPUT, .dtype = roots[i]->dtype, .operands = {(uint16_t)roots[i]->place}, .wide = wide};
  return true;
}
