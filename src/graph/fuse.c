/* Three passes:
 *   drop_dead_steps    steps whose results nothing reads go
 *   merge_elementwise  an elementwise step takes in those that compute its inputs for it alone
 *   attach_epilogues   one that alone reads a matmul's result, say, runs on each part of it in the cache */
#include "graph/fuse.h"
#include "expr/lower.h"
#include "ops/elementwise/rules.h"
#include "tensor/view.h"

static void sweep_removed(SpRuntime *rt, SpGraph *graph) {
  int64_t kept = 0;
  for (int64_t i = 0; i < graph->steps.count; i++) {
    SpGraphStep *step = sp_step_at(graph, i);
    if (step->removed)
      sp_step_free(rt, step);
    else
      graph->steps.items[kept++] = step;
  }
  graph->steps.count = kept;
  sp_count_uses(graph);
}

static bool is_dead(const SpGraphStep *step) {
  for (int64_t i = 0; i < step->outputs; i++) {
    const SpBuffer *buffer = sp_buffer_of(step->tensors[i]);
    if (buffer->reads > 0 || buffer->role == SP_RESULT) return false;
  }
  return !step->op || !step->op->updates_first_input;
}

static void drop_dead_steps(SpRuntime *rt, SpGraph *graph) {
  sp_count_uses(graph);
  for (int64_t i = graph->steps.count - 1; i >= 0; i--) {
    SpGraphStep *step = sp_step_at(graph, i);
    step->removed = is_dead(step);
    if (step->removed) sp_count_reads(step, -1);
  }
  sweep_removed(rt, graph);
}

/* The step that computes this input of an elementwise step, element for element and for nothing else, if it
 * may be put off until then. Otherwise NULL. */
static SpGraphStep *sole_producer(const SpGraphStep *consumer, const SpTensor *input) {
  const SpBuffer *buffer = sp_buffer_of(input);
  SpGraphStep *producer = buffer->writer;
  if (buffer->role != SP_TEMPORARY || buffer->reads != 1 || buffer->writes != 1 || producer->outputs != 1 ||
      !sp_is_whole(input) || !sp_is_whole(producer->tensors[0]) || input->count == 0 ||
      input->dtype != producer->tensors[0]->dtype || input->count != consumer->tensors[0]->count)
    return NULL;
  for (int64_t i = 1; i < sp_operand_total(producer); i++)
    if (producer->tensors[i] && sp_buffer_of(producer->tensors[i])->writes > 1) return NULL;
  return producer;
}

/* Two programs on their way to being one. Its tensors are borrowed. */
typedef struct {
  int length, inputs, numbers;
  SpIrInstruction ir[SP_MAX_RECORDED + 1];
  SpTensor *input_tensors[SP_MAX_RECORDED], *number_tensors[SP_MAX_RECORDED];
  int input_places[SP_MAX_RECORDED];
  SpScalar literals[SP_MAX_RECORDED];
} Merged;

static bool same_elements(const SpTensor *a, const SpTensor *b) {
  return a->storage == b->storage && a->dtype == b->dtype && a->offset == b->offset && sp_same_shape(a, b) &&
         memcmp(a->strides, b->strides, (size_t)a->rank * sizeof *a->strides) == 0;
}

static int append(Merged *merged, SpIrInstruction instruction) {
  merged->ir[merged->length] = instruction;
  return merged->length++;
}

static int append_input(Merged *merged, SpIrInstruction input, SpTensor *tensor) {
  for (int i = 0; i < merged->inputs; i++)
    if (same_elements(merged->input_tensors[i], tensor) &&
        merged->ir[merged->input_places[i]].category == input.category)
      return merged->input_places[i];
  input.operands[0] = (uint16_t)merged->inputs;
  merged->input_tensors[merged->inputs] = tensor;
  return merged->input_places[merged->inputs++] = append(merged, input);
}

