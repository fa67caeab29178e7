#include "graph/fit.h"
#include "tensor/overlap.h"

static bool takes(const SpTensor *traced, const SpTensor *actual) {
  const SpBuffer *buffer = sp_buffer_of(traced);
  if (traced->dtype != actual->dtype || !sp_same_shape(traced, actual) ||
      traced->storage->device != actual->storage->device)
    return false;
  if (buffer->passing == SP_AS_CONTIGUOUS) return true;
  const SpTensor *itself = buffer->captured;
  return memcmp(traced->strides, actual->strides, (size_t)actual->rank * sizeof *actual->strides) == 0 &&
         (!itself || (itself->storage == actual->storage && itself->offset == actual->offset &&
                      itself->readonly == actual->readonly));
}

bool sp_graph_takes(const SpGraph *graph, SpTensor *const *arguments) {
  for (int64_t i = 0; i < graph->arguments.count; i++)
    if (!takes(graph->arguments.items[i], arguments[i])) return false;
  return true;
}

bool sp_each_outside_meeting(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments,
                             SpTensor *const *more, int64_t more_count,
                             void (*visit)(void *context, int64_t lower, int64_t higher), void *context) {
  int64_t count = graph->arguments.count + graph->captured.count + more_count;
  SpTensor **all = sp_alloc(rt, count, sizeof(SpTensor *)), **next = all;
  if (!all) return false;
  for (int64_t i = 0; i < graph->arguments.count; i++) *next++ = arguments[i];
  for (int64_t i = 0; i < graph->captured.count; i++)
    *next++ = ((SpBuffer *)graph->captured.items[i])->captured;
  for (int64_t i = 0; i < more_count; i++) *next++ = more[i];
  bool ok = sp_each_meeting(rt, all, count, visit, context);
  sp_free(rt, all);
  return ok;
}

typedef struct {
  const SpGraph *graph;
  SpPassing *passings;
  bool *fits;
} Fit;

static void demand(const Fit *fit, int64_t index, SpPassing passing) {
  if (index >= fit->graph->arguments.count) return;
  *fit->fits = false;
  if (fit->passings && fit->passings[index] < passing) fit->passings[index] = passing;
}

static void check_meeting(void *fit, int64_t first, int64_t second) {
  const SpGraph *graph = ((Fit *)fit)->graph;
  const SpBuffer *a = sp_outside_buffer(graph, first), *b = sp_outside_buffer(graph, second);
  bool conflict = (a->writes && b->reads + b->writes) || (b->writes && a->reads);
  if (!conflict && !(a->ties_matter && b->ties_matter)) return;
  demand(fit, first, SP_AS_ITSELF);
  demand(fit, second, SP_AS_ITSELF);
}

bool sp_check_fit(SpRuntime *rt, const SpGraph *graph, SpTensor *const *arguments, SpPassing *passings,
                  bool *fits) {
  Fit fit = {graph, passings, fits};
  *fits = true;
  for (int64_t i = 0; i < graph->arguments.count; i++) {
    const SpBuffer *buffer = sp_outside_buffer(graph, i);
    if (buffer->strides_matter && buffer->passing == SP_AS_CONTIGUOUS && !arguments[i]->contiguous)
      demand(&fit, i, SP_WITH_STRIDES);
    if ((uintptr_t)sp_data(arguments[i]) & (uintptr_t)(buffer->alignment - 1)) demand(&fit, i, SP_AS_ITSELF);
  }
  return !(graph->writes_outside || graph->ties_matter) ||
         sp_each_outside_meeting(rt, graph, arguments, NULL, 0, check_meeting, &fit);
}
