#include "fuse/evaluate.h"
#include "fuse/operation.h"
#include "tensor/view.h"

static bool add_job(SpBatch *batch, SpTensor *out, SpNode *node, int64_t label) {
  SpFormula formula;
  if (!sp_formula_of(batch->rt, &node, 1, false, &formula)) return false;
  formula.terms[formula.count - 1].dtype = (uint8_t)out->dtype;
  SpProgram *program = sp_program_for(batch->rt, &formula);
  if (!program) return false;
  SpTensor *tensors[1 + SP_MAX_RECORDED];
  SpScalar numbers[SP_MAX_RECORDED];
  tensors[0] = out;
  for (int i = 0; i < formula.count - 1; i++) {
    const SpTerm *term = &formula.terms[i];
    if (term->op == SP_OP_INPUT) tensors[1 + term->operands[0]] = formula.nodes[i]->tensor;
    if (term->op == SP_OP_NUMBER) numbers[term->operands[0]] = formula.nodes[i]->number;
  }
  return sp_batch_add(batch, program, tensors, numbers, label);
}

bool sp_batch_add_node(SpBatch *batch, SpTensor *out, SpNode *node, int64_t label) {
  return sp_check_storable(batch->rt, node->dtype, out->dtype) &&
         sp_check_broadcasts(batch->rt, node->tensor, out->rank, out->shape) &&
         add_job(batch, out, node, label);
}

bool sp_evaluate(SpRuntime *rt, SpNode *const *nodes, int64_t count) {
  SpBatch batch = {.rt = rt};
  bool ok = true;
  for (int64_t i = 0; ok && i < count; i++) {
    SpNode *node = nodes[i];
    if (!node || !sp_is_pending(node) || node->value) continue;
    node->value = sp_tensor_new(rt, node->dtype, node->tensor->rank, node->tensor->shape);
    ok = node->value && add_job(&batch, node->value, node, i);
  }
  ok = ok && sp_batch_run(&batch);
  sp_batch_clear(&batch);
  for (int64_t i = 0; i < count; i++) {
    SpNode *node = nodes[i];
    if (!node || !sp_is_pending(node)) continue;
    if (ok) {
      sp_node_settle(rt, node);
    } else {
      sp_tensor_release(rt, node->value);
      node->value = NULL;
    }
  }
  return ok;
}
