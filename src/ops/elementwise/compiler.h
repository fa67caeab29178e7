/* What the compiler's passes share. */
#ifndef SP_OPS_ELEMENTWISE_COMPILER_H
#define SP_OPS_ELEMENTWISE_COMPILER_H

#include "ops/elementwise/program.h"

typedef enum { SP_GIVEN, SP_CONSTANT, SP_STEP, SP_REMOVED } SpOrigin;

/* A block of values, and the step that makes it, if one does. Values refer to each other by index. */
typedef struct {
  SpOrigin origin;
  SpDtype dtype; /* as it lies in memory */
  SpOp op;
  SpLoop loop;
  int operand_count, operands[3];
  int index;  /* of an input or constant */
  int output; /* the output that the step writes, or -1 */
  int uses, last_use, slot;
} SpValue;

/* One reference, or NULL. */
SpProgram *sp_compile(SpRuntime *rt, const SpIr *ir);

/* Gives the program an accumulator program, if its steps gain by one. Fails only for lack of memory. */
bool sp_build_accumulator_program(SpRuntime *rt, SpProgram *program, const SpValue *values, int count);

#endif
