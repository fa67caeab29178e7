#include "fuse/batch.h"

/* New results of this size in all cannot stay in the cache, so they are written past it. */
#define STREAMING_BYTES ((int64_t)16 << 20)

static bool reserve(SpBatch *batch, const SpProgram *program) {
  SpRuntime *rt = batch->rt;
  SpJob *jobs = sp_grow(rt, batch->jobs, batch->job_count + 1, sizeof *jobs);
  if (!jobs) return false;
  batch->jobs = jobs;
  SpTensor **tensors = sp_grow(rt, batch->tensors, batch->tensor_count + program->outputs + program->inputs,
                               sizeof(SpTensor *));
  if (!tensors) return false;
  batch->tensors = tensors;
  uint64_t *constants =
      sp_grow(rt, batch->constants, batch->constant_count + program->constant_count, sizeof *constants);
  if (constants) batch->constants = constants;
  return constants != NULL;
}

static bool has_last_numbers(const SpBatch *batch, const SpProgram *program, const SpScalar *numbers) {
  if (batch->jobs[batch->job_count - 1].program != program || program->numbers > SP_REMEMBERED_NUMBERS)
    return false;
  for (int i = 0; i < program->numbers; i++)
    if (numbers[i].kind != batch->last_numbers[i].kind ||
        numbers[i].integer != batch->last_numbers[i].integer)
      return false;
  return true;
}

/* Jobs that share their constants let a thread fill its constant slots once for them all. */
static int64_t place_constants(SpBatch *batch, const SpProgram *program, const SpScalar *numbers) {
  if (batch->job_count > 0 && (!numbers || has_last_numbers(batch, program, numbers)))
    return batch->jobs[batch->job_count - 1].first_constant;
  for (int i = 0; i < sp_min(program->numbers, SP_REMEMBERED_NUMBERS); i++)
    batch->last_numbers[i] = numbers[i];
  sp_program_constants(batch->rt, program, numbers, batch->constants + batch->constant_count);
  batch->constant_count += program->constant_count;
  return batch->constant_count - program->constant_count;
}

bool sp_batch_add(SpBatch *batch, SpProgram *program, SpTensor *const *tensors, const SpScalar *numbers,
                  int64_t label) {
  if (!reserve(batch, program)) return false;
  int64_t first_constant = place_constants(batch, program, numbers), count = 0;
  program->references++;
  for (int i = 0; i < program->outputs + program->inputs; i++) {
    batch->tensors[batch->tensor_count + i] = tensors[i] ? sp_tensor_retain(tensors[i]) : NULL;
    if (i < program->outputs && tensors[i]) count = tensors[i]->count;
  }
  batch->jobs[batch->job_count++] =
      (SpJob){program, batch->tensor_count, first_constant, count, 0, label, NULL};
  batch->tensor_count += program->outputs + program->inputs;
  return true;
}

static bool check_usable(SpBatch *batch) {
  for (const SpJob *job = batch->jobs; job < batch->jobs + batch->job_count; job++) {
    for (int i = 0; i < job->program->outputs + job->program->inputs; i++) {
      const SpTensor *tensor = batch->tensors[job->first_tensor + i];
      if (!tensor || sp_check_usable(batch->rt, tensor)) continue;
      batch->failed_label = job->label;
      return false;
    }
  }
  return true;
}

bool sp_batch_run(SpBatch *batch) {
  batch->failed_label = -1;
  if (batch->job_count == 0) return true;
  if (batch->rt->any_revoked && !check_usable(batch)) return false;
  if (batch->in_place && !sp_resolve_hazards(batch)) return false;
  int64_t cost = 0, new_bytes = 0;
  for (SpJob *job = batch->jobs; job < batch->jobs + batch->job_count; job++) {
    if (!sp_plan_walk(batch, job)) return false;
    job->cost_before = cost;
    cost += job->count * job->program->cost;
    if (!batch->in_place && !batch->tensors[job->first_tensor]->storage->device)
      new_bytes += sp_byte_count(batch->tensors[job->first_tensor]);
  }
  sp_execute(batch, cost, new_bytes >= STREAMING_BYTES);
  return true;
}

void sp_batch_clear(SpBatch *batch) {
  SpRuntime *rt = batch->rt;
  for (int64_t i = 0; i < batch->job_count; i++) {
    sp_program_release(rt, batch->jobs[i].program);
    sp_free(rt, batch->jobs[i].walk);
  }
  for (int64_t i = 0; i < batch->tensor_count; i++) sp_tensor_release(rt, batch->tensors[i]);
  sp_free(rt, batch->jobs);
  sp_free(rt, batch->tensors);
  sp_free(rt, batch->constants);
  *batch = (SpBatch){.rt = rt, .failed_label = batch->failed_label};
}
