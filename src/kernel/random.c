#include "kernel/random.h"
#include "base/checked.h"
#include "base/minifloat.h"
#include "kernel/polynomials.h"
#include "kernel/sleef_names.h"

#include <math.h>

/* Values are made in batches of whole vectors, so that none depends on where in a loop it falls. */
#define BATCH 256
#define WHOLE_VECTORS 32

/* Each lane has one word of one block in its low half. What the high half holds does not matter. */
typedef uint64_t Lanes __attribute__((vector_size(SP_VECTOR_BYTES), aligned(8)));

#define LANES (SP_VECTOR_BYTES / 8)
#define CHAINS 2 /* worked on side by side, since each round waits for the one before */
#define LOW_HALF 0xFFFFFFFFU

/* The whole products of the low halves. GCC would make three multiplications of the portable form. */
static inline Lanes times(Lanes x, uint32_t factor) {
#if defined(__AVX512F__)
  return (Lanes)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#elif defined(__AVX2__)
  return (Lanes)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#elif defined(__SSE2__)
  return (Lanes)_mm_mul_epu32((__m128i)x, _mm_set1_epi64x(factor));
#else
  return (x & LOW_HALF) * factor;
#endif
}

/* LANES * CHAINS blocks, from `first` blocks past the counter: the first two words of each, and the last two.
 */
static inline void philox(const SpRng *rng, int64_t first, uint64_t *fronts, uint64_t *backs) {
  static const uint64_t steps[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Lanes x[CHAINS][4];
  for (int c = 0; c < CHAINS; c++) {
    x[c][0] = ((const Lanes *)steps)[c] + ((uint64_t)first + rng->counter[0]);
    for (int i = 1; i < 4; i++) x[c][i] = (x[c][i - 1] >> 32) + rng->counter[i];
  }
#pragma GCC unroll 10
  for (uint32_t round = 0; round < 10; round++) {
    uint32_t k0 = rng->key[0] + round * 0x9E3779B9, k1 = rng->key[1] + round * 0xBB67AE85;
    for (int c = 0; c < CHAINS; c++) {
      Lanes left = times(x[c][0], 0xD2511F53), right = times(x[c][2], 0xCD9E8D57);
      x[c][0] = right >> 32 ^ x[c][1] ^ k0;
      x[c][1] = right;
      x[c][2] = left >> 32 ^ x[c][3] ^ k1;
      x[c][3] = left;
    }
  }
  for (int c = 0; c < CHAINS; c++) {
    ((Lanes *)fronts)[c] = (x[c][0] & LOW_HALF) | x[c][1] << 32;
    ((Lanes *)backs)[c] = (x[c][2] & LOW_HALF) | x[c][3] << 32;
  }
}

/* At most 2 * BATCH words, in whole blocks. */
static void make_words(const SpRng *rng, uint32_t *restrict words, int64_t count) {
  const SpRng at = *rng;
  uint64_t fronts[BATCH / 2], backs[BATCH / 2];
  for (int64_t i = 0; i < count / 4; i += (int64_t)LANES * CHAINS) philox(&at, i, fronts + i, backs + i);
  for (int64_t i = 0; i < count / 4; i++) {
    memcpy(words + 4 * i, fronts + i, sizeof *fronts);
    memcpy(words + 4 * i + 2, backs + i, sizeof *backs);
  }
}

static void block(const SpRng *rng, uint32_t words[4]) { make_words(rng, words, 4); }

/* Box and Muller's transform, but for its square root: x becomes log x, and y gives the cosine and sine
 * of y half turns. */

/* Whole quarter turns come off the angle exactly. For the rest, Taylor's series need few terms. No library's
 * function is used, so that every build gives the same bits. */
static void polar_f32(float *x, float *y, float *sines, int64_t count) {
  for (int64_t i = 0; i < count; i += SP_LANES) {
    sp_store_floats(x + i, sp_log(sp_load_floats(x + i)));
    SpFloats angle = sp_load_floats(y + i), rounded = 2 * angle + SP_ROUNDER;
    SpFloats r = angle - 0.5F * (rounded - SP_ROUNDER), s = r * r;
    SpFloats sine =
        r * (3.14159265F + s * (-5.16771278F + s * (2.55016404F + s * (-0.599264529F + s * 0.0821458866F))));
    SpFloats cosine =
        1 +
        s * (-4.93480220F + s * (4.05871213F + s * (-1.33526277F + s * (0.235330630F - s * 0.0258068914F))));
    SpWords quarters = (SpWords)rounded;
    SpInts odd = (quarters & 1) != 0;
    sp_store_floats(y + i, (SpFloats)((SpWords)sp_select(odd, sine, cosine) ^ ((quarters + 1) & 2) << 30));
    sp_store_floats(sines + i, (SpFloats)((SpWords)sp_select(odd, cosine, sine) ^ (quarters & 2) << 30));
  }
}

#ifdef SP_SLEEF_F64

typedef double Doubles __attribute__((vector_size(SP_VECTOR_BYTES), aligned(8)));

static void polar_f64(double *x, double *y, double *sines, int64_t count) {
  for (int64_t i = 0; i < count; i += SP_VECTOR_BYTES / sizeof *x) {
    *(Doubles *)(x + i) = SP_SLEEF_F64(log, u35)(*(Doubles *)(x + i));
    __auto_type pair = SP_SLEEF_F64(sincospi, u35)(*(Doubles *)(y + i));
    *(Doubles *)(sines + i) = pair.x;
    *(Doubles *)(y + i) = pair.y;
  }
}

#else

#define PI 3.14159265358979323846

static void polar_f64(double *x, double *y, double *sines, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    double angle = PI * y[i];
    x[i] = log(x[i]), y[i] = cos(angle), sines[i] = sin(angle);
  }
}

