/* The filters' gradient, as the product of the windows, a row for each tap, with the outputs' gradient, a
 * column for each filter. The sum over the windows goes by *bands* of at most SP_MATMUL_DEPTH of them, which
 * depend on the shapes alone: some whole images, some whole rows, or a part of a row.
 *
 * A task adds some bands to the sums of some taps and filters. The sums stay in the call's scratch memory
 * from one round of tasks to the next, and are transposed into the result in the last. */
#include "base/runtime.h"
#include "ops/convolution/planes.h"

#include <string.h>

typedef struct {
  SpAxis axes[2];
  SpPlanes planes;
  const SpMatmulLoops *loops;
  int64_t taps, channels, filters; /* the last two in a group */
  int64_t block_channels, block_filters;
  int64_t bands, bands_in_round;
  int64_t taps_offset, planes_offset,
      packed_offset;   /* in a worker's scratch memory, after its windows' offsets */
  int64_t sums_offset; /* in the call's */
  SpParallelLoop loop; /* over filters, then channels, then groups */
} Plan;

typedef struct {
  const SpCall *call;
  int64_t first_band, end_band;
} Round;

bool sp_plan_filter_gradient(SpRuntime *rt, SpCall *call) {
  const SpConvolution *options = call->attributes;
  const SpTensor *images = call->inputs[0], *outputs = call->inputs[1], *result = call->results[0];
  Plan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan || outputs->count == 0) return plan != NULL;
  int64_t height = outputs->shape[2], width = outputs->shape[3], size = sp_dtype_size(result->dtype);
  for (int d = 0; d < 2; d++)
    plan->axes[d] = sp_axis_of(images, options, d, outputs->shape[2 + d], options->size[d]);
  SpWindowBlock band = {.images = sp_part_length(outputs->shape[0], SP_MATMUL_DEPTH / (height * width), 1)};
  band.length[1] = sp_part_length(width, SP_MATMUL_DEPTH, 1);
  band.length[0] = sp_part_length(height, SP_MATMUL_DEPTH / band.length[1], 1);
  plan->planes = sp_plan_planes(rt->isa, images, plan->axes, band, (bool[]){true, true});
  plan->bands = sp_ceil_div(outputs->shape[0], band.images) * sp_ceil_div(height, band.length[0]) *
                sp_ceil_div(width, band.length[1]);

  plan->loops = sp_matmul_loops(rt->isa, result->dtype);
  plan->taps = options->size[0] * options->size[1];
  plan->channels = result->shape[1], plan->filters = result->shape[0] / options->groups;
  plan->block_filters = sp_part_length(plan->filters, SP_GEMM_PACKED_BYTES / 2 / SP_MATMUL_DEPTH / size,
                                       plan->loops->panel_width);
  int64_t columns = options->groups * sp_ceil_div(plan->filters, plan->block_filters);
  int64_t max_channels = sp_ceil_div(plan->channels, sp_ceil_div(rt->threads, columns));
  plan->block_channels =
      sp_part_length(plan->channels, sp_min(max_channels, SP_GRADIENT_TAPS / plan->taps), 1);

  int64_t rows = plan->block_channels * plan->taps, used = SP_MATMUL_DEPTH * sizeof(int64_t);
  int64_t packed_columns = sp_round_up(plan->block_filters, plan->loops->panel_width);
  plan->taps_offset = sp_reserve(&used, rows, sizeof(int64_t));
  plan->planes_offset =
      sp_reserve(&used, sp_capped_product(plan->block_channels, plan->planes.channel_pitch), size);
  plan->packed_offset = sp_reserve(&used, SP_MATMUL_DEPTH * packed_columns, size);

  int64_t work = sp_capped_product(rows * packed_columns, SP_MATMUL_DEPTH);
  plan->bands_in_round = sp_part_length(plan->bands, sp_task_multiplications(plan->loops) / work, 1);
  plan->loop = (SpParallelLoop){.count = columns * sp_ceil_div(plan->channels, plan->block_channels),
                                .scratch_bytes = used};
  plan->loop.cost =
      sp_capped_product(result->count, plan->bands_in_round * SP_MATMUL_DEPTH) / SP_MULTIPLICATIONS_PER_BYTE;
  plan->sums_offset = sp_plan_loop(rt, &plan->loop);
  call->scratch_bytes = plan->sums_offset + sp_byte_count(result);
  return true;
}

static SpWindowBlock band_at(const Plan *plan, int64_t batch, int64_t number) {
  SpWindowBlock band = plan->planes.block;
  for (int d = 1; d >= 0; d--) {
    int64_t parts = sp_ceil_div(plan->axes[d].windows, band.length[d]);
    band.first[d] = number % parts * band.length[d];
    band.length[d] = sp_min(band.length[d], plan->axes[d].windows - band.first[d]);
    number /= parts;
  }
  band.image = number * band.images;
  band.images = sp_min(band.images, batch - band.image);
  return band;
}

