#include "graph/graph.h"

/* The host may lend the same bytes twice, so all lent memory counts as one. */
static bool capture(SpRuntime *rt, SpGraph *graph, SpBuffer *buffer, SpStorage *storage) {
  buffer->storage.data = storage->data;
  buffer->captured = sp_tensor_over(rt, storage, SP_U8, &(SpGeometry){1, 0, {storage->bytes}, {1}});
  for (int64_t i = 0; storage->lent && i < graph->captured.count && buffer->group == buffer; i++) {
    SpBuffer *earlier = graph->captured.items[i];
    if (earlier->captured->storage->lent) buffer->group = earlier;
  }
  return buffer->captured && sp_list_add(rt, &graph->captured, buffer);
}

SpBuffer *sp_add_buffer(SpRuntime *rt, SpGraph *graph, SpBufferRole role, int64_t bytes,
                        SpStorage *captured) {
  SpBuffer *buffer = sp_alloc(rt, 1, sizeof *buffer);
  if (!buffer || !sp_list_add(rt, &graph->buffers, buffer)) {
    sp_free(rt, buffer);
    return NULL;
  }
  *buffer = (SpBuffer){.storage = {.references = 1, .bytes = bytes, .buffer = buffer},
                       .role = role,
                       .number = graph->buffers.count - 1,
                       .group = buffer,
                       .alignment = 1,
                       .offset = -1};
  return !captured || capture(rt, graph, buffer, captured) ? buffer : NULL;
}

SpTensor *sp_view_of_buffer(SpRuntime *rt, SpBuffer *buffer, const SpTensor *like) {
  SpGeometry geometry;
  sp_geometry_of(like, &geometry);
  return sp_tensor_over(rt, &buffer->storage, like->dtype, &geometry);
}

SpTensor *sp_add_dense(SpRuntime *rt, SpGraph *graph, SpBufferRole role, const SpTensor *like) {
  SpGeometry geometry;
  SpBuffer *buffer = sp_add_buffer(rt, graph, role, sp_byte_count(like), NULL);
  if (!buffer || !sp_dense_geometry(rt, like->rank, like->shape, &geometry)) return NULL;
  return sp_tensor_over(rt, &buffer->storage, like->dtype, &geometry);
}

SpGraphStep *sp_step_new(SpRuntime *rt, const SpGraphStep *like) {
  size_t number_bytes = (size_t)like->number_count * sizeof(SpScalar);
  SpGraphStep *step =
      sp_alloc_zeroed(rt, 1, sizeof *step + (size_t)sp_operand_total(like) * sizeof(SpTensor *));
  if (!step) return NULL;
  step->op = like->op;
  step->outputs = like->outputs;
  step->inputs = like->inputs;
  step->number_count = like->number_count;
  step->is_epilogue = like->is_epilogue;
  step->attribute_bytes = like->attribute_bytes;
  step->attributes = sp_alloc(rt, 1, like->attribute_bytes);
  step->numbers = sp_alloc(rt, 1, number_bytes);
  if (!step->attributes || !step->numbers) {
    sp_step_free(rt, step);
    return NULL;
  }
  if (like->attributes) memcpy(step->attributes, like->attributes, like->attribute_bytes);
  if (like->numbers) memcpy(step->numbers, like->numbers, number_bytes);
  return step;
}

void sp_step_free(SpRuntime *rt, SpGraphStep *step) {
  sp_release_plan(rt, &step->call);
  if (step->batch && step->job == 0) {
    sp_batch_clear(step->batch);
    sp_free(rt, step->batch);
  }
  for (int64_t i = 0; i < sp_operand_total(step); i++) sp_tensor_release(rt, step->tensors[i]);
  sp_free(rt, step->attributes);
  sp_free(rt, step->numbers);
  sp_free(rt, step);
}

bool sp_add_step(SpRuntime *rt, SpGraph *graph, SpGraphStep *step) {
  if (!step) return false;
  if (sp_list_add(rt, &graph->steps, step)) return true;
  sp_step_free(rt, step);
  return false;
}

bool sp_add_copy(SpRuntime *rt, SpGraph *graph, SpTensor *to, SpTensor *from) {
  SpGraphStep *step = sp_step_new(rt, &(SpGraphStep){.op = &sp_copy_operator, .outputs = 1, .inputs = 1});
  if (!sp_add_step(rt, graph, step)) return false;
  step->tensors[0] = sp_tensor_retain(to);
  step->tensors[1] = sp_tensor_retain(from);
  return true;
}

int64_t sp_graph_bytes(const SpGraph *graph) {
  int64_t bytes = graph->buffers.count * (int64_t)sizeof(SpBuffer);
  for (int64_t i = 0; i < graph->steps.count; i++) {
    const SpGraphStep *step = sp_step_at(graph, i);
    bytes += (int64_t)(sizeof *step + step->attribute_bytes) +
             sp_operand_total(step) * 2 * (int64_t)sizeof(SpTensor);
  }
  /* Memory that the graph alone may be keeping. */
  for (int64_t i = 0; i < graph->buffers.count; i++) {
    const SpBuffer *buffer = graph->buffers.items[i];
    if (buffer->captured && (buffer->is_literal || buffer->role == SP_ARGUMENT))
      bytes += sp_byte_count(buffer->captured);
  }
  return bytes;
}

void sp_graph_free(SpRuntime *rt, SpGraph *graph) {
  if (!graph) return;
  for (int64_t i = 0; i < graph->steps.count; i++) sp_step_free(rt, sp_step_at(graph, i));
  sp_release_list(rt, &graph->arguments);
  sp_release_list(rt, &graph->results);
  for (int64_t i = 0; i < graph->buffers.count; i++) {
    SpBuffer *buffer = graph->buffers.items[i];
    sp_tensor_release(rt, buffer->captured);
    sp_free(rt, buffer);
  }
  sp_free(rt, graph->steps.items);
  sp_free(rt, graph->buffers.items);
  sp_free(rt, graph->captured.items);
  sp_free(rt, graph);
}
