/* A compiled function as a list of steps, which read and write views of buffers.
 *
 *   trace.h    traces the function into a graph
 *   fuse.h     drops dead steps, merges elementwise ones, and attaches them to the step before
 *   plan.h     copies the graph for given strides (specialize.h), plans each step, and lays out an arena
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

/* The storage of a graph's tensors. It has no memory until the graph runs, unless it is captured. */
typedef struct {
  SpStorage storage;
  SpBufferRole role;
  int64_t number;      /* its place among the graph's buffers */
  SpStorage *captured; /* a reference */
  SpStorage *original; /* while tracing: what the script's tensors view, if it still has any */

  /* From sp_count_uses. */
  int64_t reads, writes;
  struct SpGraphStep *writer; /* the last */

  /* In a plan. */
  int64_t first_time, write_time, last_time; /* of its first use, its last write and its last use */
  int64_t offset;                            /* of a temporary in the arena, or -1 before it has a place */
} SpBuffer;

typedef struct SpGraphStep {
  const SpOperator *op; /* NULL for an elementwise program */
  void *attributes;     /* the operator's, or the program's IR instructions */
  size_t attribute_bytes;
  int64_t outputs, inputs, number_count;
  SpScalar *numbers; /* the program's literals */
  bool is_epilogue;  /* of the step before */
  bool removed;      /* by the pass under way */

  /* In a plan. Steps that run together have one time, and if elementwise, are the jobs of one batch. */
  int64_t time, scratch_offset, job;
  SpCall call;
  SpBatch *batch; /* owned by job 0 */
  bool has_traced_numbers;

  /* References to the outputs, the inputs, and for each number that is no literal its rank-0 tensor. Any but
   * an output may be NULL. */
  SpTensor *tensors[];
} SpGraphStep;

typedef struct {
  SpList steps, buffers;
  SpList captured;           /* some of the buffers */
  SpList arguments, results; /* references to tensors, each the whole of its buffer */

  /* In a plan. */
  int threads;
  int64_t arena_bytes;
  int64_t last_failure_time; /* of the last step that can fail */
  char *arena;               /* where the temporaries point at present */
} SpGraph;

static inline SpBuffer *sp_buffer_of(const SpTensor *tensor) { return (SpBuffer *)tensor->storage; }
static inline SpGraphStep *sp_step_at(const SpGraph *graph, int64_t index) {
  return graph->steps.items[index];
}
static inline int64_t sp_operand_total(const SpGraphStep *step) {
  return step->outputs + step->inputs + step->number_count;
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

/* Counts each buffer's reads and writes. */
void sp_count_uses(SpGraph *graph);

/* Adds a step's reads to those counts, or with `sign` -1 takes them off. */
void sp_count_reads(const SpGraphStep *step, int sign);

/* Takes NULL too. */
void sp_graph_free(SpRuntime *rt, SpGraph *graph);

#endif
