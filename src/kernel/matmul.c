#include "kernel/matmul.h"
#include "base/checked.h"
#include "base/minifloat.h"
#include "kernel/matmul_transpose.h"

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

/* A tile with fewer vectors takes more rows, or each multiply-add would wait for the one before. */
#define NARROW_TILE_ROWS (TILE_ROWS > 2 ? 8 : TILE_ROWS)

#define TWICE _Pragma("GCC unroll 2")

#define ROWS_AT_ONCE 8     /* dense rows of b that are read side by side */
#define ROW_BYTES 8192     /* how far along them, so that the sums stay in the first-level cache */
#define COLUMNS_AT_ONCE 16 /* dense columns: more would be too many streams for the prefetcher */

/* Hides where a value came from. The compiler would otherwise keep a pointer for each line of a square,
 * and load each line twice, and then run out of registers. */
#ifdef __AVX2__
#define OPAQUE(constraint, value) __asm__("" : constraint(value))
#else
#define OPAQUE(constraint, value) (void)0
#endif

/* `count` halves as floats, and then zeros. */
SP_SPECIALISED SpFloats load_halves(const char *from, int count, SpDtype dtype) {
#if SP_VECTOR_BYTES == 64
  __m256i halves = _mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
  if (dtype == SP_F16) return _mm512_cvtph_ps(halves);
  return (SpFloats)((SpWords)_mm512_cvtepu16_epi32(halves) << 16);
#else
  uint16_t halves __attribute__((vector_size(2 * SP_LANES))) = {0};
  memcpy(&halves, from, 2 * (size_t)count);
#if SP_VECTOR_BYTES == 32
  if (dtype == SP_F16) return _mm256_cvtph_ps((__m128i)halves);
  return (SpFloats)((SpWords)_mm256_cvtepu16_epi32((__m128i)halves) << 16);
#else
  SpFloats values = {0};
  for (int i = 0; i < SP_LANES; i++)
    values[i] = dtype == SP_F16 ? sp_from_f16(halves[i]) : sp_from_bf16(halves[i]);
  return values;
#endif
#endif
}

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
