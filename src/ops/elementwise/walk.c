/* Plans how a job goes through tensors that are strided or broadcast: in the order of the first
 * output's memory, with as few and as long rows as can be. */
#include "ops/elementwise/batch.h"
#include "tensor/copy/copy.h"
#include "tensor/view.h"

/* Below this many elements, reading across the grain stays within the cache. */
#define WORTH_TRANSPOSING 4096

typedef struct {
  SpTensor **tensors;
  int count;
  const SpTensor *lead; /* the first output that is written */
  int rank;
  int order[SP_MAX_RANK]; /* the lead's dimensions of more than one element, outermost first */
} Plan;

static int64_t stride_at(const Plan *plan, const SpTensor *tensor, int step) {
  return tensor ? sp_broadcast_stride(tensor, plan->lead->rank, plan->order[step]) : 0;
}

static void order_dimensions(Plan *plan) {
  const SpTensor *lead = plan->lead;
  for (int d = 0; d < lead->rank; d++) {
    if (lead->shape[d] == 1) continue;
    int at = plan->rank++;
    for (; at > 0 && lead->strides[plan->order[at - 1]] < lead->strides[d]; at--)
      plan->order[at] = plan->order[at - 1];
    plan->order[at] = d;
  }
}

static bool is_across_the_grain(const Plan *plan, const SpTensor *input) {
  if (input->count < WORTH_TRANSPOSING) return false;
  int64_t inner = stride_at(plan, input, plan->rank - 1);
  for (int step = 0; step < plan->rank - 1; step++)
    if (stride_at(plan, input, step) > 0 && stride_at(plan, input, step) < inner) return true;
  return false;
}

/* The tiled copy lays an input out in the order of the walk: in `spare` if given, else in new memory. */
static SpTensor *along_the_grain(SpRuntime *rt, const Plan *plan, const SpTensor *input,
                                 const SpTensor *spare) {
  SpGeometry geometry;
  sp_geometry_of(input, &geometry);
  geometry.offset = 0;
  int64_t stride = 1;
  for (int step = plan->rank - 1; step >= 0; step--) {
    int d = plan->order[step] - (plan->lead->rank - input->rank);
    if (d < 0) continue;
    geometry.strides[d] = stride;
    stride *= input->shape[d];
  }
  SpStorage *storage = spare ? spare->storage : sp_storage_new(rt, sp_byte_count(input), NULL);
  SpTensor *copy = storage ? sp_tensor_over(rt, storage, input->dtype, &geometry) : NULL;
  if (!spare) sp_storage_release(rt, storage);
  if (copy) sp_copy(rt, copy, input);
  return copy;
}

static bool transpose_inputs(SpBatch *batch, SpJob *job, const Plan *plan) {
  const SpTensor *spare = batch->in_place ? NULL : plan->lead;
  for (int i = job->program->outputs; i < plan->count; i++) {
    SpTensor *input = plan->tensors[i];
    if (!is_across_the_grain(plan, input)) continue;
    bool fits = spare && input->count == spare->count && sp_byte_count(input) == sp_byte_count(spare);
    SpTensor *copy = along_the_grain(batch->rt, plan, input, fits ? spare : NULL);
    if (!copy) return false;
    if (fits) spare = NULL;
    if (fits && job->program->is_copy) job->count = 0;
    sp_tensor_release(batch->rt, input);
    plan->tensors[i] = copy;
  }
  return true;
}

/* Joins neighbouring dimensions that every tensor steps through as one. Returns the new rank. */
static int merge_dimensions(Plan *plan, int64_t *shape) {
  int rank = 0;
  for (int step = 0; step < plan->rank; step++) {
    int64_t size = plan->lead->shape[plan->order[step]];
    bool joins = rank > 0;
    for (int i = 0; joins && i < plan->count; i++)
      joins = stride_at(plan, plan->tensors[i], rank - 1) == stride_at(plan, plan->tensors[i], step) * size;
    if (!joins) shape[rank++] = 1;
    shape[rank - 1] *= size;
    plan->order[rank - 1] = plan->order[step];
  }
  return plan->rank = rank;
}

static SpWalk *new_walk(SpRuntime *rt, Plan *plan) {
  int64_t shape[SP_MAX_RANK];
  int rank = merge_dimensions(plan, shape);
  size_t count = (size_t)plan->count;
  SpWalk *walk = sp_alloc(rt, 1, sizeof *walk + (count + 1) * (size_t)rank * sizeof(int64_t) + count);
  if (!walk) return NULL;
  walk->rank = rank;
  walk->strides = walk->shape + rank;
  walk->dense = (bool *)(walk->strides + count * (size_t)rank);
  memcpy(walk->shape, shape, (size_t)rank * sizeof *shape);
  for (int i = 0; i < plan->count; i++) {
    int64_t dense_stride = 1;
    walk->dense[i] = true;
    for (int step = rank - 1; step >= 0; dense_stride *= shape[step--]) {
      walk->strides[i * rank + step] = stride_at(plan, plan->tensors[i], step);
      walk->dense[i] &= walk->strides[i * rank + step] == dense_stride;
    }
  }
  return walk;
}

bool sp_plan_walk(SpBatch *batch, SpJob *job) {
  SpTensor **tensors = batch->tensors + job->first_tensor;
  int count = job->program->outputs + job->program->inputs, dense = 0, lead = 0;
  while (dense < count &&
         (!tensors[dense] || (tensors[dense]->contiguous && tensors[dense]->count == job->count)))
    dense++;
  if (dense == count || job->count == 0) return true;

  while (!tensors[lead]) lead++;
  Plan plan = {.tensors = tensors, .count = count, .lead = tensors[lead]};
  order_dimensions(&plan);
  if (!transpose_inputs(batch, job, &plan)) return false;
  job->walk = new_walk(batch->rt, &plan);
  return job->walk != NULL;
}
