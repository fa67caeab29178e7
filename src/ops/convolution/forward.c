/* Convolution as the product of the filters, read where they lie, with the windows' planes. A vector's lanes
 * hold neighbouring pixels, so the sums go straight to their places, with any number of filters in a group.
 *
 * A transposed convolution with a stride of s is s ordinary ones along each axis, its *phases*. Each has a
 * stride of 1, takes some of the taps in reverse, and gives every s-th position of the result. */
#include "base/runtime.h"
#include "ops/convolution/planes.h"

#define MULTIPLICATIONS_PER_COPY 5 /* done in the time that copying one element to a plane takes */

typedef struct {
  SpAxis axes[2]; /* of the phase with the most taps and windows */
  SpPlanes planes;
  const SpMatmulLoops *loops;
  bool transposed;
  int64_t size[2], phases[2];                    /* of the result */
  int64_t channels, filters;                     /* in a group */
  int64_t group_step, filter_step, channel_step; /* in the filters */
  int64_t block_groups, block_filters;
  bool stages; /* a block is summed in scratch memory, since its sums are not neighbours in the result */
  int64_t staged_pitch, planes_offset, staged_offset;
  int64_t blocks[5]; /* how many there are of filters, columns, rows, groups and images */
  SpParallelLoop loop;
} Plan;

typedef struct {
  SpAxis axes[2];
  int64_t number[2];
  int64_t first_tap, tap_steps[2]; /* offsets in a filter */
} Phase;

typedef struct {
  SpWindowBlock windows;
  int64_t group, groups, filter, filters;
} Block;

/* The start of a worker's scratch memory: offsets of a block of taps, in the filters and in the planes. */
typedef struct {
  int64_t filter_taps[SP_MATMUL_DEPTH], plane_taps[SP_MATMUL_DEPTH];
} Tables;

typedef struct {
  const SpCall *call;
  const Plan *plan;
  char *scratch;
  bool has_tables;   /* and they serve every block */
  const Block *next; /* NULL in the last block of a range */
  SpFinished finished;
} Worker;

/* Planning */

/* Whether the taps along the width should share planes. Each row of windows then needs its own product, and
 * wastes the end of its last vector. */
static bool shares_columns(const Plan *plan, SpWindowBlock block) {
  const SpAxis *axes = plan->axes;
  int64_t width = block.length[1], lanes = plan->loops->lanes;
  if (block.length[0] == 1) return true;
  double wasted = (double)(sp_round_up(width, lanes) - width) * (double)(axes[0].taps * axes[1].taps) *
                  (double)plan->filters;
  double copied =
      (double)width * (double)(sp_shared_planes(&axes[0]) * (axes[1].taps - sp_shared_planes(&axes[1])));
  return width >= 2 * lanes && wasted < MULTIPLICATIONS_PER_COPY * copied;
}

static void plan_planes(SpIsa isa, Plan *plan, const SpTensor *images, int64_t max_windows) {
  int64_t height = plan->axes[0].windows, width = plan->axes[1].windows, panel = plan->loops->panel_width;
  SpWindowBlock block = {.images = 1};
  int64_t max_width = sp_max(sp_min(max_windows, SP_CONVOLUTION_ROW), max_windows / height);
  block.length[1] = sp_part_length(width, max_width, panel);
  block.length[0] = sp_part_length(height, max_windows / block.length[1], 1);
  if (height * width < SP_CONVOLUTION_FEW_VECTORS * plan->loops->lanes && height * width <= max_windows)
    block.images = sp_part_length(images->shape[0], sp_min(max_windows, 4 * panel) / (height * width), 1);
  bool alone = block.images == 1;
  plan->planes =
      sp_plan_planes(isa, images, plan->axes, block, (bool[]){alone, alone && shares_columns(plan, block)});
}

static int64_t block_windows(const Plan *plan) {
  const SpWindowBlock *block = &plan->planes.block;
  return block->images * block->length[0] * block->length[1];
}

