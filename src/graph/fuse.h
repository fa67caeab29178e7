/* The passes that need to know no strides. None changes a bit of any result. */
#ifndef SP_GRAPH_FUSE_H
#define SP_GRAPH_FUSE_H

#include "graph/graph.h"

/* After a failure the graph is good only for freeing. */
bool sp_fuse(SpRuntime *rt, SpGraph *graph);

#endif
