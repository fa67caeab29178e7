/* Convolution of small images, whose windows would leave many lanes empty and take long to copy. Here the
 * lanes hold filters instead: the windows are the rows of the product, read where they lie, and the filters
 * are packed as its columns. Each image's sums are then transposed into the result. */
#include "base/runtime.h"
#include "ops/convolution/forward.h"

/* Each takes as long as this many vectors of multiply-adds. */
#define TRANSPOSING_A_VECTOR 6.0
#define COPYING_A_ROW 8.0

typedef struct {
  bool is_small;  /* first, as in SpConvolutionPlan */
  bool pads;      /* the windows are read from a padded copy */
  bool keeps;     /* a block's filters are packed whole, and serve the next images too */
  SpAxis axes[2]; /* of the padded images, as if they were windows of one tap */
  SpPlanes planes;
  const SpMatmulLoops *loops;
  int64_t windows, depth, channels, filters; /* of one image and group */
  int64_t block_filters, width;              /* the latter of a packed row */
  int64_t image_blocks, filter_blocks;
  int64_t bias_offset, planes_offset,
      sums_offset;     /* in scratch memory, which starts with the packed filters */
  SpParallelLoop loop; /* over images, then filters, then groups */
  int64_t packed_rows[SP_MATMUL_DEPTH];
  int64_t offsets[]; /* of each tap in a window, and then of each window in a block */
} Plan;

/* Returns false if the images are not small, or the filters' taps are not dense. */
static bool cut_into_blocks(const SpRuntime *rt, const SpCall *call, Plan *plan) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *filters = call->inputs[1], *result = call->results[0];
  int64_t size = sp_dtype_size(result->dtype), batch = result->shape[0];
  plan->loops = sp_matmul_loops(rt->isa, result->dtype);
  plan->windows = options->size[0] * options->size[1], plan->depth = filters->count / filters->shape[0];
  plan->channels = filters->shape[1], plan->filters = filters->shape[0] / options->groups;
  if (plan->windows > SP_SMALL_IMAGE || !filters->contiguous || images->count == 0) return false;

  SpWindowBlock block = {.images = sp_part_length(batch, SP_SMALL_IMAGE / 4 / plan->windows, 1)};
  plan->pads = false;
  for (int d = 0; d < 2; d++) {
    block.length[d] =
        (options->size[d] - 1) * options->stride[d] + (filters->shape[2 + d] - 1) * options->dilation[d] + 1;
    plan->axes[d] = sp_axis_of(images, options, d, block.length[d], 1);
    plan->axes[d].stride = 1;
    plan->pads |= options->padding[d] > 0 || block.length[d] > plan->axes[d].size;
  }
  plan->planes = sp_plan_planes(rt->isa, images, plan->axes, block, (bool[]){false, false});
  if (sp_capped_product(plan->channels, plan->planes.channel_pitch) > SP_CONVOLUTION_BYTES / size)
    return false;

  int64_t panel = plan->loops->panel_width, fitting = SP_GEMM_PACKED_BYTES / size / plan->depth;
  plan->block_filters =
      sp_part_length(plan->filters, batch > block.images ? sp_min(fitting, 4 * panel) : panel, panel);
  plan->keeps = batch > block.images && plan->block_filters <= fitting;
  plan->width = sp_min(sp_round_up(plan->block_filters, plan->loops->lanes), panel);
  plan->image_blocks = sp_ceil_div(batch, block.images);
  plan->filter_blocks = sp_ceil_div(plan->filters, plan->block_filters);
  plan->loop =
      (SpParallelLoop){.count = result->count,
                       .cost = sp_capped_product(result->count, plan->depth) / SP_MULTIPLICATIONS_PER_BYTE};
  sp_plan_loop(rt, &plan->loop);
  plan->loop.count = plan->image_blocks * plan->filter_blocks * options->groups;
  int64_t work = block.images * plan->windows * plan->block_filters * plan->depth;
  return plan->loop.count >= plan->loop.workers &&
         (!sp_may_stop(rt) || work <= sp_task_multiplications(plan->loops));
}

