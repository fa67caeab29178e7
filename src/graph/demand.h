/* A check of a number that is known only at run time, as a step that can fail. */
#ifndef SP_GRAPH_DEMAND_H
#define SP_GRAPH_DEMAND_H

#include "tensor/tensor.h"

/* Unless the number is from `low` to `high`, a run fails with "EXPECTATION, got NUMBER". */
bool sp_demand_range(SpRuntime *rt, SpTensor *number, double low, double high, const char *expectation);

#endif
