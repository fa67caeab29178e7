#include "base/runtime.h"
#include "ops/convolution/forward.h"

#define MULTIPLICATIONS_PER_COPY 16 /* done in the time that copying one element to a plane takes */

SpPhase sp_phase_of(const SpCall *call, int64_t y, int64_t x) {
  const SpConvolutionPlan *plan = call->plan;
  const SpConvolution *options = call->attributes;
  SpPhase phase = {.axes = {plan->axes[0], plan->axes[1]}, .number = {y, x}};
  for (int d = 0; d < 2; d++) {
    int64_t step = phase.tap_steps[d] = sp_step_along(call->inputs[1], 2 + d);
    if (!plan->transposed) continue;
    /* Position p of the result gets tap t of input i where i * stride + t * dilation = p + padding. */
    int64_t stride = options->stride[d], dilation = options->dilation[d];
    int64_t target = phase.number[d] + options->padding[d], apart = stride / sp_gcd(stride, dilation);
    int64_t last = call->inputs[1]->shape[2 + d] - 1, lowest = sp_max(last - apart + 1, 0);
    while (last >= lowest && (target - last * dilation) % stride != 0) last--;
    phase.axes[d].taps = last < lowest ? 0 : last / apart + 1;
    phase.axes[d].padding = (last * dilation - target) / stride;
    phase.tap_steps[d] = phase.axes[d].taps > 1 ? -apart * step : 0;
    phase.first_tap += sp_max(last, 0) * step;
  }
  return phase;
}

void sp_list_tables(const SpConvolutionPlan *plan, const SpPhase *phase, SpTapTables *tables, int64_t first,
                    int64_t count) {
  int64_t width = phase->axes[1].taps, taps = phase->axes[0].taps * width, *offsets = tables->filter_taps;
  for (int64_t p = 0; p < sp_min(count, taps); p++) {
    int64_t tap = (first + p) % taps;
    offsets[p] = (first + p) / taps * plan->channel_step + phase->first_tap +
                 tap / width * phase->tap_steps[0] + tap % width * phase->tap_steps[1];
  }
  for (int64_t p = taps; p < count; p++) offsets[p] = offsets[p - taps] + plan->channel_step;
  sp_list_taps(tables->plane_taps, &plan->planes, phase->axes, first % taps, count);
}

/* Whether the taps along the width should share planes. Each row of windows then needs its own product, and
 * wastes the end of its last tile: a narrow one takes as long as three quarters of a whole one. */
static bool shares_columns(const SpConvolutionPlan *plan, SpWindowBlock block) {
  const SpAxis *axes = plan->axes;
  int64_t width = block.length[1], lanes = plan->loops->lanes;
  if (block.length[0] == 1) return true;
  int64_t panel = plan->loops->panel_width, rest = width % panel;
  int64_t idle = rest == 0 ? 0 : sp_round_up(sp_max(rest, panel * 3 / 4), lanes) - rest;
  double wasted = (double)idle * (double)(axes[0].taps * axes[1].taps) * (double)plan->filters;
  double copied =
      (double)width * (double)(sp_shared_planes(&axes[0]) * (axes[1].taps - sp_shared_planes(&axes[1])));
  return width >= 2 * lanes && wasted < MULTIPLICATIONS_PER_COPY * copied;
}

static void plan_planes(SpIsa isa, SpConvolutionPlan *plan, const SpTensor *images, int64_t max_windows) {
  int64_t height = plan->axes[0].windows, width = plan->axes[1].windows, panel = plan->loops->panel_width;
  SpWindowBlock block = {.images = 1};
  int64_t max_width = sp_max(sp_min(max_windows, SP_CONVOLUTION_ROW), max_windows / height);
  block.length[1] = sp_part_length(width, max_width, panel);
  block.length[0] = sp_part_length(height, max_windows / block.length[1], 1);
  if (!plan->slides && height * width < SP_CONVOLUTION_FEW_VECTORS * plan->loops->lanes &&
      height * width <= max_windows)
    block.images = sp_part_length(images->shape[0], sp_min(max_windows, 4 * panel) / (height * width), 1);
  bool alone = block.images == 1;
  plan->planes =
      sp_plan_planes(isa, images, plan->axes, block, (bool[]){alone, alone && shares_columns(plan, block)});
}

/* Of one group's planes, for a block of taps. */
static int64_t planes_bytes(const SpConvolutionPlan *plan) {
  if (plan->slides) return 0;
  /* Phases with fewer taps take more channels. */
  int64_t taps = plan->transposed ? sp_max((plan->axes[0].taps - 1), 1) * sp_max(plan->axes[1].taps - 1, 1)
                                  : plan->axes[0].taps * plan->axes[1].taps;
  int64_t channels = sp_min(plan->channels, (SP_MATMUL_DEPTH - 1) / taps + 2);
  return sp_capped_product(channels * plan->planes.size, plan->planes.channel_pitch);
}

static int64_t count_blocks(SpConvolutionPlan *plan, const SpCall *call) {
  const SpWindowBlock *block = &plan->planes.block;
  plan->blocks[0] = sp_ceil_div(plan->filters, plan->block_filters);
  plan->blocks[1] = sp_ceil_div(plan->axes[1].windows, block->length[1]);
  plan->blocks[2] = sp_ceil_div(plan->axes[0].windows, block->length[0]);
  plan->blocks[3] = sp_ceil_div(((const SpConvolution *)call->attributes)->groups, plan->block_groups);
  plan->blocks[4] = sp_ceil_div(call->results[0]->shape[0], block->images);
  return plan->blocks[0] * plan->blocks[1] * plan->blocks[2] * plan->blocks[3] * plan->blocks[4];
}

