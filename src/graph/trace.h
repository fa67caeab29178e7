/* Tracing a function into a graph: begin, add the arguments, call the function, add its results, take the
 * graph, and end. */
#ifndef SP_GRAPH_TRACE_H
#define SP_GRAPH_TRACE_H

#include "graph/graph.h"
#include "tensor/tracer.h"

typedef struct {
  SpTracer tracer;
  SpGraph *graph;
  struct SpRecording *hidden; /* the callbacks under way, which the function's values must not join */
  uint64_t next_address;      /* for a stand-in */
} SpTrace;

/* NULL unless a function is being traced. */
static inline SpTrace *sp_open_trace(const SpRuntime *rt) { return (SpTrace *)rt->tracer; }

/* Makes a new trace the runtime's tracer, of which there must be none. NULL on failure. */
SpTrace *sp_begin_trace(SpRuntime *rt);

/* What the function gets for its next argument. */
SpTensor *sp_trace_argument(SpRuntime *rt, SpTensor *actual, SpPassing passing);

/* A returned tensor in memory of its own: a copy, unless it is all of a temporary that was made since the
 * graph had `mark` buffers, and has not been returned since `epoch` was new. */
SpTensor *sp_own_result(SpRuntime *rt, SpTensor *result, int64_t mark, uint64_t epoch);

/* Adds the function's next result, which must have memory of its own. Takes over the reference. */
bool sp_trace_result(SpRuntime *rt, SpTensor *result);

/* Lua cannot tell a run-time number that it is being compared, but one that leads nowhere probably was.
 * This sets `dropped` on the buffer of each number argument from which such a number comes. Returns whether
 * there is also a whole reduction that leads nowhere. */
bool sp_find_dropped_numbers(SpGraph *graph);

/* Whether it writes to a copy that `view` has made, and so not to the tensor that it meant. */
bool sp_writes_to_view_copy(SpGraph *graph);

/* Gives the caller the graph, or NULL for lack of memory. Only sp_end_trace may follow. */
SpGraph *sp_take_graph(SpRuntime *rt, SpTrace *trace);

/* Frees the trace, and its graph unless that was taken. The stand-ins expire. */
void sp_end_trace(SpRuntime *rt, SpTrace *trace);

/* For those two: parts a graph from the script's tensors. A stand-in's `epoch` then says when. */
void sp_expire_stand_ins(SpRuntime *rt, SpGraph *graph);

#endif
