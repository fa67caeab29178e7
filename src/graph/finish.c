/* What is done to a graph when its function has returned, while the trace is still open. */
#include "graph/trace.h"

static SpBuffer *number_at(const SpGraphStep *step, int64_t index) {
  SpBuffer *buffer = step->tensors[index] ? sp_buffer_of(step->tensors[index]) : NULL;
  return buffer && buffer->as_number ? buffer : NULL;
}

/* A number is `needed` if some use of it leads somewhere, and `dropped` if some use does not. */
static void judge_number(SpBuffer *number) {
  number->needed |= number->is_wanted;
  number->dropped |= !number->needed;
}

bool sp_find_dropped_numbers(SpGraph *graph) {
  bool drops_reduction = false;
  sp_count_uses(graph);
  for (int64_t i = graph->steps.count - 1; i >= 0; i--) {
    const SpGraphStep *step = sp_step_at(graph, i);
    SpBuffer *result = NULL;
    for (int64_t k = 0; !result && k < step->outputs; k++) result = number_at(step, k);
    if (result) judge_number(result);
    for (int64_t k = step->outputs; k < sp_operand_total(step); k++) {
      SpBuffer *operand = number_at(step, k);
      if (operand) {
        operand->needed |= !result || result->needed;
        operand->dropped |= result && result->dropped;
      } else if (step->tensors[k] && result && !result->needed) {
        drops_reduction = true;
      }
    }
  }
  for (int64_t i = 0; i < graph->arguments.count; i++) judge_number(sp_buffer_of(graph->arguments.items[i]));
  return drops_reduction;
}

bool sp_writes_to_view_copy(SpGraph *graph) {
  sp_count_uses(graph);
  for (int64_t i = 0; i < graph->buffers.count; i++) {
    const SpBuffer *buffer = graph->buffers.items[i];
    if (buffer->original->is_view_copy && buffer->writes > 1) return true;
  }
  return false;
}

/* A reshape is a view for some strides and a copy for others, and a write tells the two apart. */
static void note_argument_uses(const SpGraphStep *step) {
  for (int64_t i = 0; i < sp_operand_total(step); i++) {
    SpBuffer *buffer = step->tensors[i] ? sp_buffer_of(step->tensors[i]) : NULL;
    if (!buffer || buffer->role != SP_ARGUMENT) continue;
    buffer->alignment = (int)sp_max(buffer->alignment, sp_dtype_size(step->tensors[i]->dtype));
    buffer->strides_matter |=
        buffer->writes > 0 || (step->op == &sp_copy_operator && sp_buffer_of(step->tensors[0])->writes > 1);
  }
}

static bool view_buffers(SpRuntime *rt, SpTensor **tensors, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (!tensors[i]) continue;
    SpTensor *view = sp_view_of_buffer(rt, sp_buffer_of(tensors[i]), tensors[i]);
    if (!view) return false;
    sp_tensor_release(rt, tensors[i]);
    tensors[i] = view;
  }
  return true;
}

/* Makes a literal a temporary, and adds a first step that gives it its values. */
static bool restore_at_each_run(SpRuntime *rt, SpGraph *graph, SpBuffer *buffer) {
  SpStorage *values = sp_storage_new(rt, buffer->storage.bytes, NULL);
  if (!values) return false;
  memcpy(values->data, buffer->storage.data, (size_t)values->bytes);
  SpBuffer *source = sp_add_buffer(rt, graph, SP_CAPTURED, values->bytes, values);
  sp_storage_release(rt, values);
  SpTensor *from = source ? sp_view_of_buffer(rt, source, source->captured) : NULL;
  SpTensor *to = from ? sp_view_of_buffer(rt, buffer, from) : NULL;
  bool ok = to && sp_add_copy(rt, graph, to, from);
  sp_tensor_release(rt, from);
  sp_tensor_release(rt, to);
  if (!ok) return false;
  void **steps = graph->steps.items, *copy = steps[graph->steps.count - 1];
  memmove(steps + 1, steps, (size_t)(graph->steps.count - 1) * sizeof *steps);
  steps[0] = copy;
  source->is_literal = true;
  buffer->role = SP_TEMPORARY;
  return true;
}

static bool restore_written_literals(SpRuntime *rt, SpGraph *graph) {
  SpList *captured = &graph->captured;
  for (int64_t i = 0; i < captured->count; i++) {
    SpBuffer *buffer = captured->items[i];
    if (!buffer->is_literal || buffer->writes == 0) continue;
    if (!restore_at_each_run(rt, graph, buffer)) return false;
    captured->items[i] = captured->items[--captured->count];
    sp_tensor_release(rt, buffer->captured);
    buffer->captured = NULL;
  }
  return true;
}

SpGraph *sp_take_graph(SpRuntime *rt, SpTrace *trace) {
  SpGraph *graph = trace->graph;
  sp_count_uses(graph);
  for (int64_t i = 0; i < graph->steps.count; i++) {
    SpGraphStep *step = sp_step_at(graph, i);
    note_argument_uses(step);
    if (!view_buffers(rt, step->tensors, sp_operand_total(step))) return NULL;
  }
  if (!view_buffers(rt, (SpTensor **)graph->arguments.items, graph->arguments.count) ||
      !view_buffers(rt, (SpTensor **)graph->results.items, graph->results.count) ||
      !restore_written_literals(rt, graph))
    return NULL;
  sp_expire_stand_ins(rt, graph);
  trace->graph = NULL;
  return graph;
}
