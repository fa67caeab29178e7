/* Makes a batch that works in place safe to run in any order. */
#include "ops/elementwise/plan.h"
#include "tensor/overlap.h"
#include "tensor/write.h"

#include <stdlib.h>

typedef struct {
  const SpJob *job;
  int position;
} Place;

typedef struct {
  SpBatch *batch;
  int64_t count;
  SpTensor **outputs; /* borrowed */
  Place *places;
  int64_t *first_tied;
  SpExtent *extents; /* by address, each with the furthest end so far; filled when first needed */
  bool sorted;
} Writes;

static bool blame(Writes *writes, int64_t output) {
  writes->batch->failed_label = writes->places[output].job->label;
  return false;
}

static bool collect_outputs(Writes *writes) {
  SpBatch *batch = writes->batch;
  for (const SpJob *job = batch->jobs; job < batch->jobs + batch->job_count; job++) {
    for (int i = 0; i < job->program->outputs; i++) {
      SpTensor *output = batch->tensors[job->first_tensor + i];
      if (!output) continue;
      writes->outputs[writes->count] = output;
      writes->places[writes->count++] = (Place){job, i};
      if (!sp_check_writable(batch->rt, output)) return blame(writes, writes->count - 1);
    }
  }
  return true;
}

static bool drop_tied_outputs(Writes *writes) {
  SpBatch *batch = writes->batch;
  if (!sp_find_ties(batch->rt, writes->outputs, writes->count, writes->first_tied)) return false;
  int64_t kept = 0;
  for (int64_t i = 0; i < writes->count; i++) {
    Place place = writes->places[i];
    /* From here on, first_tied holds each earlier output's new index. */
    int64_t first = writes->first_tied[i];
    if (first != i && writes->places[writes->first_tied[first]].position == place.position) {
      sp_tensor_release(batch->rt, writes->outputs[i]);
      batch->tensors[place.job->first_tensor + place.position] = NULL;
      continue;
    }
    writes->first_tied[i] = kept;
    writes->outputs[kept] = writes->outputs[i];
    writes->places[kept++] = place;
  }
  writes->count = kept;
  return true;
}

static bool refuse_overlap(Writes *writes) {
  int64_t culprit = -1;
  if (!sp_find_overlap(writes->batch->rt, writes->outputs, writes->count, &culprit)) return false;
  if (culprit < 0) return true;
  sp_overlap_error(writes->batch->rt, writes->count > 1);
  return blame(writes, culprit);
}

static int by_beginning(const void *left, const void *right) {
  const SpExtent *a = left, *b = right;
  return (a->begin > b->begin) - (a->begin < b->begin);
}

static bool may_be_written(Writes *writes, const SpTensor *input) {
  SpExtent *extents = writes->extents, extent = sp_extent(input);
  if (!writes->sorted) {
    for (int64_t i = 0; i < writes->count; i++) extents[i] = sp_extent(writes->outputs[i]);
    qsort(extents, (size_t)writes->count, sizeof *extents, by_beginning);
    for (int64_t i = 1; i < writes->count; i++)
      if (extents[i].end < extents[i - 1].end) extents[i].end = extents[i - 1].end;
    writes->sorted = true;
  }
  int64_t low = 0, high = writes->count; /* finds how many begin before the input ends */
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (extents[middle].begin < extent.end)
      low = middle + 1;
    else
      high = middle;
  }
  return low > 0 && extents[low - 1].end > extent.begin;
}

static bool is_among(const SpTensor *tensor, SpTensor *const *tensors, int count) {
  for (int i = 0; i < count; i++)
    if (tensors[i] == tensor) return true;
  return false;
}

/* A job reads each block before it writes it, and no other job writes the same elements. */
static bool is_own_output(const SpTensor *input, SpTensor *const *outputs, int count) {
  if (is_among(input, outputs, count)) return true;
  for (int i = 0; i < count; i++)
    if (outputs[i] && sp_same_view(outputs[i], input)) return true;
  return false;
}

static bool copy_endangered_inputs(Writes *writes, SpJob *job, uint64_t written) {
  SpTensor **tensors = writes->batch->tensors + job->first_tensor;
  int outputs = job->program->outputs, live = 0;
  for (int i = 0; i < outputs; i++) live += tensors[i] != NULL;
  if (live == 0 || (job->program->is_copy && sp_same_view(tensors[0], tensors[1]))) job->count = 0;
  for (int i = outputs; job->count > 0 && i < outputs + job->program->inputs; i++) {
    SpTensor *input = tensors[i];
    if (input->storage->epoch != written && !input->storage->lent) continue;
    if (is_own_output(input, tensors, outputs) || !may_be_written(writes, input)) continue;
    SpTensor *copy = sp_snapshot(writes->batch->rt, input);
    if (!copy) return false;
    sp_tensor_release(writes->batch->rt, input);
    tensors[i] = copy;
  }
  return true;
}

static bool protect_readers(Writes *writes) {
  SpBatch *batch = writes->batch;
  uint64_t written = ++batch->rt->last_epoch;
  for (int64_t i = 0; i < writes->count; i++) {
    if (!sp_will_write(batch->rt, writes->outputs[i])) return false;
    writes->outputs[i]->storage->epoch = written;
  }
  for (SpJob *job = batch->jobs; job < batch->jobs + batch->job_count; job++)
    if (!copy_endangered_inputs(writes, job, written)) return false;
  return true;
}

/* The usual case, decided in one look at each tensor: every output is a plain tensor whose storage nothing
 * else uses, but for its own job's reading of that same tensor. */
static bool has_no_hazards(const SpBatch *batch) {
  uint64_t written = ++batch->rt->last_epoch, read = ++batch->rt->last_epoch;
  for (const SpJob *job = batch->jobs; job < batch->jobs + batch->job_count; job++) {
    SpTensor *const *tensors = batch->tensors + job->first_tensor;
    int outputs = job->program->outputs;
    if (job->program->is_copy && tensors[0] == tensors[1]) return false;
    for (int i = 0; i < outputs; i++) {
      SpStorage *storage = tensors[i]->storage;
      if (!tensors[i]->contiguous || sp_is_readonly(tensors[i]) || storage->lent || storage->readers ||
          storage->epoch >= written)
        return false;
      storage->epoch = written;
    }
    for (int i = outputs; i < outputs + job->program->inputs; i++) {
      if (is_among(tensors[i], tensors, outputs)) continue;
      if (tensors[i]->storage->lent || tensors[i]->storage->epoch == written) return false;
      tensors[i]->storage->epoch = read;
    }
  }
  return true;
}

bool sp_resolve_hazards(SpBatch *batch) {
  if (!batch->rt->open_kernels && has_no_hazards(batch)) return true;
  int64_t max_outputs = 0;
  for (int64_t i = 0; i < batch->job_count; i++) max_outputs += batch->jobs[i].program->outputs;
  Writes writes = {.batch = batch};
  writes.places = sp_alloc(batch->rt, max_outputs,
                           sizeof(Place) + sizeof(SpExtent) + sizeof(int64_t) + sizeof(SpTensor *));
  if (!writes.places) return false;
  writes.extents = (SpExtent *)(writes.places + max_outputs);
  writes.first_tied = (int64_t *)(writes.extents + max_outputs);
  writes.outputs = (SpTensor **)(writes.first_tied + max_outputs);
  bool ok = collect_outputs(&writes) && drop_tied_outputs(&writes) && refuse_overlap(&writes) &&
            protect_readers(&writes);
  sp_free(batch->rt, writes.places);
  return ok;
}
