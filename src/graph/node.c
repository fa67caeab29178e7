#include "graph/node.h"

static void link_node(SpNode **list, SpNode *node) {
  node->next = *list;
  node->link = list;
  if (*list) (*list)->link = &node->next;
  *list = node;
}

static void unlink_node(SpNode *node) {
  if (!node->link) return;
  *node->link = node->next;
  if (node->next) node->next->link = node->link;
  node->link = NULL;
}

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
  node->tensor = node->value = NULL;
  node->link = NULL;
  return node;
}

void sp_node_reread(SpRuntime *rt, SpNode *input, SpTensor *tensor) {
  unlink_node(input);
  sp_tensor_release(rt, input->tensor);
  input->tensor = tensor;
  if (tensor) link_node(sp_readers(rt, tensor->storage), input);
}

SpNode *sp_node_input(SpRuntime *rt, SpTensor *tensor) {
  SpNode *latest = *sp_readers(rt, tensor->storage);
  if (latest && latest->tensor == tensor && !latest->value) return sp_node_retain(latest);
  SpNode *node = new_node(rt, SP_OP_INPUT, tensor->dtype, tensor->rank ? SP_DIMENSIONED : SP_RANK_ZERO);
  if (node) sp_node_reread(rt, node, sp_tensor_retain(tensor));
  return node;
}

SpNode *sp_node_number(SpRuntime *rt, SpScalar number) {
  static const SpDtype by_kind[] = {[SP_BOOLEAN] = SP_BOOL, [SP_INTEGER] = SP_I64, [SP_FLOATING] = SP_F32};
  SpNode *node = new_node(rt, SP_OP_NUMBER, by_kind[number.kind], SP_LUA_NUMBER);
  if (node) node->number = number;
  return node;
}

SpNode *sp_node_parameter(SpRuntime *rt, SpRecording *trace, int parameter, SpDtype dtype,
                          SpCategory category) {
  SpNode *node = new_node(rt, category == SP_LUA_NUMBER ? SP_OP_NUMBER : SP_OP_INPUT, dtype, category);
  if (!node) return NULL;
  node->parameter = (int16_t)parameter;
  link_node(&trace->pending, node);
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
  if (recording) link_node(&recording->pending, node);
  return node;
}

/* Lets go of all that the node reads. */
static void detach(SpRuntime *rt, SpNode *node) {
  unlink_node(node);
  sp_tensor_release(rt, node->tensor);
  node->tensor = NULL;
  for (int i = 0; i < 3 && node->operands[i]; i++) {
    SpNode *operand = node->operands[i];
    node->operands[i] = NULL;
    /* A computed node that only handles hold needs no protection from writes any more. */
    if (--operand->users == 0 && operand->value && !sp_is_pending(operand)) sp_node_reread(rt, operand, NULL);
    sp_node_release(rt, operand);
  }
}

void sp_node_materialize(SpRuntime *rt, SpNode *node) {
  detach(rt, node);
  node->op = SP_OP_INPUT;
  node->weight = 1;
  if (node->users > 0) sp_node_reread(rt, node, sp_tensor_retain(node->value));
}

void sp_node_destroy(SpRuntime *rt, SpNode *node) {
  if (node->link || node->tensor || sp_is_pending(node)) detach(rt, node);
  sp_tensor_release(rt, node->value);
  sp_free(rt, node);
}

void sp_recording_begin(SpRuntime *rt, SpRecording *recording, bool tracing) {
  *recording = (SpRecording){.outer = rt->recording, .serial = ++rt->last_epoch, .tracing = tracing};
  rt->recording = recording;
}

void sp_recording_end(SpRuntime *rt, SpRecording *recording) {
  while (recording->pending) {
    recording->pending->expired = true;
    detach(rt, recording->pending);
  }
  rt->recording = recording->outer;
}
