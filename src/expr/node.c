#include "expr/node.h"

SpNode *sp_node_parameter(SpRuntime *rt, SpRecording *recording, int parameter, SpDtype dtype,
                          SpCategory category) {
  SpNode *node = sp_node_new(rt, category == SP_LUA_NUMBER ? SP_OP_NUMBER : SP_OP_INPUT, dtype, category);
  if (!node) return NULL;
  node->parameter = (int16_t)parameter;
  sp_link_reader(&recording->pending, &node->source);
  return node;
}

static inline void drop_source(SpRuntime *rt, SpNode *node) {
  sp_unlink_reader(&node->source);
  sp_tensor_release(rt, node->source.tensor);
  node->source.tensor = NULL;
}

static inline void drop_operand(SpRuntime *rt, SpNode *operand) {
  /* A computed node that only handles hold needs no protection from writes any more. */
  if (--operand->users == 0 && operand->value && !sp_is_pending(operand)) drop_source(rt, operand);
  sp_node_release(rt, operand);
}

/* Lets go of all that the node reads. */
static inline void detach(SpRuntime *rt, SpNode *node) {
  drop_source(rt, node);
  if (!sp_is_pending(node)) return;
  SpNode *a = node->operands[0], *b = node->operands[1], *c = node->operands[2];
  node->operands[0] = NULL;
  drop_operand(rt, a);
  if (b) drop_operand(rt, b);
  if (c) drop_operand(rt, c);
}

void sp_node_materialize(SpRuntime *rt, SpNode *node) {
  detach(rt, node);
  node->op = SP_OP_INPUT;
  node->weight = 1;
  if (node->users > 0) sp_start_reader(rt, &node->source, sp_tensor_retain(node->value));
}

void sp_node_destroy(SpRuntime *rt, SpNode *node) {
  detach(rt, node);
  sp_tensor_release(rt, node->value);
  sp_free(rt, node);
}

void sp_recording_begin(SpRuntime *rt, SpRecording *recording, bool is_kernel) {
  *recording = (SpRecording){.outer = rt->recording, .serial = ++rt->last_epoch, .is_kernel = is_kernel};
  rt->recording = recording;
  rt->open_kernels += is_kernel;
}

void sp_recording_end(SpRuntime *rt, SpRecording *recording) {
  while (recording->pending) {
    SpNode *node = (SpNode *)recording->pending;
    node->expired = true;
    detach(rt, node);
    if (node->is_kept) sp_node_release(rt, node);
  }
  for (int i = 0; i < SP_SHARED_NUMBERS; i++) sp_node_release(rt, recording->numbers[i]);
  rt->recording = recording->outer;
  rt->open_kernels -= recording->is_kernel;
}
