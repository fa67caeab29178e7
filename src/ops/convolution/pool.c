/* A tile is some rows of windows, of any planes, or else part of one row. Each row's taps along the height
 * are combined into a padded *line*. The lines are then combined with shifted copies of themselves, all at
 * once and as if the stride were 1, and the results are picked from that. */
#include "ops/convolution/pool.h"
#include "base/runtime.h"
#include "kernel/elementwise.h"
#include "kernel/move.h"
#include "ops/convolution/planes.h"

typedef struct {
  SpAxis axes[2];
  SpLoop maximum, fill, copy;
  void (*gather)(void *dense, const void *spread, const SpPatch *patch);
  int64_t size;                  /* of an element */
  int64_t rows, columns, across; /* of a tile, and the tiles in a row */
  int64_t spare_offset;          /* in scratch memory, which starts with the lines */
  SpParallelLoop loop;
} Plan;

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpPooling *options = call->attributes;
  const SpTensor *planes = call->inputs[0], *lowest = call->inputs[1];
  if (!sp_check_computes(rt, planes->dtype) || !sp_check_repeats(rt, planes)) return false;
  if (planes->rank != 3 || sp_is_half(planes->dtype) || lowest->dtype != planes->dtype || lowest->count != 1)
    return sp_fail(rt, "expected planes that are not halves, and one value of their type");
  const int64_t *size = options->windows.size;
  *result = (SpResultType){planes->dtype, {3, {planes->shape[0], size[0], size[1]}}};
  return sp_check_windows(rt, &options->windows, size, options->taps);
}

/* How many positions so many windows cover. */
static int64_t span_of(const SpAxis *axis, int64_t windows) {
  return (windows - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

static bool make_plan(SpRuntime *rt, SpCall *call) {
  const SpPooling *options = call->attributes;
  const SpTensor *planes = call->inputs[0], *result = call->results[0];
  Plan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  const SpMoveKernels *move = SP_KERNELS(rt->isa, sp_move_kernels);
  int index = sp_size_index(planes->dtype);
  plan->maximum = sp_elementwise_loop(rt->isa, SP_OP_MAXIMUM, planes->dtype);
  plan->fill = move->fill[index], plan->copy = move->copy[index], plan->gather = move->gather[index];
  plan->size = sp_dtype_size(planes->dtype);
  for (int d = 0; d < 2; d++)
    plan->axes[d] = sp_axis_of(planes, &options->windows, d, result->shape[1 + d], options->taps[d]);

  int64_t fitting = SP_POOLING_BYTES / plan->size, rows = result->shape[0] * result->shape[1];
  plan->columns = sp_part_length(result->shape[2], fitting / plan->axes[1].stride, 1);
  plan->across = sp_ceil_div(result->shape[2], plan->columns);
  int64_t span = span_of(&plan->axes[1], plan->columns);
  plan->rows = plan->across > 1 ? 1 : sp_part_length(rows, fitting / span, 1);
  plan->loop.count = sp_ceil_div(rows, plan->rows) * plan->across;
  plan->loop.cost = sp_capped_product(sp_capped_product(rows * plan->across, span),
                                      (options->taps[0] + options->taps[1]) * plan->size);
  sp_reserve(&plan->loop.scratch_bytes, plan->rows * span, plan->size);
  plan->spare_offset = sp_reserve(&plan->loop.scratch_bytes, plan->rows * span, plan->size);
  call->scratch_bytes = sp_plan_loop(rt, &plan->loop);
  return true;
}

/* Combines `count` elements of each of the rows that a row of windows covers. `from` is in the plane's first.
 */
static void fill_line(const Plan *plan, char *line, char *spare, const char *from, int64_t row,
                      int64_t count) {
  const SpAxis *down = &plan->axes[0];
  const char *so_far = line;
  for (int64_t tap = 0, y = row * down->stride - down->padding; tap < down->taps;
       tap++, y += down->dilation) {
    if (y < 0 || y >= down->size) continue;
    const char *next = from + y * down->step * plan->size;
    if (count > 1 && plan->axes[1].step != 1) {
      plan->gather(spare, next, &(SpPatch){1, count, 0, plan->axes[1].step});
      next = spare;
    } else if (tap == 0) {
      so_far = next;
      continue;
    }
    plan->maximum(line, so_far, next, NULL, count);
    so_far = line;
  }
  if (so_far != line) plan->copy(line, so_far, NULL, NULL, count);
}

static void pool_tiles(void *context, int64_t first, int64_t end, void *scratch) {
  const SpCall *call = context;
  const Plan *plan = call->plan;
  const SpTensor *planes = call->inputs[0], *result = call->results[0];
  const SpAxis *across = &plan->axes[1];
  const int64_t size = plan->size, height = result->shape[1], plane_step = sp_step_along(planes, 0);
  char *lines = scratch, *spare = lines + plan->spare_offset;
  for (int64_t i = first; i < end; i++) {
    int64_t top = i / plan->across * plan->rows, rows = sp_min(plan->rows, result->shape[0] * height - top);
    int64_t column = i % plan->across * plan->columns,
            columns = sp_min(plan->columns, across->windows - column);
    int64_t span = span_of(across, columns), start = column * across->stride - across->padding;
    int64_t left = sp_max(start, 0),
            inside = planes->count > 0 ? sp_min(start + span, across->size) - left : 0;
    plan->fill(lines, sp_data(call->inputs[1]), NULL, NULL, rows * span);
    for (int64_t r = 0, plane = top / height, row = top % height; inside > 0 && r < rows; r++) {
      const char *from = sp_data(planes) + (plane * plane_step + left * across->step) * size;
      fill_line(plan, lines + (r * span + left - start) * size, spare, from, row, inside);
      if (++row == height) row = 0, plane++;
    }
    const char *so_far = lines;
    for (int64_t tap = 1; tap < across->taps; tap++, so_far = spare)
      plan->maximum(spare, so_far, lines + tap * across->dilation * size, NULL,
                    rows * span - (across->taps - 1) * across->dilation);
    plan->gather(sp_data(result) + (top * across->windows + column) * size, so_far,
                 &(SpPatch){rows, columns, span, across->stride});
  }
}

static bool run(SpRuntime *rt, const SpCall *call) {
  return sp_parallel_for(rt, &((const Plan *)call->plan)->loop, call->scratch, pool_tiles, (void *)call);
}

SpTensor *sp_max_pool(SpRuntime *rt, SpTensor *planes, SpTensor *lowest, const SpPooling *options) {
  static const SpOperator op = {.name = "maxPool",
                                .attribute_bytes = sizeof(SpPooling),
                                .result_count = 1,
                                .infer = infer,
                                .plan = make_plan,
                                .run = run};
  return sp_apply(rt, &op, options, (SpTensor *[]){planes, lowest}, 2);
}