/* Lists a band's windows in the planes, and returns how many there are. */
static int64_t list_windows(int64_t *offsets, const SpPlanes *planes, const SpWindowBlock *band) {
  int64_t count = 0;
  for (int64_t i = 0; i < band->images; i++)
    for (int64_t y = 0; y < band->length[0]; y++)
      for (int64_t x = 0; x < band->length[1]; x++)
        offsets[count++] = i * planes->image_pitch + y * planes->row_pitch + x;
  return count;
}

/* Packs the band's gradients by these filters into the product's b. */
static void pack_outputs(const Plan *plan, char *to, const SpPanelProduct *x, const SpTensor *outputs,
                         const SpWindowBlock *band, int64_t filter) {
  int64_t size = plan->planes.size, rows = band->length[0], length = band->length[1];
  int64_t down = sp_step_along(outputs, 2), panel = plan->loops->panel_width;
  SpMatrix from = {NULL, outputs->dtype, sp_step_along(outputs, 3), sp_step_along(outputs, 1)};
  if (down == length * from.row_stride) length *= rows, rows = 1;
  for (int64_t line = 0; line < band->images * rows; line++) {
    int64_t offset =
        (band->image + line / rows) * sp_step_along(outputs, 0) + (band->first[0] + line % rows) * down;
    from.data = sp_data(outputs) + offset * size;
    for (int64_t j = 0; j < x->n; j += panel) {
      SpMatrix part = sp_submatrix(from, band->first[1], filter + j);
      plan->loops->pack(to + (j / panel * x->b_panel_stride + line * length * x->b_row_stride) * size,
                        x->b_row_stride, &part, length, sp_min(x->n - j, panel));
    }
  }
}

static void add_bands(const Round *round, char *scratch, int64_t group, int64_t channel, int64_t filter) {
  const SpCall *call = round->call;
  const Plan *plan = call->plan;
  int64_t *windows = (int64_t *)scratch, *taps = (int64_t *)(scratch + plan->taps_offset),
          packed_rows[SP_MATMUL_DEPTH];
  int64_t channels = sp_min(plan->block_channels, plan->channels - channel), size = plan->planes.size;
  int64_t depth = plan->channels * plan->taps;
  SpPanelProduct x = {.m = channels * plan->taps,
                      .n = sp_min(plan->block_filters, plan->filters - filter),
                      .a = scratch + plan->planes_offset,
                      .a_rows = taps,
                      .a_columns = windows,
                      .b = scratch + plan->packed_offset,
                      .b_rows = packed_rows,
                      .c_row_stride = plan->filters};
  x.c = call->scratch + plan->sums_offset +
        ((group * depth + channel * plan->taps) * plan->filters + filter) * size;
  x.b_row_stride = sp_min(sp_round_up(x.n, plan->loops->lanes), plan->loops->panel_width);
  x.b_panel_stride = SP_MATMUL_DEPTH * x.b_row_stride;
  for (int64_t p = 0; p < SP_MATMUL_DEPTH; p++) packed_rows[p] = p * x.b_row_stride;
  sp_list_taps(taps, &plan->planes, plan->axes, 0, x.m);

  filter += group * plan->filters;
  for (int64_t i = round->first_band; i < round->end_band; i++) {
    SpWindowBlock band = band_at(plan, call->inputs[0]->shape[0], i);
    x.k = list_windows(windows, &plan->planes, &band), x.accumulate = i > 0;
    sp_fill_planes(&plan->planes, plan->axes, scratch + plan->planes_offset, call->inputs[0], &band,
                   group * plan->channels + channel, channels);
    pack_outputs(plan, scratch + plan->packed_offset, &x, call->inputs[1], &band, filter);
    plan->loops->multiply_windows(&x);
  }
  if (round->end_band < plan->bands) return;
  char *corner = sp_data(call->results[0]) + (filter * depth + channel * plan->taps) * size;
  plan->loops->transpose(corner, depth, x.c, x.c_row_stride, x.m, x.n);
}

static void run_tasks(void *context, int64_t first, int64_t end, void *scratch) {
  const Round *round = context;
  const Plan *plan = round->call->plan;
  int64_t across = sp_ceil_div(plan->filters, plan->block_filters);
  int64_t down = sp_ceil_div(plan->channels, plan->block_channels);
  for (int64_t i = first; i < end; i++)
    add_bands(round, scratch, i / across / down, i / across % down * plan->block_channels,
              i % across * plan->block_filters);
}

bool sp_run_filter_gradient(SpRuntime *rt, const SpCall *call) {
  const Plan *plan = call->plan;
  if (plan->bands == 0) memset(sp_data(call->results[0]), 0, (size_t)sp_byte_count(call->results[0]));
  for (int64_t band = 0; band < plan->bands; band += plan->bands_in_round)
    if (!sp_parallel_for(rt, &plan->loop, call->scratch, run_tasks,
                         &(Round){call, band, sp_min(band + plan->bands_in_round, plan->bands)}))
      return false;
  return true;
}