/* Of one group's planes, for a block of taps. */
static int64_t planes_bytes(const Plan *plan) {
  /* Phases with fewer taps take more channels. */
  int64_t taps = plan->transposed ? sp_max((plan->axes[0].taps - 1), 1) * sp_max(plan->axes[1].taps - 1, 1)
                                  : plan->axes[0].taps * plan->axes[1].taps;
  int64_t channels = sp_min(plan->channels, (SP_MATMUL_DEPTH - 1) / taps + 2);
  return sp_capped_product(channels * plan->planes.size, plan->planes.channel_pitch);
}

static int64_t count_blocks(Plan *plan, const SpCall *call) {
  const SpWindowBlock *block = &plan->planes.block;
  plan->blocks[0] = sp_ceil_div(plan->filters, plan->block_filters);
  plan->blocks[1] = sp_ceil_div(plan->axes[1].windows, block->length[1]);
  plan->blocks[2] = sp_ceil_div(plan->axes[0].windows, block->length[0]);
  plan->blocks[3] = sp_ceil_div(((const SpConvolution *)call->attributes)->groups, plan->block_groups);
  plan->blocks[4] = sp_ceil_div(call->results[0]->shape[0], block->images);
  return plan->blocks[0] * plan->blocks[1] * plan->blocks[2] * plan->blocks[3] * plan->blocks[4];
}

/* Takes as many windows at once as the cache holds, and as leave some for every worker. */
static void plan_blocks(const SpRuntime *rt, Plan *plan, const SpCall *call, int64_t depth) {
  int64_t groups = ((const SpConvolution *)call->attributes)->groups;
  int64_t work = sp_capped_product(sp_max(depth, 1), plan->phases[0] * plan->phases[1]);
  for (int64_t windows = SP_CONVOLUTION_WINDOWS;; windows /= 2) {
    plan_planes(rt->isa, plan, call->inputs[0], windows);
    int64_t max_filters =
        sp_max(SP_TASK_MULTIPLICATIONS / work / block_windows(plan), SP_CONVOLUTION_FILTERS);
    plan->block_filters = sp_part_length(plan->filters, max_filters, SP_ROW_MULTIPLE);
    int64_t bytes = planes_bytes(plan) + plan->block_filters * block_windows(plan) * plan->planes.size;
    bool whole_groups = depth <= SP_MATMUL_DEPTH && plan->block_filters == plan->filters;
    plan->block_groups = whole_groups ? sp_part_length(groups, SP_CONVOLUTION_GROUP_BYTES / bytes, 1) : 1;
    plan->loop.count = count_blocks(plan, call);
    bool shared_out = plan->loop.workers == 1 || plan->loop.count >= 2 * (int64_t)plan->loop.workers;
    if ((bytes <= SP_CONVOLUTION_BYTES && shared_out) || windows <= plan->loops->panel_width) return;
  }
}

/* Without taps that overlap or skip, an image whose rows follow each other is one long row. */
static void join_rows(Plan *plan) {
  SpAxis *axes = plan->axes;
  for (int d = 0; d < 2; d++)
    if (axes[d].taps > 1 || axes[d].stride > 1 || axes[d].padding != 0 || axes[d].windows != axes[d].size)
      return;
  if (plan->transposed || axes[0].step != axes[1].size * axes[1].step) return;
  plan->size[1] = axes[1].size = axes[1].windows = axes[0].size * axes[1].size;
  plan->size[0] = axes[0].size = axes[0].windows = 1;
}

static bool plan_any(SpRuntime *rt, SpCall *call, bool transposed) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *filters = call->inputs[1], *result = call->results[0];
  Plan *plan = sp_new_plan(rt, call, sizeof *plan);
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

  int64_t depth = plan->channels * plan->axes[0].taps * plan->axes[1].taps,
          size = sp_dtype_size(result->dtype);
  int64_t cost = sp_capped_product(result->count, depth) / SP_MULTIPLICATIONS_PER_BYTE;
  plan->loop = (SpParallelLoop){.count = result->count, .cost = sp_max(cost, sp_byte_count(result))};
  sp_plan_loop(rt, &plan->loop);
  plan_blocks(rt, plan, call, depth);

  plan->stages = plan->planes.block.images > 1 || plan->phases[1] > 1;
  plan->staged_pitch = sp_round_up(block_windows(plan), SP_CACHE_LINE / size);
  int64_t used = sizeof(Tables), staged_rows = plan->stages ? plan->block_groups * plan->block_filters : 0;
  plan->planes_offset = sp_reserve(&used, plan->block_groups, planes_bytes(plan));
  plan->staged_offset = sp_reserve(&used, staged_rows * plan->staged_pitch, size);
  plan->loop.scratch_bytes = used;
  call->scratch_bytes = sp_plan_loop(rt, &plan->loop);
  return true;
}

