#include "graph/trace.h"
#include "tensor/write.h"

static SpTrace *trace_of(SpRuntime *rt) { return (SpTrace *)rt->tracer; }

static SpBuffer *buffer_for(const SpStorage *storage) {
  return storage->traced ? (SpBuffer *)((char *)storage->traced - offsetof(SpBuffer, original)) : NULL;
}

static SpBuffer *stand_for(SpBuffer *buffer, SpStorage *storage) {
  if (!buffer) return NULL;
  if (storage->traced) *storage->traced = NULL;
  buffer->original = storage;
  storage->traced = &buffer->original;
  return buffer;
}

/* Memory that no step has written is captured: it is from before the trace, or a constructor has filled it.
 */
static SpTensor *read_view(SpRuntime *rt, const SpTensor *tensor) {
  SpStorage *storage = tensor->storage;
  SpBuffer *buffer = buffer_for(storage);
  if (!buffer)
    buffer = stand_for(sp_add_buffer(rt, trace_of(rt)->graph, SP_CAPTURED, storage->bytes, storage), storage);
  return buffer ? sp_view_of_buffer(rt, buffer, tensor) : NULL;
}

/* A constant that is then changed in place must start afresh at each run. `before` is its buffer so far. */
static bool restore_constant(SpRuntime *rt, SpBuffer *buffer, SpBuffer *before) {
  SpGraph *graph = trace_of(rt)->graph;
  SpStorage *storage = buffer->original, *kept = sp_storage_new(rt, storage->bytes, NULL);
  if (!kept) return false;
  memcpy(kept->data, storage->data, (size_t)storage->bytes);
  if (before) {
    sp_storage_release(rt, before->captured);
    before->captured = kept;
    before->storage.data = kept->data;
  } else {
    before = sp_add_buffer(rt, graph, SP_CAPTURED, kept->bytes, kept);
    sp_storage_release(rt, kept);
  }
  SpGeometry bytes = {.rank = 1, .shape = {storage->bytes}, .strides = {1}};
  SpTensor *from = before ? sp_tensor_over(rt, &before->storage, SP_U8, &bytes) : NULL;
  SpTensor *to = from ? sp_view_of_buffer(rt, buffer, from) : NULL;
  bool ok = to && sp_add_copy(rt, graph, to, from);
  sp_tensor_release(rt, from);
  sp_tensor_release(rt, to);
  return ok;
}

static SpTensor *written_view(SpRuntime *rt, const SpTensor *tensor) {
  SpStorage *storage = tensor->storage;
  if (!sp_check_writable(rt, tensor)) return NULL;
  SpBuffer *before = buffer_for(storage);
  if (before && before->role == SP_TEMPORARY) return sp_view_of_buffer(rt, before, tensor);
  SpBuffer *buffer =
      stand_for(sp_add_buffer(rt, trace_of(rt)->graph, SP_TEMPORARY, storage->bytes, NULL), storage);
  bool overwrites_all = !before && sp_byte_count(tensor) == storage->bytes;
  if (!buffer || !(overwrites_all || restore_constant(rt, buffer, before))) return NULL;
  return sp_view_of_buffer(rt, buffer, tensor);
}

/* Of tied destinations only the first is written, so what a program computes for another goes to waste. */
static bool add_missing_outputs(SpRuntime *rt, SpGraphStep *step) {
  const SpIrInstruction *ir = step->attributes;
  int64_t present = 0;
  while (!step->tensors[present]) present++;
  for (int64_t i = 0; i < step->outputs; i++) {
    if (step->tensors[i]) continue;
    SpTensor like = *step->tensors[present];
    like.dtype = ir[sp_ir_length(step) - step->outputs + i].dtype;
    step->tensors[i] = sp_add_dense(rt, trace_of(rt)->graph, SP_TEMPORARY, &like);
    if (!step->tensors[i]) return false;
  }
  return true;
}

/* Appends a step whose tensors are still the script's, and borrowed. */
static bool record(SpRuntime *rt, SpGraphStep *step) {
  SpGraph *graph = trace_of(rt)->graph;
  bool ok = graph->steps.count < SP_MAX_STEPS ||
            sp_fail(rt, "a compiled function is limited to %d operations", SP_MAX_STEPS);
  /* Inputs come first, so that a step in place reads what was there before it. */
  for (int64_t i = sp_operand_total(step) - 1; i >= 0; i--) {
    const SpTensor *tensor = step->tensors[i];
    if (!tensor) continue;
    step->tensors[i] = !ok ? NULL : i < step->outputs ? written_view(rt, tensor) : read_view(rt, tensor);
    ok = step->tensors[i] != NULL;
  }
  if (ok && add_missing_outputs(rt, step)) return sp_add_step(rt, graph, step);
  sp_step_free(rt, step);
  return false;
}

/* An input that is updated is both read and written, as is the state of a generator made in the function.
 * Of other memory, only a generator's state gets here, and is updated where it lies. */
static bool prepare_update(SpRuntime *rt, const SpTensor *state) {
  if (state->storage->trace != rt->tracer->serial) return true;
  SpTensor *read = read_view(rt, state), *written = read ? written_view(rt, state) : NULL;
  sp_tensor_release(rt, read);
  sp_tensor_release(rt, written);
  return written != NULL;
}

