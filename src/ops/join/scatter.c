/* A line is all that differs only in the indexed dimension. Only indices of one line can meet, so a task
 * takes whole lines and goes along each in order, which fixes the order in which equal indices are written or
 * added. */
#include "base/thresholds.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/rules.h"
#include "ops/join/indices.h"
#include "ops/join/pick.h"
#include "tensor/view.h"
#include "tensor/write.h"

typedef struct {
  SpIterator lines;
  SpIndexCheck index_check;
  int64_t line_length;
  bool lines_are_rows; /* of a block; otherwise they are its columns */
  SpPickBlock block;
} ScatterPlan;

static int dimension_of(const SpCall *call) { return ((const SpIndexing *)call->attributes)->dimension; }

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  (void)results;
  const SpTensor *indices = call->inputs[1], *source = call->inputs[2];
  return sp_check_covers_indices(rt, "tensor", call->inputs[0], indices, dimension_of(call)) &&
         (source->rank == 0 || sp_check_covers_indices(rt, "source", source, indices, -1));
}

static void steps_along(const SpCall *call, int d, int64_t *steps) {
  const SpTensor *tensor = call->inputs[0], *source = call->inputs[2];
  steps[SP_TO] = tensor->strides[d] * sp_dtype_size(tensor->dtype);
  steps[SP_FROM] = source->rank == 0 ? 0 : source->strides[d] * sp_dtype_size(source->dtype);
  steps[SP_INDICES] = call->inputs[1]->strides[d] * (int64_t)sizeof(int64_t);
}

static bool make_plan(SpRuntime *rt, SpCall *call) {
  const SpTensor *tensor = call->inputs[0], *indices = call->inputs[1];
  ScatterPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  int d = dimension_of(call);
  int64_t steps[SP_PICK_OPERANDS];
  sp_plan_index_check(&plan->index_check, indices);
  sp_iterator_init(&plan->lines, SP_PICK_OPERANDS);
  for (int e = indices->rank - 1; e >= 0; e--) {
    steps_along(call, e, steps);
    if (e != d) sp_iterator_add_axis(&plan->lines, indices->shape[e], steps);
  }
  sp_iterator_sort(&plan->lines, SP_TO);

  SpPickBlock *block = &plan->block;
  steps_along(call, d, steps);
  *block = (SpPickBlock){.width = sp_widen_picked(&plan->lines, sp_dtype_size(tensor->dtype)),
                         .scale[SP_TO] = steps[SP_TO],
                         .size = tensor->shape[d]};
  steps[SP_TO] = 0;
  plan->line_length = indices->shape[d];
  plan->lines_are_rows =
      plan->lines.count <= 1 || block->scale[SP_TO] < sp_iterator_stride(&plan->lines, 0, SP_TO);
  memcpy(plan->lines_are_rows ? block->step : block->pitch, steps, sizeof steps);
  memcpy(plan->lines_are_rows ? block->pitch : block->step, sp_iterator_strides(&plan->lines, 0),
         sizeof steps);
  return true;
}

typedef struct {
  const SpPickKernels *kernels;
  const SpCall *call;
  SpPickBlock block;
  int64_t first, length; /* of the stretch of each line that is being done */
} Scattering;

static void move_block(const Scattering *s, const SpPickBlock *block, int64_t to, int64_t from,
                       int64_t indices) {
  SpTensor *const *inputs = s->call->inputs;
  const int64_t *along = ((const ScatterPlan *)s->call->plan)->lines_are_rows ? block->step : block->pitch;
  char *destination = sp_data(inputs[0]) + to;
  const char *source = sp_data(inputs[2]) + from + s->first * along[SP_FROM];
  const char *positions = sp_data(inputs[1]) + indices + s->first * along[SP_INDICES];
  if (((const SpIndexing *)s->call->attributes)->add)
    s->kernels->add(block, destination, source, positions, inputs[0]->dtype);
  else
    s->kernels->pick(block, destination, source, positions);
}

/* One line of wide elements, as in putting rows. A task takes bytes `first` to `end` of each. */
static void scatter_parts(void *context, int64_t first, int64_t end, SP_UNUSED void *scratch) {
  const Scattering *s = context;
  SpPickBlock block = s->block;
  block.rows = 1;
  block.length = s->length;
  block.width = end - first;
  move_block(s, &block, first, first, 0);
}

static void scatter_lines(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const Scattering *s = context;
  const ScatterPlan *plan = s->call->plan;
  const SpIterator *lines = &plan->lines;
  SpPickBlock block = s->block;
  SpPosition at;
  for (sp_iterator_seek(lines, &at, first); at.element < end;) {
    SpRuns run = sp_iterator_run(lines, &at, sp_min(end - at.element, SP_SCATTERED_LINES));
    block.rows = plan->lines_are_rows ? run.length : s->length;
    block.length = plan->lines_are_rows ? s->length : run.length;
    move_block(s, &block, sp_iterator_offset(lines, &at, SP_TO), sp_iterator_offset(lines, &at, SP_FROM),
               sp_iterator_offset(lines, &at, SP_INDICES));
    sp_iterator_advance(lines, &at, run);
  }
}

