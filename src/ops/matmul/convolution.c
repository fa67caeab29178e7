/* For each image and group, the output pixels are the rows of a matrix product and the filters its columns.
 * A row of the left operand is a window of the image, which the loops read in place, through offsets. */
#include "ops/matmul/convolution.h"
#include "ops/matmul/gemm_plan.h"
#include "tensor/copy/copy.h"

#include <inttypes.h>

typedef struct {
  SpGemmPlan gemm;
  SpCopyPlan dense_filters; /* of those that are not contiguous, to the end of the scratch memory */
  int64_t offsets[];        /* in an image: of each window, and then of each tap within a window */
} Plan;

static bool check_channels(SpRuntime *rt, const SpTensor *images, const SpTensor *filters, int64_t groups) {
  if (groups < 1 || filters->shape[0] % groups != 0)
    return sp_fail(rt, "%" PRId64 " filters cannot form %" PRId64 " groups", filters->shape[0], groups);
  int64_t channels = 0;
  if (sp_mul(filters->shape[1], groups, &channels) && images->shape[1] == channels) return true;
  return sp_fail(rt, "the weight takes %" PRId64 " channels%s, but the input has %" PRId64, filters->shape[1],
                 groups > 1 ? " in each group" : "", images->shape[1]);
}

/* How many windows fit along a dimension of the image. */
static bool count_windows(SpRuntime *rt, int64_t size, int64_t taps, int64_t stride, int64_t dilation,
                          int64_t *count) {
  if (taps < 1 || stride < 1 || dilation < 1)
    return sp_fail(rt, "the kernel's size, stride and dilation must be positive");
  int64_t reach = 0;
  if (!sp_mul(taps - 1, dilation, &reach) || reach >= size)
    return sp_fail(
        rt, "a kernel of size %" PRId64 " and dilation %" PRId64 " does not fit in a padded size of %" PRId64,
        taps, dilation, size);
  *count = (size - 1 - reach) / stride + 1;
  return true;
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *filters = call->inputs[1];
  if (!check_channels(rt, images, filters, options->groups)) return false;
  if (call->inputs[2] && !sp_check_shape(rt, call->inputs[2], 1, filters->shape))
    return sp_context(rt, "bias");
  *result = (SpResultType){images->dtype, {4, {images->shape[0], filters->shape[0]}}};
  for (int d = 0; d < 2; d++) {
    if (!count_windows(rt, images->shape[2 + d], filters->shape[2 + d], options->stride[d],
                       options->dilation[d], &result->shape.sizes[2 + d]))
      return false;
  }
  return true;
}

/* Lists the offsets in an image of a grid's points, in row-major order, and returns the end of the list. */
static int64_t *list_grid(int64_t *offsets, const SpTensor *images, int64_t channel, const int64_t *sizes,
                          const int64_t *steps) {
  int64_t first = channel * sp_gemm_stride(images, 1), down = sp_gemm_stride(images, 2),
          across = sp_gemm_stride(images, 3);
  for (int64_t y = 0; y < sizes[0]; y++)
    for (int64_t x = 0; x < sizes[1]; x++) *offsets++ = first + y * steps[0] * down + x * steps[1] * across;
  return offsets;
}

static bool needs_copy(const SpTensor *filters) { return !filters->contiguous && filters->count > 0; }

static void plan_windows(const SpCall *call, SpGemm *g, int64_t *offsets) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *filters = call->inputs[1], *result = call->results[0];
  g->a_rows = offsets;
  g->a_columns = offsets = list_grid(offsets, images, 0, result->shape + 2, options->stride);
  for (int64_t c = 0; c < filters->shape[1]; c++)
    offsets = list_grid(offsets, images, c, filters->shape + 2, options->dilation);
  int64_t width = result->shape[3];
  g->adjacent_rows = width > 1 && g->a_rows[1] == 1 && (g->m == width || g->a_rows[width] >= width);
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *filters = call->inputs[1], *result = call->results[0];
  int64_t pixels = result->shape[2] * result->shape[3], taps = filters->count / filters->shape[0];
  SpGemm *g = sp_new_gemm(rt, call, (int64_t)sizeof(SpCopyPlan) + (pixels + taps) * (int64_t)sizeof(int64_t));
  if (!g) return false;
  Plan *plan = call->plan;
  g->m = pixels, g->n = filters->shape[0] / options->groups, g->k = taps;
  g->a.dtype = images->dtype;
  g->b = (SpMatrix){NULL, filters->dtype, 1, taps};
  plan_windows(call, g, plan->offsets);

  int64_t per_group[] = {filters->shape[1] * sp_gemm_stride(images, 1), g->n * taps,
                         g->n * g->bias.column_stride};
  sp_iterator_add_axis(&g->batch, options->groups, per_group);
  sp_iterator_add_axis(&g->batch, images->shape[0], (int64_t[]){sp_gemm_stride(images, 0), 0, 0});
  sp_plan_gemm(rt, call);

  plan->dense_filters = (SpCopyPlan){0};
  if (needs_copy(filters)) {
    sp_plan_clone(rt, &plan->dense_filters, filters);
    call->scratch_bytes = sp_max(call->scratch_bytes, plan->dense_filters.scratch_bytes);
    call->scratch_bytes = round_up(call->scratch_bytes, SP_CACHE_LINE) + sp_byte_count(filters);
  }
  return true;
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const Plan *plan = call->plan;
  char *filters = sp_data(call->inputs[1]);
  if (needs_copy(call->inputs[1])) {
    char *copy = call->scratch + call->scratch_bytes - sp_byte_count(call->inputs[1]);
    sp_run_copy(rt, &plan->dense_filters, copy, filters, call->scratch);
    filters = copy;
  }
  sp_run_gemm(rt, call, sp_data(call->inputs[0]), filters);
  return true;
}

static void release(SpRuntime *rt, void *plan) { sp_release_copy(rt, &((Plan *)plan)->dense_filters); }

static const SpOperator convolution = {
    .name = "convolution",
    .attribute_bytes = sizeof(SpConvolution),
    .result_count = 1,
    .infer = infer,
    .plan = plan,
    .run = run,
    .release = release,
    .runs_epilogue = true,
};

static bool check_operand(SpRuntime *rt, const SpTensor *tensor, int rank) {
  if (!sp_check_computes(rt, tensor->dtype) || !sp_check_repeats(rt, tensor)) return false;
  return (tensor->rank == rank && sp_is_float(tensor->dtype)) ||
         sp_fail(rt, "expected floats of rank %d, got %s%s", rank, sp_dtype_name(tensor->dtype),
                 sp_shape_of(tensor).text);
}

SpTensor *sp_convolve(SpRuntime *rt, SpTensor *images, SpTensor *filters, SpTensor *bias,
                      const SpConvolution *options) {
  if (!check_operand(rt, images, 4) || !check_operand(rt, filters, 4) ||
      (bias && !check_operand(rt, bias, 1)))
    return NULL;
  if (sp_is_half(images->dtype)) {
    sp_report(rt, "expected f32 or f64 images, got %s", sp_dtype_name(images->dtype));
    return NULL;
  }
  SpTensor *operands[3];
  if (!sp_gemm_operands(rt, (SpTensor *[]){images, filters, bias}, images->dtype, operands)) return NULL;
  SpTensor *result = sp_apply(rt, &convolution, options, operands, 3);
  for (int i = 0; i < 3; i++) sp_tensor_release(rt, operands[i]);
  return result;
}
