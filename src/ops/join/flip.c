/* A flip is a copy that reads one dimension with a negative stride, which no tensor may have. */
#include "ops/join/pick.h"
#include "ops/operator.h"
#include "tensor/copy/copy.h"

static bool make_plan(SpRuntime *rt, SpCall *call) {
  const SpTensor *tensor = call->inputs[0];
  SpCopyPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  SpGeometry reversed;
  sp_geometry_of(tensor, &reversed);
  reversed.strides[*(const int *)call->attributes] *= -1;
  sp_plan_copy(rt, plan, tensor->rank, tensor->shape, sp_dtype_size(tensor->dtype), NULL, reversed.strides);
  call->scratch_bytes = plan->scratch_bytes;
  return true;
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const SpTensor *tensor = call->inputs[0];
  int d = *(const int *)call->attributes;
  int64_t last = (tensor->shape[d] - 1) * tensor->strides[d] * sp_dtype_size(tensor->dtype);
  return sp_run_copy(rt, call->plan, sp_data(call->results[0]), sp_data(tensor) + last, call->scratch);
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  (void)rt;
  const SpTensor *tensor = call->inputs[0];
  result->dtype = tensor->dtype;
  result->shape.rank = tensor->rank;
  for (int d = 0; d < tensor->rank; d++) result->shape.sizes[d] = tensor->shape[d];
  return true;
}

static const SpOperator flip = {.name = "flip",
                                .attribute_bytes = sizeof(int),
                                .described = sp_leading_dimension,
                                .result_count = 1,
                                .infer = infer,
                                .plan = make_plan,
                                .run = run,
                                .release = sp_release_copy};

SpTensor *sp_flip(SpRuntime *rt, SpTensor *tensor, int d) { return sp_apply(rt, &flip, &d, &tensor, 1); }