bool sp_plan_convolution(SpRuntime *rt, SpCall *call) { return plan_any(rt, call, false); }
bool sp_plan_transposed(SpRuntime *rt, SpCall *call) { return plan_any(rt, call, true); }

/* Running */

static Phase phase_of(const SpCall *call, int64_t y, int64_t x) {
  const Plan *plan = call->plan;
  const SpConvolution *options = call->attributes;
  Phase phase = {.axes = {plan->axes[0], plan->axes[1]}, .number = {y, x}};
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

static void list_taps(const Plan *plan, const Phase *phase, Tables *tables, int64_t first, int64_t count) {
  int64_t width = phase->axes[1].taps, taps = phase->axes[0].taps * width, *offsets = tables->filter_taps;
  for (int64_t p = 0; p < sp_min(count, taps); p++) {
    int64_t tap = (first + p) % taps;
    offsets[p] = (first + p) / taps * plan->channel_step + phase->first_tap +
                 tap / width * phase->tap_steps[0] + tap % width * phase->tap_steps[1];
  }
  for (int64_t p = taps; p < count; p++) offsets[p] = offsets[p - taps] + plan->channel_step;
  sp_list_taps(tables->plane_taps, &plan->planes, phase->axes, first % taps, count);
}

/* The element of the result where a block starts, in this phase. */
static int64_t corner_of(const SpCall *call, const Block *block, const int64_t *phase) {
  const Plan *plan = call->plan;
  int64_t corner =
      block->windows.image * call->results[0]->shape[1] + block->group * plan->filters + block->filter;
  for (int d = 0; d < 2; d++)
    corner = corner * plan->size[d] + block->windows.first[d] * plan->phases[d] + phase[d];
  return corner;
}

/* Takes taps `first` onwards, in each of a block's groups and rows. */
static void multiply(const Worker *worker, const Block *block, SpPanelProduct x, int64_t row_pitch,
                     bool last) {
  const Plan *plan = worker->plan;
  const SpPlanes *planes = &plan->planes;
  const SpTensor *bias = last ? worker->call->inputs[2] : NULL;
  int64_t size = planes->size, rows = block->windows.length[0];
  x.n = block->windows.length[1];
  if (x.n == row_pitch && x.n == planes->row_pitch) x.n *= rows * block->windows.images, rows = 1;
  int64_t planes_apart = plan->channels * planes->channel_pitch;
  if (bias) x.bias = sp_data(bias) + (block->group * plan->filters + block->filter) * x.bias_stride * size;
  if (plan->filters == 1 && !x.accumulate && planes->loops->depthwise) {
    planes->loops->depthwise(&(SpDepthwise){.count = block->groups,
                                            .rows = rows,
                                            .columns = x.n,
                                            .taps = x.k,
                                            .planes = (const float *)x.b,
                                            .filters = (const float *)x.a,
                                            .bias = (const float *)x.bias,
                                            .sums = (float *)x.c,
                                            .plane_taps = x.b_rows,
                                            .filter_taps = x.a_columns,
                                            .plane_stride = planes_apart,
                                            .row_stride = planes->row_pitch,
                                            .filter_stride = plan->group_step,
                                            .bias_stride = x.bias_stride,
                                            .sums_plane_stride = x.c_row_stride,
                                            .sums_row_stride = row_pitch});
    return;
  }
  const SpPanelProduct first = x;
  for (int64_t i = 0; i < block->groups; i++) {
    x.a = first.a + i * plan->group_step * size;
    if (bias) x.bias = first.bias + i * plan->filters * x.bias_stride * size;
    for (int64_t row = 0; row < rows; row++) {
      x.b = first.b + (i * planes_apart + row * planes->row_pitch) * size;
      x.c = first.c + (i * block->filters * x.c_row_stride + row * row_pitch) * size;
      plan->loops->multiply_windows(&x);
    }
  }
}

static void scatter_sums(const Worker *worker, const Block *block, char *corner) {
  const Plan *plan = worker->plan;
  const SpWindowBlock *windows = &block->windows;
  SpPlaneCopy copy = {.count = block->groups * block->filters,
                      .rows = windows->length[0],
                      .columns = windows->length[1],
                      .dense_plane_stride = plan->staged_pitch,
                      .dense_row_stride = plan->planes.block.length[1],
                      .plane_stride = plan->size[0] * plan->size[1],
                      .row_stride = plan->phases[0] * plan->size[1],
                      .column_stride = plan->phases[1]};
  if (copy.row_stride == copy.columns && copy.column_stride == 1) copy.columns *= copy.rows, copy.rows = 1;
  int64_t size = plan->planes.size,
          image_bytes = worker->call->results[0]->shape[1] * copy.plane_stride * size;
  for (int64_t i = 0; i < windows->images; i++)
    plan->planes.loops->scatter(corner + i * image_bytes,
                                worker->scratch + plan->staged_offset + i * plan->planes.image_pitch * size,
                                &copy);
}

/* The channels of the images that a block's taps from number p on read. Returns how many there are. */
static int64_t find_channels(const Plan *plan, const Block *block, int64_t taps, int64_t p, int64_t *first) {
  *first = block->group * plan->channels + p / taps;
  int64_t last = sp_min((p + SP_MATMUL_DEPTH - 1) / taps, plan->channels - 1);
  return (block->group + block->groups - 1) * plan->channels + last + 1 - *first;
}

/* What will be copied after the planes of the taps from number p on. */
static SpPrefetch next_source(const Worker *worker, const Block *block, const Phase *phase, int64_t p) {
  const Plan *plan = worker->plan;
  int64_t taps = phase->axes[0].taps * phase->axes[1].taps, channel = 0;
  p += SP_MATMUL_DEPTH;
  if (p >= plan->channels * taps) block = worker->next, p = 0;
  if (!block || block->filter > 0 || phase->number[0] + phase->number[1] > 0) return (SpPrefetch){0};
  int64_t channels = find_channels(plan, block, taps, p, &channel);
  return sp_source_of_planes(&plan->planes, phase->axes, worker->call->inputs[0], &block->windows, channel,
                             channels);
}

static void compute_phase(Worker *worker, Block block, const Phase *phase) {
  const SpCall *call = worker->call;
  const Plan *plan = worker->plan;
  Tables *tables = (Tables *)worker->scratch;
  Block placed = block;
  for (int d = 0; d < 2; d++) { /* later phases may have a window fewer */
    int64_t last =
        (block.windows.first[d] + block.windows.length[d] - 1) * plan->phases[d] + phase->number[d];
    placed.windows.length[d] -= last >= plan->size[d];
    if (placed.windows.length[d] == 0) return;
  }
  if (!plan->stages) block = placed;

  char *corner = sp_data(call->results[0]) + corner_of(call, &block, phase->number) * plan->planes.size;
  int64_t filter = block.group * plan->group_step + block.filter * plan->filter_step;
  SpPanelProduct x = {.m = block.filters,
                      .a = sp_data(call->inputs[1]) + filter * plan->planes.size,
                      .b = worker->scratch + plan->planes_offset,
                      .a_row_stride = plan->filter_step,
                      .a_columns = tables->filter_taps,
                      .b_rows = tables->plane_taps,
                      .b_panel_stride = plan->loops->panel_width,
                      .c = plan->stages ? worker->scratch + plan->staged_offset : corner,
                      .c_row_stride = plan->stages ? plan->staged_pitch : plan->size[0] * plan->size[1],
                      .bias_stride = sp_step_along(call->inputs[2], 0)};
  int64_t row_pitch = plan->stages ? plan->planes.block.length[1] : plan->phases[0] * plan->size[1];
  int64_t taps = phase->axes[0].taps * phase->axes[1].taps, depth = plan->channels * taps;
  SpPrefetch next;
  for (int64_t p = 0; p == 0 || p < depth; p += SP_MATMUL_DEPTH) {
    x.k = sp_min(depth - p, SP_MATMUL_DEPTH), x.accumulate = p > 0;
    if (x.k > 0) {
      int64_t channel = 0, channels = find_channels(plan, &block, taps, p, &channel);
      if (!worker->has_tables) list_taps(plan, phase, tables, p, x.k);
      sp_fill_planes(&plan->planes, phase->axes, worker->scratch + plan->planes_offset, call->inputs[0],
                     &block.windows, channel, channels);
      next = next_source(worker, &block, phase, p);
      x.next = sp_pace_prefetch(&next, plan->loops, block.groups * block.filters * block_windows(plan));
    }
    multiply(worker, &block, x, row_pitch, p + x.k == depth);
  }
  worker->has_tables = depth <= SP_MATMUL_DEPTH && plan->phases[0] * plan->phases[1] == 1;
  if (plan->stages) scatter_sums(worker, &placed, corner);
}

static void finish_block(Worker *worker, const Block *block) {
  const Plan *plan = worker->plan;
  int64_t length[2], corner = corner_of(worker->call, block, (int64_t[]){0, 0});
  for (int d = 0; d < 2; d++)
    length[d] = sp_min(block->windows.length[d] * plan->phases[d],
                       plan->size[d] - block->windows.first[d] * plan->phases[d]);
  if (length[1] == plan->size[1]) length[1] *= length[0], length[0] = 1;
  for (int64_t image = 0; image < block->windows.images; image++) {
    for (int64_t filter = 0; filter < block->groups * block->filters; filter++) {
      int64_t plane = image * worker->call->results[0]->shape[1] + filter;
      for (int64_t row = 0; row < length[0]; row++)
        sp_finish(&worker->finished, corner + (plane * plan->size[0] + row) * plan->size[1], length[1]);
    }
  }
}

/* Takes the next digit of a block's number, and gives where that part starts and how long it is. */
static void take_part(int64_t *number, int64_t parts, int64_t longest, int64_t total, int64_t *first,
                      int64_t *length) {
  *first = parts > 1 ? *number % parts * longest : 0;
  *length = sp_min(longest, total - *first);
  if (parts > 1) *number /= parts;
}

static Block block_at(const SpCall *call, int64_t number) {
  const Plan *plan = call->plan;
  const SpWindowBlock *largest = &plan->planes.block;
  Block b;
  take_part(&number, plan->blocks[0], plan->block_filters, plan->filters, &b.filter, &b.filters);
  for (int d = 1; d >= 0; d--)
    take_part(&number, plan->blocks[2 - d], largest->length[d], plan->axes[d].windows, &b.windows.first[d],
              &b.windows.length[d]);
  take_part(&number, plan->blocks[3], plan->block_groups, ((const SpConvolution *)call->attributes)->groups,
            &b.group, &b.groups);
  take_part(&number, plan->blocks[4], largest->images, call->results[0]->shape[0], &b.windows.image,
            &b.windows.images);
  return b;
}

static void compute_blocks(void *context, int64_t first, int64_t end, void *scratch) {
  const SpCall *call = context;
  const Plan *plan = call->plan;
  Worker worker = {.call = call, .plan = plan, .scratch = scratch, .finished = {.call = call}};
  Block next = block_at(call, first);
  for (int64_t i = first; i < end; i++) {
    Block block = next;
    if (i + 1 < end) next = block_at(call, i + 1);
    worker.next = i + 1 < end ? &next : NULL;
    for (int64_t y = 0; y < sp_min(plan->phases[0], plan->size[0]); y++) {
      for (int64_t x = 0; x < sp_min(plan->phases[1], plan->size[1]); x++) {
        Phase phase = phase_of(call, y, x);
        compute_phase(&worker, block, &phase);
      }
    }
    if (call->epilogue.run) finish_block(&worker, &block);
  }
  sp_flush_finished(&worker.finished);
}

bool sp_run_convolution(SpRuntime *rt, const SpCall *call) {
  return sp_parallel_for(rt, &((const Plan *)call->plan)->loop, call->scratch, compute_blocks, (void *)call);
}
