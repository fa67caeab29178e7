#include "graph/specialize.h"

/* Restates a view of a contiguous tensor as one of `actual`, which has other strides. Returns false unless
 * each of the view's dimensions stays within one of the tensor's. */
static bool restride(const SpTensor *view, const SpTensor *actual, SpGeometry *geometry) {
  if (sp_dtype_size(view->dtype) != sp_dtype_size(actual->dtype)) return false;
  sp_geometry_of(view, geometry);
  geometry->offset = 0;
  for (int k = 0; k < view->rank; k++) geometry->strides[k] = 0;
  if (view->count == 0) return true;
  int64_t unit = 1; /* the contiguous stride of dimension d */
  for (int d = actual->rank - 1; d >= 0; unit *= actual->shape[d--]) {
    int64_t last = view->offset / unit % actual->shape[d];
    geometry->offset += last * actual->strides[d];
    for (int k = 0; k < view->rank; k++) {
      int64_t step = view->strides[k] / unit;
      if (view->shape[k] == 1 || step == 0 || step >= actual->shape[d]) continue;
      last += step * (view->shape[k] - 1);
      if (view->strides[k] % unit != 0 || last >= actual->shape[d]) return false;
      geometry->strides[k] = step * actual->strides[d];
    }
  }
  return true;
}

/* Where the views of one of the graph's buffers go in the copy. */
typedef struct {
  SpBuffer *buffer;
  const SpTensor *strided; /* the argument, if they are to be restated for its strides */
  bool copied;             /* whether it is an argument for which one of them cannot be */
} Target;

static void find_copied_arguments(const SpGraph *graph, Target *targets) {
  SpGeometry geometry;
  for (int64_t i = 0; i < graph->steps.count; i++) {
    const SpGraphStep *step = sp_step_at(graph, i);
    for (int64_t k = step->outputs; k < sp_operand_total(step); k++) {
      if (!step->tensors[k]) continue;
      Target *target = &targets[sp_buffer_of(step->tensors[k])->number];
      if (!target->strided || restride(step->tensors[k], target->strided, &geometry)) continue;
      target->strided = NULL;
      target->copied = true;
    }
  }
}

static bool add_argument(SpRuntime *rt, SpGraph *copy, const SpTensor *actual, Target *target) {
  SpGeometry geometry;
  sp_geometry_of(actual, &geometry);
  geometry.offset = 0;
  int64_t bytes = sp_span(actual) * sp_dtype_size(actual->dtype);
  target->buffer = sp_add_buffer(rt, copy, SP_ARGUMENT, bytes, NULL);
  SpTensor *argument =
      target->buffer ? sp_tensor_over(rt, &target->buffer->storage, actual->dtype, &geometry) : NULL;
  if (!sp_list_take(rt, &copy->arguments, argument)) return false;
  if (!target->copied) return true;
  SpTensor *dense = sp_add_dense(rt, copy, SP_TEMPORARY, actual);
  bool ok = dense && sp_add_copy(rt, copy, dense, argument);
  if (ok) target->buffer = sp_buffer_of(dense);
  sp_tensor_release(rt, dense);
  return ok;
}

static SpTensor *moved_view(SpRuntime *rt, SpGraph *copy, Target *targets, const SpTensor *view) {
  const SpBuffer *buffer = sp_buffer_of(view);
  Target *target = &targets[buffer->number];
  if (!target->buffer)
    target->buffer = sp_add_buffer(rt, copy, buffer->role, buffer->storage.bytes,
                                   buffer->captured ? buffer->captured->storage : NULL);
  if (!target->buffer) return NULL;
  SpGeometry geometry;
  if (!target->strided || !restride(view, target->strided, &geometry)) sp_geometry_of(view, &geometry);
  return sp_tensor_over(rt, &target->buffer->storage, view->dtype, &geometry);
}

static bool copy_step(SpRuntime *rt, SpGraph *copy, Target *targets, const SpGraphStep *original) {
  SpGraphStep *step = sp_step_new(rt, original);
  bool ok = sp_add_step(rt, copy, step);
  for (int64_t i = 0; ok && i < sp_operand_total(step); i++)
    ok = !original->tensors[i] || (step->tensors[i] = moved_view(rt, copy, targets, original->tensors[i]));
  return ok;
}

static bool copy_graph(SpRuntime *rt, SpGraph *copy, Target *targets, const SpGraph *graph,
                       SpTensor *const *arguments) {
  for (int64_t i = 0; i < graph->arguments.count; i++) {
    const SpBuffer *buffer = sp_buffer_of(graph->arguments.items[i]);
    if (!arguments[i]->contiguous && buffer->passing == SP_AS_CONTIGUOUS)
      targets[buffer->number].strided = arguments[i];
  }
  find_copied_arguments(graph, targets);
  bool ok = true;
  for (int64_t i = 0; ok && i < graph->arguments.count; i++)
    ok = add_argument(rt, copy, arguments[i], &targets[sp_buffer_of(graph->arguments.items[i])->number]);
  for (int64_t i = 0; ok && i < graph->steps.count; i++)
    ok = copy_step(rt, copy, targets, sp_step_at(graph, i));
  for (int64_t i = 0; ok && i < graph->results.count; i++)
    ok = sp_list_take(rt, &copy->results, moved_view(rt, copy, targets, graph->results.items[i]));
  return ok;
}

SpGraph *sp_specialize(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments) {
  SpGraph *copy = sp_alloc_zeroed(rt, 1, sizeof *copy);
  Target *targets = copy ? sp_alloc_zeroed(rt, graph->buffers.count, sizeof *targets) : NULL;
  bool ok = targets && copy_graph(rt, copy, targets, graph, arguments);
  sp_free(rt, targets);
  if (ok) return copy;
  sp_graph_free(rt, copy);
  return NULL;
}
