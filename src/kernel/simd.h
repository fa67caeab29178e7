/* Vectors as wide as this instruction set's registers, and what C's operators cannot say about them.
 * Every function here gives the same bits on every instruction set. */
#ifndef SP_KERNEL_SIMD_H
#define SP_KERNEL_SIMD_H

#include "kernel/isa.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#define SP_LANES (SP_VECTOR_BYTES / 4)

typedef float SpFloats __attribute__((vector_size(SP_VECTOR_BYTES)));
typedef uint32_t SpWords __attribute__((vector_size(SP_VECTOR_BYTES)));
typedef int32_t SpInts __attribute__((vector_size(SP_VECTOR_BYTES))); /* a comparison gives -1 or 0 */

/* SP_X86(min_ps) is that intrinsic at this width. */
#if SP_VECTOR_BYTES == 64
#define SP_X86(name) _mm512_##name
#elif SP_VECTOR_BYTES == 32
#define SP_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define SP_X86(name) _mm_##name
#endif

#define SP_SIGN_BIT 0x80000000U

static inline SpFloats sp_splat(float value) { return value - (SpFloats){0}; }

static inline SpFloats sp_load_floats(const float *from) {
  SpFloats x;
  memcpy(&x, from, sizeof x);
  return x;
}

static inline void sp_store_floats(float *to, SpFloats x) { memcpy(to, &x, sizeof x); }

/* These two touch only `count` elements, from 0 to SP_LANES. The other lanes load as 0. */
static inline SpFloats sp_load_first(const float *from, int count) {
#if SP_VECTOR_BYTES == 64
  return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif SP_VECTOR_BYTES == 32
  return _mm256_maskload_ps(from, (__m256i)((SpInts){0, 1, 2, 3, 4, 5, 6, 7} < count));
#else
  return (SpFloats){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                    count > 3 ? from[3] : 0};
#endif
}

static inline void sp_store_first(float *to, SpFloats x, int count) {
#if SP_VECTOR_BYTES == 64
  _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), x);
#elif SP_VECTOR_BYTES == 32
  /* In pieces, since AMD's processors are slow at a masked store. */
  __m128 rest = _mm256_castps256_ps128(x);
  if (count >= 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(x, 1), to += 4;
  if (count == 8) _mm_storeu_ps(to, rest);
  if (count & 2) memcpy(to, &rest, 2 * sizeof *to), rest = _mm_movehl_ps(rest, rest), to += 2;
  if (count & 1) memcpy(to, &rest, sizeof *to);
#else
  for (int i = 0; i < SP_LANES; i++)
    if (i < count) to[i] = x[i];
#endif
}

static inline SpFloats sp_select(SpInts mask, SpFloats yes, SpFloats no) {
  return (SpFloats)((mask & (SpInts)yes) | (~mask & (SpInts)no));
}

static inline bool sp_any(SpInts mask) {
#if SP_VECTOR_BYTES == 64
  return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined(SP_X86)
  return SP_X86(movemask_ps)((SpFloats)mask) != 0;
#else
  return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

/* These two give `b` if the operands are equal or either is NaN. */
static inline SpFloats sp_lesser(SpFloats a, SpFloats b) {
#ifdef SP_X86
  return SP_X86(min_ps)(a, b);
#else
  return sp_select(a < b, a, b);
#endif
}

static inline SpFloats sp_greater(SpFloats a, SpFloats b) {
#ifdef SP_X86
  return SP_X86(max_ps)(a, b);
#else
  return sp_select(a > b, a, b);
#endif
}

static inline SpFloats sp_abs(SpFloats x) { return (SpFloats)((SpWords)x & ~SP_SIGN_BIT); }

static inline SpFloats sp_copysign(SpFloats magnitude, SpFloats sign) {
  return (SpFloats)(((SpWords)magnitude & ~SP_SIGN_BIT) | ((SpWords)sign & SP_SIGN_BIT));
}

static inline SpFloats sp_sqrt(SpFloats x) {
#ifdef SP_X86
  return SP_X86(sqrt_ps)(x);
#else
  return (SpFloats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

/* a * b + c, with one rounding. */
static inline float sp_fmaf(float a, float b, float c) {
#if defined(__FMA__) || defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
  return __builtin_fmaf(a, b, c);
#else
  /* Without the instruction, the C library's fmaf is slow, and some round it wrongly. The product is exact
   * as a double. An inexact sum is rounded to odd, so that rounding it again cannot meet a false tie. */
  double product = (double)a * b, sum = product + c, part = sum - product;
  double outward = ((product - (sum - part)) + (c - part)) * sum; /* the sum's error, times the sum */
  uint64_t bits = 0;
  memcpy(&bits, &sum, sizeof bits);
  bits = (bits - (outward < 0)) | (outward < 0 || outward > 0);
  memcpy(&sum, &bits, sizeof sum);
  return (float)sum;
#endif
}

static inline SpFloats sp_fma_by_lane(SpFloats a, SpFloats b, SpFloats c) {
  for (int i = 0; i < SP_LANES; i++) c[i] = sp_fmaf(a[i], b[i], c[i]);
  return c;
}

#if defined(__FMA__)

static inline SpFloats sp_fma(SpFloats a, SpFloats b, SpFloats c) { return SP_X86(fmadd_ps)(a, b, c); }

#elif defined(__SSE2__) && SP_VECTOR_BYTES == 16

__attribute__((noinline, cold, unused)) static SpFloats sp_fma_at_tie(SpFloats a, SpFloats b, SpFloats c) {
  return sp_fma_by_lane(a, b, c);
}

/* Rounding twice, by way of a double, can go wrong only at a tie between two floats, or among denormals. */
static inline SpFloats sp_fma(SpFloats a, SpFloats b, SpFloats c) {
  __m128d first = _mm_cvtps_pd(a) * _mm_cvtps_pd(b) + _mm_cvtps_pd(c);
  __m128d second = _mm_cvtps_pd(_mm_movehl_ps(a, a)) * _mm_cvtps_pd(_mm_movehl_ps(b, b)) +
                   _mm_cvtps_pd(_mm_movehl_ps(c, c));
  SpInts low = (SpInts)_mm_shuffle_ps((__m128)first, (__m128)second, 0x88) & 0x1FFFFFFF;
  SpInts high = (SpInts)_mm_shuffle_ps((__m128)first, (__m128)second, 0xDD) & 0x7FFFFFFF;
  if (sp_any((low == 0x10000000) | ((high > 0) & (high < (1023 - 126) << 20)))) return sp_fma_at_tie(a, b, c);
  return _mm_movelh_ps(_mm_cvtpd_ps(first), _mm_cvtpd_ps(second));
}

#else

static inline SpFloats sp_fma(SpFloats a, SpFloats b, SpFloats c) { return sp_fma_by_lane(a, b, c); }

#endif

#endif
