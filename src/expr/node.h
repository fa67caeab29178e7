/* Recorded values: a counted graph of elementwise operations that have not run yet.
 * A function that returns a node gives the caller one reference, or NULL on failure. */
#ifndef SP_EXPR_NODE_H
#define SP_EXPR_NODE_H

#include "ops/elementwise/ir.h"
#include "tensor/tracer.h"
#include "tensor/write.h"

#define SP_SHARED_NUMBERS 8

/* One map call, or one run of a kernel's function. Recordings nest, strictly. */
typedef struct SpRecording {
  struct SpRecording *outer;
  uint64_t serial;
  bool is_kernel;         /* its inputs are a kernel's parameters, which have types but no shapes or values */
  SpPendingRead *pending; /* of its nodes that have not been computed */
  struct SpNode *numbers[SP_SHARED_NUMBERS]; /* recent ones, by their hash: entries mostly use the same */
} SpRecording;

typedef struct SpNode {
  /* In its recording's list while pending, and in its storage's while an input. Its tensor is what an input
   * reads, or any tensor of an operation's shape, or NULL without a shape. */
  SpPendingRead source;
  int64_t references;
  int64_t users; /* how many of those are from pending nodes */
  uint8_t op;    /* SP_OP_INPUT also once it has been computed */
  uint8_t dtype;
  uint8_t work_dtype; /* what the operands are converted to */
  uint8_t category;
  bool expired;
  bool is_kept;      /* by its recording, until that ends */
  int16_t parameter; /* the kernel argument that it stands for; 0 for a traced number; otherwise -1 */
  int weight;        /* at least the number of nodes that it needs, itself included */
  unsigned place;    /* its place in the IR that `epoch` identifies */
  uint64_t epoch;
  union {
    struct SpNode *operands[3]; /* up to the first NULL */
    struct {
      struct SpNode *no_operand;
      SpScalar number;
    };
  };

  /* The result, once computed. Unlike the source, it is not exchanged for a copy when it is written to. */
  SpTensor *value;
} SpNode;

/* `recording` must stay where it is until it ends. Its values that are then still pending expire. */
void sp_recording_begin(SpRuntime *rt, SpRecording *recording, bool is_kernel);
void sp_recording_end(SpRuntime *rt, SpRecording *recording);

/* NULL if that recording has ended. */
static inline SpRecording *sp_find_recording(const SpRuntime *rt, uint64_t serial) {
  SpRecording *recording = rt->recording;
  while (recording && recording->serial != serial) recording = recording->outer;
  return recording;
}

static inline SpNode *sp_node_retain(SpNode *node) {
  node->references++;
  return node;
}

/* A callback makes several nodes for each entry, so these are inline. */
static inline SpNode *sp_node_new(SpRuntime *rt, SpOp op, SpDtype dtype, SpCategory category) {
  SpNode *node = sp_alloc(rt, 1, sizeof *node);
  if (!node) return NULL;
  /* Field by field: clearing a struct this large compiles to a slow string instruction. */
  node->references = 1;
  node->users = 0;
  node->op = (uint8_t)op;
  node->dtype = node->work_dtype = (uint8_t)dtype;
  node->category = (uint8_t)category;
  node->expired = node->is_kept = false;
  node->parameter = -1;
  node->weight = 1;
  node->epoch = 0;
  node->operands[0] = node->operands[1] = node->operands[2] = NULL;
  node->source.tensor = node->value = NULL;
  node->source.link = NULL;
  return node;
}

static inline SpNode *sp_node_number(SpRuntime *rt, SpScalar number) {
  static const SpDtype by_kind[] = {[SP_BOOLEAN] = SP_BOOL, [SP_INTEGER] = SP_I64, [SP_FLOATING] = SP_F32};
  SpNode *node = sp_node_new(rt, SP_OP_NUMBER, by_kind[sp_number_kind(number)], SP_LUA_NUMBER);
  if (!node) return NULL;
  node->number = number;
  if (sp_is_traced_number(number)) {
    node->parameter = 0;
    node->source.tensor = sp_tensor_retain(number.traced);
  }
  return node;
}

/* Stands for the values that the tensor has now. */
static inline SpNode *sp_node_input(SpRuntime *rt, SpTensor *tensor) {
  if (tensor->is_number) return sp_node_number(rt, sp_traced_number(tensor));
  SpNode *latest = (SpNode *)*sp_readers(rt, tensor->storage);
  if (latest && latest->source.tensor == tensor && !latest->value && latest->source.tracer == rt->tracer)
    return sp_node_retain(latest);
  SpNode *node = sp_node_new(rt, SP_OP_INPUT, tensor->dtype, tensor->rank ? SP_DIMENSIONED : SP_RANK_ZERO);
  if (node) sp_start_reader(rt, &node->source, sp_tensor_retain(tensor));
  return node;
}

SpNode *sp_node_parameter(SpRuntime *rt, SpRecording *recording, int parameter, SpDtype dtype,
                          SpCategory category);

/* Makes a pending node stand for its `value`, which has just been filled. */
void sp_node_materialize(SpRuntime *rt, SpNode *node);

static inline bool sp_is_pending(const SpNode *node) { return node->operands[0] != NULL; }

/* Whether it is what a direct call has as a Lua number. */
static inline bool sp_is_number_node(const SpNode *node) {
  return node->category == SP_LUA_NUMBER && node->dtype != SP_BOOL;
}

void sp_node_destroy(SpRuntime *rt, SpNode *node);

/* Takes NULL too. */
static inline void sp_node_release(SpRuntime *rt, SpNode *node) {
  if (node && --node->references == 0) sp_node_destroy(rt, node);
}

#endif
