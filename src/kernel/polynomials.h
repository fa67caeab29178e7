/* The f32 functions, on whole vectors, each within 4 units in the last place over its whole range.
 *
 * They are written here because results must have the same bits everywhere, with or without a library,
 * and SLEEF's repeatable functions take twice as long. They use only operations that IEEE 754 defines
 * exactly, and no lane affects another. tools/fit-polynomials prints the coefficients. */
#ifndef SP_KERNEL_POLYNOMIALS_H
#define SP_KERNEL_POLYNOMIALS_H

#include "kernel/simd.h"

#include <float.h>

/* A constant that ends in _LOW is what rounding to f32 took from its namesake. */
#define SP_LOG2_E 1.442695F
#define SP_LOG2_E_LOW 1.925963e-08F

/* Adding this rounds a small number to an integer, and leaves that integer in the sum's low bits. */
#define SP_ROUNDER 0x1.8p23F

SP_SPECIALISED SpFloats sp_horner(SpFloats x, const float *coefficients, int count) {
  SpFloats sum = sp_splat(coefficients[0]);
  _Pragma("GCC unroll 16") for (int i = 1; i < count; i++) sum = sp_fma(sum, x, sp_splat(coefficients[i]));
  return sum;
}

/* The coefficients start with that of the highest power. */
#define SP_POLYNOMIAL(x, ...)                                                                                \
  sp_horner(x, (const float[]){__VA_ARGS__}, (int)(sizeof((const float[]){__VA_ARGS__}) / sizeof(float)))

/* Exponentials */

/* An exponent of 2, as an integer from -254 to 254 and a fraction from -1/2 to 1/2. */
typedef struct {
  SpFloats rounded; /* the integer plus SP_ROUNDER */
  SpFloats fraction;
} SpExponent;

/* Splits a * b, without rounding that product first. */
SP_SPECIALISED SpExponent sp_split_product(SpFloats a, SpFloats b) {
  SpFloats rounded = sp_fma(a, b, sp_splat(SP_ROUNDER));
  return (SpExponent){rounded, sp_fma(a, b, SP_ROUNDER - rounded)};
}

/* Splits a * (b + low), where `low` is tiny beside b. */
SP_SPECIALISED SpExponent sp_split_long_product(SpFloats a, SpFloats b, SpFloats low) {
  SpExponent e = sp_split_product(a, b);
  return (SpExponent){e.rounded, sp_fma(a, low, e.fraction)};
}

/* The exponent for e^x, with x at most 176. Below -176 it gives an exact 0, without a slow underflow. */
SP_SPECIALISED SpExponent sp_split_natural(SpFloats x) {
  return sp_split_long_product(sp_greater(sp_splat(-176), x), sp_splat(SP_LOG2_E), sp_splat(SP_LOG2_E_LOW));
}

/* (2^fraction - 1) / fraction */
SP_SPECIALISED SpFloats sp_fraction_slope(SpExponent e) {
  return SP_POLYNOMIAL(e.fraction, 0.00015384651F, 0.0013387452F, 0.009618306F, 0.055503674F, 0.24022649F,
                       0.6931472F);
}

/* 2^fraction */
SP_SPECIALISED SpFloats sp_fraction_power(SpExponent e) {
  return sp_fma(sp_fraction_slope(e), e.fraction, sp_splat(1));
}

/* x * 2^integer, with one rounding. */
SP_SPECIALISED SpFloats sp_scale(SpFloats x, SpExponent e) {
#if SP_VECTOR_BYTES == 64
  return _mm512_scalef_ps(x, e.rounded - SP_ROUNDER);
#else
  /* In two steps, since 2^integer itself may be out of range. */
  SpWords both = (SpWords)(e.rounded + 254), half = both >> 1; /* 127 is the bias of each */
  return x * (SpFloats)(half << 23) * (SpFloats)((both - half) << 23);
#endif
}

/* 2^e - 1, for an integer part from -126 to 127. */
SP_SPECIALISED SpFloats sp_power_less_one(SpExponent e) {
  SpFloats power = (SpFloats)(((SpWords)e.rounded + 127) << 23);
  return sp_fma(power * e.fraction, sp_fraction_slope(e), power - 1);
}

SP_SPECIALISED SpFloats sp_exp(SpFloats x) {
  SpExponent e = sp_split_natural(sp_lesser(sp_splat(89), x));
  return sp_scale(sp_fraction_power(e), e);
}

SP_SPECIALISED SpFloats sp_expm1(SpFloats x) {
  SpExponent e = sp_split_natural(sp_greater(sp_splat(-20), sp_lesser(sp_splat(89), x)));
  SpInts large = x > 80; /* the 1 is lost there, and 2^integer may overflow */
  e.rounded += (SpFloats)(large & (SpInts)sp_splat(-1));
  SpFloats y = sp_power_less_one(e);
  return sp_select(sp_abs(x) < 0x1p-24F, x, sp_select(large, y + y, y));
}

