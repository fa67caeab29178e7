/* From an IR to a program, in five passes:
 *   lower      one step for each operation, with every conversion and rounding spelt out
 *   combine    a product and the sum that reads it become one step
 *   store      results go to the outputs, at once where that cannot spoil an input
 *   allocate   temporaries share slots
 *   accumulate see accumulator.c */
#include "base/thresholds.h"
#include "kernel/broadcast.h"
#include "kernel/convert.h"
#include "kernel/elementwise.h"
#include "kernel/move.h"
#include "ops/elementwise/compiler.h"
#include "ops/elementwise/rules.h"

typedef struct {
  SpIsa isa;
  const SpIr *ir;
  int count;
  int value_of[SP_MAX_IR_LENGTH];
  int results[SP_MAX_OUTPUTS];
  SpProgram *program;
  SpValue values[];
} Compiler;

/* For each of three operands a rounding and two conversions; then the operation, and a narrowing. */
#define MAX_VALUES_PER_INSTRUCTION 11

static SpDtype lane_of(SpDtype dtype) { return sp_is_half(dtype) ? SP_F32 : dtype; }

static int append(Compiler *c, SpValue value) {
  value.output = -1;
  c->values[c->count] = value;
  return c->count++;
}

/* Reuses an equal step if there is one. */
static int emit(Compiler *c, SpOp op, SpLoop loop, SpDtype dtype, int count, const int *operands) {
  SpValue step = {.origin = SP_STEP, .dtype = dtype, .op = op, .loop = loop, .operand_count = count};
  memcpy(step.operands, operands, (size_t)count * sizeof *operands);
  for (int i = 0; i < c->count; i++) {
    const SpValue *known = &c->values[i];
    if (known->loop == loop && known->dtype == dtype &&
        memcmp(known->operands, step.operands, sizeof step.operands) == 0)
      return i;
  }
  return append(c, step);
}

static int convert(Compiler *c, int value, SpDtype dtype) {
  SpDtype from = c->values[value].dtype;
  return from == dtype ? value
                       : emit(c, SP_OP_CONVERT, sp_convert_loop(c->isa, from, dtype), dtype, 1, &value);
}

static int constant(Compiler *c, int source, SpDtype dtype, SpDtype rounded_to) {
  SpProgram *program = c->program;
  program->constants[program->constant_count] =
      (SpConstant){(uint16_t)source, (uint8_t)dtype, (uint8_t)rounded_to};
  for (int i = 0; i < c->count; i++)
    if (c->values[i].origin == SP_CONSTANT &&
        memcmp(&program->constants[c->values[i].index], &program->constants[program->constant_count],
               sizeof(SpConstant)) == 0)
      return i;
  return append(c, (SpValue){.origin = SP_CONSTANT, .dtype = dtype, .index = program->constant_count++});
}

/* A half result is made in f32, and rounded only when something other than its own store reads it. */
static int rounded_value(Compiler *c, int source) {
  const SpIrInstruction *ins = &c->ir->instructions[source];
  int value = c->value_of[source];
  if (ins->wide || c->values[value].dtype == ins->dtype) return value;
  if (ins->dtype == SP_BF16)
    return emit(c, SP_OP_CONVERT, SP_KERNELS(c->isa, sp_convert_kernels)->round_to_bf16, SP_F32, 1, &value);
  return convert(c, value, ins->dtype);
}

static int stored_as(Compiler *c, int source, SpDtype dtype) {
  const SpIrInstruction *ins = &c->ir->instructions[source];
  if (ins->category == SP_LUA_NUMBER) return constant(c, source, dtype, dtype);
  return convert(c, ins->dtype == dtype ? c->value_of[source] : rounded_value(c, source), dtype);
}

static int lower_operand(Compiler *c, const SpIrInstruction *user, int position) {
  int source = user->operands[position];
  const SpIrInstruction *ins = &c->ir->instructions[source];
  SpDtype work = user->op == SP_OP_WHERE && position == 0 ? SP_BOOL : user->work_dtype, lane = lane_of(work);
  /* Arithmetic keeps a Lua number at f32, but x:eq(0.1) must find the half that 0.1 was stored as. */
  if (ins->category == SP_LUA_NUMBER)
    return constant(c, source, lane, sp_is_test(user->op) && !user->wide ? work : lane);
  /* As in PyTorch, a factor or divisor of rank 0 is not rounded to a half either. */
  bool scales =
      (user->op == SP_OP_MUL || user->op == SP_OP_DIV) && position == 1 && ins->category == SP_RANK_ZERO;
  int value = rounded_value(c, source);
  if (!user->wide && !scales && ins->dtype != work) value = convert(c, value, work);
  return convert(c, value, lane);
}

/* Whether the whole program just changes the sign of a half, which then need not be widened. */
static bool only_changes_sign(const Compiler *c, const SpIrInstruction *ins) {
  return (ins->op == SP_OP_ABS || ins->op == SP_OP_NEG) && sp_is_half(ins->dtype) && c->ir->count == 3;
}