static bool scatter_stretch(SpRuntime *rt, Scattering *s) {
  const ScatterPlan *plan = s->call->plan;
  SpParallelLoop loop = {.count = plan->lines.count,
                         .cost = sp_pick_cost(plan->lines.count * s->length, s->block.width),
                         .grain = plan->lines_are_rows ? 1 : SP_CACHE_LINE / s->block.width};
  if (loop.count > 1) return sp_parallel_for(rt, &loop, NULL, scatter_lines, s);
  loop.count = s->block.width;
  loop.grain = sp_may_stop(rt)
                   ? SP_CACHE_LINE
                   : sp_ceil_div(s->block.width, (int64_t)rt->threads * SP_CACHE_LINE) * SP_CACHE_LINE;
  return sp_parallel_for(rt, &loop, NULL, scatter_parts, s);
}

/* No task can stop within a line, so where the call may have to, long lines go a stretch at a time. */
static bool run(SpRuntime *rt, const SpCall *call) {
  ScatterPlan *plan = call->plan;
  if (call->inputs[1]->count == 0) return true;
  Scattering s = {.kernels = SP_KERNELS(rt->isa, sp_pick_kernels), .call = call, .block = plan->block};
  if (!sp_check_indices(rt, call, &plan->index_check, &s.block)) return false;
  int64_t longest = plan->line_length;
  if (sp_may_stop(rt))
    longest = sp_max(SP_TIMED_RANGE_COST / sp_pick_cost(1, sp_max(s.block.width, SP_CACHE_LINE)), 1);
  for (; s.first < plan->line_length; s.first += longest) {
    s.length = sp_min(longest, plan->line_length - s.first);
    if (!scatter_stretch(rt, &s)) return false;
  }
  return true;
}

static const SpAttribute described[] = {{"d", SP_DIMENSION_ATTRIBUTE, offsetof(SpIndexing, dimension)},
                                        {"add", SP_FLAG_ATTRIBUTE, offsetof(SpIndexing, add)},
                                        {0}};

static const SpOperator scatter = {.name = "scatter_",
                                   .described = described,
                                   .attribute_bytes = sizeof(SpIndexing),
                                   .infer = infer,
                                   .plan = make_plan,
                                   .run = run,
                                   .can_fail = true,
                                   .updates_first_input = true};

/* The operator's inputs, of which the caller releases the last two even after a failure: i64 indices and a
 * source of the tensor's type, which the write cannot change. */
static bool prepare(SpRuntime *rt, SpTensor **inputs, SpTensor *indices, SpTensor *source,
                    SpIndexing *attributes) {
  SpTensor *tensor = inputs[0];
  if (!sp_check_repeats(rt, indices) || !sp_check_storable(rt, source->dtype, tensor->dtype) ||
      (attributes->add && !sp_check_computes(rt, tensor->dtype)) || !sp_will_overwrite(rt, tensor))
    return false;
  SpTensor *wide = sp_prepare_indices(rt, indices, attributes);
  inputs[1] = wide ? sp_apart_from(rt, wide, tensor) : NULL;
  sp_tensor_release(rt, wide);
  if (!inputs[1]) return false;
  inputs[2] = source->dtype == tensor->dtype ? sp_apart_from(rt, source, tensor)
                                             : sp_convert(rt, source, tensor->dtype);
  return inputs[2] != NULL;
}

static bool apply(SpRuntime *rt, SpTensor **inputs, const SpIndexing *attributes, bool prepared) {
  bool ok = prepared && sp_apply_all(rt, &scatter, attributes, inputs, 3, NULL);
  sp_tensor_release(rt, inputs[1]);
  sp_tensor_release(rt, inputs[2]);
  return ok;
}

bool sp_scatter(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices, SpTensor *source, bool add) {
  SpIndexing attributes = {.dimension = d, .add = add};
  SpTensor *inputs[3] = {tensor};
  return apply(rt, inputs, &attributes, prepare(rt, inputs, indices, source, &attributes));
}

/* Returns whether there is a new tensor to put in the old one's place. */
static bool replace(SpRuntime *rt, SpTensor **place, SpTensor *tensor) {
  sp_tensor_release(rt, *place);
  return (*place = tensor) != NULL;
}

/* Makes a put a scatter, whose indices are the same all along the other dimensions. */
static bool spread_over_slices(SpRuntime *rt, SpTensor **inputs, int d) {
  const SpTensor *tensor = inputs[0];
  SpShape taken, slices = {.rank = tensor->rank}, line = {.rank = tensor->rank};
  for (int e = 0; e < tensor->rank; e++) {
    slices.sizes[e] = e == d ? inputs[1]->count : tensor->shape[e];
    line.sizes[e] = e == d ? inputs[1]->count : 1;
  }
  return sp_taken_shape(rt, tensor, d, inputs[1], &taken) &&
         (sp_check_broadcasts(rt, inputs[2], taken.rank, taken.sizes) || sp_context(rt, "source")) &&
         replace(rt, &inputs[2], sp_expand(rt, inputs[2], taken.rank, taken.sizes)) &&
         replace(rt, &inputs[2], sp_reshape(rt, inputs[2], slices.rank, slices.sizes)) &&
         replace(rt, &inputs[1], sp_reshape(rt, inputs[1], line.rank, line.sizes)) &&
         replace(rt, &inputs[1], sp_expand(rt, inputs[1], slices.rank, slices.sizes)) &&
         sp_check_repeats(rt, inputs[1]);
}

bool sp_put(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices, SpTensor *source, bool add) {
  SpIndexing attributes = {.dimension = d, .add = add};
  SpTensor *inputs[3] = {tensor};
  return apply(rt, inputs, &attributes,
               prepare(rt, inputs, indices, source, &attributes) && spread_over_slices(rt, inputs, d));
}
