/* Tracing a function into a graph: begin, add the arguments, call the function, add its results, and end. */
#ifndef SP_GRAPH_TRACE_H
#define SP_GRAPH_TRACE_H

#include "graph/graph.h"
#include "tensor/tracer.h"

typedef struct {
  SpTracer tracer;
  SpGraph *graph;
  struct SpRecording *hidden; /* the callbacks under way, which the function's values must not join */
  SpList numbers;             /* kept until the end, since an SpScalar only borrows its tensor */
  bool failed;
  SpError error; /* why, if a copy could not be recorded */
} SpTrace;

/* Makes a new trace the runtime's tracer, of which there must be none. NULL on failure. */
SpTrace *sp_begin_trace(SpRuntime *rt);

/* A read-only, contiguous tensor that stands for the next argument. It is like `actual` in type and shape. */
SpTensor *sp_trace_argument(SpRuntime *rt, SpTrace *trace, const SpTensor *actual);

/* Has a rank-0 tensor of f64 or i64 stand for a Lua number from now on. */
bool sp_trace_number(SpRuntime *rt, SpTensor *tensor);

bool sp_trace_result(SpRuntime *rt, SpTrace *trace, const SpTensor *result);

/* Frees the trace, and its graph unless that was taken. The tensors that stood for values expire. */
void sp_end_trace(SpRuntime *rt, SpTrace *trace);

/* Gives the caller the graph, or NULL if the trace has failed. Only sp_end_trace may follow. */
SpGraph *sp_take_graph(SpRuntime *rt, SpTrace *trace);

#endif
