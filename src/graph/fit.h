/* Whether a graph gives what its function would for given arguments. */
#ifndef SP_GRAPH_FIT_H
#define SP_GRAPH_FIT_H

#include "graph/graph.h"

/* Whether they have the types, shapes and devices that it was traced for, and all else that their way of
 * passing demands. */
bool sp_graph_takes(const SpGraph *graph, SpTensor *const *arguments);

/* A fused graph that takes the arguments may still be wrong for them: it counts on what it writes being
 * contiguous, and apart from all else. Sets `*fits`. Where `passings` is not NULL, also sets how each
 * argument at fault must be passed instead. Fails only for lack of memory. */
bool sp_check_fit(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments, SpPassing *passings,
                  bool *fits);

/* Calls `visit` for each two of the arguments, the captured storages and then `more` tensors, numbered in
 * that order, whose extents meet. Fails only for lack of memory. */
bool sp_each_outside_meeting(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments,
                             SpTensor *const *more, int64_t more_count,
                             void (*visit)(void *context, int64_t lower, int64_t higher), void *context);

/* The buffer of an argument or a captured storage, in that numbering. */
static inline SpBuffer *sp_outside_buffer(const SpGraph *graph, int64_t index) {
  int64_t count = graph->arguments.count;
  return index < count ? sp_buffer_of(graph->arguments.items[index]) : graph->captured.items[index - count];
}

#endif
