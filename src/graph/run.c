#include "graph/run.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/rules.h"
#include "tensor/copy/copy.h"
#include "tensor/overlap.h"
#include "tensor/write.h"

static bool bind_arena(SpRuntime *rt, SpGraph *plan, SpArena *arena) {
  if (!arena->storage || arena->storage->bytes < plan->arena_bytes) {
    sp_storage_release(rt, arena->storage);
    arena->storage = sp_storage_new(rt, plan->arena_bytes, NULL);
    if (!arena->storage) return sp_context(rt, "scratch memory");
  }
  if (plan->arena == arena->storage->data) return true;
  plan->arena = arena->storage->data;
  for (int64_t i = 0; i < plan->buffers.count; i++) {
    SpBuffer *buffer = plan->buffers.items[i];
    if (buffer->offset >= 0) buffer->storage.data = plan->arena + buffer->offset;
  }
  for (int64_t i = 0; i < plan->steps.count; i++)
    sp_step_at(plan, i)->call.scratch = plan->arena + sp_step_at(plan, i)->scratch_offset;
  return true;
}

static void bind_tensors(const SpList *planned, SpTensor *const *actual) {
  for (int64_t i = 0; i < planned->count; i++)
    ((SpTensor *)planned->items[i])->storage->data = sp_data(actual[i]);
}

static SpStorage *captured_at(const SpGraph *plan, int64_t index) {
  return ((SpBuffer *)plan->captured.items[index])->captured;
}

static void load_numbers(SpGraphStep *step) {
  if (!step->has_traced_numbers) return;
  SpTensor *const *traced = sp_inputs_of(step) + step->inputs;
  for (int64_t i = 0; i < step->number_count; i++)
    if (traced[i]) step->numbers[i] = sp_load_element(traced[i]->dtype, sp_data(traced[i]));
  sp_batch_set_numbers(step->batch, step->job, step->numbers);
}

static bool run_steps(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                      SpTensor *const *results) {
  for (int64_t i = 0; rt->revoked_count && i < plan->captured.count; i++)
    if (captured_at(plan, i)->revoked) return sp_fail(rt, "the host has revoked a captured tensor's memory");
  if (!bind_arena(rt, plan, arena)) return false;
  bind_tensors(&plan->arguments, arguments);
  bind_tensors(&plan->results, results);
  for (int64_t i = 0; i < plan->steps.count; i++) {
    SpGraphStep *step = sp_step_at(plan, i);
    if (step->op) {
      if (step->call.epilogue.run) load_numbers(sp_step_at(plan, ++i));
      if (!sp_run_call(rt, &step->call)) return sp_context(rt, "%s", step->op->name);
    } else {
      load_numbers(step);
      if (step->job == step->batch->job_count - 1) sp_batch_execute(step->batch);
    }
  }
  return true;
}

static SpTensor *new_result(SpRuntime *rt, const SpGraph *plan, int64_t index) {
  const SpTensor *like = plan->results.items[index];
  return sp_tensor_new(rt, like->dtype, like->rank, like->shape);
}

bool sp_run_plan(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                 SpTensor **results) {
  int64_t made = 0;
  while (made < plan->results.count && (results[made] = new_result(rt, plan, made))) made++;
  if (made == plan->results.count && run_steps(rt, plan, arena, arguments, results)) return true;
  while (made > 0) {
    sp_tensor_release(rt, results[--made]);
    results[made] = NULL;
  }
  return false;
}

/* Marks the storages that the plan reads, and returns the mark. */
static uint64_t mark_inputs(SpRuntime *rt, const SpGraph *plan, SpTensor *const *arguments) {
  uint64_t read = ++rt->last_epoch;
  for (int64_t i = 0; i < plan->arguments.count; i++) arguments[i]->storage->epoch = read;
  for (int64_t i = 0; i < plan->captured.count; i++) captured_at(plan, i)->epoch = read;
  return read;
}

static bool may_be_read(const SpGraph *plan, SpTensor *const *arguments, const SpTensor *out, uint64_t read) {
  if (out->storage->epoch == read) return true;
  if (!out->storage->lent) return false;
  /* Another lent storage may cover the same bytes. */
  for (int64_t i = 0; i < plan->arguments.count; i++)
    if (sp_may_overlap(arguments[i], out)) return true;
  for (int64_t i = 0; i < plan->captured.count; i++)
    if (captured_at(plan, i)->lent) return true;
  return false;
}

static bool can_write_directly(const SpGraph *plan, int64_t index, const SpTensor *out) {
  const SpTensor *result = plan->results.items[index];
  return out->contiguous && sp_buffer_of(result)->first_time >= plan->last_failure_time;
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

/* Where each result is computed: in its destination, or else in new memory. The batch gets the copies from
 * there, unless they are plain ones that cannot fail. */
static bool choose_outputs(SpBatch *copies, const SpGraph *plan, SpTensor *const *arguments,
                           SpTensor *const *destinations, SpTensor **outputs) {
  SpRuntime *rt = copies->rt;
  int64_t overlapping = -1;
  if (!sp_find_overlap(rt, destinations, plan->results.count, &overlapping)) return false;
  bool plain = overlapping < 0;
  for (int64_t i = 0; i < plan->results.count; i++)
    plain &= destinations[i]->dtype == ((SpTensor *)plan->results.items[i])->dtype;
  uint64_t read = mark_inputs(rt, plan, arguments);
  for (int64_t i = 0; i < plan->results.count; i++) {
    SpTensor *out = destinations[i];
    bool direct = plain && can_write_directly(plan, i, out) && !may_be_read(plan, arguments, out, read);
    outputs[i] = direct ? sp_tensor_retain(out) : new_result(rt, plan, i);
    if (!outputs[i] || (!plain && !sp_batch_add_copy(copies, out, outputs[i], i))) return false;
  }
  return true;
}

bool sp_run_plan_into(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                      SpTensor *const *destinations, int64_t *culprit) {
  *culprit = -1;
  if (!check_destinations(rt, plan, destinations, culprit)) return false;
  SpTensor **outputs = sp_alloc_zeroed(rt, plan->results.count, sizeof(SpTensor *));
  if (!outputs) return false;
  SpBatch copies = {.rt = rt, .in_place = true, .failed_label = -1};
  bool ok = choose_outputs(&copies, plan, arguments, destinations, outputs) &&
            run_steps(rt, plan, arena, arguments, outputs) && sp_batch_run(&copies);
  *culprit = copies.failed_label;
  for (int64_t i = 0; i < plan->results.count; i++) {
    if (ok && copies.job_count == 0 && outputs[i] != destinations[i])
      sp_copy(rt, destinations[i], outputs[i]);
    sp_tensor_release(rt, outputs[i]);
  }
  sp_batch_clear(&copies);
  sp_free(rt, outputs);
  return ok;
}
