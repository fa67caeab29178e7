#include "ops/convolution/forward.h"

typedef struct {
  SpWindowBlock windows;
  int64_t group, groups, filter, filters;
} Block;

typedef struct {
  const SpCall *call;
  const SpConvolutionPlan *plan;
  char *scratch;
  const Block *next; /* NULL in the last block of a range */
  SpFinished finished;
} Worker;

/* The element of the result where a block starts, in this phase. */
static int64_t corner_of(const SpCall *call, const Block *block, const int64_t *phase) {
  const SpConvolutionPlan *plan = call->plan;
  int64_t corner =
      block->windows.image * call->results[0]->shape[1] + block->group * plan->filters + block->filter;
  for (int d = 0; d < 2; d++)
    corner = corner * plan->size[d] + block->windows.first[d] * plan->phases[d] + phase[d];
  return corner;
}

/* Takes taps `first` onwards, in each of a block's groups and rows. */
static void multiply(const Worker *worker, const Block *block, SpPanelProduct x, int64_t row_pitch,
                     bool last) {
  const SpConvolutionPlan *plan = worker->plan;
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
  if (x.k > 0 && !plan->transposed && worker->call->inputs[1]->contiguous)
    x.a += x.a_columns[0] * size, x.a_columns = NULL;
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
  const SpConvolutionPlan *plan = worker->plan;
  const SpWindowBlock *windows = &block->windows;
  SpPlaneCopy copy = {.count = block->groups * block->filters,
                      .images = windows->images,
                      .rows = windows->length[0],
                      .dense_image_stride = plan->planes.image_pitch,
                      .image_stride = worker->call->results[0]->shape[1] * plan->size[0] * plan->size[1],
                      .columns = windows->length[1],
                      .dense_plane_stride = plan->staged_pitch,
                      .dense_row_stride = plan->planes.block.length[1],
                      .plane_stride = plan->size[0] * plan->size[1],
                      .row_stride = plan->phases[0] * plan->size[1],
                      .column_stride = plan->phases[1]};
  if (copy.row_stride == copy.columns && copy.column_stride == 1) copy.columns *= copy.rows, copy.rows = 1;
  plan->planes.loops->scatter(corner, worker->scratch + plan->staged_offset, &copy);
}

/* The channels of the images that a block's taps from number p on read. Returns how many there are. */
static int64_t find_channels(const SpConvolutionPlan *plan, const Block *block, int64_t taps, int64_t p,
                             int64_t *first) {
  *first = block->group * plan->channels + p / taps;
  int64_t last = sp_min((p + SP_MATMUL_DEPTH - 1) / taps, plan->channels - 1);
  return (block->group + block->groups - 1) * plan->channels + last + 1 - *first;
}

/* What will be copied after the planes of the taps from number p on. */
static SpPrefetch next_source(const Worker *worker, const Block *block, const SpPhase *phase, int64_t p) {
  const SpConvolutionPlan *plan = worker->plan;
  int64_t taps = phase->axes[0].taps * phase->axes[1].taps, channel = 0;
  p += SP_MATMUL_DEPTH;
  if (p >= plan->channels * taps) block = worker->next, p = 0;
  if (!block || block->filter > 0 || phase->number[0] + phase->number[1] > 0) return (SpPrefetch){0};
  int64_t channels = find_channels(plan, block, taps, p, &channel);
  return sp_source_of_planes(&plan->planes, phase->axes, worker->call->inputs[0], &block->windows, channel,
                             channels);
}

static void compute_phase(Worker *worker, Block block, const SpPhase *phase) {
  const SpCall *call = worker->call;
  const SpConvolutionPlan *plan = worker->plan;
  const SpTapTables *tables = plan->has_tables ? &plan->tables : (SpTapTables *)worker->scratch;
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
    if (p > 0 && sp_is_abandoned()) return;
    x.k = sp_min(depth - p, SP_MATMUL_DEPTH), x.accumulate = p > 0;
    if (x.k > 0) {
      int64_t channel = 0, channels = find_channels(plan, &block, taps, p, &channel);
      if (!plan->has_tables) sp_list_tables(plan, phase, (SpTapTables *)worker->scratch, p, x.k);
      sp_fill_planes(&plan->planes, phase->axes, worker->scratch + plan->planes_offset, call->inputs[0],
                     &block.windows, channel, channels);
      next = next_source(worker, &block, phase, p);
      x.next = sp_pace_prefetch(&next, plan->loops, block.groups * block.filters * sp_block_windows(plan));
    }
    multiply(worker, &block, x, row_pitch, p + x.k == depth);
  }
  if (plan->stages) scatter_sums(worker, &placed, corner);
}

static void slide(Worker *worker, Block block, const SpPhase *phase) {
  const SpCall *call = worker->call;
  const SpConvolutionPlan *plan = worker->plan;
  const SpAxis *axes = phase->axes;
  const SpTensor *bias = call->inputs[2];
  int64_t plane = block.windows.image * plan->planes.image_step + block.group * plan->planes.channel_step;
  plan->planes.loops->slide(
      &(SpSliding){.count = block.groups,
                   .rows = block.windows.length[0],
                   .columns = block.windows.length[1],
                   .top = block.windows.first[0] * axes[0].stride - axes[0].padding,
                   .left = block.windows.first[1] * axes[1].stride - axes[1].padding,
                   .height = axes[0].size,
                   .width = axes[1].size,
                   .stride = axes[0].stride,
                   .images = (const float *)sp_data(call->inputs[0]) + plane,
                   .filters = (const float *)sp_data(call->inputs[1]) + block.group * plan->group_step,
                   .bias = bias ? (const float *)sp_data(bias) + block.group * sp_step_along(bias, 0) : NULL,
                   .sums = (float *)sp_data(call->results[0]) + corner_of(call, &block, phase->number),
                   .filter_taps = plan->tables.filter_taps,
                   .plane_stride = plan->planes.channel_step,
                   .row_stride = axes[0].step,
                   .filter_stride = plan->group_step,
                   .bias_stride = sp_step_along(bias, 0),
                   .sums_plane_stride = plan->size[0] * plan->size[1],
                   .sums_row_stride = plan->size[1]});
}

static void finish_block(Worker *worker, const Block *block) {
  const SpConvolutionPlan *plan = worker->plan;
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
  const SpConvolutionPlan *plan = call->plan;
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
  const SpConvolutionPlan *plan = call->plan;
  Worker worker = {.call = call, .plan = plan, .scratch = scratch, .finished = {.call = call}};
  Block next = block_at(call, first);
  for (int64_t i = first; i < end; i++) {
    Block block = next;
    if (i + 1 < end) next = block_at(call, i + 1);
    worker.next = i + 1 < end ? &next : NULL;
    for (int64_t y = 0; y < sp_min(plan->phases[0], plan->size[0]); y++) {
      for (int64_t x = 0; x < sp_min(plan->phases[1], plan->size[1]); x++) {
        if (x + y > 0 && sp_is_abandoned()) return;
        SpPhase phase = sp_phase_of(call, y, x);
        (plan->slides ? slide : compute_phase)(&worker, block, &phase);
      }
    }
    if (call->epilogue.run) finish_block(&worker, &block);
  }
  sp_flush_finished(&worker.finished);
}

bool sp_run_forward(SpRuntime *rt, const SpCall *call) {
  return sp_parallel_for(rt, &((const SpConvolutionPlan *)call->plan)->loop, call->scratch, compute_blocks,
                         (void *)call);
}
