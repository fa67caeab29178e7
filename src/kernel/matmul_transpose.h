/* Transposes a square of elements that is held in vector registers, one row in each. */
#ifndef SP_KERNEL_MATMUL_TRANSPOSE_H
#define SP_KERNEL_MATMUL_TRANSPOSE_H

#include "kernel/simd.h"

#include <stddef.h>

#define UNROLLED _Pragma("GCC unroll 16")

/* The processor's cheap shuffles stay within a quad of four words, or move whole quads. */
#define QUADS (SP_LANES / 4)

/* Word indices: the same four within each quad, and every other quad of two vectors. */
#define WITHIN(q, a, b, c, d) 4 * (q) + (a), 4 * (q) + (b), 4 * (q) + (c), 4 * (q) + (d)
#define QUAD(q) WITHIN(q, 0, 1, 2, 3)
#if QUADS == 4
#define EACH_QUAD(...)                                                                                       \
  WITHIN(0, __VA_ARGS__), WITHIN(1, __VA_ARGS__), WITHIN(2, __VA_ARGS__), WITHIN(3, __VA_ARGS__)
#define ALTERNATE_QUADS(q) QUAD(q), QUAD((q) + 2), QUAD((q) + 4), QUAD((q) + 6)
#elif QUADS == 2
#define EACH_QUAD(...) WITHIN(0, __VA_ARGS__), WITHIN(1, __VA_ARGS__)
#define ALTERNATE_QUADS(q) QUAD(q), QUAD((q) + 2)
#else
#define EACH_QUAD(...) WITHIN(0, __VA_ARGS__)
#define ALTERNATE_QUADS(q) QUAD(q)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (SpInts){__VA_ARGS__})
#endif

/* Transposes the 2 by 2 squares of word pairs, within each quad. */
SP_SPECIALISED void transpose_pairs(SpFloats *x, SpFloats *y) {
  SpFloats a = *x, b = *y;
  *x = SHUFFLE(a, b, EACH_QUAD(0, 1, SP_LANES, SP_LANES + 1));
  *y = SHUFFLE(a, b, EACH_QUAD(2, 3, SP_LANES + 2, SP_LANES + 3));
}

/* Transposes the 4 by 4 squares of words, within each quad, by parting even words from odd ones twice. Recent
 * Intel processors do that on two ports, and interleave floats on only one. */
SP_SPECIALISED void transpose_words(SpFloats *rows) {
  UNROLLED for (int stage = 0; stage < 2; stage++) {
    SpFloats parted[4];
    UNROLLED for (int64_t i = 0; i < 2; i++) {
      parted[i] = SHUFFLE(rows[2 * i], rows[2 * i + 1], EACH_QUAD(0, 2, SP_LANES, SP_LANES + 2));
      parted[i + 2] = SHUFFLE(rows[2 * i], rows[2 * i + 1], EACH_QUAD(1, 3, SP_LANES + 1, SP_LANES + 3));
    }
    UNROLLED for (int i = 0; i < 4; i++) rows[i] = parted[i];
  }
}

/* Transposes the square of quads in QUADS rows that are `step` apart. */
SP_SPECIALISED void transpose_quads(SpFloats *rows, ptrdiff_t step) {
  UNROLLED for (int stage = 1; stage < QUADS; stage *= 2) {
    SpFloats unzipped[QUADS];
    UNROLLED for (int i = 0; i < QUADS / 2; i++) {
      SpFloats a = rows[step * 2 * i], b = rows[step * (2 * i + 1)];
      unzipped[i] = SHUFFLE(a, b, ALTERNATE_QUADS(0));
      unzipped[i + QUADS / 2] = SHUFFLE(a, b, ALTERNATE_QUADS(1));
    }
    UNROLLED for (int i = 0; i < QUADS; i++) rows[step * i] = unzipped[i];
  }
}

/* An element is one word or two, of any type. */
SP_SPECIALISED void transpose_square(SpFloats *rows, int words) {
  int in_quad = 4 / words, side = SP_LANES / words;
  UNROLLED for (int i = 0; i < side; i += in_quad) {
    if (words == 1)
      transpose_words(rows + i);
    else
      transpose_pairs(rows + i, rows + i + 1);
  }
  UNROLLED for (int i = 0; i < in_quad; i++) transpose_quads(rows + i, in_quad);
}

#endif
