/* A graph written out in order, without its shapes and values: what a program is compiled from,
 * and the key under which it is cached. */
#ifndef SP_OPS_ELEMENTWISE_IR_H
#define SP_OPS_ELEMENTWISE_IR_H

#include "base/dtype.h"
#include "kernel/operations.h"

#define SP_MAX_IR_LENGTH 1024
#define SP_MAX_OUTPUTS 64

/* How much an operand's type counts in promotion, from most to least. */
typedef enum { SP_DIMENSIONED, SP_RANK_ZERO, SP_LUA_NUMBER } SpCategory;

/* It has no padding, since IRs are compared as bytes. */
typedef struct {
  uint8_t op, dtype, work_dtype, category;
  uint16_t operands[3]; /* earlier instructions; for an input or a number, which one it is */
  uint16_t wide;        /* whether a half result stays f32, as it does in a kernel */
} SpIrInstruction;

/* The last instructions are the outputs, each with its destination's type. */
typedef struct {
  int count, inputs, numbers, outputs;
  SpIrInstruction instructions[SP_MAX_IR_LENGTH + SP_MAX_OUTPUTS];

  /* For expr/lower.h. */
  uint16_t wide;
  const struct SpNode *leaves[SP_MAX_IR_LENGTH]; /* borrowed: inputs from the start, numbers from the end */
} SpIr;

/* Reports that limit, and returns false. */
static inline bool sp_ir_too_long(SpRuntime *rt) {
  return sp_fail(rt, "a kernel is limited to %d operations, arguments and constants in all",
                 SP_MAX_IR_LENGTH);
}

#endif
