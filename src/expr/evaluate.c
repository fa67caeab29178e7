#include "expr/evaluate.h"
#include "expr/operation.h"
#include "tensor/view.h"

bool sp_bind_node(SpRuntime *rt, SpNode *node, SpDtype dtype, SpBoundProgram *bound) {
  SpIr ir;
  if (!sp_ir_of(rt, &node, 1, false, &ir)) return false;
  ir.instructions[ir.count - 1].dtype = (uint8_t)dtype;
  for (int i = 0; i < ir.inputs; i++) bound->tensors[1 + i] = sp_ir_input(&ir, i)->source.tensor;
  for (int i = 0; i < ir.numbers; i++) bound->numbers[i] = sp_ir_number(&ir, i)->number;
  bound->program = sp_program_for(rt, &ir);
  return bound->program != NULL;
}

static bool add_job(SpBatch *batch, SpTensor *out, SpNode *node, int64_t label) {
  SpBoundProgram bound;
  bound.tensors[0] = out;
  return sp_bind_node(batch->rt, node, out->dtype, &bound) &&
         sp_batch_add(batch, bound.program, bound.tensors, bound.numbers, label);
}

bool sp_batch_add_node(SpBatch *batch, SpTensor *out, SpNode *node, int64_t label) {
  return sp_check_storable(batch->rt, node->dtype, out->dtype) &&
         sp_check_broadcasts(batch->rt, node->source.tensor, out->rank, out->shape) &&
         add_job(batch, out, node, label);
}

/* Arithmetic among traced numbers gives another, as wide as Lua's. */
static bool add_value(SpBatch *batch, SpNode *node, int64_t label) {
  SpRuntime *rt = batch->rt;
  bool is_number = sp_is_number_node(node);
  const SpTensor *like = node->source.tensor;
  node->value = sp_tensor_new(rt, is_number ? node->work_dtype : node->dtype, like->rank, like->shape);
  if (node->value && is_number) rt->tracer->number(node->value);
  return node->value && add_job(batch, node->value, node, label);
}

bool sp_evaluate(SpRuntime *rt, SpNode *const *nodes, int64_t count) {
  SpBatch batch = {.rt = rt};
  for (int64_t i = 0; i < count; i++) batch.expected_jobs += nodes[i] && sp_is_pending(nodes[i]);
  bool ok = true;
  for (int64_t i = 0; ok && i < count; i++) {
    SpNode *node = nodes[i];
    if (!node || !sp_is_pending(node) || node->value) continue;
    ok = add_value(&batch, node, i);
  }
  ok = ok && sp_batch_run(&batch);
  sp_batch_clear(&batch);
  for (int64_t i = 0; i < count; i++) {
    SpNode *node = nodes[i];
    if (!node || !sp_is_pending(node)) continue;
    if (ok) {
      sp_node_materialize(rt, node);
    } else {
      sp_tensor_release(rt, node->value);
      node->value = NULL;
    }
  }
  return ok;
}
