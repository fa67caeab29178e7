#include "graph/node.h"
#include "tensor/tracer.h"

static inline SpNode *new_node(SpRuntime *rt, SpOp op, SpDtype dtype, SpCategory category) {
  SpNode *node = sp_alloc(rt, 1, sizeof *node);
  if (!node) return NULL;
  /* Field by field: clearing a struct this large compiles to a slow string instruction. */
  node->references = 1;
  node->users = 0;
  node->op = (uint8_t)op;
  node->dtype = node->work_dtype = (uint8_t)dtype;
  node->category = (uint8_t)category;
  node->expired = false;
  node->parameter = -1;
  node->weight = 1;
  node->epoch = 0;
  node->operands[0] = node->operands[1] = node->operands[2] = NULL;
  node->source.tensor = node->value = NULL;
  node->source.link = NULL;
  return node;
}

SpNode *sp_node_input(SpRuntime *rt, SpTensor *tensor) {
  if (tensor->is_number) return sp_node_number(rt, sp_traced_number(tensor));
  SpNode *latest = (SpNode *)*sp_readers(rt, tensor->storage);
  if (latest && latest->source.tensor == tensor && !latest->value) return sp_node_retain(latest);
  SpNode *node = new_node(rt, SP_OP_INPUT, tensor->dtype, tensor->rank ? SP_DIMENSIONED : SP_RANK_ZERO);
  if (node) sp_set_reader(rt, &node->source, sp_tensor_retain(tensor));
  return node;
}

SpNode *sp_node_number(SpRuntime *rt, SpScalar number) {
  static const SpDtype by_kind[] = {[SP_BOOLEAN] = SP_BOOL, [SP_INTEGER] = SP_I64, [SP_FLOATING] = SP_F32};
  SpNode *node = new_node(rt, SP_OP_NUMBER, by_kind[sp_number_kind(number)], SP_LUA_NUMBER);
  if (!node) return NULL;
  node->number = number;
  if (sp_is_traced_number(number)) {
    node->parameter = 0;
    node->source.tensor = sp_tensor_retain(number.traced);
  }
  return node;
}

SpNode *sp_node_parameter(SpRuntime *rt, SpRecording *trace, int parameter, SpDtype dtype,
                          SpCategory category) {
  SpNode *node = new_node(rt, category == SP_LUA_NUMBER ? SP_OP_NUMBER : SP_OP_INPUT, dtype, category);
  if (!node) return NULL;
  node->parameter = (int16_t)parameter;
  sp_link_reader(&trace->pending, &node->source);
  return node;
}

SpNode *sp_node_pending(SpRuntime *rt, SpRecording *recording, SpOp op, int count, SpNode *const *operands) {
  SpNode *node = new_node(rt, op, SP_F32, SP_LUA_NUMBER);
  if (!node) return NULL;
  for (int i = 0; i < count; i++) {
    node->operands[i] = sp_node_retain(operands[i]);
    operands[i]->users++;
    node->weight += operands[i]->weight;
  }
  if (recording) sp_link_reader(&recording->pending, &node->source);
  return node;
}

/* Lets go of all that the node reads. */
static void detach(SpRuntime *rt, SpNode *node) {
  sp_unlink_reader(&node->source);
  sp_tensor_release(rt, node->source.tensor);
  node->source.tensor = NULL;
  for (int i = 0; i < 3 && node->operands[i]; i++) {
    SpNode *operand = node->operands[i];
    node->operands[i] = NULL;
    /* A computed node that only handles hold needs no protection from writes any more. */
    if (--operand->users == 0 && operand->value && !sp_is_pending(operand))
      sp_set_reader(rt, &operand->source, NULL);
    sp_node_release(rt, operand);
  }
}

void sp_node_materialize(SpRuntime *rt, SpNode *node) {
  detach(rt, node);
  node->op = SP_OP_INPUT;
  node->weight = 1;
  if (node->users > 0) sp_set_reader(rt, &node->source, sp_tensor_retain(node->value));
}

void sp_node_destroy(SpRuntime *rt, SpNode *node) {
  if (node->source.link || node->source.tensor || sp_is_pending(node)) detach(rt, node);
  sp_tensor_release(rt, node->value);
  sp_free(rt, node);
}

void sp_recording_begin(SpRuntime *rt, SpRecording *recording, bool tracing) {
  *recording = (SpRecording){.outer = rt->recording, .serial = ++rt->last_epoch, .tracing = tracing};
  rt->recording = recording;
}

void sp_recording_end(SpRuntime *rt, SpRecording *recording) {
  while (recording->pending) {
    SpNode *node = (SpNode *)recording->pending;
    node->expired = true;
    detach(rt, node);
  }
  rt->recording = recording->outer;
}