/* Compares the time that a tap of one image takes, with filters in the lanes and with windows. */
static bool is_quicker(const SpCall *call, const Plan *plan) {
  const SpConvolution *options = call->attributes;
  const int64_t *taps = call->inputs[1]->shape + 2, lanes = plan->loops->lanes,
                batch = call->results[0]->shape[0];
  double vectors = (double)sp_ceil_div(plan->filters, lanes), windows = (double)plan->windows;
  double sharing = (double)(plan->keeps ? batch : plan->planes.block.images);
  double rows = (double)(options->size[0] * sp_ceil_div(options->size[1], lanes));
  double by_filters = vectors * (windows * (vectors > 1 ? 1 : 1.3) +
                                 TRANSPOSING_A_VECTOR * (1 / sharing + windows / (double)plan->depth));
  if (plan->pads)
    by_filters += COPYING_A_ROW * rows * (double)options->stride[0] / (double)(taps[0] * taps[1]);
  double filled = batch > 1 && plan->windows < SP_CONVOLUTION_FEW_VECTORS * lanes
                      ? windows
                      : (double)sp_round_up(plan->windows, lanes);
  double copied =
      filled == windows && batch > 1 ? 1 : (double)sp_min(options->stride[0], taps[0]) / (double)taps[0];
  if (taps[0] * taps[1] * options->stride[1] == 1) rows = filled / (double)lanes;
  return by_filters < (double)plan->filters * filled / (double)lanes + COPYING_A_ROW * rows * copied;
}

/* Lists the offsets of the points of `count` grids, and returns the end of the list. */
static int64_t *list_grids(int64_t *offsets, int64_t count, int64_t apart, const int64_t *sizes,
                           const int64_t *steps, const int64_t *pitches) {
  for (int64_t i = 0; i < count; i++)
    for (int64_t y = 0; y < sizes[0]; y++)
      for (int64_t x = 0; x < sizes[1]; x++)
        *offsets++ = i * apart + y * steps[0] * pitches[0] + x * steps[1] * pitches[1];
  return offsets;
}

static bool plan_small(SpRuntime *rt, SpCall *call, const Plan *cut) {
  const SpConvolution *options = call->attributes;
  const SpPlanes *planes = &cut->planes;
  int64_t windows = planes->block.images * cut->windows, size = planes->size;
  Plan *plan = sp_new_plan(rt, call, sizeof *plan + (size_t)(cut->depth + windows) * sizeof *plan->offsets);
  if (!plan) return false;
  *plan = *cut;
  plan->is_small = true;
  for (int64_t p = 0; p < SP_MATMUL_DEPTH; p++) plan->packed_rows[p] = p * plan->width;
  int64_t pitches[] = {plan->pads ? planes->row_pitch : plan->axes[0].step,
                       plan->pads ? 1 : plan->axes[1].step};
  int64_t *end =
      list_grids(plan->offsets, plan->channels, plan->pads ? planes->channel_pitch : planes->channel_step,
                 call->inputs[1]->shape + 2, options->dilation, pitches);
  list_grids(end, planes->block.images, plan->pads ? planes->image_pitch : planes->image_step, options->size,
             options->stride, pitches);

  int64_t *used = &plan->loop.scratch_bytes, columns = sp_round_up(plan->block_filters, plan->width);
  sp_reserve(used, (plan->keeps ? plan->depth : sp_min(plan->depth, SP_MATMUL_DEPTH)) * columns, size);
  plan->bias_offset = sp_reserve(used, columns, size);
  plan->planes_offset = sp_reserve(used, plan->pads ? plan->channels * planes->channel_pitch : 0, size);
  plan->sums_offset = sp_reserve(used, windows * columns, size);
  call->scratch_bytes = sp_plan_loop(rt, &plan->loop);
  return true;
}

bool sp_plan_convolution(SpRuntime *rt, SpCall *call) {
  Plan plan;
  if (cut_into_blocks(rt, call, &plan) && is_quicker(call, &plan)) return plan_small(rt, call, &plan);
  return sp_plan_forward(rt, call, false);
}

/* Packs taps `first` onwards of the product's filters, unless they are still there, and points it at them. */
static void pack_filters(const SpCall *call, char *scratch, SpPanelProduct *x, int64_t filter, int64_t first,
                         bool packed) {
  const Plan *plan = call->plan;
  SpMatrix filters = {sp_data(call->inputs[1]), call->inputs[1]->dtype, 1, plan->depth};
  filters = sp_submatrix(filters, first, filter);
  char *to = scratch + (plan->keeps ? first * sp_round_up(x->n, plan->width) * plan->planes.size : 0);
  if (!packed) plan->loops->pack(to, plan->width, &filters, x->k, x->n);
  x->b = to, x->b_panel_stride = x->k * plan->width;
}