static int lower_instruction(Compiler *c, const SpIrInstruction *ins) {
  if (ins->op == SP_OP_INPUT)
    return append(c, (SpValue){.origin = SP_GIVEN, .dtype = ins->dtype, .index = ins->operands[0]});
  if (ins->op == SP_OP_CONVERT || ins->op == SP_OP_OUTPUT) return stored_as(c, ins->operands[0], ins->dtype);
  if (only_changes_sign(c, ins))
    return emit(c, ins->op, sp_elementwise_loop(c->isa, ins->op, ins->dtype), ins->dtype, 1,
                &c->value_of[ins->operands[0]]);
  int operands[3], count = sp_operand_count(ins->op);
  for (int i = 0; i < count; i++) operands[i] = lower_operand(c, ins, i);
  SpDtype lane = lane_of(ins->work_dtype);
  /* A power that is known only at run time must give the bits that it would as a constant. */
  bool by_number = ins->op == SP_OP_POW && sp_is_float(lane) &&
                   c->ir->instructions[ins->operands[1]].category == SP_LUA_NUMBER;
  int value = emit(c, ins->op, sp_elementwise_loop(c->isa, by_number ? SP_OP_POW_NUMBER : ins->op, lane),
                   sp_is_test(ins->op) ? SP_BOOL : lane, count, operands);
  return convert(c, value, lane_of(ins->dtype));
}

static void lower(Compiler *c) {
  int first_output = c->ir->count - c->ir->outputs;
  for (int i = 0; i < c->ir->count; i++) {
    const SpIrInstruction *ins = &c->ir->instructions[i];
    if (i >= first_output)
      c->results[i - first_output] = lower_instruction(c, ins);
    else if (ins->category != SP_LUA_NUMBER)
      c->value_of[i] = lower_instruction(c, ins);
  }
}

static void count_uses(Compiler *c) {
  for (int i = 0; i < c->count; i++) c->values[i].uses = 0;
  for (int i = 0; i < c->ir->outputs; i++) c->values[c->results[i]].uses++;
  for (int i = 0; i < c->count; i++) {
    for (int k = 0; c->values[i].origin == SP_STEP && k < c->values[i].operand_count; k++) {
      c->values[c->values[i].operands[k]].uses++;
      c->values[c->values[i].operands[k]].last_use = i;
    }
  }
}

static void combine(Compiler *c) {
  count_uses(c);
  for (SpValue *sum = c->values; sum < c->values + c->count; sum++) {
    for (int side = 1; side >= 0 && sum->op == SP_OP_ADD && sum->origin == SP_STEP && sp_is_float(sum->dtype);
         side--) {
      SpValue *product = &c->values[sum->operands[side]];
      if (product->origin != SP_STEP || product->op != SP_OP_MUL || product->uses != 1) continue;
      sum->operands[2] = sum->operands[1 - side];
      sum->operands[0] = product->operands[0];
      sum->operands[1] = product->operands[1];
      sum->operand_count = 3;
      sum->op = SP_OP_MUL_ADD;
      sum->loop = sp_elementwise_loop(c->isa, sum->op, sum->dtype);
      product->origin = SP_REMOVED;
    }
  }
}

static int append_copy(Compiler *c, int value) {
  SpDtype dtype = c->values[value].dtype;
  SpLoop loop = SP_KERNELS(c->isa, sp_move_kernels)->copy[sp_size_index(dtype)];
  return append(c, (SpValue){.origin = SP_STEP,
                             .dtype = dtype,
                             .op = SP_OP_OUTPUT,
                             .loop = loop,
                             .operand_count = 1,
                             .operands = {value}});
}

/* An output may be any of the inputs, so none is written while a later step has an input to read. */
static void store(Compiler *c) {
  int outputs = c->ir->outputs, last_read = 0;
  for (int i = 0; i < outputs; i++)
    if (c->values[c->results[i]].origin != SP_STEP) c->results[i] = append_copy(c, c->results[i]);
  count_uses(c);
  for (int i = 0; i < c->count; i++)
    if (c->values[i].origin == SP_GIVEN && c->values[i].last_use > last_read)
      last_read = c->values[i].last_use;
  for (int i = 0; i < outputs; i++) {
    if (c->results[i] < last_read || c->values[c->results[i]].output >= 0)
      c->results[i] = append_copy(c, c->results[i]);
    c->values[c->results[i]].output = i;
  }
}

#define SLOW_ROW(id, ...) [SP_OP_##id] = true,

static int step_cost(const SpValue *step) {
  static const bool slow[SP_OP_OUTPUT + 1] = {SP_TRANSCENDENTALS(SLOW_ROW) SP_VARIANTS(SLOW_ROW)
                                                  SP_DIVISIONS(SLOW_ROW)};
  if (slow[step->op]) return sp_dtype_size(step->dtype) == 8 ? 60 : 12;
  switch (step->op) {
  case SP_OP_POW: return 80;
  case SP_OP_INVERSE:
  case SP_OP_INVERSE_SQUARE:
  case SP_OP_DIV:
  case SP_OP_SQRT:
  case SP_OP_RSQRT: return 4;
  default: return 1;
  }
}

