#include "ops/elementwise/plan.h"
#include "tensor/tracer.h"

static bool reserve(SpBatch *batch, const SpProgram *program) {
  SpRuntime *rt = batch->rt;
  int64_t more = batch->jobs ? 1 : sp_max(batch->expected_jobs, 1);
  SpJob *jobs = sp_grow(rt, batch->jobs, batch->job_count + more, sizeof *jobs);
  if (!jobs) return false;
  batch->jobs = jobs;
  SpTensor **tensors =
      sp_grow(rt, batch->tensors, batch->tensor_count + more * (program->outputs + program->inputs),
              sizeof(SpTensor *));
  if (tensors) batch->tensors = tensors;
  return tensors != NULL;
}

static bool has_last_numbers(const SpBatch *batch, const SpProgram *program, const SpScalar *numbers) {
  if (batch->numbers_change || batch->jobs[batch->job_count - 1].program != program ||
      program->numbers > SP_REMEMBERED_NUMBERS)
    return false;
  for (int i = 0; i < program->numbers; i++)
    if (numbers[i].kind != batch->last_numbers[i].kind ||
        numbers[i].integer != batch->last_numbers[i].integer)
      return false;
  return true;
}

/* While a function is traced, a job keeps its numbers where its constants would be. */
static int64_t keep_numbers(SpBatch *batch, const SpProgram *program, const SpScalar *numbers) {
  int64_t first = batch->constant_count, bytes = program->numbers * (int64_t)sizeof *numbers;
  int64_t words = sp_ceil_div(bytes, sizeof *batch->constants);
  uint64_t *constants = sp_grow(batch->rt, batch->constants, first + words, sizeof *constants);
  if (!constants) return -1;
  batch->constants = constants;
  batch->constant_count += words;
  memcpy(constants + first, numbers, (size_t)bytes);
  return first;
}

static bool record_jobs(SpBatch *batch) {
  for (const SpJob *job = batch->jobs; job < batch->jobs + batch->job_count; job++)
    if ((job->count > 0 || job->program->numbers > 0) &&
        !batch->rt->tracer->job(batch->rt, job->program, batch->tensors + job->first_tensor,
                                (SpScalar *)(batch->constants + job->first_constant)))
      return false;
  return true;
}

/* Jobs that share their constants let a thread fill its constant slots once for them all. -1 on failure. */
static int64_t place_constants(SpBatch *batch, const SpProgram *program, const SpScalar *numbers) {
  if (batch->job_count > 0 && (!numbers || (!batch->rt->tracer && has_last_numbers(batch, program, numbers))))
    return batch->jobs[batch->job_count - 1].first_constant;
  if (batch->rt->tracer) return keep_numbers(batch, program, numbers);
  int64_t first = batch->constant_count;
  if (program->constant_count == 0) return first;
  uint64_t *constants =
      sp_grow(batch->rt, batch->constants, first + program->constant_count, sizeof *constants);
  if (!constants) return -1;
  batch->constants = constants;
  for (int i = 0; i < sp_min(program->numbers, SP_REMEMBERED_NUMBERS); i++)
    batch->last_numbers[i] = numbers[i];
  sp_program_constants(batch->rt, program, numbers, constants + first);
  batch->constant_count += program->constant_count;
  return first;
}

bool sp_batch_add(SpBatch *batch, SpProgram *program, SpTensor *const *tensors, const SpScalar *numbers,
                  int64_t label) {
  int64_t first_constant = reserve(batch, program) ? place_constants(batch, program, numbers) : -1;
  if (first_constant < 0) return false;
  int tensor_count = program->outputs + program->inputs;
  int64_t count = tensors[0]->count;
  SpTensor **held = batch->tensors + batch->tensor_count;
  bool dense = true;
  for (int i = 0; i < tensor_count; i++) {
    held[i] = sp_tensor_retain(tensors[i]);
    dense &= held[i]->contiguous & (held[i]->count == count);
  }
  program->references++;
  batch->jobs[batch->job_count++] =
      (SpJob){program, batch->tensor_count, first_constant, count, 0, label, dense, NULL, NULL};
  batch->tensor_count += tensor_count;
  return true;
}

void sp_batch_set_numbers(SpBatch *batch, int64_t index, const SpScalar *numbers) {
  const SpJob *job = &batch->jobs[index];
  if (job->program->constant_count > 0)
    sp_program_constants(batch->rt, job->program, numbers, batch->constants + job->first_constant);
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
  if (batch->rt->revoked_count && !check_usable(batch)) return false;
  if (batch->in_place && !sp_resolve_hazards(batch)) return false;
  if (batch->rt->tracer) return record_jobs(batch);
  return sp_batch_plan(batch) && sp_batch_execute(batch);
}

void sp_batch_clear(SpBatch *batch) {
  SpRuntime *rt = batch->rt;
  for (int64_t i = 0; i < batch->job_count; i++) {
    sp_program_release(rt, batch->jobs[i].program);
    if (!batch->jobs[i].dense) sp_release_job_plan(rt, &batch->jobs[i]);
  }
  for (int64_t i = 0; i < batch->tensor_count; i++) sp_tensor_release(rt, batch->tensors[i]);
  sp_free(rt, batch->jobs);
  sp_free(rt, batch->tensors);
  sp_free(rt, batch->constants);
  *batch = (SpBatch){.rt = rt, .failed_label = batch->failed_label};
}
