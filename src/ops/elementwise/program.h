/* A compiled IR: a list of inner loops that run, one after another, over a block of elements
 * small enough to stay in the first-level cache. */
#ifndef SP_OPS_ELEMENTWISE_PROGRAM_H
#define SP_OPS_ELEMENTWISE_PROGRAM_H

#include "kernel/accumulator.h"
#include "ops/elementwise/ir.h"
#include "tensor/tensor.h"

#define SP_MAX_SLOTS 1280

/* The room for all of a program's slots. */
#define SP_SLOT_SPACE (24 << 10)

/* A slot holds one block. Slots are numbered: outputs, inputs, constants, temporaries, and a spare. */
typedef struct {
  SpLoop loop;
  uint16_t out, operands[3];
} SpStep;

/* A slot that is filled with one value, which is known only at each call. */
typedef struct {
  uint16_t source; /* in the IR */
  uint8_t dtype;
  uint8_t rounded_to; /* a half type, or `dtype` */
} SpConstant;

typedef struct SpProgram {
  int64_t references;
  int outputs, inputs, numbers, constant_count, slot_count, step_count, ir_length;
  int widest;   /* the largest element in any slot, in bytes */
  int cost;     /* of one element, as SpParallelLoop counts */
  int block;    /* how many elements a slot holds */
  bool is_copy; /* of its one input to its one output */
  SpStep *steps;
  SpAccumulatorOp *accumulator; /* the same steps in a faster form, or NULL */
  SpLoop broadcasting[2]; /* the whole program, if input k is one element: see kernel/broadcast.h. Or NULL */
  SpConstant *constants;
  SpIrInstruction ir[];
} SpProgram;

/* The program for an IR, borrowed from the runtime's cache until the next call. NULL on failure. */
SpProgram *sp_program_for(SpRuntime *rt, const SpIr *ir);

/* Takes NULL too. */
void sp_program_release(SpRuntime *rt, SpProgram *program);

/* Empties the cache, as must be done before the runtime is freed. */
void sp_forget_programs(SpRuntime *rt);

/* Computes each constant's element from the IR's numbers. */
void sp_program_constants(const SpRuntime *rt, const SpProgram *program, const SpScalar *numbers,
                          uint64_t *constants);

#endif