SP_SPECIALISED SpFloats sp_tanh(SpFloats x) {
  SpFloats a = sp_lesser(sp_splat(10), sp_abs(x));
  SpFloats t = sp_power_less_one(sp_split_product(a, sp_splat(-2 * SP_LOG2_E)));
  return sp_copysign(t / (t + 2), x);
}

/* As 1 - erfc, since the logarithm of erfc is nearly a polynomial. */
SP_SPECIALISED SpFloats sp_erf(SpFloats x) {
  SpFloats a = sp_lesser(sp_splat(4), sp_abs(x));
  SpFloats slope = SP_POLYNOMIAL(a, 1.3429592e-05F, -0.00016950414F, 0.0009093008F, -0.0023939116F,
                                 0.00021737601F, 0.027640268F, -0.14827919F, -0.91844743F, -1.627907F);
  return sp_copysign(sp_power_less_one(sp_split_product(a, slope)), x);
}

/* Logarithms */

/* log(x) + nudge, where `nudge` is tiny beside 1. */
SP_SPECIALISED SpFloats sp_log_plus(SpFloats x, SpFloats nudge) {
  const uint32_t sqrt_half = 0x3F3504F3, exponent_bits = 0xFF800000;
  SpInts denormal = x < FLT_MIN;
  SpWords bits = (SpWords)sp_select(denormal, x * 0x1p23F, x), exponent = (bits - sqrt_half) & exponent_bits;
  SpFloats n = __builtin_convertvector(((SpInts)exponent >> 23) - (denormal & 23), SpFloats);
  SpFloats f = (SpFloats)(bits - exponent) - 1; /* x = 2^n * (1 + f) */
  SpFloats curve = SP_POLYNOMIAL(f, 0.08737681F, -0.14307174F, 0.149165F, -0.16570395F, 0.19962235F,
                                 -0.25001773F, 0.33333945F, -0.4999999F);
  SpFloats y = sp_fma(n, sp_splat(0.6931472F), sp_fma(f * f, curve, f + nudge));
  y = sp_select(x > 0, y, sp_select(x == 0, sp_splat(-INFINITY), sp_splat(NAN)));
  return sp_select(x == INFINITY, x, y);
}

SP_SPECIALISED SpFloats sp_log(SpFloats x) { return sp_log_plus(x, sp_splat(-0.0F)); }

SP_SPECIALISED SpFloats sp_log1p(SpFloats x) {
  SpFloats sum = 1 + x, lost = x - (sum - 1);
  return sp_select(x == 0, x, sp_log_plus(sum, lost / sum));
}

/* Activations. Each works from -|x|, so that nothing overflows, and a tiny result keeps its digits. */

/* x / (1 + 2^e) for x above 0, and otherwise x * 2^e / (1 + 2^e). */
SP_SPECIALISED SpFloats sp_gate(SpFloats x, SpExponent e) {
  SpFloats power = sp_fraction_power(e);
  return sp_select(x > 0, x, sp_scale(sp_greater(sp_splat(-176), x) * power, e)) / (1 + sp_scale(power, e));
}

SP_SPECIALISED SpFloats sp_sigmoid(SpFloats x) {
  SpExponent e = sp_split_natural(-sp_abs(x));
  SpFloats power = sp_scale(sp_fraction_power(e), e);
  return sp_select(x > 0, sp_splat(1), power) / (1 + power);
}

SP_SPECIALISED SpFloats sp_silu(SpFloats x) { return sp_gate(x, sp_split_natural(-sp_abs(x))); }

SP_SPECIALISED SpFloats sp_softplus(SpFloats x) {
  return sp_greater(sp_splat(0), x) + sp_log1p(sp_exp(-sp_abs(x)));
}

/* max(x, 0) - a * Phi(-a) for a = |x|, where Phi(-a) is exp(-a^2 / 2) times a slowly falling factor. */
SP_SPECIALISED SpFloats sp_gelu(SpFloats x) {
  SpFloats a = sp_lesser(sp_splat(15.6F), sp_abs(x)), u = a / (a + 3);
  SpFloats factor =
      u * SP_POLYNOMIAL(u - 0.375F, 0.025838587F, -0.08203956F, -0.05348229F, 0.143843F, 0.13982823F,
                        -0.28358087F, -0.263152F, 1.0421246F, -1.2648401F, 0.8714839F);
  SpFloats k = sp_splat(-SP_LOG2_E / 2), slope = a * k;
  SpFloats low = sp_fma(a, sp_splat(-SP_LOG2_E_LOW / 2), sp_fma(a, k, -slope));
  SpExponent e = sp_split_long_product(a, slope, low);
  SpFloats tail = sp_scale(sp_fma(factor * e.fraction, sp_fraction_slope(e), factor), e);
  return sp_greater(sp_splat(-0.0F), x) - tail;
}

/* x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)). The exponent, a * (c + k * a^2), reaches -200, so
 * its rounding errors are carried along. c is short, which makes c - slope exact. */
