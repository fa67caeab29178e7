/* Making a graph ready to run, again and again, without deciding or allocating anything. */
#ifndef SP_GRAPH_PLAN_H
#define SP_GRAPH_PLAN_H

#include "base/text.h"
#include "graph/graph.h"

/* A copy of a fused graph, planned for these arguments' strides and the present thread count. NULL on
 * failure. */
SpGraph *sp_plan_graph(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments);

/* Whether a plan of a graph that takes these arguments is for their strides and the present thread count. */
bool sp_plan_takes(const SpRuntime *rt, const SpGraph *plan, SpTensor *const *arguments);

/* A line for each step, and the size of the arena. */
void sp_explain_plan(SpText *text, const SpGraph *plan);

#endif
