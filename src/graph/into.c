/* Running a plan into destinations. A result is computed right in its destination where nothing can tell,
 * and otherwise in new memory, from which it is copied at the end. */
#include "graph/fit.h"
#include "graph/run.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/plan.h"
#include "ops/elementwise/rules.h"
#include "tensor/copy/copy.h"
#include "tensor/overlap.h"
#include "tensor/write.h"

#define NEVER INT64_MAX

typedef struct {
  const SpGraph *plan;
  SpTensor *const *arguments, *const *destinations;
  int64_t *change_times; /* when each destination would first change, or -1 if it must wait for the end */
} Placing;

/* Whether the step that first writes a result reads this buffer only at the elements that it is to write.
 * `start` is where the buffer lies. */
static bool replaces(const SpBuffer *result, const SpTensor *destination, const SpBuffer *buffer,
                     const char *start) {
  const SpGraphStep *step = result->first_user;
  if (buffer->last_user != step || buffer->last_use_is_shared ||
      (step->op ? step->op != &sp_copy_operator : step->batch->transposes))
    return false;
  for (int64_t i = 0; i < sp_operand_total(step); i++) {
    const SpTensor *tensor = step->tensors[i];
    if (!tensor) continue;
    if (sp_buffer_of(tensor) == result && !sp_is_whole(tensor)) return false;
    if (sp_buffer_of(tensor) == buffer &&
        (i < step->outputs || !tensor->contiguous || tensor->count != destination->count ||
         tensor->count != step->tensors[0]->count || tensor->dtype != destination->dtype ||
         start + tensor->offset * sp_dtype_size(tensor->dtype) != sp_data(destination)))
      return false;
  }
  return true;
}

static void check_meeting(void *context, int64_t outside, int64_t destination) {
  const Placing *placing = context;
  const SpGraph *plan = placing->plan;
  int64_t first = plan->arguments.count + plan->captured.count, index = destination - first;
  if (outside >= first || index < 0 || placing->change_times[index] < 0) return;
  const SpBuffer *buffer = sp_outside_buffer(plan, outside),
                 *result = sp_buffer_of(plan->results.items[index]);
  if (!buffer->last_user || buffer->last_user->time < result->first_user->time) return;
  const SpTensor *memory = buffer->captured ? buffer->captured : placing->arguments[outside];
  if (!replaces(result, placing->destinations[index], buffer, sp_data(memory)))
    placing->change_times[index] = -1;
  else if (result->first_user->op) /* a copy onto itself changes nothing */
    placing->change_times[index] = result->rewrite_time ? result->rewrite_time : NEVER;
}

static bool place(SpBatch *copies, Placing *placing, SpTensor **outputs, bool batches_all) {
  SpRuntime *rt = copies->rt;
  const SpGraph *plan = placing->plan;
  int64_t count = plan->results.count, overlapping = -1;
  if (!sp_find_overlap(rt, placing->destinations, count, &overlapping)) return false;
  for (int64_t i = 0; i < count; i++) {
    const SpTensor *result = plan->results.items[i], *out = placing->destinations[i];
    const SpGraphStep *writer = sp_buffer_of(result)->first_user;
    bool suits = writer && overlapping < 0 && out->contiguous && out->dtype == result->dtype;
    placing->change_times[i] = suits ? writer->time : -1;
  }
  if (!sp_each_outside_meeting(rt, plan, placing->arguments, placing->destinations, count, check_meeting,
                               placing))
    return false;
  for (int64_t i = 0; i < count; i++) {
    SpTensor *out = placing->destinations[i];
    bool direct = placing->change_times[i] >= plan->last_failure_time;
    outputs[i] = direct ? sp_tensor_retain(out) : sp_new_result(rt, plan, i);
    if (!outputs[i]) return false;
    if (direct || (!batches_all && overlapping < 0 && out->dtype == outputs[i]->dtype)) continue;
    if (!sp_batch_add_copy(copies, out, outputs[i], i)) return false;
  }
  /* Once the function has made its writes, nothing may fail. */
  return copies->job_count == 0 || (sp_resolve_hazards(copies) && sp_batch_plan(copies));
}

static bool check_destinations(SpRuntime *rt, const SpGraph *plan, SpTensor *const *destinations,
                               int64_t *culprit) {
  for (int64_t i = 0; i < plan->results.count; i++) {
    const SpTensor *result = plan->results.items[i], *out = destinations[i];
    if (sp_check_shape(rt, out, result->rank, result->shape) &&
        sp_check_storable(rt, result->dtype, out->dtype) && sp_will_write(rt, out))
      continue;
    *culprit = i;
    return false;
  }
  return true;
}

bool sp_choose_outputs(SpRuntime *rt, const SpGraph *plan, SpTensor *const *arguments,
                       SpTensor *const *destinations, bool batches_all, SpOutputs *chosen) {
  int64_t count = plan->results.count;
  *chosen = (SpOutputs){.copies = {.rt = rt, .in_place = true, .failed_label = -1}};
  if (!check_destinations(rt, plan, destinations, &chosen->copies.failed_label) ||
      !(chosen->outputs = sp_alloc_zeroed(rt, count, sizeof(SpTensor *))))
    return false;
  chosen->count = count;
  Placing placing = {plan, arguments, destinations, sp_alloc(rt, count, sizeof(int64_t))};
  bool ok = placing.change_times && place(&chosen->copies, &placing, chosen->outputs, batches_all);
  sp_free(rt, placing.change_times);
  return ok;
}

void sp_release_outputs(SpRuntime *rt, SpOutputs *chosen) {
  for (int64_t i = 0; i < chosen->count; i++) sp_tensor_release(rt, chosen->outputs[i]);
  sp_free(rt, chosen->outputs);
  sp_batch_clear(&chosen->copies);
}

bool sp_run_plan_into(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                      SpTensor *const *destinations, int64_t *culprit) {
  SpOutputs chosen;
  const SpBatch *copies = &chosen.copies;
  bool ok = sp_choose_outputs(rt, plan, arguments, destinations, false, &chosen) &&
            sp_run_steps(rt, plan, arena, arguments, chosen.outputs) &&
            (copies->job_count == 0 || sp_batch_execute(copies));
  for (int64_t i = 0; ok && copies->job_count < chosen.count && i < chosen.count; i++)
    if (chosen.outputs[i] != destinations[i] && chosen.outputs[i]->dtype == destinations[i]->dtype)
      ok = sp_copy(rt, destinations[i], chosen.outputs[i]);
  *culprit = copies->failed_label;
  sp_release_outputs(rt, &chosen);
  return ok;
}
