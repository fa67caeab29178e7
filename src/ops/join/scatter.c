/* A line is all that differs only in the indexed dimension. Only indices of one line can meet, so a task
 * takes whole lines and goes along each in order, and the last of equal indices always wins. */
#include "base/thresholds.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/rules.h"
#include "ops/join/indices.h"
#include "ops/join/pick.h"
#include "tensor/write.h"

typedef struct {
  SpIterator lines, distinct_indices;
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
  sp_plan_index_check(&plan->distinct_indices, indices);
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
} Scattering;

static void scatter_lines(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const Scattering *s = context;
  const ScatterPlan *plan = s->call->plan;
  const SpIterator *lines = &plan->lines;
  SpTensor *const *inputs = s->call->inputs;
  SpPickBlock block = s->block;
  SpPosition at;
  for (sp_iterator_seek(lines, &at, first); at.element < end;) {
    SpRuns run = sp_iterator_run(lines, &at, sp_min(end - at.element, SP_SCATTERED_LINES));
    block.rows = plan->lines_are_rows ? run.length : plan->line_length;
    block.length = plan->lines_are_rows ? plan->line_length : run.length;
    s->kernels->pick(&block, sp_data(inputs[0]) + sp_iterator_offset(lines, &at, SP_TO),
                     sp_data(inputs[2]) + sp_iterator_offset(lines, &at, SP_FROM),
                     sp_data(inputs[1]) + sp_iterator_offset(lines, &at, SP_INDICES));
    sp_iterator_advance(lines, &at, run);
  }
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const ScatterPlan *plan = call->plan;
  if (call->inputs[1]->count == 0) return true;
  Scattering s = {SP_KERNELS(rt->isa, sp_pick_kernels), call, plan->block};
  if (!sp_check_indices(rt, call, &plan->distinct_indices, &s.block)) return false;
  SpParallelLoop loop = {.count = plan->lines.count,
                         .cost = sp_pick_cost(plan->lines.count * plan->line_length, s.block.width),
                         .grain = plan->lines_are_rows ? 1 : SP_CACHE_LINE / s.block.width};
  sp_parallel_for(rt, &loop, NULL, scatter_lines, &s);
  return true;
}

static const SpOperator scatter = {.name = "scatter_",
                                   .attribute_bytes = sizeof(SpIndexing),
                                   .infer = infer,
                                   .plan = make_plan,
                                   .run = run,
                                   .updates_first_input = true};

bool sp_scatter(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices, SpTensor *source) {
  if (!sp_check_repeats(rt, indices) || !sp_check_storable(rt, source->dtype, tensor->dtype) ||
      !sp_will_overwrite(rt, tensor))
    return false;
  SpIndexing attributes;
  SpTensor *wide = sp_prepare_indices(rt, indices, d, &attributes);
  SpTensor *inputs[] = {tensor, wide ? sp_apart_from(rt, wide, tensor) : NULL, NULL};
  if (inputs[1])
    inputs[2] = source->dtype == tensor->dtype ? sp_apart_from(rt, source, tensor)
                                               : sp_convert(rt, source, tensor->dtype);
  bool ok = inputs[2] && sp_apply_all(rt, &scatter, &attributes, inputs, 3, NULL);
  sp_tensor_release(rt, wide);
  sp_tensor_release(rt, inputs[1]);
  sp_tensor_release(rt, inputs[2]);
  return ok;
}