/* What reading back the producer's `output` would give: a value of that type, rounded to it. */
static int append_stored(Merged *merged, SpIrInstruction output, SpIrInstruction input) {
  const SpIrInstruction *value = &merged->ir[output.operands[0]];
  if (value->dtype == input.dtype && value->category == input.category && !value->wide)
    return output.operands[0];
  return append(merged, (SpIrInstruction){.op = SP_OP_CONVERT,
                                          .dtype = input.dtype,
                                          .work_dtype = input.dtype,
                                          .category = input.category,
                                          .operands = {output.operands[0]}});
}

/* Appends a step's program. Its input number `replaced`, if it has one, is what `stored` would have written.
 */
static void append_program(Merged *merged, const SpGraphStep *step, SpTensor *const *inputs, int64_t replaced,
                           SpIrInstruction stored) {
  int places[SP_MAX_RECORDED];
  for (int i = 0; i < sp_ir_length(step); i++) {
    SpIrInstruction instruction = ((const SpIrInstruction *)step->attributes)[i];
    int index = instruction.operands[0];
    if (instruction.op == SP_OP_INPUT) {
      places[i] = index == replaced ? append_stored(merged, stored, instruction)
                                    : append_input(merged, instruction, inputs[index]);
      continue;
    }
    if (instruction.op == SP_OP_NUMBER) {
      merged->literals[merged->numbers] = step->numbers[index];
      merged->number_tensors[merged->numbers] = sp_inputs_of(step)[step->inputs + index];
      instruction.operands[0] = (uint16_t)merged->numbers++;
    } else {
      for (int k = 0; k < sp_operand_count(instruction.op); k++)
        instruction.operands[k] = (uint16_t)places[instruction.operands[k]];
    }
    places[i] = append(merged, instruction);
  }
}

static SpGraphStep *merged_step(SpRuntime *rt, const SpGraphStep *producer, SpTensor *const *producer_inputs,
                                const SpGraphStep *consumer, int64_t input) {
  Merged merged;
  merged.length = merged.inputs = merged.numbers = 0;
  append_program(&merged, producer, producer_inputs, -1, (SpIrInstruction){0});
  SpIrInstruction stored = merged.ir[--merged.length];
  append_program(&merged, consumer, sp_inputs_of(consumer), input, stored);
  SpGraphStep *step =
      sp_step_new(rt, &(SpGraphStep){.attributes = merged.ir,
                                     .attribute_bytes = (size_t)merged.length * sizeof *merged.ir,
                                     .outputs = consumer->outputs,
                                     .inputs = merged.inputs,
                                     .number_count = merged.numbers,
                                     .numbers = merged.literals});
  for (int64_t i = 0; step && i < sp_operand_total(step); i++) {
    int64_t k = i - step->outputs;
    SpTensor *tensor = k < 0              ? consumer->tensors[i]
                       : k < step->inputs ? merged.input_tensors[k]
                                          : merged.number_tensors[k - step->inputs];
    step->tensors[i] = tensor ? sp_tensor_retain(tensor) : NULL;
  }
  return step;
}

/* An input of the step that writes `output`, seen as if that had the shape of `reshaped`. NULL if no view is.
 */
static SpTensor *reshaped_input(SpRuntime *rt, SpTensor *input, const SpTensor *output,
                                const SpTensor *reshaped) {
  if (sp_same_shape(output, reshaped)) return sp_tensor_retain(input);
  SpTensor *expanded = sp_expand(rt, input, output->rank, output->shape);
  SpTensor *view = expanded ? sp_view(rt, expanded, reshaped->rank, reshaped->shape) : NULL;
  sp_tensor_release(rt, expanded);
  return view;
}

