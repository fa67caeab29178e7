#include "tensor/copy/copy.h"
#include "graph/graph.h"

static bool plan_copy(SpRuntime *rt, SpCall *call) {
  const SpTensor *to = call->results[0];
  SpCopyPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  sp_plan_copy(rt, plan, to->rank, to->shape, sp_dtype_size(to->dtype), to->strides,
               call->inputs[0]->strides);
  call->scratch_bytes = plan->scratch_bytes;
  return true;
}

static bool run_copy(SpRuntime *rt, const SpCall *call) {
  char *to = sp_data(call->results[0]), *from = sp_data(call->inputs[0]);
  /* The two meet only where a result has taken the place of the argument that it is a copy of. */
  return to == from || sp_run_copy(rt, call->plan, to, from, call->scratch);
}

const SpOperator sp_copy_operator = {
    .name = "copy", .result_count = 1, .plan = plan_copy, .run = run_copy, .release = sp_release_copy};