static bool record_call(SpRuntime *rt, const SpCall *call) {
  const SpOperator *op = call->op;
  if (op->updates_first_input && !prepare_update(rt, call->inputs[0])) return false;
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

static bool record_job(SpRuntime *rt, const SpProgram *program, SpTensor *const *tensors,
                       const SpScalar *numbers) {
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

static void record_copy(SpRuntime *rt, const SpTensor *to, const SpTensor *from) {
  SpTrace *trace = trace_of(rt);
  if (trace->failed) return;
  SpGraphStep *step = sp_step_new(rt, &(SpGraphStep){.op = &sp_copy_operator, .outputs = 1, .inputs = 1});
  if (step) {
    step->tensors[0] = (SpTensor *)to;
    step->tensors[1] = (SpTensor *)from;
  }
  trace->failed = !step || !record(rt, step);
  if (trace->failed) trace->error = rt->error;
}

SpTrace *sp_begin_trace(SpRuntime *rt) {
  SpTrace *trace = sp_alloc_zeroed(rt, 1, sizeof *trace);
  if (trace) trace->graph = sp_alloc_zeroed(rt, 1, sizeof(SpGraph));
  if (!trace || !trace->graph) {
    sp_free(rt, trace);
    return NULL;
  }
  trace->tracer = (SpTracer){++rt->last_epoch, record_copy, record_call, record_job, sp_trace_number};
  trace->hidden = rt->recording;
  rt->recording = NULL;
  rt->tracer = &trace->tracer;
  return trace;
}

static void release_borrowed(SpRuntime *rt, SpStorage *storage) { sp_storage_release(rt, storage->owner); }

/* Nothing reads a stand-in, so it borrows the argument's memory where that is large enough, and cannot go. */
static SpStorage *stand_in_storage(SpRuntime *rt, const SpTensor *actual) {
  if (!actual->contiguous || actual->storage->lent) return sp_storage_new(rt, sp_byte_count(actual), NULL);
  SpStorage *storage =
      sp_storage_wrap(rt, sp_data(actual), sp_byte_count(actual), release_borrowed, actual->storage);
  if (storage) actual->storage->references++;
  return storage;
}

SpTensor *sp_trace_argument(SpRuntime *rt, SpTrace *trace, const SpTensor *actual) {
  SpTensor *whole = sp_add_dense(rt, trace->graph, SP_ARGUMENT, actual);
  if (!sp_list_take(rt, &trace->graph->arguments, whole)) return NULL;
  SpStorage *storage = stand_in_storage(rt, actual);
  if (!storage) return NULL;
  storage->trace = 0; /* which the write barrier refuses */
  stand_for(sp_buffer_of(whole), storage);
  SpGeometry geometry;
  sp_geometry_of(whole, &geometry);
  SpTensor *stand_in = sp_tensor_over(rt, storage, actual->dtype, &geometry);
  sp_storage_release(rt, storage);
  return stand_in;
}

bool sp_trace_number(SpRuntime *rt, SpTensor *tensor) {
  tensor->is_number = true;
  return sp_list_take(rt, &trace_of(rt)->numbers, sp_tensor_retain(tensor));
}

/* A result is computed right in its destination if it is a whole temporary, and otherwise copied there. */
bool sp_trace_result(SpRuntime *rt, SpTrace *trace, const SpTensor *result) {
  SpGraph *graph = trace->graph;
  SpTensor *value = read_view(rt, result);
  if (!value) return false;
  if (sp_buffer_of(value)->role == SP_TEMPORARY && sp_is_whole(value)) {
    sp_buffer_of(value)->role = SP_RESULT;
    return sp_list_take(rt, &graph->results, value);
  }
  SpTensor *copy = sp_add_dense(rt, graph, SP_RESULT, value);
  bool ok = sp_list_take(rt, &graph->results, copy) && sp_add_copy(rt, graph, copy, value);
  sp_tensor_release(rt, value);
  return ok;
}

static void expire(SpRuntime *rt, SpStorage *storage) {
  sp_revoke_storage(rt, storage);
  storage->expired = true;
  if (storage->release != release_borrowed) return;
  release_borrowed(rt, storage);
  storage->release = NULL;
}

static void forget_originals(SpRuntime *rt, const SpGraph *graph) {
  for (int64_t i = 0; i < graph->buffers.count; i++) {
    SpBuffer *buffer = graph->buffers.items[i];
    if (!buffer->original) continue;
    buffer->original->traced = NULL;
    if (buffer->role != SP_CAPTURED) expire(rt, buffer->original);
    buffer->original = NULL;
  }
}

SpGraph *sp_take_graph(SpRuntime *rt, SpTrace *trace) {
  if (trace->failed) {
    rt->error = trace->error;
    return NULL;
  }
  SpGraph *graph = trace->graph;
  forget_originals(rt, graph);
  trace->graph = NULL;
  return graph;
}

void sp_end_trace(SpRuntime *rt, SpTrace *trace) {
  rt->tracer = NULL;
  rt->recording = trace->hidden;
  if (trace->graph) forget_originals(rt, trace->graph);
  sp_graph_free(rt, trace->graph);
  sp_release_list(rt, &trace->numbers);
  sp_free(rt, trace);
}
