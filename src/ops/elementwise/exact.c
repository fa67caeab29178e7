#include "ops/elementwise/exact.h"
#include "base/text.h"
#include "ops/operator.h"
#include "tensor/iterator.h"

static bool infer_exact(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpTensor *input = call->inputs[0];
  result->dtype = *(const SpDtype *)call->attributes;
  result->shape.rank = input->rank;
  for (int d = 0; d < input->rank; d++) result->shape.sizes[d] = input->shape[d];
  return sp_check_converts(rt, input->dtype) && sp_check_converts(rt, result->dtype);
}

static bool run_exact(SpRuntime *rt, const SpCall *call) {
  const SpTensor *input = call->inputs[0], *result = call->results[0];
  SpCursor cursor;
  sp_cursor_start(&cursor, input);
  for (int64_t i = 0; i < input->count; i++) {
    SpScalar value = sp_load_element(input->dtype, sp_cursor_next(&cursor));
    char *element = sp_data(result) + i * sp_dtype_size(result->dtype);
    if (!sp_store_element(rt, result->dtype, element, value)) return false;
    if (sp_as_real(sp_load_element(result->dtype, element)) != sp_as_real(value))
      return sp_fail(rt, "%s cannot hold %s", sp_dtype_name(result->dtype),
                     sp_number_text(sp_as_real(value), 14).text);
  }
  return true;
}

static const SpOperator convert_exactly = {.name = "convertExactly",
                                           .attribute_bytes = sizeof(SpDtype),
                                           .result_count = 1,
                                           .infer = infer_exact,
                                           .run = run_exact,
                                           .can_fail = true};

SpTensor *sp_convert_exactly(SpRuntime *rt, SpTensor *tensor, SpDtype dtype) {
  return sp_apply(rt, &convert_exactly, &dtype, &tensor, 1);
}