static bool allocate(Compiler *c) {
  SpProgram *program = c->program;
  int first_temporary = program->outputs + program->inputs + program->constant_count;
  int busy_until[SP_MAX_SLOTS];
  program->slot_count = first_temporary;
  count_uses(c);
  for (int i = 0; i < c->count; i++) {
    SpValue *value = &c->values[i];
    if (value->origin == SP_REMOVED) continue;
    if (sp_dtype_size(value->dtype) > program->widest) program->widest = sp_dtype_size(value->dtype);
    if (value->origin == SP_GIVEN || value->output >= 0) program->cost += sp_dtype_size(value->dtype);
    if (value->origin != SP_STEP) {
      value->slot = program->outputs + (value->origin == SP_CONSTANT ? program->inputs : 0) + value->index;
      continue;
    }
    value->slot = value->output;
    if (value->output < 0) {
      /* Never an operand's slot, whose elements may be of another size. */
      for (value->slot = first_temporary; value->slot < program->slot_count && busy_until[value->slot] >= i;)
        value->slot++;
      if (value->slot >= SP_MAX_SLOTS) return false;
      if (value->slot == program->slot_count) program->slot_count++;
      busy_until[value->slot] = value->last_use;
    }
    SpStep *step = &program->steps[program->step_count++];
    *step = (SpStep){.loop = value->loop, .out = (uint16_t)value->slot};
    for (int k = 0; k < value->operand_count; k++)
      step->operands[k] = (uint16_t)c->values[value->operands[k]].slot;
    program->cost += step_cost(value);
  }
  program->is_copy = c->count == 2 && program->inputs == 1 && c->values[1].op == SP_OP_OUTPUT;
  program->slot_count++; /* the spare one */
  return program->slot_count <= SP_MAX_SLOTS;
}

/* A program that is one operation on its two inputs, in order and all in one type, may have such loops. */
static void find_broadcasting_loops(const Compiler *c) {
  const SpIrInstruction *ins = c->ir->instructions, *operation = &ins[2];
  if (c->ir->count != 4 || operation->op >= SP_OP_COUNT || operation->work_dtype != operation->dtype) return;
  for (int k = 0; k < 2; k++)
    if (ins[k].op != SP_OP_INPUT || ins[k].operands[0] != k || operation->operands[k] != k) return;
  for (int i = 0; i < 4; i++)
    if (ins[i].dtype != operation->dtype) return;
  memcpy(c->program->broadcasting,
         SP_KERNELS(c->isa, sp_broadcast_kernels)->of[operation->dtype][operation->op],
         sizeof c->program->broadcasting);
}

static int block_length(const SpProgram *program) {
  int length = (int)SP_ELEMENTWISE_BLOCK_BYTES / program->widest;
  while (length * program->widest * program->slot_count > SP_SLOT_SPACE) length /= 2;
  return length;
}

static bool run_passes(SpRuntime *rt, Compiler *c) {
  c->program->constants = sp_alloc(rt, 3 * (int64_t)c->ir->count, sizeof(SpConstant));
  if (!c->program->constants) return false;
  lower(c);
  combine(c);
  store(c);
  c->program->steps = sp_alloc(rt, c->count, sizeof(SpStep));
  if (!c->program->steps) return false;
  if (!allocate(c)) return sp_ir_too_long(rt);
  c->program->block = block_length(c->program);
  find_broadcasting_loops(c);
  return sp_build_accumulator_program(rt, c->program, c->values, c->count);
}

void sp_program_release(SpRuntime *rt, SpProgram *program) {
  if (!program || --program->references > 0) return;
  sp_free(rt, program->steps);
  sp_free(rt, program->accumulator);
  sp_free(rt, program->constants);
  sp_free(rt, program);
}

SpProgram *sp_compile(SpRuntime *rt, const SpIr *ir) {
  size_t ir_bytes = (size_t)ir->count * sizeof(SpIrInstruction);
  SpProgram *program = sp_alloc(rt, 1, sizeof *program + ir_bytes);
  if (!program) return NULL;
  *program = (SpProgram){.references = 1,
                         .outputs = ir->outputs,
                         .inputs = ir->inputs,
                         .numbers = ir->numbers,
                         .ir_length = ir->count};
  memcpy(program->ir, ir->instructions, ir_bytes);
  Compiler *c = sp_alloc(rt, 1, sizeof *c + (size_t)ir->count * MAX_VALUES_PER_INSTRUCTION * sizeof(SpValue));
  if (c) *c = (Compiler){.isa = rt->isa, .ir = ir, .program = program};
  bool ok = c && run_passes(rt, c);
  sp_free(rt, c);
  if (ok) return program;
  sp_program_release(rt, program);
  return NULL;
}
