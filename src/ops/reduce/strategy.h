/* How a reduction reads memory. The work is cut into units: one span of each line in a tile of neighbouring
 * lines. A unit is taken along its lines or across them (columns.h), whichever follows memory best. Both give
 * the same bits. */
#ifndef SP_OPS_REDUCE_STRATEGY_H
#define SP_OPS_REDUCE_STRATEGY_H

#include "ops/operator.h"
#include "ops/reduce/kinds.h"

/* The `plan` and `run` of a call with one input and one result, whose type may be any that computes. */
bool sp_plan_reduction(SpRuntime *rt, SpCall *call, SpReduction op, SpDimensions reduced);
bool sp_run_reduction(SpRuntime *rt, const SpCall *call);

#endif
