#include "graph/demand.h"
#include "ops/operator.h"

#include <stdio.h>

typedef struct {
  double low, high;
  char expectation[80];
} Range;

/* A step must have a result. Nothing reads this one. */
static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  *result = (SpResultType){.dtype = SP_BOOL};
  return call->inputs[0]->is_number || sp_fail(rt, "expected a number");
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const Range *range = call->attributes;
  double value = sp_as_real(sp_load_element(call->inputs[0]->dtype, sp_data(call->inputs[0])));
  return (value >= range->low && value <= range->high) ||
         sp_fail(rt, "%s, got %s", range->expectation, sp_number_text(value, 14).text);
}

bool sp_demand_range(SpRuntime *rt, SpTensor *number, double low, double high, const char *expectation) {
  static const SpOperator check = {.name = "check",
                                   .attribute_bytes = sizeof(Range),
                                   .result_count = 1,
                                   .infer = infer,
                                   .run = run,
                                   .can_fail = true};
  Range range = {.low = low, .high = high};
  snprintf(range.expectation, sizeof range.expectation, "%s", expectation);
  SpTensor *result = sp_apply(rt, &check, &range, &number, 1);
  sp_tensor_release(rt, result);
  return result != NULL;
}
