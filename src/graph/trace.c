#include "graph/trace.h"
#include "tensor/copy/copy.h"
#include "tensor/overlap.h"

/* Stand-ins need addresses, so that overlap is found as for any tensor. No memory lies between these. */
#define FIRST_ADDRESS ((uint64_t)1 << 62)
#define END_ADDRESS ((uint64_t)1 << 63)

static SpGraph *open_graph(const SpRuntime *rt) { return sp_open_trace(rt)->graph; }

static SpBuffer *add_buffer_for(SpRuntime *rt, SpStorage *storage) {
  SpBuffer *buffer = storage->stand_in
                         ? sp_add_buffer(rt, open_graph(rt), SP_TEMPORARY, storage->bytes, NULL)
                         : sp_add_buffer(rt, open_graph(rt), SP_CAPTURED, storage->bytes, storage);
  if (!buffer) return NULL;
  storage->references++;
  buffer->original = storage;
  return storage->buffer = buffer;
}

static SpStorage *new_stand_in(SpRuntime *rt, int64_t bytes) {
  SpTrace *trace = sp_open_trace(rt);
  if (bytes > SP_MAX_BYTES || trace->next_address + (uint64_t)bytes >= END_ADDRESS) {
    sp_fail(rt, "out of memory: the temporaries are past what can be addressed");
    return NULL;
  }
  SpStorage *storage = sp_storage_wrap(rt, NULL, bytes, NULL, NULL);
  if (!storage) return NULL;
  storage->stand_in = trace->next_address;
  trace->next_address += (uint64_t)(bytes / SP_CACHE_LINE + 1) * SP_CACHE_LINE;
  if (add_buffer_for(rt, storage)) return storage;
  sp_storage_release(rt, storage);
  return NULL;
}

static bool note_literal(SpRuntime *rt, SpStorage *storage) {
  SpBuffer *buffer = add_buffer_for(rt, storage);
  if (buffer) buffer->is_literal = true;
  return buffer != NULL;
}

static void note_number(SpTensor *tensor) {
  tensor->is_number = tensor->readonly = true;
  SpBuffer *buffer = sp_buffer_of(tensor);
  if (!buffer->as_number) buffer->as_number = sp_tensor_retain(tensor);
}

/* Memory from before the trace is captured when a step first uses it. */
static bool find_buffer(SpRuntime *rt, SpStorage *storage) {
  const SpList *buffers = &open_graph(rt)->buffers;
  const SpBuffer *buffer = storage->buffer;
  if (!buffer) return add_buffer_for(rt, storage) != NULL;
  return (buffer->number < buffers->count && buffers->items[buffer->number] == buffer) ||
         sp_fail(rt, "another function that uses this tensor is being traced");
}

/* Whether it is a temporary or an argument as it was given, whose ties are the same in every call. */
static bool has_fixed_ties(const SpGraph *graph, const SpTensor *tensor) {
  const SpBuffer *buffer = sp_buffer_of(tensor);
  if (!buffer || buffer->role != SP_ARGUMENT) return tensor->storage->stand_in != 0;
  /* The arguments have the first buffers. */
  return buffer->number < graph->arguments.count &&
         sp_same_view(tensor, graph->arguments.items[buffer->number]);
}

static bool note_ties(SpRuntime *rt, SpTensor *const *tensors, int64_t count) {
  SpGraph *graph = open_graph(rt);
  bool are_fixed = true, any_argument = false;
  for (int64_t i = 0; i < count; i++) {
    const SpBuffer *buffer = sp_buffer_of(tensors[i]);
    are_fixed &= has_fixed_ties(graph, tensors[i]);
    any_argument |= buffer && buffer->role == SP_ARGUMENT;
  }
  for (int64_t i = 0; count > 1 && any_argument && !are_fixed && i < count; i++) {
    if (!find_buffer(rt, tensors[i]->storage)) return false;
    graph->ties_matter = sp_buffer_of(tensors[i])->ties_matter = true;
  }
  return true;
}

