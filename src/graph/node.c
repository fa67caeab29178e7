#include "graph/node.h"

SpNode *sp_node_parameter(SpRuntime *rt, SpRecording *trace, int parameter, SpDtype dtype,
                          SpCategory category) {
  SpNode *node = sp_node_new(rt, category == SP_LUA_NUMBER ? SP_OP_NUMBER : SP_OP_INPUT, dtype, category);
  if (!node) return NULL;
  node->parameter = (int16_t)parameter;
  sp_link_reader(&trace->pending, &node->source);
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
