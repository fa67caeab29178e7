#include "base/fenv.h"
#include "kernel/convert.h"
#include "kernel/elementwise.h"
#include "ops/elementwise/compiler.h"
#include "ops/elementwise/rules.h"

#include <stdlib.h>

#define CACHE_SIZE 256

typedef struct SpProgramCache {
  SpProgram *latest; /* borrowed; one entry of a State is mostly like the one before */
  SpProgram *programs[CACHE_SIZE];
} SpProgramCache;

void sp_forget_programs(SpRuntime *rt) {
  for (int i = 0; rt->programs && i < CACHE_SIZE; i++) sp_program_release(rt, rt->programs->programs[i]);
  sp_free(rt, rt->programs);
  rt->programs = NULL;
}

static bool computes(const SpProgram *program, const SpIr *ir) {
  return program && program->ir_length == ir->count &&
         memcmp(program->ir, ir->instructions, (size_t)ir->count * sizeof(SpIrInstruction)) == 0;
}

static size_t cache_place(const SpIr *ir) {
  uint64_t hash = 0;
  for (int i = 0; i < ir->count; i++) {
    uint64_t word = 0;
    memcpy(&word, &ir->instructions[i], sizeof word);
    hash = (hash ^ hash >> 32 ^ word) * 0x9E3779B97F4A7C15;
  }
  return (hash >> 48) % CACHE_SIZE;
}

SpProgram *sp_program_for(SpRuntime *rt, const SpIr *ir) {
  if (!rt->programs) rt->programs = sp_alloc_zeroed(rt, 1, sizeof *rt->programs);
  SpProgramCache *cache = rt->programs;
  if (!cache) return NULL;
  if (computes(cache->latest, ir)) return cache->latest;
  SpProgram **place = &cache->programs[cache_place(ir)];
  if (!computes(*place, ir)) {
    SpProgram *program = sp_compile(rt, ir);
    if (!program) return NULL;
    sp_program_release(rt, *place);
    *place = program;
  }
  return cache->latest = *place;
}

/* One element of any type. */
typedef struct {
  uint64_t bits;
  SpDtype dtype;
} Cell;

static Cell converted(SpIsa isa, Cell cell, SpDtype dtype) {
  if (cell.dtype == dtype) return cell;
  Cell result = {0, dtype};
  sp_convert_loop(isa, cell.dtype, dtype)(&result.bits, &cell.bits, NULL, NULL, 1);
  return result;
}

/* Lua's shifts, unlike a tensor's, fill with zeros, and go the other way by a negative count. */
static uint64_t shift_as_lua(uint64_t bits, int64_t count, bool left) {
  if (count <= -64 || count >= 64) return 0;
  return left == (count >= 0) ? bits << llabs(count) : bits >> llabs(count);
}

/* An instruction that depends on numbers alone. Scalar arithmetic uses the same loops as any other. */
static Cell fold(SpIsa isa, const SpIrInstruction *instruction, const Cell *earlier,
                 const SpScalar *numbers) {
  if (instruction->op == SP_OP_NUMBER) {
    const SpScalar *number = &numbers[instruction->operands[0]];
    return (Cell){(uint64_t)number->integer, number->kind == SP_FLOATING ? SP_F64 : SP_I64};
  }
  Cell operands[3] = {{0}}, result = {0, sp_is_test(instruction->op) ? SP_BOOL : instruction->work_dtype};
  for (int i = 0; i < sp_operand_count(instruction->op); i++)
    operands[i] = converted(isa, earlier[instruction->operands[i]],
                            instruction->op == SP_OP_WHERE && i == 0 ? SP_BOOL : instruction->work_dtype);
  if (instruction->op == SP_OP_SHL || instruction->op == SP_OP_SHR)
    return (Cell){shift_as_lua(operands[0].bits, (int64_t)operands[1].bits, instruction->op == SP_OP_SHL),
                  SP_I64};
  sp_elementwise_loop(isa, instruction->op, instruction->work_dtype)(&result.bits, &operands[0].bits,
                                                                     &operands[1].bits, &operands[2].bits, 1);
  return result;
}

void sp_program_constants(const SpRuntime *rt, const SpProgram *program, const SpScalar *numbers,
                          uint64_t *constants) {
  if (program->constant_count == 0) return;
  Cell cells[SP_MAX_IR_LENGTH];
  SpFloatMode host = sp_enter_ieee();
  for (int i = 0; i < program->ir_length - program->outputs; i++)
    if (program->ir[i].category == SP_LUA_NUMBER) cells[i] = fold(rt->isa, &program->ir[i], cells, numbers);
  for (int i = 0; i < program->constant_count; i++) {
    SpConstant constant = program->constants[i];
    constants[i] =
        converted(rt->isa, converted(rt->isa, cells[constant.source], constant.rounded_to), constant.dtype)
            .bits;
  }
  sp_leave_ieee(host);
}