/* A step that does the work of the consumer and of what computes this input. NULL if there is to be none. */
static SpGraphStep *merge_input(SpRuntime *rt, const SpGraphStep *consumer, int64_t input) {
  const SpTensor *value = sp_inputs_of(consumer)[input];
  SpGraphStep *producer = sole_producer(consumer, value);
  if (!producer || producer->op || sp_ir_length(producer) + sp_ir_length(consumer) > SP_MAX_RECORDED)
    return NULL;
  SpTensor *inputs[SP_MAX_RECORDED];
  int64_t count = 0;
  while (count < producer->inputs &&
         (inputs[count] = reshaped_input(rt, sp_inputs_of(producer)[count], producer->tensors[0], value)))
    count++;
  SpGraphStep *step = count == producer->inputs ? merged_step(rt, producer, inputs, consumer, input) : NULL;
  while (count > 0) sp_tensor_release(rt, inputs[--count]);
  if (!step) return NULL;
  producer->removed = true;
  sp_count_reads(producer, -1);
  sp_count_reads(consumer, -1);
  sp_count_reads(step, 1);
  for (int64_t i = 0; i < step->outputs; i++) sp_buffer_of(step->tensors[i])->writer = step;
  return step;
}

static void merge_elementwise(SpRuntime *rt, SpGraph *graph) {
  for (int64_t i = 0; i < graph->steps.count; i++) {
    SpGraphStep *step = sp_step_at(graph, i);
    for (int64_t input = 0; !step->op && input < step->inputs; input++) {
      SpGraphStep *merged = merge_input(rt, step, input);
      if (!merged) continue;
      sp_step_free(rt, step);
      graph->steps.items[i] = step = merged;
      input = -1; /* an input that both read may now have one reader */
    }
  }
  sweep_removed(rt, graph);
}

static void replace(SpRuntime *rt, SpTensor **place, SpTensor *tensor) {
  sp_tensor_release(rt, *place);
  *place = tensor;
}

/* Has the producer write straight to the epilogue's output, on which that then works in place. */
static bool share_output(SpRuntime *rt, SpGraphStep *producer, SpGraphStep *epilogue, int64_t input) {
  SpTensor *output = epilogue->tensors[0];
  if (output->dtype != producer->tensors[0]->dtype) return true;
  SpTensor *result = sp_view(rt, output, producer->tensors[0]->rank, producer->tensors[0]->shape);
  if (!result) return false;
  replace(rt, &producer->tensors[0], result);
  replace(rt, &epilogue->tensors[epilogue->outputs + input], sp_tensor_retain(output));
  return true;
}

/* Which input of this step comes from an operator that can run it as its epilogue, or -1. */
static int64_t epilogue_input(const SpGraphStep *step) {
  if (step->op || !sp_is_whole(step->tensors[0])) return -1;
  for (int64_t i = 0; i < step->outputs; i++)
    if (sp_buffer_of(step->tensors[i])->writes > 1) return -1;
  for (int64_t i = step->inputs - 1; i >= 0; i--) {
    const SpGraphStep *producer = sole_producer(step, sp_inputs_of(step)[i]);
    if (producer && producer->op && producer->op->runs_epilogue && !producer->op->updates_first_input)
      return i;
  }
  return -1;
}

/* Each producer moves down to just before its epilogue, where that one's other inputs are ready. */
static bool attach_epilogues(SpRuntime *rt, SpGraph *graph) {
  SpGraphStep **order = sp_alloc(rt, 2 * graph->steps.count, sizeof(SpGraphStep *));
  if (!order) return false;
  bool ok = true;
  for (int64_t i = 0; i < graph->steps.count; i++) {
    SpGraphStep *step = order[2 * i + 1] = sp_step_at(graph, i);
    int64_t input = ok ? epilogue_input(step) : -1;
    SpGraphStep *producer = order[2 * i] = input < 0 ? NULL : sp_buffer_of(sp_inputs_of(step)[input])->writer;
    if (!producer) continue;
    producer->removed = step->is_epilogue = true;
    ok = share_output(rt, producer, step, input);
  }
  for (int64_t i = 0, kept = 0; i < 2 * graph->steps.count; i++)
    if (order[i] && (i % 2 == 0 || !order[i]->removed)) graph->steps.items[kept++] = order[i];
  for (int64_t i = 0; i < graph->steps.count; i++) sp_step_at(graph, i)->removed = false;
  sp_free(rt, order);
  return ok;
}

bool sp_fuse(SpRuntime *rt, SpGraph *graph) {
  drop_dead_steps(rt, graph);
  merge_elementwise(rt, graph);
  return attach_epilogues(rt, graph);
}
