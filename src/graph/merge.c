#include "graph/merge.h"
#include "ops/elementwise/rules.h"

/* Two programs on their way to being one. Its tensors are borrowed. */
typedef struct {
  int length, inputs, numbers;
  SpIrInstruction ir[SP_MAX_RECORDED + 1];
  SpTensor *input_tensors[SP_MAX_RECORDED], *number_tensors[SP_MAX_RECORDED];
  int input_places[SP_MAX_RECORDED];
  SpScalar literals[SP_MAX_RECORDED];
} Merged;

static int append(Merged *merged, SpIrInstruction instruction) {
  merged->ir[merged->length] = instruction;
  return merged->length++;
}

static int append_input(Merged *merged, SpIrInstruction input, SpTensor *tensor) {
  for (int i = 0; i < merged->inputs; i++)
    if (sp_same_elements(merged->input_tensors[i], tensor) &&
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

SpGraphStep *sp_merge_programs(SpRuntime *rt, const SpGraphStep *producer, SpTensor *const *producer_inputs,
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
