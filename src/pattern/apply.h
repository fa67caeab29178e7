/* Running a plan on a usable tensor of the shape that it was made for. Results are contiguous. */
#ifndef SP_PATTERN_APPLY_H
#define SP_PATTERN_APPLY_H

#include "ops/reduce/reduce.h"
#include "pattern/plan.h"

/* Whether the output has the input's axes in the input's order, so that the plan is a mere reshape. */
bool sp_keeps_order(const SpPlan *plan);

/* A view if the plan keeps the order and the input is contiguous, and otherwise new memory. */
SpTensor *sp_rearrange(SpRuntime *rt, SpPlan *plan, const SpTensor *input);

/* Writes to a tensor of the output's shape and the input's type, however the two overlap. */
bool sp_rearrange_into(SpRuntime *rt, SpPlan *plan, SpTensor *out, SpTensor *input);

/* Always new memory. Axes that only the output has repeat the input. */
SpTensor *sp_repeat(SpRuntime *rt, SpPlan *plan, const SpTensor *input);

/* A view of the input's axes: those of the output in its order, and then those that it lacks. */
SpTensor *sp_axes_to_reduce(SpRuntime *rt, const SpPlan *plan, const SpTensor *input);

/* Always new memory. As in einops, a plan that drops no axis leaves values and type as they are. */
SpTensor *sp_reduce_axes(SpRuntime *rt, SpPlan *plan, SpReduction op, const SpTensor *input);

#endif
