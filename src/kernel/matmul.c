#include "kernel/matmul.h"
#include "base/checked.h"
#include "kernel/matmul_dot.h"

/* A tile of c stays in registers, beside a row of its panel of b and an element of a. */
#if SP_VECTOR_BYTES == 64 || defined(__aarch64__)
#define TILE_ROWS 6
#define TILE_VECTORS 4
#elif SP_VECTOR_BYTES == 32
#define TILE_ROWS 6
#define TILE_VECTORS 2
#else
#define TILE_ROWS 2 /* a multiply-add in software needs most of the registers itself */
#define TILE_VECTORS 2
#endif

/* A tile of one vector takes more rows, or each multiply-add would wait for the one before. */
#define NARROW_TILE_ROWS (TILE_ROWS > 2 ? 8 : TILE_ROWS)

/* Likewise, a tile of so few rows takes three vectors for two, if the rows of b run on across its panels. */
#define WIDE_TILE_ROWS (SP_VECTOR_BYTES == 32 ? 4 : 0)
#define MAX_TILE_VECTORS 4

#define TWICE _Pragma("GCC unroll 2")

#define ROWS_AT_ONCE 8 /* dense rows of b that are read side by side */
#define ROW_BYTES 8192 /* how far along them, so that the sums stay in the first-level cache */

static __attribute__((noinline)) void prefetch_next(SpPrefetch *next) {
  for (int64_t left = next->pace; next->runs > 0 && left > 0;) {
    int64_t at = next->done, end = sp_min(at + left, next->length);
    for (; at < end; at += SP_CACHE_LINE) __builtin_prefetch(next->run + at, 0, 2);
    left -= at - next->done;
    next->done = at < next->length ? at : 0;
    if (at >= next->length && --next->runs > 0) next->run += next->stride;
  }
}

/* The sums so far may have left the cache, and are needed only when the tile ends. */
SP_SPECIALISED void prefetch_tile(const char *corner, int64_t stride, int rows, int vectors) {
  const int last = vectors * SP_VECTOR_BYTES - 1;
  for (int r = 0; r < rows; r++, corner += stride)
    UNROLLED for (int at = last; at >= 0; at -= SP_CACHE_LINE) __builtin_prefetch(corner + at);
}

/* Which operands of a product are found through tables of offsets. */
typedef enum { NO_TABLES, B_TABLE, BOTH_TABLES } Tables;

#define T float
#define DTYPE SP_F32
#define TYPED(name) name##_f32
#define MULTIPLY_ADD(a, b, c) sp_fma(a, b, c)
#include "kernel/matmul.inc"

#define T double
#define DTYPE SP_F64
#define TYPED(name) name##_f64
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#include "kernel/matmul.inc"

#define T uint32_t
#define DTYPE SP_I32
#define TYPED(name) name##_i32
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#include "kernel/matmul.inc"

#define T uint64_t
#define DTYPE SP_I64
#define TYPED(name) name##_i64
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#include "kernel/matmul.inc"

const SpMatmulKernels SP_FOR_ISA(sp_matmul_kernels) = {&loops_f64, &loops_f32, &loops_i64, &loops_i32};
