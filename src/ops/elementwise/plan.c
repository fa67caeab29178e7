/* Plans a batch. A job with strided or broadcast tensors goes through them in the order of its first
 * output's memory, with as few and as long rows as can be. */
#include "ops/elementwise/plan.h"
#include "base/thresholds.h"
#include "tensor/view.h"

static int tensor_count(const SpJob *job) { return job->program->outputs + job->program->inputs; }

static bool are_dense(const SpJob *job, SpTensor *const *tensors) {
  for (int i = 0; i < tensor_count(job); i++)
    if (tensors[i] && !(tensors[i]->contiguous && tensors[i]->count == job->count)) return false;
  return true;
}

static bool plan_iterator(SpRuntime *rt, SpJob *job, SpTensor *const *tensors, int lead) {
  const SpTensor *output = tensors[lead];
  sp_free(rt, job->iterator);
  job->iterator = sp_iterator_new(rt, tensor_count(job), output->rank);
  if (!job->iterator) return false;
  sp_iterator_add_tensors(job->iterator, (const SpTensor *const *)tensors, output->rank, output->shape,
                          SP_ALL_DIMENSIONS);
  sp_iterator_sort(job->iterator, lead);
  return true;
}

static bool is_transposed(const SpIterator *it, int operand) {
  for (int axis = 1; axis < it->rank; axis++) {
    int64_t stride = sp_iterator_stride(it, axis, operand);
    if (stride > 0 && stride < sp_iterator_stride(it, 0, operand)) return true;
  }
  return false;
}

/* The input's shape, without gaps, and with its dimensions in the order that the output has them in. */
static void geometry_like(const SpTensor *output, const SpTensor *input, SpGeometry *geometry) {
  const int64_t *order = output->strides + (output->rank - input->rank);
  sp_geometry_of(input, geometry);
  geometry->offset = 0;
  for (int d = 0; d < input->rank; d++) {
    geometry->strides[d] = 1;
    for (int inner = 0; inner < input->rank; inner++)
      if (order[inner] < order[d]) geometry->strides[d] *= input->shape[inner];
  }
}

/* Puts a copy, yet to be filled, in the place of `*input`. */
static bool add_transposition(SpRuntime *rt, SpJob *job, SpTensor **input, const SpTensor *output,
                              bool in_output) {
  SpGeometry geometry;
  geometry_like(output, *input, &geometry);
  int64_t bytes = sp_byte_count(*input);
  SpStorage *storage =
      in_output ? sp_storage_wrap(rt, NULL, bytes, NULL, NULL) : sp_storage_new(rt, bytes, NULL);
  SpTensor *copy = storage ? sp_tensor_over(rt, storage, (*input)->dtype, &geometry) : NULL;
  sp_storage_release(rt, storage);
  SpTransposition *transposition = copy ? sp_alloc(rt, 1, sizeof *transposition) : NULL;
  if (!transposition) {
    sp_tensor_release(rt, copy);
    return false;
  }
  *transposition = (SpTransposition){job->transpositions, *input, copy, in_output ? output : NULL};
  job->transpositions = transposition;
  *input = copy;
  return true;
}

static bool transpose_inputs(SpBatch *batch, SpJob *job, SpTensor **tensors, int lead) {
  const SpTensor *output = tensors[lead];
  bool output_is_free = !batch->in_place && sp_iterator_is_dense(job->iterator, lead);
  for (int i = job->program->outputs; i < tensor_count(job); i++) {
    if (tensors[i]->count < SP_MIN_TRANSPOSED_INPUT || !is_transposed(job->iterator, i)) continue;
    bool in_output = output_is_free && tensors[i]->count == output->count &&
                     sp_byte_count(tensors[i]) == sp_byte_count(output);
    if (!add_transposition(batch->rt, job, &tensors[i], output, in_output)) return false;
    if (in_output) output_is_free = false;
    if (in_output && job->program->is_copy) job->count = 0; /* the transposition does it all */
  }
  if (!job->transpositions) return true;
  batch->transposes = true;
  return plan_iterator(batch->rt, job, tensors, lead);
}

static bool plan_job(SpBatch *batch, SpJob *job) {
  SpTensor **tensors = batch->tensors + job->first_tensor;
  if (job->count == 0 || are_dense(job, tensors)) return true;
  int lead = 0;
  while (!tensors[lead]) lead++;
  return plan_iterator(batch->rt, job, tensors, lead) &&
         (batch->by_ranges || transpose_inputs(batch, job, tensors, lead));
}

bool sp_batch_plan(SpBatch *batch) {
  int64_t cost = 0, new_bytes = 0;
  for (int64_t i = 0; i < batch->job_count; i++) {
    SpJob *job = &batch->jobs[i];
    if (!job->dense && !plan_job(batch, job)) return false;
    job->cost_before = cost;
    cost += job->count * job->program->cost;
    if (batch->in_place) continue;
    const SpTensor *output = batch->tensors[job->first_tensor];
    if (!output->storage || !output->storage->device) new_bytes += sp_byte_count(output);
  }
  batch->cost = cost;
  batch->streams = new_bytes >= SP_STREAMING_BYTES;
  batch->uncached = cost >= SP_MIN_UNCACHED_COST;
  return true;
}

void sp_release_job_plan(SpRuntime *rt, SpJob *job) {
  sp_free(rt, job->iterator);
  while (job->transpositions) {
    SpTransposition *transposition = job->transpositions;
    job->transpositions = transposition->next;
    sp_tensor_release(rt, transposition->source);
    sp_free(rt, transposition);
  }
}
