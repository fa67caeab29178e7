/* A compiled function as a list of steps, which read and write views of buffers.
 *
 *   trace.h    traces the function into a graph
 *   fuse.h     drops dead steps, merges elementwise ones, and attaches them to the step before
 *   fit.h      says whether the graph is right for given arguments
 *   plan.h     copies the graph for their strides (specialize.h), plans each step, and lays out an arena
 *   run.h      points the buffers at memory, and runs the steps
 */
#ifndef SP_GRAPH_GRAPH_H
#define SP_GRAPH_GRAPH_H

#include "graph/list.h"
#include "ops/elementwise/batch.h"
#include "ops/operator.h"

/* A 32-layer transformer takes about 1,000. */
#define SP_MAX_STEPS 200000

typedef enum { SP_TEMPORARY, SP_ARGUMENT, SP_CAPTURED, SP_RESULT } SpBufferRole;

/* How an argument reaches the function, from what serves the most calls to what serves the fewest. */
typedef enum {
  SP_AS_CONTIGUOUS, /* a stand-in that serves any strides, unless the buffer's `strides_matter` */
  SP_WITH_STRIDES,  /* a stand-in with the argument's strides */
  SP_AS_ITSELF,     /* no stand-in: the tensor is captured */
} SpPassing;

/* The storage of a graph's tensors. It has no memory until the graph runs, unless it is captured. */
typedef struct SpBuffer {
  SpStorage storage;
  SpBufferRole role;
  int64_t number;     /* its place among the graph's buffers */
  SpTensor *captured; /* a reference: all of the storage as bytes, or an argument that is passed as itself */
  struct SpBuffer *group; /* itself, or the one that counts the uses of several that may be the same memory */

  bool ties_matter; /* the function has asked if a view of it is tied, and the trace's key does not tell */

  /* Of an argument. */
  SpPassing passing;
  bool strides_matter; /* a write reaches it, or would if a reshape of it were a view */
  int alignment;       /* the size of the widest element that it is viewed as */

  /* While the trace is open. */
  SpStorage *original; /* a reference to what the script's tensors view */
  SpTensor *as_number; /* a reference, if it holds a run-time number */
  bool is_literal;     /* captured, but made by the function, so each run starts from the same values */
  bool is_wanted;      /* though no step may read it: it is returned, or goes into an empty result */

  /* From sp_count_uses. */
  int64_t reads, writes;

  /* In a pass, which goes through the steps in order. */
  bool needed, dropped;
  int64_t reads_so_far;
  struct SpGraphStep *writer; /* the latest */

  /* In a plan. */
  struct SpGraphStep *first_user, *last_user;
  bool last_use_is_shared;          /* by several steps that run together */
  int64_t write_time, rewrite_time; /* of its last write and its second, or 0 */
  int64_t offset;                   /* of a temporary in the arena, or -1 before it has a place */
} SpBuffer;

typedef struct SpGraphStep {
  const SpOperator *op; /* NULL for an elementwise program */
  void *attributes;     /* the operator's, or the program's IR instructions */
  size_t attribute_bytes;
  int64_t outputs, inputs, number_count;
  SpScalar *numbers; /* the program's literals */
  bool is_epilogue;  /* of the step before */
  int64_t place;     /* in the list that a pass is making */

  /* In a plan. Steps that run together have one time, and if elementwise, are the jobs of one batch. */
  int64_t time, scratch_offset, job;
  SpCall call;
  SpBatch *batch; /* owned by job 0 */
  bool has_traced_numbers;

  /* References to the outputs, the inputs, and for each number that is no literal its rank-0 tensor. Any but
   * an output may be NULL. While the trace is open they are the script's tensors, and then views of buffers.
   */
  SpTensor *tensors[];
} SpGraphStep;

typedef struct {
  SpList steps, buffers;
  SpList captured;           /* some of the buffers */
  SpList arguments, results; /* references to tensors, each with a buffer of its own */
  bool writes_outside;       /* to an argument or a captured tensor */
  bool ties_matter;          /* to any buffer */

  /* In a plan. */
  int threads;
  bool may_stop; /* operators cut their work finer if so */
  int64_t arena_bytes;
  int64_t last_failure_time; /* of the last step that can fail */
  char *arena;               /* where the temporaries point at present */
} SpGraph;

static inline SpBuffer *sp_buffer_of(const SpTensor *tensor) { return tensor->storage->buffer; }
static inline SpGraphStep *sp_step_at(const SpGraph *graph, int64_t index) {
  return graph->steps.items[index];
}
static inline int64_t sp_operand_total(const SpGraphStep *step) {
  return step->outputs + step->inputs + step->number_count;
}

/* How many of its tensors, from the first on, a step writes. */
static inline int64_t sp_written_count(const SpGraphStep *step) {
  return step->outputs + (step->op && step->op->updates_first_input);
}

static inline bool sp_is_outside(const SpBuffer *buffer) {
  return buffer->role == SP_ARGUMENT || buffer->role == SP_CAPTURED;
}

static inline SpTensor *const *sp_inputs_of(const SpGraphStep *step) { return step->tensors + step->outputs; }
static inline int sp_ir_length(const SpGraphStep *step) {
  return (int)(step->attribute_bytes / sizeof(SpIrInstruction));
}

/* Whether the tensor is all of its storage, in order. */
static inline bool sp_is_whole(const SpTensor *tensor) {
  return tensor->contiguous && sp_byte_count(tensor) == tensor->storage->bytes;
}

/* The graph owns the buffer. `captured` is borrowed, and NULL for any other role. */
SpBuffer *sp_add_buffer(SpRuntime *rt, SpGraph *graph, SpBufferRole role, int64_t bytes, SpStorage *captured);

/* The same view as `like`, of another buffer. */
SpTensor *sp_view_of_buffer(SpRuntime *rt, SpBuffer *buffer, const SpTensor *like);

/* A contiguous tensor with the type and shape of `like`, in a new buffer. */
SpTensor *sp_add_dense(SpRuntime *rt, SpGraph *graph, SpBufferRole role, const SpTensor *like);

/* A step with the operator, attributes, counts and numbers of `like`, and NULL tensors. It is in no graph. */
SpGraphStep *sp_step_new(SpRuntime *rt, const SpGraphStep *like);
void sp_step_free(SpRuntime *rt, SpGraphStep *step);

/* sp_copy as a step. Unlike other operators, it takes a result with any strides. */
extern const SpOperator sp_copy_operator;

/* Appends a step, which may be NULL after a failure. Frees it if that fails. */
bool sp_add_step(SpRuntime *rt, SpGraph *graph, SpGraphStep *step);
bool sp_add_copy(SpRuntime *rt, SpGraph *graph, SpTensor *to, SpTensor *from);

/* Counts each buffer's reads and writes, and clears what a pass has noted on it. */
void sp_count_uses(SpGraph *graph);

/* Adds a step's reads to those counts, or with `sign` -1 takes them off. */
void sp_count_reads(const SpGraphStep *step, int sign);

/* About how much memory a graph takes that has not been planned. */
int64_t sp_graph_bytes(const SpGraph *graph);

/* Takes NULL too. */
void sp_graph_free(SpRuntime *rt, SpGraph *graph);

#endif