/* The filters' next taps, or else the next images. */
static SpPrefetch next_source(const SpCall *call, const SpPanelProduct *x, SpWindowBlock block,
                              int64_t filter, int64_t first, bool packed) {
  const Plan *plan = call->plan;
  int64_t size = plan->planes.size, taps = sp_min(plan->depth - first - x->k, SP_MATMUL_DEPTH);
  if (taps > 0 && packed) return (SpPrefetch){0};
  const char *filters = sp_data(call->inputs[1]) + (filter * plan->depth + first + x->k) * size;
  if (taps > 0) return (SpPrefetch){filters, x->n, taps * size, plan->depth * size, 0, 0};
  block.image += block.images, block.images = sp_min(block.images, call->inputs[0]->shape[0] - block.image);
  if (block.images == 0) return (SpPrefetch){0};
  return sp_source_of_planes(&plan->planes, plan->axes, call->inputs[0], &block,
                             filter / plan->filters * plan->channels, plan->channels);
}

static void compute_block(const SpCall *call, char *scratch, SpWindowBlock block, int64_t filter, bool packed,
                          SpFinished *finished) {
  const Plan *plan = call->plan;
  const SpPlanes *planes = &plan->planes;
  const SpTensor *images = call->inputs[0], *bias = call->inputs[2], *result = call->results[0];
  int64_t channel = filter / plan->filters * plan->channels, size = planes->size;
  SpPanelProduct x = {.m = block.images * plan->windows,
                      .n = sp_min(plan->block_filters, plan->filters - filter % plan->filters),
                      .a = sp_data(images) +
                           (block.image * planes->image_step + channel * planes->channel_step) * size,
                      .a_rows = plan->offsets + plan->depth,
                      .b_rows = plan->packed_rows,
                      .c = scratch + plan->sums_offset,
                      .c_row_stride = sp_round_up(plan->block_filters, plan->width)};
  if (plan->pads) {
    sp_fill_planes(planes, plan->axes, scratch + plan->planes_offset, images, &block, channel,
                   plan->channels);
    x.a = scratch + plan->planes_offset;
  }
  if (bias && !packed) {
    SpMatrix row = sp_submatrix((SpMatrix){sp_data(bias), bias->dtype, 0, sp_step_along(bias, 0)}, 0, filter);
    plan->loops->pack(scratch + plan->bias_offset, plan->loops->lanes, &row, 1, x.n);
  }
  for (int64_t p = 0; p < plan->depth; p += SP_MATMUL_DEPTH) {
    x.k = sp_min(plan->depth - p, SP_MATMUL_DEPTH), x.accumulate = p > 0, x.a_columns = plan->offsets + p;
    x.bias = bias && p + x.k == plan->depth ? scratch + plan->bias_offset : NULL;
    pack_filters(call, scratch, &x, filter, p, packed);
    SpPrefetch next = next_source(call, &x, block, filter, p, packed);
    x.next = sp_pace_prefetch(&next, plan->loops, x.m * sp_round_up(x.n, plan->loops->panel_width));
    plan->loops->multiply_windows(&x);
  }
  for (int64_t i = 0; i < block.images; i++) {
    int64_t first = ((block.image + i) * result->shape[1] + filter) * plan->windows;
    plan->loops->transpose(sp_data(result) + first * size, plan->windows,
                           x.c + i * plan->windows * x.c_row_stride * size, x.c_row_stride, plan->windows,
                           x.n);
    sp_finish(finished, first, x.n * plan->windows);
  }
}

static void compute_blocks(void *context, int64_t first, int64_t end, void *scratch) {
  const SpCall *call = context;
  const Plan *plan = call->plan;
  SpFinished finished = {.call = call};
  for (int64_t i = first; i < end; i++) {
    SpWindowBlock block = plan->planes.block;
    block.image = i % plan->image_blocks * block.images;
    block.images = sp_min(block.images, call->results[0]->shape[0] - block.image);
    int64_t column = i / plan->image_blocks;
    int64_t filter =
        column / plan->filter_blocks * plan->filters + column % plan->filter_blocks * plan->block_filters;
    compute_block(call, scratch, block, filter, plan->keeps && i > first && block.image > 0, &finished);
  }
  sp_flush_finished(&finished);
}

bool sp_run_convolution(SpRuntime *rt, const SpCall *call) {
  const Plan *plan = call->plan;
  if (!*(const bool *)call->plan) return sp_run_forward(rt, call);
  return sp_parallel_for(rt, &plan->loop, call->scratch, compute_blocks, (void *)call);
}
