/* Running a plan on arguments that it takes. */
#ifndef SP_GRAPH_RUN_H
#define SP_GRAPH_RUN_H

#include "graph/graph.h"

/* Memory for temporaries, which any number of plans may share. Start one zeroed, and release its storage. */
typedef struct {
  SpStorage *storage;
} SpArena;

/* Runs the steps, with each result in contiguous memory of its type and shape. If one fails, those before it
 * have made their writes. */
bool sp_run_steps(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                  SpTensor *const *results);

/* New memory for one result. */
SpTensor *sp_new_result(SpRuntime *rt, const SpGraph *plan, int64_t index);

/* Gives the caller a reference to each result, in new memory. On failure they are NULL. */
bool sp_run_plan(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                 SpTensor **results);

/* Writes the results to destinations of their shapes, as if after the function had returned. On failure
 * none has been written, and `*culprit` is the destination to blame, or -1. */
bool sp_run_plan_into(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                      SpTensor *const *destinations, int64_t *culprit);

#endif
