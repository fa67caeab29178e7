/* take and gather. They differ only in how the indices line up with the result: take's are the same all
 * along the other dimensions. */
#include "base/thresholds.h"
#include "ops/join/indices.h"
#include "ops/join/pick.h"
#include "tensor/copy/copy.h"

typedef struct {
  SpCopyPlan staging; /* makes the source contiguous, in the scratch memory after its own */
  bool is_staged;
  SpIterator elements;
  SpIndexCheck index_check;
  SpPickBlock block;
} GatherPlan;

static int dimension_of(const SpCall *call) { return ((const SpIndexing *)call->attributes)->dimension; }

bool sp_taken_shape(SpRuntime *rt, const SpTensor *tensor, int d, const SpTensor *indices, SpShape *shape) {
  if (!sp_check_rank(rt, tensor->rank - 1 + indices->rank)) return false;
  shape->rank = 0;
  for (int e = 0; e < d; e++) shape->sizes[shape->rank++] = tensor->shape[e];
  for (int e = 0; e < indices->rank; e++) shape->sizes[shape->rank++] = indices->shape[e];
  for (int e = d + 1; e < tensor->rank; e++) shape->sizes[shape->rank++] = tensor->shape[e];
  return true;
}

static bool infer_take(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  result->dtype = call->inputs[0]->dtype;
  return sp_taken_shape(rt, call->inputs[0], dimension_of(call), call->inputs[1], &result->shape);
}

static bool infer_gather(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpTensor *source = call->inputs[0], *indices = call->inputs[1];
  result->dtype = source->dtype;
  result->shape.rank = indices->rank;
  for (int d = 0; d < indices->rank; d++) result->shape.sizes[d] = indices->shape[d];
  return sp_check_covers_indices(rt, "tensor", source, indices, dimension_of(call));
}

/* A tiled copy reads a transposed source so much faster that it pays unless little of it is picked. */
static bool is_worth_staging(const SpTensor *source, int64_t picked) {
  if (source->contiguous || source->count < SP_MIN_STAGED_GATHER_COUNT || picked < source->count / 8)
    return false;
  SpIterator it;
  sp_iterate_tensor(&it, source, SP_ALL_DIMENSIONS);
  return sp_iterator_is_transposed(&it, 0);
}

/* Starts a plan, and gives the strides with which the source will be read. */
static GatherPlan *start_plan(SpRuntime *rt, SpCall *call, SpGeometry *read) {
  const SpTensor *source = call->inputs[0];
  GatherPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return NULL;
  sp_iterator_init(&plan->elements, SP_PICK_OPERANDS);
  sp_plan_index_check(&plan->index_check, call->inputs[1]);
  sp_geometry_of(source, read);
  plan->is_staged = is_worth_staging(source, call->results[0]->count);
  if (plan->is_staged) {
    sp_plan_clone(rt, &plan->staging, source);
    call->scratch_bytes = plan->staging.scratch_bytes + sp_byte_count(source);
    sp_dense_geometry(rt, source->rank, source->shape, read);
  }
  int d = dimension_of(call), width = sp_dtype_size(source->dtype);
  plan->block =
      (SpPickBlock){.width = width, .scale[SP_FROM] = read->strides[d] * width, .size = source->shape[d]};
  return plan;
}

/* Adds the result's next dimension, from the inside out. */
static void add_dimension(GatherPlan *plan, int64_t size, int64_t source_stride, int64_t index_stride) {
  int64_t width = plan->block.width;
  sp_iterator_add_axis(&plan->elements, size,
                       (int64_t[]){plan->elements.count * width, source_stride * width,
                                   index_stride * (int64_t)sizeof(int64_t)});
}

static void finish_plan(GatherPlan *plan) {
  plan->block.width = sp_widen_picked(&plan->elements, plan->block.width);
  for (int i = 0; i < SP_PICK_OPERANDS; i++) {
    plan->block.step[i] = sp_iterator_stride(&plan->elements, 0, i);
    plan->block.pitch[i] = sp_iterator_stride(&plan->elements, 1, i);
  }
}

