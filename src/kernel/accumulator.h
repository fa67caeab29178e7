/* Runs a whole program of f32 arithmetic with its running value, the accumulator, in vector registers. A step
 * then costs a few cycles for a chunk of elements, where a loop of its own would load and store them all.
 * Each step rounds as that loop does, so either may compute any element. */
#ifndef SP_KERNEL_ACCUMULATOR_H
#define SP_KERNEL_ACCUMULATOR_H

#include "kernel/loop.h"

/* clang-format off */

/* What becomes of the running value x, given the operands a and b. Each of these first few is followed by
 * two more ops, which widen `a` from f16 and from bf16. */
#define SP_ACCUMULATOR_WIDENING_OPS(X) \
  X(LOAD,         a) \
  X(ADD,          x + a) \
  X(SUB,          x - a) \
  X(SUB_FROM,     a - x) \
  X(MUL,          x * a) \
  X(DIV,          x / a) \
  X(DIV_INTO,     a / x)

#define SP_ACCUMULATOR_OPS(X) \
  X(ADD_PRODUCT,  a * b + x) \
  X(MIN,          lesser(x, a)) \
  X(MIN_AFTER,    lesser(a, x)) \
  X(MAX,          greater(x, a)) \
  X(MAX_AFTER,    greater(a, x)) \
  X(LERP,         interpolate(x, a, b)) \
  X(LT,           (SpFloats)(x < a)) \
  X(LE,           (SpFloats)(x <= a)) \
  X(GT,           (SpFloats)(x > a)) \
  X(GE,           (SpFloats)(x >= a)) \
  X(EQ,           (SpFloats)(x == a)) \
  X(NE,           (SpFloats)(x != a)) \
  X(SELECT,       sp_select((SpInts)x, a, b)) \
  X(NEG,          -x) \
  X(ABS,          sp_abs(x)) \
  X(RELU,         sp_greater(sp_splat(0), x)) \
  X(FLOOR,        WHOLE(x, floorf, _MM_FROUND_TO_NEG_INF)) \
  X(CEIL,         WHOLE(x, ceilf, _MM_FROUND_TO_POS_INF)) \
  X(ROUND,        WHOLE(x, rintf, _MM_FROUND_TO_NEAREST_INT)) \
  X(SQRT,         sp_sqrt(x)) \
  X(INVERSE,      1 / x) \
  X(ROUND_BF16,   (SpFloats)(near_bf16(plain_nan(x)) & 0xFFFF0000))

/* Ops with bodies of their own. */
#define SP_ACCUMULATOR_MOVES(X) \
  X(STORE,        /* to a */) \
  X(STORE_F16,    /* to a */) \
  X(STORE_BF16,   /* to a */) \
  X(PREFETCH,     /* what a will be some chunks from now */) \
  X(CALL,         /* loop(out, a, b, c), after which x is lost */) \
  X(END,          )

/* clang-format on */

#define SP_ACC_ID(id, ...) SP_ACC_##id,
#define SP_ACC_IDS(id, ...) SP_ACC_##id, SP_ACC_##id##_F16, SP_ACC_##id##_BF16,

typedef enum {
  SP_ACCUMULATOR_WIDENING_OPS(SP_ACC_IDS) SP_ACCUMULATOR_OPS(SP_ACC_ID) SP_ACCUMULATOR_MOVES(SP_ACC_ID)
} SpAccumulatorCode;

typedef struct {
  uint16_t slot;
  uint16_t step; /* the size of a tensor's element, or 0 for a slot that holds just one chunk */
} SpAccumulatorOperand;

/* A program starts with a PREFETCH for each input. To do without those, run it from the op after them. */
typedef struct {
  uint32_t code;
  SpAccumulatorOperand a, b, c, out;
  SpLoop loop;
} SpAccumulatorOp;

typedef struct {
  int64_t chunk; /* in elements; a power of two */

  /* Over `count` elements, a multiple of the chunk. With `streaming`, the outputs start on a cache line
   * and are written as by SpMoveKernels.stream. */
  void (*run)(const SpAccumulatorOp *ops, char *const *slots, int64_t count, bool streaming);
} SpAccumulatorKernels;

SP_DECLARE_KERNELS(SpAccumulatorKernels, sp_accumulator_kernels);

#endif