SP_SPECIALISED SpFloats sp_gelu_tanh(SpFloats x) {
  SpFloats c = sp_splat(-2.30224609375F), c_low = sp_splat(3.7895607e-05F);
  SpFloats k = sp_splat(-0.10294324F), k_low = sp_splat(2.0161985e-09F);
  SpFloats a = sp_lesser(sp_splat(12), sp_abs(x)), square = a * a, slope = sp_fma(square, k, c);
  SpFloats low =
      sp_fma(square, k, c - slope) + sp_fma(sp_fma(a, a, -square), k, sp_fma(square, k_low, c_low));
  return sp_gate(x, sp_split_long_product(a, slope, low));
}

/* Angles */

/* The 32 bits of 1 / pi that end `place` bits after the point. */
static inline uint64_t sp_inverse_pi_bits(int place) {
  static const uint32_t words[] = {0,          0x517CC1B7, 0x27220A94, 0xFE13ABE8,
                                   0xFA9A6EE0, 0x6DB14ACC, 0x9E21C820, 0xFF28B1D5};
  return (uint32_t)(((uint64_t)words[place / 32] << 32 | words[place / 32 + 1]) >> (32 - place % 32));
}

/* Payne and Hanek's reduction of a finite float from 2^18 up, given by its bits: the angle within pi / 2
 * of 0 whose sine is that float's sine, or cosine. */
static inline float sp_reduce_huge_angle(uint32_t bits, bool cosine) {
  uint64_t mantissa = (bits & 0x7FFFFF) | 0x800000, quarter_turn = UINT64_C(1) << 62;
  int place = (int)(bits >> 23) - 150 + 95;
  uint64_t turns = (mantissa * sp_inverse_pi_bits(place - 64) << 32) + /* whole turns wrap away */
                   mantissa * sp_inverse_pi_bits(place - 32) + (mantissa * sp_inverse_pi_bits(place) >> 32) +
                   (cosine ? quarter_turn : 0);
  float angle = (float)((double)(int64_t)(turns << 1) * (3.141592653589793 * 0x1p-64));
  return (turns + quarter_turn) >> 63 ? -angle : angle;
}

SP_SPECIALISED SpFloats sp_sine_of_magnitude(SpFloats a, bool cosine) {
  SpFloats inverse_pi = sp_splat(0.31830987F);
  SpFloats rounded = cosine ? sp_fma(a, inverse_pi, sp_splat(0.5F)) + SP_ROUNDER
                            : sp_fma(a, inverse_pi, sp_splat(SP_ROUNDER));
  SpFloats half_turns = rounded - SP_ROUNDER - (cosine ? 0.5F : 0);
  SpFloats r = sp_fma(half_turns, sp_splat(-3.1415927F), a);
  r = sp_fma(half_turns, sp_splat(8.742278e-08F), r);
  r = sp_fma(half_turns, sp_splat(3.430249e-15F), r);
  r = (SpFloats)((SpWords)r ^ (SpWords)rounded << 31);
  if (__builtin_expect(sp_any(a >= 0x1p18F), 0))
    for (int i = 0; i < SP_LANES; i++)
      if (a[i] >= 0x1p18F && a[i] < INFINITY) r[i] = sp_reduce_huge_angle(((SpWords)a)[i], cosine);
  SpFloats square = r * r;
  SpFloats y = sp_fma(r * square,
                      SP_POLYNOMIAL(square, 2.5994661e-06F, -0.00019806842F, 0.00833303F, -0.16666658F), r);
  return sp_greater(sp_splat(-1), sp_lesser(sp_splat(1), y));
}

SP_SPECIALISED SpFloats sp_sin(SpFloats x) {
  return (SpFloats)((SpWords)sp_sine_of_magnitude(sp_abs(x), false) ^ ((SpWords)x & SP_SIGN_BIT));
}

SP_SPECIALISED SpFloats sp_cos(SpFloats x) { return sp_sine_of_magnitude(sp_abs(x), true); }

/* Works out the angle in the first octant, and mirrors that into place. */
SP_SPECIALISED SpFloats sp_atan2(SpFloats y, SpFloats x) {
  SpFloats rise = sp_abs(y), run = sp_abs(x);
  SpInts steep = rise > run;
  SpFloats t = sp_select(steep, run, rise) / sp_select(steep, rise, run);
  t = sp_select(rise == run, sp_select(run == 0, run, sp_splat(1)), t); /* two zeros or two infinities */
  SpFloats square = t * t;
  SpFloats curve = SP_POLYNOMIAL(square, 0.0029203598F, -0.01636652F, 0.043209426F, -0.075519934F,
                                 0.10665893F, -0.14211024F, 0.19993769F, -0.33333153F);
  SpFloats angle = sp_fma(t * square, curve, t);
  angle = sp_select(steep, 1.5707964F - angle, angle);
  return sp_copysign(sp_select((SpInts)x < 0, 3.1415927F - angle, angle), y);
}

#endif