static bool plan_take(SpRuntime *rt, SpCall *call) {
  const SpTensor *indices = call->inputs[1];
  SpGeometry source;
  GatherPlan *plan = start_plan(rt, call, &source);
  if (!plan) return false;
  for (int d = source.rank - 1; d >= 0; d--) {
    if (d != dimension_of(call))
      add_dimension(plan, source.shape[d], source.strides[d], 0);
    else
      for (int e = indices->rank - 1; e >= 0; e--)
        add_dimension(plan, indices->shape[e], 0, indices->strides[e]);
  }
  finish_plan(plan);
  return true;
}

static bool plan_gather(SpRuntime *rt, SpCall *call) {
  const SpTensor *indices = call->inputs[1];
  SpGeometry source;
  GatherPlan *plan = start_plan(rt, call, &source);
  if (!plan) return false;
  for (int d = source.rank - 1; d >= 0; d--)
    add_dimension(plan, indices->shape[d], d == dimension_of(call) ? 0 : source.strides[d],
                  indices->strides[d]);
  finish_plan(plan);
  return true;
}

typedef struct {
  const SpPickKernels *kernels;
  const SpIterator *elements;
  SpPickBlock block;
  char *to;
  const char *from, *indices;
} Gathering;

static void gather_range(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const Gathering *g = context;
  SpPickBlock block = g->block;
  SpPosition at;
  for (sp_iterator_seek(g->elements, &at, first); at.element < end;) {
    SpRuns runs = sp_iterator_runs(g->elements, &at, end - at.element);
    block.rows = runs.rows;
    block.length = runs.length;
    g->kernels->pick(&block, g->to + sp_iterator_offset(g->elements, &at, SP_TO),
                     g->from + sp_iterator_offset(g->elements, &at, SP_FROM),
                     g->indices + sp_iterator_offset(g->elements, &at, SP_INDICES));
    sp_iterator_advance(g->elements, &at, runs);
  }
}

static bool run(SpRuntime *rt, const SpCall *call) {
  GatherPlan *plan = call->plan;
  Gathering g = {SP_KERNELS(rt->isa, sp_pick_kernels),
                 &plan->elements,
                 plan->block,
                 sp_data(call->results[0]),
                 sp_data(call->inputs[0]),
                 sp_data(call->inputs[1])};
  if (!sp_check_indices(rt, call, &plan->index_check, &g.block)) return false;
  if (plan->is_staged) {
    char *staged = call->scratch + plan->staging.scratch_bytes;
    if (!sp_run_copy(rt, &plan->staging, staged, g.from, call->scratch)) return false;
    g.from = staged;
  }
  SpParallelLoop loop = {.count = plan->elements.count,
                         .cost = sp_pick_cost(plan->elements.count, g.block.width)};
  return sp_parallel_for(rt, &loop, NULL, gather_range, &g);
}

static const SpOperator take = {.name = "take",
                                .described = sp_leading_dimension,
                                .attribute_bytes = sizeof(SpIndexing),
                                .result_count = 1,
                                .infer = infer_take,
                                .plan = plan_take,
                                .run = run,
                                .can_fail = true,
                                .release = sp_release_copy};

static const SpOperator gather = {.name = "gather",
                                  .described = sp_leading_dimension,
                                  .attribute_bytes = sizeof(SpIndexing),
                                  .result_count = 1,
                                  .infer = infer_gather,
                                  .plan = plan_gather,
                                  .run = run,
                                  .can_fail = true,
                                  .release = sp_release_copy};

static SpTensor *apply(SpRuntime *rt, const SpOperator *op, SpTensor *tensor, int d, SpTensor *indices,
                       bool from_start) {
  SpIndexing attributes = {.dimension = d, .from_start = from_start};
  SpTensor *inputs[] = {tensor, sp_prepare_indices(rt, indices, &attributes)};
  SpTensor *result = inputs[1] ? sp_apply(rt, op, &attributes, inputs, 2) : NULL;
  sp_tensor_release(rt, inputs[1]);
  return result;
}

SpTensor *sp_take(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices) {
  return apply(rt, &take, tensor, d, indices, false);
}

SpTensor *sp_take_rows(SpRuntime *rt, SpTensor *table, SpTensor *ids) {
  return apply(rt, &take, table, 0, ids, true);
}

SpTensor *sp_gather(SpRuntime *rt, SpTensor *tensor, int d, SpTensor *indices) {
  return apply(rt, &gather, tensor, d, indices, false);
}
