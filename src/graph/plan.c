/* Three passes over a specialized graph:
 *   schedule       each step gets a time, which elementwise steps that do not depend on each other share
 *   plan_step      operators plan, and programs are compiled and bound
 *   lay_out_arena  each temporary has its place from its first time to its last */
#include "graph/plan.h"
#include "graph/arena.h"
#include "graph/specialize.h"

static int64_t last_time(const SpBuffer *buffer) { return buffer->last_user ? buffer->last_user->time : 0; }

static bool joins_batch(const SpGraphStep *step, const SpGraphStep *before) {
  if (step->op || !before || before->op || before->is_epilogue) return false;
  for (int64_t i = 0; i < sp_operand_total(step); i++) {
    const SpBuffer *buffer = step->tensors[i] ? sp_buffer_of(step->tensors[i])->group : NULL;
    if (buffer && (i < step->outputs ? last_time(buffer) : buffer->write_time) == before->time) return false;
  }
  return true;
}

static void note_use(SpBuffer *buffer, SpGraphStep *step, bool writes) {
  if (!buffer->first_user) buffer->first_user = step;
  if (buffer->last_user != step) buffer->last_use_is_shared = last_time(buffer) == step->time;
  buffer->last_user = step;
  if (writes && buffer->write_time && !buffer->rewrite_time) buffer->rewrite_time = step->time;
  if (writes) buffer->write_time = step->time;
}

static void schedule(SpGraph *plan) {
  const SpGraphStep *before = NULL;
  for (int64_t i = 0, time = 0; i < plan->steps.count; before = sp_step_at(plan, i++)) {
    SpGraphStep *step = sp_step_at(plan, i);
    if (!step->is_epilogue && !joins_batch(step, before)) time++;
    step->time = time;
    if (step->op && step->op->can_fail) plan->last_failure_time = time;
    for (int64_t k = 0; k < sp_operand_total(step); k++) {
      if (!step->tensors[k]) continue;
      SpBuffer *buffer = sp_buffer_of(step->tensors[k]);
      note_use(buffer, step, k < sp_written_count(step));
      if (buffer->group != buffer) note_use(buffer->group, step, k < sp_written_count(step));
      step->has_traced_numbers |= k >= step->outputs + step->inputs;
    }
  }
}

static SpProgram *program_of(SpRuntime *rt, const SpGraphStep *step) {
  SpIr ir;
  ir.count = sp_ir_length(step);
  ir.outputs = (int)step->outputs;
  ir.inputs = (int)step->inputs;
  ir.numbers = (int)step->number_count;
  memcpy(ir.instructions, step->attributes, step->attribute_bytes);
  return sp_program_for(rt, &ir);
}

static bool plan_elementwise(SpRuntime *rt, SpGraphStep *step, const SpGraphStep *before,
                             const SpGraphStep *after) {
  if (before && !before->op && before->time == step->time) {
    step->batch = before->batch;
    step->job = before->job + 1;
  } else {
    step->batch = sp_alloc(rt, 1, sizeof *step->batch);
    if (!step->batch) return false;
    *step->batch = (SpBatch){.rt = rt, .by_ranges = step->is_epilogue, .numbers_change = true};
  }
  for (int64_t i = 0; i < step->outputs; i++) {
    const SpBuffer *buffer = sp_buffer_of(step->tensors[i]);
    step->batch->in_place |= buffer->writes > 1 || sp_is_outside(buffer);
  }
  SpProgram *program = program_of(rt, step);
  if (!program || !sp_batch_add(step->batch, program, step->tensors, step->numbers, 0)) return false;
  return (after && after->time == step->time) || sp_batch_plan(step->batch);
}

static void run_epilogue(const void *step, int64_t first, int64_t end) {
  sp_batch_execute_range(((const SpGraphStep *)step)->batch, 0, first, end);
}

static bool plan_step(SpRuntime *rt, SpGraph *plan, int64_t index) {
  SpGraphStep *step = sp_step_at(plan, index),
              *after = index + 1 < plan->steps.count ? sp_step_at(plan, index + 1) : NULL;
  if (!step->op) return plan_elementwise(rt, step, index > 0 ? sp_step_at(plan, index - 1) : NULL, after);
  step->call = (SpCall){.op = step->op,
                        .attributes = step->attributes,
                        .input_count = step->inputs,
                        .inputs = sp_inputs_of(step)};
  for (int64_t i = 0; i < step->outputs; i++) step->call.results[i] = step->tensors[i];
  if (after && after->is_epilogue) step->call.epilogue = (SpEpilogue){run_epilogue, after};
  return sp_plan_call(rt, &step->call) || sp_context(rt, "%s", step->op->name);
}

static void take_places(SpArenaLayout *layout, SpGraphStep *step) {
  step->scratch_offset = sp_arena_take(layout, step->call.scratch_bytes);
  for (int64_t i = 0; i < sp_operand_total(step); i++) {
    SpBuffer *buffer = step->tensors[i] ? sp_buffer_of(step->tensors[i]) : NULL;
    if (buffer && buffer->role == SP_TEMPORARY && buffer->offset < 0)
      buffer->offset = sp_arena_take(layout, buffer->storage.bytes);
  }
}

static void give_back_places(SpArenaLayout *layout, const SpGraphStep *step) {
  sp_arena_give_back(layout, step->scratch_offset, step->call.scratch_bytes);
  for (int64_t i = 0; i < sp_operand_total(step); i++) {
    SpBuffer *buffer = step->tensors[i] ? sp_buffer_of(step->tensors[i]) : NULL;
    if (!buffer || buffer->role != SP_TEMPORARY || buffer->last_user != step) continue;
    sp_arena_give_back(layout, buffer->offset, buffer->storage.bytes);
    buffer->last_user = NULL;
  }
}

static bool lay_out_arena(SpRuntime *rt, SpGraph *plan) {
  SpArenaLayout layout = {0};
  for (int64_t i = 0, done = 0; i < plan->steps.count; i++) {
    SpGraphStep *step = sp_step_at(plan, i);
    for (; sp_step_at(plan, done)->time < step->time; done++)
      give_back_places(&layout, sp_step_at(plan, done));
    take_places(&layout, step);
    if (layout.peak > SP_MAX_BYTES) return sp_fail(rt, "out of memory: the temporaries are past 2^46 bytes");
  }
  plan->arena_bytes = layout.peak;
  return true;
}

SpGraph *sp_plan_graph(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments) {
  SpGraph *plan = sp_specialize(rt, graph, arguments);
  if (!plan) return NULL;
  plan->threads = rt->threads;
  plan->may_stop = sp_may_stop(rt);
  sp_count_uses(plan);
  schedule(plan);
  bool ok = true;
  for (int64_t i = 0; ok && i < plan->steps.count; i++) ok = plan_step(rt, plan, i);
  if (ok && lay_out_arena(rt, plan)) return plan;
  sp_graph_free(rt, plan);
  return NULL;
}

bool sp_plan_takes(const SpRuntime *rt, const SpGraph *plan, SpTensor *const *arguments) {
  for (int64_t i = 0; i < plan->arguments.count; i++) {
    const SpTensor *planned = plan->arguments.items[i], *actual = arguments[i];
    if (!(planned->contiguous && actual->contiguous) &&
        memcmp(planned->strides, actual->strides, (size_t)actual->rank * sizeof *actual->strides) != 0)
      return false;
  }
  return plan->threads == rt->threads && plan->may_stop == sp_may_stop(rt);
}
