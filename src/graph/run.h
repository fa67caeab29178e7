/* Running a plan on arguments that it takes. */
#ifndef SP_GRAPH_RUN_H
#define SP_GRAPH_RUN_H

#include "graph/graph.h"

/* Memory for temporaries, which any number of plans may share. Start one zeroed, and release its storage. */
typedef struct {
  SpStorage *storage;
} SpArena;

/* Passes the write barrier, and points the buffers at memory. Each result's is contiguous. */
bool sp_bind_plan(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                  SpTensor *const *results);

/* Runs a step of a plan that is bound, with its epilogue if it has one. If that succeeds, moves `*index` on.
 */
bool sp_run_step(SpRuntime *rt, SpGraph *plan, int64_t *index);

/* Binds a plan and runs all its steps. If one fails, those before it have made their writes. */
bool sp_run_steps(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                  SpTensor *const *results);

/* New memory for one result. */
SpTensor *sp_new_result(SpRuntime *rt, const SpGraph *plan, int64_t index);

/* Gives the caller a reference to each result, in new memory. On failure they are NULL. */
bool sp_run_plan(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                 SpTensor **results);

/* Where results that have destinations are computed. */
typedef struct {
  int64_t count;
  SpTensor **outputs; /* references: each is its destination, or new memory */
  SpBatch copies;     /* planned, from that memory. Its `failed_label` is the destination to blame, or -1. */
} SpOutputs;

/* Checks destinations, and chooses the outputs. Unless `batches_all`, a copy that neither converts nor may
 * overlap is left to the caller. sp_release_outputs must follow, also after a failure. */
bool sp_choose_outputs(SpRuntime *rt, const SpGraph *plan, SpTensor *const *arguments,
                       SpTensor *const *destinations, bool batches_all, SpOutputs *chosen);
void sp_release_outputs(SpRuntime *rt, SpOutputs *chosen);

/* Writes the results to destinations of their shapes, as if after the function had returned. If a value is
 * refused none has been written, and `*culprit` is the destination to blame, or -1. */
bool sp_run_plan_into(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                      SpTensor *const *destinations, int64_t *culprit);

#endif
