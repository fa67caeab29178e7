/* A run into destinations that goes a slice of time at a time. Other plans may run in between, so it has a
 * plan and an arena to itself. base/interrupt.h says how a step pauses and goes on. */
#ifndef SP_GRAPH_SLICED_H
#define SP_GRAPH_SLICED_H

#include "graph/run.h"

/* The caller sets the first four, and owns them. */
typedef struct {
  SpGraph *plan; /* NULL, or one that an earlier run of the same graph has left */
  SpArena arena;
  SpTensor *const *arguments, *const *destinations;

  SpOutputs chosen;
  int64_t step; /* the next. The copies to the destinations count as one more. */
  SpSlice slice;
  bool failed; /* in a step, so it cannot go on */
} SpSlicedRun;

/* Replaces the plan unless it suits. sp_release_outputs must follow on `chosen`, also after a failure. */
bool sp_begin_slices(SpRuntime *rt, SpSlicedRun *run, const SpGraph *graph);

/* Works until about this time, and always a little. */
bool sp_run_slice(SpRuntime *rt, SpSlicedRun *run, int64_t end);

static inline bool sp_slices_are_done(const SpSlicedRun *run) { return run->step > run->plan->steps.count; }

#endif
