/* A graph written out in order, without its shapes and values: what a program is compiled from,
 * and the key under which it is cached. */
#ifndef SP_FUSE_FORMULA_H
#define SP_FUSE_FORMULA_H

#include "fuse/node.h"

#define SP_MAX_TERMS 1024
#define SP_MAX_OUTPUTS 64

/* On a graph that is not a kernel's. Past this many nodes, one more pass over memory costs little
 * beside the arithmetic. */
#define SP_MAX_RECORDED 160

/* It has no padding, since formulas are compared as bytes. */
typedef struct {
  uint8_t op, dtype, work_dtype, standing;
  uint16_t operands[3]; /* earlier terms; for an input or a number, which one it is */
  uint16_t wide;        /* whether a half result stays f32, as it does in a kernel */
} SpTerm;

/* The last terms are the outputs, each with its destination's type. */
typedef struct {
  int count, inputs, numbers, outputs;
  SpTerm terms[SP_MAX_TERMS + SP_MAX_OUTPUTS];
  const SpNode *nodes[SP_MAX_TERMS]; /* borrowed: where each term came from */
} SpFormula;

/* Each output gets the type of its root. Fails if there are too many terms. */
bool sp_formula_of(SpRuntime *rt, SpNode *const *roots, int count, bool wide, SpFormula *formula);

/* Reports that limit. Is false. */
bool sp_too_many_terms(SpRuntime *rt);

#endif