/* Takes as many windows at once as the cache holds, and as leave some for every worker. */
static void plan_blocks(const SpRuntime *rt, SpConvolutionPlan *plan, const SpCall *call, int64_t depth) {
  int64_t groups = ((const SpConvolution *)call->attributes)->groups;
  int64_t work = sp_capped_product(sp_max(depth, 1), plan->phases[0] * plan->phases[1]);
  for (int64_t windows = SP_CONVOLUTION_WINDOWS;; windows /= 2) {
    plan_planes(rt->isa, plan, call->inputs[0], windows);
    int64_t max_filters =
        sp_max(sp_task_multiplications(plan->loops) / work / sp_block_windows(plan), SP_CONVOLUTION_FILTERS);
    plan->block_filters = sp_part_length(plan->filters, max_filters, SP_ROW_MULTIPLE);
    int64_t bytes = planes_bytes(plan) + plan->block_filters * sp_block_windows(plan) * plan->planes.size;
    bool whole_groups = depth <= SP_MATMUL_DEPTH && plan->block_filters == plan->filters;
    plan->block_groups = whole_groups ? sp_part_length(groups, SP_CONVOLUTION_GROUP_BYTES / bytes, 1) : 1;
    plan->loop.count = count_blocks(plan, call);
    bool shared_out = plan->loop.workers == 1 || plan->loop.count >= 2 * (int64_t)plan->loop.workers;
    bool brief =
        plan->block_filters * sp_block_windows(plan) <= sp_task_multiplications(plan->loops) / work ||
        !sp_may_stop(rt);
    if ((bytes <= SP_CONVOLUTION_BYTES && shared_out && brief) || windows <= plan->loops->panel_width) return;
  }
}

/* Without taps that overlap or skip, an image whose rows follow each other is one long row. */
static void join_rows(SpConvolutionPlan *plan) {
  SpAxis *axes = plan->axes;
  for (int d = 0; d < 2; d++)
    if (axes[d].taps > 1 || axes[d].stride > 1 || axes[d].padding != 0 || axes[d].windows != axes[d].size)
      return;
  if (plan->transposed || axes[0].step != axes[1].size * axes[1].step) return;
  plan->size[1] = axes[1].size = axes[1].windows = axes[0].size * axes[1].size;
  plan->size[0] = axes[0].size = axes[0].windows = 1;
}

static bool suits_sliding(const SpConvolutionPlan *plan) {
  const SpAxis *axes = plan->axes;
  for (int d = 0; d < 2; d++)
    if (axes[d].taps != 3 || axes[d].dilation != 1 || plan->phases[d] > 1) return false;
  return plan->channels == 1 && plan->filters == 1 && axes[1].step == 1 && axes[0].stride <= 2 &&
         axes[0].stride == axes[1].stride;
}

bool sp_plan_forward(SpRuntime *rt, SpCall *call, bool transposed) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *filters = call->inputs[1], *result = call->results[0];
  SpConvolutionPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  plan->transposed = transposed;
  plan->loops = sp_matmul_loops(rt->isa, result->dtype);
  plan->channels = images->shape[1] / options->groups;
  plan->filters = result->shape[1] / options->groups;
  plan->filter_step = sp_step_along(filters, transposed);
  plan->channel_step = sp_step_along(filters, !transposed);
  plan->group_step = filters->shape[0] / options->groups * sp_step_along(filters, 0);
  for (int d = 0; d < 2; d++) {
    SpAxis *axis = &plan->axes[d];
    *axis = sp_axis_of(images, options, d, options->size[d], filters->shape[2 + d]);
    plan->size[d] = options->size[d];
    plan->phases[d] = transposed ? axis->stride : 1;
    if (!transposed) continue;
    int64_t common = sp_gcd(axis->stride, axis->dilation);
    axis->windows = sp_ceil_div(axis->windows, axis->stride);
    axis->taps = sp_ceil_div(axis->taps, axis->stride / common);
    axis->dilation /= common, axis->stride = 1;
  }
  join_rows(plan);
  plan->slides = result->dtype == SP_F32 && suits_sliding(plan);

  int64_t depth = plan->channels * plan->axes[0].taps * plan->axes[1].taps,
          size = sp_dtype_size(result->dtype);
  int64_t cost = sp_capped_product(result->count, depth) / SP_MULTIPLICATIONS_PER_BYTE;
  plan->loop = (SpParallelLoop){.count = result->count, .cost = sp_max(cost, sp_byte_count(result))};
  sp_plan_loop(rt, &plan->loop);
  plan_blocks(rt, plan, call, depth);

  plan->stages = plan->planes.block.images > 1 || plan->phases[1] > 1;
  plan->staged_pitch = sp_round_up(sp_block_windows(plan), SP_CACHE_LINE / size);
  int64_t used = sizeof(SpTapTables),
          staged_rows = plan->stages ? plan->block_groups * plan->block_filters : 0;
  plan->planes_offset = sp_reserve(&used, plan->block_groups, planes_bytes(plan));
  plan->staged_offset = sp_reserve(&used, staged_rows * plan->staged_pitch, size);
  plan->loop.scratch_bytes = used;
  call->scratch_bytes = sp_plan_loop(rt, &plan->loop);

  SpPhase phase = sp_phase_of(call, 0, 0);
  plan->has_tables = depth <= SP_MATMUL_DEPTH && plan->phases[0] * plan->phases[1] == 1;
  if (plan->has_tables) sp_list_tables(plan, &phase, &plan->tables, 0, depth);
  return true;
}

bool sp_plan_transposed(SpRuntime *rt, SpCall *call) { return sp_plan_forward(rt, call, true); }
