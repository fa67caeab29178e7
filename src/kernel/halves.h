/* Vectors of f16 and bf16, to and from f32, as base/minifloat.h converts single values. */
#ifndef SP_KERNEL_HALVES_H
#define SP_KERNEL_HALVES_H

#include "base/minifloat.h"
#include "kernel/simd.h"

typedef uint16_t SpHalves __attribute__((vector_size(SP_VECTOR_BYTES / 2)));

/* The same, as the intrinsics take it. */
#if SP_VECTOR_BYTES == 64
#define SP_X86_HALVES __m256i
#elif SP_VECTOR_BYTES == 32
#define SP_X86_HALVES __m128i
#endif

static inline SpHalves sp_load_halves(const uint16_t *from) {
  SpHalves x;
  memcpy(&x, from, sizeof x);
  return x;
}

/* The bits of both, in one whole vector. */
static inline SpFloats sp_join_halves(SpHalves first, SpHalves second) {
#if SP_VECTOR_BYTES == 64
  return (SpFloats)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)first), (__m256i)second, 1);
#elif SP_VECTOR_BYTES == 32
  return (SpFloats)_mm256_set_m128i((__m128i)second, (__m128i)first);
#else
  typedef uint64_t Pair __attribute__((vector_size(16)));
  return (SpFloats)(Pair){(uint64_t)first, (uint64_t)second};
#endif
}

static inline SpFloats sp_widen_bf16(SpHalves x) {
#ifdef SP_X86_HALVES
  return (SpFloats)((SpWords)SP_X86(cvtepu16_epi32)((SP_X86_HALVES)x) << 16);
#else
  return (SpFloats)(__builtin_convertvector(x, SpWords) << 16);
#endif
}

#if defined(SP_X86_HALVES) && defined(__F16C__)

static inline SpFloats sp_widen_f16(SpHalves x) { return SP_X86(cvtph_ps)((SP_X86_HALVES)x); }
static inline SpHalves sp_narrow_f16(SpFloats x) {
  return (SpHalves)SP_X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
}

#else

static inline SpFloats sp_widen_f16(SpHalves x) {
  uint32_t codes[SP_LANES];
  float wide[SP_LANES];
  SpWords words = __builtin_convertvector(x, SpWords);
  memcpy(codes, &words, sizeof codes);
  SP_SIMD
  for (int i = 0; i < SP_LANES; i++) wide[i] = sp_widen(SP_F16_FORMAT, codes[i]);
  return sp_load_floats(wide);
}

static inline SpHalves sp_narrow_f16(SpFloats x) {
  uint32_t codes[SP_LANES];
  float wide[SP_LANES];
  sp_store_floats(wide, x);
  SP_SIMD
  for (int i = 0; i < SP_LANES; i++) codes[i] = sp_narrow_float(SP_F16_FORMAT, wide[i]);
  SpWords words;
  memcpy(&words, codes, sizeof words);
  return __builtin_convertvector(words, SpHalves);
}

#endif

#endif
