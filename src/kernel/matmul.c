#include "kernel/matmul.h"
#include "base/checked.h"

#include <string.h>

#define UNROLLED _Pragma("GCC unroll 8")

/* In a short sum over k, which the vectoriser would only slow down with its set-up and remainders. */
#define AS_WRITTEN __asm__("")

/* The sums of neighbouring lanes of two vectors of four. */
#define PAIR_SUMS(a, b) ((Quad){(a)[0], (a)[2], (b)[0], (b)[2]} + (Quad){(a)[1], (a)[3], (b)[1], (b)[3]})

#define TILE_ROWS 4
#define DEPTH 256      /* steps of k in one pass, so that a panel of b stays in the first-level cache */
#define BLOCK_ROWS 256 /* rows of a in one pass, so that they stay in the second */
#define MANY_ROWS 16   /* enough to repay copying a panel of b */

/* A tile's operands. `accumulate` adds to c what would replace it. */
typedef struct {
  int64_t count, k;
  SpMatrices a, b, c;
  bool accumulate;
  int64_t b_per_row; /* not 0 in a tile whose rows come from different matrices of a batch */
} Tile;

#define T double
#define TYPED(name) name##_f64
#include "kernel/matmul.inc"

#define T float
#define TYPED(name) name##_f32
#include "kernel/matmul.inc"

#define T uint64_t
#define TYPED(name) name##_i64
#include "kernel/matmul.inc"

#define T uint32_t
#define TYPED(name) name##_i32
#include "kernel/matmul.inc"

const SpMatmulKernels SP_FOR_ISA(sp_matmul_kernels) = {multiply_f64, multiply_f32, multiply_i64,
                                                       multiply_i32};
