/* What matmul.c and matmul_dot.c share. */
#ifndef SP_KERNEL_MATMUL_DOT_H
#define SP_KERNEL_MATMUL_DOT_H

#include "base/minifloat.h"
#include "kernel/matmul.h"
#include "kernel/matmul_transpose.h"

/* multiply_rows in f32, for at least SP_DOT_COLUMNS dense columns. */
void SP_FOR_ISA(sp_dot_rows)(const SpRowProduct *x);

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

#endif