/* Of tied destinations only the first is written, so what a program computes for another goes to waste. */
static bool add_missing_outputs(SpRuntime *rt, SpGraphStep *step) {
  const SpIrInstruction *ir = step->attributes;
  for (int64_t i = 0, present = 0; i < step->outputs; i++) {
    if (step->tensors[i]) continue;
    while (!step->tensors[present]) present++;
    const SpTensor *like = step->tensors[present];
    SpDtype dtype = ir[sp_ir_length(step) - step->outputs + i].dtype;
    if (!(step->tensors[i] = sp_tensor_new(rt, dtype, like->rank, like->shape))) return false;
  }
  return true;
}

/* Appends a step whose tensors are borrowed. */
static bool record(SpRuntime *rt, SpGraphStep *step) {
  SpGraph *graph = open_graph(rt);
  bool ok = graph->steps.count < SP_MAX_STEPS ||
            sp_fail(rt, "a compiled function is limited to %d operations", SP_MAX_STEPS);
  for (int64_t i = 0; i < sp_operand_total(step); i++)
    if (step->tensors[i]) ok &= find_buffer(rt, sp_tensor_retain(step->tensors[i])->storage);
  if (ok && add_missing_outputs(rt, step)) return sp_add_step(rt, graph, step);
  sp_step_free(rt, step);
  return false;
}

static bool record_call(SpRuntime *rt, const SpCall *call) {
  const SpOperator *op = call->op;
  SpGraphStep *step = sp_step_new(rt, &(SpGraphStep){.op = op,
                                                     .attributes = (void *)call->attributes,
                                                     .attribute_bytes = op->attribute_bytes,
                                                     .outputs = op->result_count,
                                                     .inputs = call->input_count});
  if (!step) return false;
  for (int i = 0; i < op->result_count; i++) step->tensors[i] = call->results[i];
  for (int64_t i = 0; i < call->input_count; i++) step->tensors[op->result_count + i] = call->inputs[i];
  return record(rt, step);
}

static bool writes_anything(const SpProgram *program, SpTensor *const *tensors) {
  for (int i = 0; i < program->outputs; i++)
    if (tensors[i] && tensors[i]->count > 0) return true;
  return false;
}

static bool record_job(SpRuntime *rt, const SpProgram *program, SpTensor *const *tensors,
                       const SpScalar *numbers) {
  if (!writes_anything(program, tensors)) {
    for (int i = 0; i < program->numbers; i++)
      if (sp_is_traced_number(numbers[i])) sp_buffer_of(numbers[i].traced)->is_wanted = true;
    return true;
  }
  SpGraphStep *step =
      sp_step_new(rt, &(SpGraphStep){.attributes = (void *)program->ir,
                                     .attribute_bytes = (size_t)program->ir_length * sizeof(SpIrInstruction),
                                     .outputs = program->outputs,
                                     .inputs = program->inputs,
                                     .number_count = program->numbers,
                                     .numbers = (SpScalar *)numbers});
  if (!step) return false;
  int count = program->outputs + program->inputs;
  for (int i = 0; i < count; i++) step->tensors[i] = tensors[i];
  for (int i = 0; i < program->numbers; i++) {
    if (!sp_is_traced_number(numbers[i])) continue;
    step->tensors[count + i] = numbers[i].traced;
    step->numbers[i] = sp_integer(0);
  }
  return record(rt, step);
}

/* The ends of a copy may be descriptions on the caller's stack, which no step can keep. */
static SpTensor *lasting_view(SpRuntime *rt, const SpTensor *tensor) {
  SpGeometry geometry;
  sp_geometry_of(tensor, &geometry);
  return sp_tensor_view(rt, tensor, &geometry);
}

static bool record_copy(SpRuntime *rt, const SpTensor *to, const SpTensor *from) {
  SpCall call = {.op = &sp_copy_operator, .input_count = 1, .results = {lasting_view(rt, to)}};
  SpTensor *source = call.results[0] ? lasting_view(rt, from) : NULL;
  call.inputs = &source;
  bool ok = source && record_call(rt, &call);
  sp_tensor_release(rt, call.results[0]);
  sp_tensor_release(rt, source);
  return ok;
}

