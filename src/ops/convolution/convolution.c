/* The three operators and their checks. forward.h, small.c and filter_gradient.c do the work. */
#include "ops/convolution/planes.h"
#include "ops/elementwise/eager.h"

#include <inttypes.h>

static bool check_groups(SpRuntime *rt, int64_t count, const char *what, int64_t groups) {
  return (groups >= 1 && count % groups == 0) ||
         sp_fail(rt, "%" PRId64 " %s cannot form %" PRId64 " groups", count, what, groups);
}

bool sp_check_windows(SpRuntime *rt, const SpConvolution *options, const int64_t *windows,
                      const int64_t *taps) {
  for (int d = 0; d < 2; d++) {
    if (taps[d] < 1 || options->stride[d] < 1 || options->dilation[d] < 1 || options->padding[d] < 0)
      return sp_fail(rt, "the kernel's size, stride and dilation must be positive");
    if (sp_capped_product(windows[d], options->stride[d]) == SP_MAX_ELEMENTS ||
        sp_capped_product(taps[d], options->dilation[d]) == SP_MAX_ELEMENTS ||
        options->padding[d] > SP_MAX_ELEMENTS || options->stride[d] > INT32_MAX ||
        options->dilation[d] > INT32_MAX)
      return sp_fail(rt, "the padded images are too large");
  }
  return true;
}

static bool give_result(SpRuntime *rt, const SpCall *call, SpResultType *result, int64_t first,
                        int64_t second) {
  const SpConvolution *options = call->attributes;
  *result = (SpResultType){call->inputs[0]->dtype, {4, {first, second, options->size[0], options->size[1]}}};
  const SpTensor *bias = call->input_count > 2 ? call->inputs[2] : NULL;
  return !bias || sp_check_shape(rt, bias, 1, &second) || sp_context(rt, "bias");
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *filters = call->inputs[1];
  if (!check_groups(rt, filters->shape[0], "filters", options->groups)) return false;
  if (images->shape[1] % options->groups != 0 || images->shape[1] / options->groups != filters->shape[1])
    return sp_fail(rt, "the weight takes %" PRId64 " channels%s, but the input has %" PRId64,
                   filters->shape[1], options->groups > 1 ? " in each group" : "", images->shape[1]);
  return sp_check_windows(rt, options, options->size, filters->shape + 2) &&
         give_result(rt, call, result, images->shape[0], filters->shape[0]);
}

static bool infer_transposed(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpConvolution *options = call->attributes;
  const SpTensor *outputs = call->inputs[0], *filters = call->inputs[1];
  if (outputs->shape[1] != filters->shape[0])
    return sp_fail(rt, "the weight takes %" PRId64 " channels, but the input has %" PRId64, filters->shape[0],
                   outputs->shape[1]);
  return check_groups(rt, filters->shape[0], "channels", options->groups) &&
         sp_check_windows(rt, options, outputs->shape + 2, filters->shape + 2) &&
         give_result(rt, call, result, outputs->shape[0],
                     sp_capped_product(filters->shape[1], options->groups));
}

static bool infer_filters(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *outputs = call->inputs[1];
  if (images->shape[0] != outputs->shape[0]) return sp_fail(rt, "the batches differ in size");
  return check_groups(rt, images->shape[1], "channels", options->groups) &&
         check_groups(rt, outputs->shape[1], "filters", options->groups) &&
         sp_check_windows(rt, options, outputs->shape + 2, options->size) &&
         give_result(rt, call, result, outputs->shape[1], images->shape[1] / options->groups);
}

#define DESCRIBED(name, field)                                                                               \
  { name, SP_INTEGER_ATTRIBUTE, offsetof(SpConvolution, field) }

const SpAttribute sp_convolution_attributes[] = {
    DESCRIBED("groups", groups),         DESCRIBED("strideY", stride[0]),
    DESCRIBED("strideX", stride[1]),     DESCRIBED("dilationY", dilation[0]),
    DESCRIBED("dilationX", dilation[1]), DESCRIBED("top", padding[0]),
    DESCRIBED("left", padding[1]),       {0},
};

#define OPERATOR(its_name)                                                                                   \
  .name = (its_name), .attribute_bytes = sizeof(SpConvolution), .described = sp_convolution_attributes,      \
  .result_count = 1

static bool check_operand(SpRuntime *rt, const SpTensor *tensor, int rank) {
  if (!sp_check_computes(rt, tensor->dtype) || !sp_check_repeats(rt, tensor)) return false;
  return (tensor->rank == rank && sp_is_float(tensor->dtype)) ||
         sp_fail(rt, "expected floats of rank %d, got %s%s", rank, sp_dtype_name(tensor->dtype),
                 sp_shape_of(tensor).text);
}

/* Converts whichever inputs lack the type of the sums. */
static SpTensor *apply(SpRuntime *rt, const SpOperator *op, const SpConvolution *options,
                       SpTensor *const *inputs, int count) {
  SpDtype sums = inputs[0]->dtype == SP_F64 ? SP_F64 : SP_F32;
  SpTensor *operands[3] = {NULL};
  bool ok = true;
  for (int i = 0; ok && i < count; i++) {
    if (!inputs[i]) continue;
    if (check_operand(rt, inputs[i], i < 2 ? 4 : 1))
      operands[i] = inputs[i]->dtype == sums ? sp_tensor_retain(inputs[i]) : sp_convert(rt, inputs[i], sums);
    ok = operands[i] != NULL;
  }
  SpTensor *result = ok ? sp_apply(rt, op, options, operands, count) : NULL;
  for (int i = 0; i < count; i++) sp_tensor_release(rt, operands[i]);
  return result;
}

SpTensor *sp_convolve(SpRuntime *rt, SpTensor *images, SpTensor *filters, SpTensor *bias,
                      const SpConvolution *options) {
  static const SpOperator op = {OPERATOR("convolution"), .infer = infer, .plan = sp_plan_convolution,
                                .run = sp_run_convolution, .runs_epilogue = true};
  return apply(rt, &op, options, (SpTensor *[]){images, filters, bias}, 3);
}

SpTensor *sp_convolve_transposed(SpRuntime *rt, SpTensor *outputs, SpTensor *filters, SpTensor *bias,
                                 const SpConvolution *options) {
  static const SpOperator op = {OPERATOR("transposedConvolution"), .infer = infer_transposed,
                                .plan = sp_plan_transposed, .run = sp_run_convolution, .runs_epilogue = true};
  return apply(rt, &op, options, (SpTensor *[]){outputs, filters, bias}, 3);
}

SpTensor *sp_filter_gradient(SpRuntime *rt, SpTensor *images, SpTensor *outputs,
                             const SpConvolution *options) {
  static const SpOperator op = {OPERATOR("filterGradient"), .infer = infer_filters,
                                .plan = sp_plan_filter_gradient, .run = sp_run_filter_gradient};
  return apply(rt, &op, options, (SpTensor *[]){images, outputs}, 2);
}
