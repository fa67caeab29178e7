#include "graph/run.h"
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

static bool pass_barrier(SpRuntime *rt, const SpGraph *plan, SpTensor *const *arguments) {
  if (!plan->writes_outside && !rt->revoked_count) return true;
  for (int64_t i = 0; i < plan->captured.count; i++) {
    const SpBuffer *buffer = plan->captured.items[i];
    if (buffer->captured->storage->revoked)
      return sp_fail(rt, "the host has revoked a captured tensor's memory");
    if (buffer->writes && !sp_will_write(rt, buffer->captured)) return false;
  }
  for (int64_t i = 0; i < plan->arguments.count; i++) {
    bool written = sp_buffer_of(plan->arguments.items[i])->writes > 0;
    if (!(written ? sp_will_write(rt, arguments[i]) : sp_check_usable(rt, arguments[i]))) return false;
  }
  return true;
}

static void load_numbers(SpGraphStep *step) {
  if (!step->has_traced_numbers) return;
  SpTensor *const *traced = sp_inputs_of(step) + step->inputs;
  for (int64_t i = 0; i < step->number_count; i++)
    if (traced[i]) step->numbers[i] = sp_load_element(traced[i]->dtype, sp_data(traced[i]));
  sp_batch_set_numbers(step->batch, step->job, step->numbers);
}

bool sp_bind_plan(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                  SpTensor *const *results) {
  if (!pass_barrier(rt, plan, arguments) || !bind_arena(rt, plan, arena)) return false;
  bind_tensors(&plan->arguments, arguments);
  bind_tensors(&plan->results, results);
  return true;
}

bool sp_run_step(SpRuntime *rt, SpGraph *plan, int64_t *index) {
  int64_t last = *index;
  SpGraphStep *step = sp_step_at(plan, last);
  if (step->op) {
    if (step->call.epilogue.run) load_numbers(sp_step_at(plan, ++last));
    if (!sp_run_call(rt, &step->call)) return sp_context(rt, "%s", step->op->name);
  } else {
    load_numbers(step);
    if (step->job == step->batch->job_count - 1 && !sp_batch_execute(step->batch)) return false;
  }
  *index = last + 1;
  return true;
}

bool sp_run_steps(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                  SpTensor *const *results) {
  bool ok = sp_bind_plan(rt, plan, arena, arguments, results);
  for (int64_t i = 0; ok && i < plan->steps.count;) ok = sp_run_step(rt, plan, &i);
  return ok;
}

SpTensor *sp_new_result(SpRuntime *rt, const SpGraph *plan, int64_t index) {
  const SpTensor *like = plan->results.items[index];
  return sp_tensor_new(rt, like->dtype, like->rank, like->shape);
}

bool sp_run_plan(SpRuntime *rt, SpGraph *plan, SpArena *arena, SpTensor *const *arguments,
                 SpTensor **results) {
  int64_t made = 0;
  while (made < plan->results.count && (results[made] = sp_new_result(rt, plan, made))) made++;
  if (made == plan->results.count && sp_run_steps(rt, plan, arena, arguments, results)) return true;
  while (made > 0) {
    sp_tensor_release(rt, results[--made]);
    results[made] = NULL;
  }
  return false;
}