SpTrace *sp_begin_trace(SpRuntime *rt) {
  SpTrace *trace = sp_alloc_zeroed(rt, 1, sizeof *trace);
  if (trace) trace->graph = sp_alloc_zeroed(rt, 1, sizeof(SpGraph));
  if (!trace || !trace->graph) {
    sp_free(rt, trace);
    return NULL;
  }
  trace->tracer = (SpTracer){++rt->last_epoch, new_stand_in, note_literal, record_copy,
                             record_call,      record_job,   note_ties,    note_number};
  trace->hidden = rt->recording;
  trace->next_address = FIRST_ADDRESS;
  rt->recording = NULL;
  rt->tracer = &trace->tracer;
  rt->revoked_count++; /* stand-ins are of no use outside the trace, so every tensor needs checking */
  return trace;
}

SpTensor *sp_trace_argument(SpRuntime *rt, SpTensor *actual, SpPassing passing) {
  SpGeometry geometry;
  sp_geometry_of(actual, &geometry);
  geometry.offset = 0;
  if (passing == SP_AS_CONTIGUOUS) sp_dense_geometry(rt, actual->rank, actual->shape, &geometry);
  int64_t span = passing == SP_AS_CONTIGUOUS ? actual->count : sp_span(actual);
  SpStorage *storage = new_stand_in(rt, span * sp_dtype_size(actual->dtype));
  SpTensor *stand_in = storage ? sp_tensor_over(rt, storage, actual->dtype, &geometry) : NULL;
  sp_storage_release(rt, storage);
  if (!sp_list_take(rt, &open_graph(rt)->arguments, stand_in)) return NULL;
  SpBuffer *buffer = sp_buffer_of(stand_in);
  buffer->role = SP_ARGUMENT;
  buffer->passing = passing;
  buffer->storage.device = stand_in->storage->device = actual->storage->device;
  if (passing == SP_AS_ITSELF) buffer->captured = sp_tensor_retain(actual);
  return sp_tensor_retain(passing == SP_AS_ITSELF ? actual : stand_in);
}

SpTensor *sp_own_result(SpRuntime *rt, SpTensor *result, int64_t mark, uint64_t epoch) {
  SpBuffer *buffer = sp_buffer_of(result);
  if (buffer) buffer->is_wanted = true;
  if (!buffer || buffer->role != SP_TEMPORARY || buffer->number < mark || buffer->storage.epoch == epoch ||
      !sp_is_whole(result) || result->storage->is_view_copy)
    return sp_clone(rt, result);
  buffer->storage.epoch = epoch;
  SpTensor *own = lasting_view(rt, result);
  if (own) own->readonly = false;
  return own;
}

bool sp_trace_result(SpRuntime *rt, SpTensor *result) {
  if (result) sp_buffer_of(result)->role = SP_RESULT;
  return sp_list_take(rt, &open_graph(rt)->results, result);
}

void sp_expire_stand_ins(SpRuntime *rt, SpGraph *graph) {
  for (int64_t i = 0; i < graph->buffers.count; i++) {
    SpBuffer *buffer = graph->buffers.items[i];
    SpStorage *original = buffer->original;
    if (!original) continue;
    original->buffer = NULL;
    if (buffer->role != SP_CAPTURED) {
      sp_revoke_storage(rt, original);
      original->expired = true;
      original->epoch = ++rt->last_epoch;
    }
    sp_tensor_release(rt, buffer->as_number);
    sp_storage_release(rt, original);
    buffer->as_number = NULL;
    buffer->original = NULL;
  }
}

void sp_end_trace(SpRuntime *rt, SpTrace *trace) {
  rt->tracer = NULL;
  rt->recording = trace->hidden;
  rt->revoked_count--;
  if (trace->graph) sp_expire_stand_ins(rt, trace->graph);
  sp_graph_free(rt, trace->graph);
  sp_free(rt, trace);
}
