/* A graph is traced as if its arguments were contiguous. This copies it for the strides that they have. */
#ifndef SP_GRAPH_SPECIALIZE_H
#define SP_GRAPH_SPECIALIZE_H

#include "graph/graph.h"

/* The steps read a strided argument where it lies if each of their views can, and otherwise a copy of it.
 * NULL on failure. */
SpGraph *sp_specialize(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments);

#endif