#endif

/* The top 53 of 64 bits, over 2^53. Both parts fit an i32, which every instruction set converts. */
static inline double fraction(const uint32_t *words) {
  return (double)(int32_t)(words[1] >> 1) * 0x1p-31 +
         (double)(int32_t)((words[1] & 1) << 21 | words[0] >> 11) * 0x1p-53;
}

static void uniform_f32(const SpSampler *sampler, const uint32_t *words, float *restrict out, int64_t count) {
  float shift = (float)sampler->shift, scale = (float)sampler->scale;
  float min = (float)sampler->min, max = (float)sampler->max;
  for (int64_t i = 0; i < count; i++) {
    float value = shift + scale * ((float)(int32_t)(words[i] >> 8) * 0x1p-24F);
    value = value > min ? value : min;
    out[i] = value < max ? value : max;
  }
}

static void uniform_f64(const SpSampler *sampler, const uint32_t *words, double *restrict out,
                        int64_t count) {
  double shift = sampler->shift, scale = sampler->scale, min = sampler->min, max = sampler->max;
  for (int64_t i = 0; i < count; i++) {
    double value = shift + scale * fraction(words + 2 * i);
    value = value > min ? value : min;
    out[i] = value < max ? value : max;
  }
}

static void normal_f32(const SpSampler *sampler, const uint32_t *words, float *restrict out, int64_t count) {
  float x[BATCH / 2], y[BATCH / 2], sines[BATCH / 2];
  float shift = (float)sampler->shift, scale = (float)sampler->scale;
  for (int64_t i = 0; i < count / 2; i++) {
    x[i] = ((float)(int32_t)(words[2 * i] >> 1) + 0.5F) * 0x1p-31F;
    y[i] = (float)(int32_t)words[2 * i + 1] * 0x1p-31F;
  }
  polar_f32(x, y, sines, count / 2);
  for (int64_t i = 0; i < count / 2; i++) {
    float radius = sqrtf(-2 * x[i]);
    out[2 * i] = shift + scale * (radius * y[i]);
    out[2 * i + 1] = shift + scale * (radius * sines[i]);
  }
}

static void normal_f64(const SpSampler *sampler, const uint32_t *words, double *restrict out, int64_t count) {
  double x[BATCH / 2], y[BATCH / 2], sines[BATCH / 2];
  double shift = sampler->shift, scale = sampler->scale;
  for (int64_t i = 0; i < count / 2; i++) {
    x[i] = fraction(words + 4 * i) + 0x1p-53;
    y[i] = 2 * fraction(words + 4 * i + 2);
  }
  polar_f64(x, y, sines, count / 2);
  for (int64_t i = 0; i < count / 2; i++) {
    double radius = sqrt(-2 * x[i]);
    out[2 * i] = shift + scale * (radius * y[i]);
    out[2 * i + 1] = shift + scale * (radius * sines[i]);
  }
}

static void bernoulli(double chance, const uint32_t *words, uint8_t *restrict out, int64_t count) {
  uint64_t threshold = (uint64_t)(chance * 0x1p32 + 0.5);
  uint32_t below = (uint32_t)threshold;
  uint8_t always = (uint8_t)(threshold >> 32);
  for (int64_t i = 0; i < count; i++) out[i] = (words[i] < below) | always;
}

static void store_floats(SpDtype dtype, const float *values, void *restrict out, int64_t count) {
  uint16_t *halves = out;
  if (dtype == SP_F16)
    for (int64_t i = 0; i < count; i++) halves[i] = sp_to_f16(values[i]);
  else if (dtype == SP_BF16)
    for (int64_t i = 0; i < count; i++) halves[i] = sp_to_bf16(values[i]);
  else
    memcpy(out, values, (size_t)count * sizeof *values);
}

static void draw_batch(const SpSampler *sampler, SpRng *rng, void *out, int64_t count) {
  uint32_t words[2 * BATCH];
  int64_t padded = sp_ceil_div(count, WHOLE_VECTORS) * WHOLE_VECTORS;
  int64_t blocks = sampler->dtype == SP_F64 ? padded / 2 : padded / 4;
  make_words(rng, words, 4 * blocks);
  sp_rng_skip(rng, (uint64_t)blocks);
  if (sampler->kind == SP_BERNOULLI) {
    bernoulli(sampler->scale, words, out, count);
  } else if (sampler->dtype == SP_F64) {
    double values[BATCH];
    (sampler->kind == SP_NORMAL ? normal_f64 : uniform_f64)(sampler, words, values, padded);
    memcpy(out, values, (size_t)count * sizeof *values);
  } else {
    float values[BATCH];
    (sampler->kind == SP_NORMAL ? normal_f32 : uniform_f32)(sampler, words, values, padded);
    store_floats(sampler->dtype, values, out, count);
  }
}

static void draw(const SpSampler *sampler, SpRng rng, void *values, int64_t count) {
  for (int64_t done = 0; done < count; done += BATCH)
    draw_batch(sampler, &rng, (char *)values + done * sp_dtype_size(sampler->dtype),
               sp_min(count - done, BATCH));
}

const SpRandomKernels SP_FOR_ISA(sp_random_kernels) = {block, draw};
