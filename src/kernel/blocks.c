/* Each product and sum below is rounded to f32 in the order that the `gguf` package uses, so that the two
 * agree bit for bit. The comment before each function gives the fields of a block, with their bytes. */
#include "kernel/blocks.h"
#include "base/minifloat.h"

#include <math.h>

#define SHORT 32 /* values in a block */
#define LONG 256 /* values in a block of the K types, whose groups of 16 or 32 have scales of their own */

enum { Q4_0_SIZE = 18, Q4_1_SIZE = 20, Q5_0_SIZE = 22, Q5_1_SIZE = 24, Q8_0_SIZE = 34 };
enum { Q2_K_SIZE = 84, Q3_K_SIZE = 110, Q4_K_SIZE = 144, Q5_K_SIZE = 176, Q6_K_SIZE = 210 };

static inline float load_f16(const uint8_t *bytes) {
  return sp_from_f16((uint16_t)(bytes[0] | bytes[1] << 8));
}

/* scale 2, [minimum 2,] [fifth bits 4,] nibbles 16. The low nibbles are the first half of the values.
 * Without a minimum, the integers are centred on zero. */
SP_SPECIALISED void dequantize_nibbles(float *restrict out, const uint8_t *restrict block, int64_t count,
                                       bool has_minimum, bool five_bits) {
  int size = Q4_0_SIZE + 2 * has_minimum + 4 * five_bits, centre = five_bits ? 16 : 8;
  for (; count > 0; count--, block += size, out += SHORT) {
    const uint8_t *nibbles = block + size - SHORT / 2;
    float scale = load_f16(block), minimum = has_minimum ? load_f16(block + 2) : 0;
    uint32_t fifth_bits = 0;
    if (five_bits) memcpy(&fifth_bits, nibbles - 4, 4);
    for (int half = 0; half < 2; half++) {
      SP_SIMD
      for (int i = 0; i < SHORT / 2; i++) {
        int q = (nibbles[i] >> 4 * half & 15) | (int)(fifth_bits >> (16 * half + i) & 1) << 4;
        out[16 * half + i] = has_minimum ? scale * (float)q + minimum : scale * (float)(q - centre);
      }
    }
  }
}

static void dequantize_q4_0(float *out, const uint8_t *blocks, int64_t count) {
  dequantize_nibbles(out, blocks, count, false, false);
}

static void dequantize_q4_1(float *out, const uint8_t *blocks, int64_t count) {
  dequantize_nibbles(out, blocks, count, true, false);
}

static void dequantize_q5_0(float *out, const uint8_t *blocks, int64_t count) {
  dequantize_nibbles(out, blocks, count, false, true);
}

static void dequantize_q5_1(float *out, const uint8_t *blocks, int64_t count) {
  dequantize_nibbles(out, blocks, count, true, true);
}

/* scale 2, signed bytes 32. */
static void dequantize_q8_0(float *restrict out, const uint8_t *restrict block, int64_t count) {
  for (; count > 0; count--, block += Q8_0_SIZE, out += SHORT) {
    float scale = load_f16(block);
    SP_SIMD
    for (int i = 0; i < SHORT; i++) out[i] = scale * (float)(int8_t)block[2 + i];
  }
}

/* Value i of a group of 16, from 64 bytes of 2-bit fields. Each 32 bytes hold four runs of 32 values. */
static inline int two_bits(const uint8_t *fields, int group, int i) {
  return fields[group / 8 * 32 + group % 2 * 16 + i] >> group / 2 % 4 * 2 & 3;
}

/* A nibble each for the scale and minimum of a group 16, 2-bit fields 64, scale 2, scale of minima 2. */
static void dequantize_q2_k(float *restrict out, const uint8_t *restrict block, int64_t count) {
  for (; count > 0; count--, block += Q2_K_SIZE) {
    float scale = load_f16(block + 80), minimum_scale = load_f16(block + 82);
    for (int group = 0; group < LONG / 16; group++, out += 16) {
      float step = scale * (float)(block[group] & 15), minimum = minimum_scale * (float)(block[group] >> 4);
      SP_SIMD
      for (int i = 0; i < 16; i++) out[i] = step * (float)two_bits(block + 16, group, i) - minimum;
    }
  }
}

/* Third bits 32, 2-bit fields 64, the groups' 6-bit scales as nibbles 8 and top bits 4, scale 2. */
static void dequantize_q3_k(float *restrict out, const uint8_t *restrict block, int64_t count) {
  for (; count > 0; count--, block += Q3_K_SIZE) {
    float scale = load_f16(block + 108);
    for (int group = 0; group < LONG / 16; group++, out += 16) {
      int low = block[96 + group % 8] >> group / 8 * 4 & 15,
          high = block[104 + group % 4] >> group / 4 * 2 & 3;
      float step = scale * (float)((low | high << 4) - 32);
      SP_SIMD
      for (int i = 0; i < 16; i++) {
        int third_bit = block[group % 2 * 16 + i] >> group / 2 & 1;
        out[i] = step * (float)((two_bits(block + 32, group, i) | third_bit << 2) - 4);
      }
    }
  }
}

/* A group's scale (0) or minimum (1). Those of the first four groups are the low bits of a byte each; the
 * others are a nibble, and the two bits that such a byte has left. */
static inline float six_bits(const uint8_t *packed, int group, int which) {
  int byte = packed[4 * which + group % 4];
  return (float)(group < 4 ? byte & 63 : (packed[4 + group] >> 4 * which & 15) | byte >> 6 << 4);
}

/* scale 2, scale of minima 2, the groups' 6-bit scales and minima 12, [fifth bits 32,] nibbles 128. */
SP_SPECIALISED void dequantize_long_nibbles(float *restrict out, const uint8_t *restrict block, int64_t count,
                                            bool five_bits) {
  int size = five_bits ? Q5_K_SIZE : Q4_K_SIZE;
  for (; count > 0; count--, block += size) {
    float scale = load_f16(block), minimum_scale = load_f16(block + 2);
    for (int group = 0; group < LONG / 32; group++, out += 32) {
      const uint8_t *nibbles = block + size - LONG / 2 + group / 2 * 32;
      float step = scale * six_bits(block + 4, group, 0),
            minimum = minimum_scale * six_bits(block + 4, group, 1);
      SP_SIMD
      for (int i = 0; i < 32; i++) {
        int fifth_bit = five_bits ? block[16 + i] >> group & 1 : 0;
        out[i] = step * (float)((nibbles[i] >> group % 2 * 4 & 15) | fifth_bit << 4) - minimum;
      }
    }
  }
}

static void dequantize_q4_k(float *out, const uint8_t *blocks, int64_t count) {
  dequantize_long_nibbles(out, blocks, count, false);
}

static void dequantize_q5_k(float *out, const uint8_t *blocks, int64_t count) {
  dequantize_long_nibbles(out, blocks, count, true);
}

/* Nibbles 128, top 2-bit fields 64, the groups' signed scales 16, scale 2. */
static void dequantize_q6_k(float *restrict out, const uint8_t *restrict block, int64_t count) {
  for (; count > 0; count--, block += Q6_K_SIZE) {
    float scale = load_f16(block + 208);
    for (int group = 0; group < LONG / 16; group++, out += 16) {
      const uint8_t *nibbles = block + group / 8 * 64 + group % 4 * 16;
      float step = scale * (float)(int8_t)block[192 + group];
      SP_SIMD
      for (int i = 0; i < 16; i++) {
        int low = nibbles[i] >> group / 4 % 2 * 4 & 15;
        out[i] = step * (float)((low | two_bits(block + 128, group, i) << 4) - 32);
      }
    }
  }
}

/* Quantizing takes a batch of blocks in three passes, so that the divisions are vectorised across blocks. */
#define BATCH 32
#define SIGN 0x80000000U

/* By comparing bits, in which a NaN is larger than any number, and so is never passed over. */
static inline uint32_t max_magnitude(const float *values) {
  uint32_t max = 0;
#pragma omp simd reduction(max : max)
  for (int i = 0; i < SHORT; i++) {
    uint32_t bits = sp_bits_of(values[i]) & ~SIGN;
    max = bits > max ? bits : max;
  }
  return max;
}

/* The first value of the largest magnitude, with its sign. */
static inline float extreme(const float *values) {
  uint32_t max = max_magnitude(values), first = SHORT;
#pragma omp simd reduction(min : first)
  for (uint32_t i = 0; i < SHORT; i++) {
    uint32_t place = (sp_bits_of(values[i]) & ~SIGN) == max ? i : SHORT;
    first = place < first ? place : first;
  }
  return values[first];
}

static inline void round_to_bytes(uint8_t *restrict out, const float *restrict values, float inverse) {
  SP_SIMD
  for (int i = 0; i < SHORT; i++) {
    float x = values[i] * inverse;
    out[i] = (uint8_t)(int)(x + copysignf(0x1.fffffep-2F, x)); /* halves go away from zero */
  }
}

static inline void round_to_nibbles(uint8_t *restrict out, const float *restrict values, float inverse) {
  SP_SIMD
  for (int i = 0; i < SHORT / 2; i++) {
    int low = (int)(values[i] * inverse + 8.5F), high = (int)(values[SHORT / 2 + i] * inverse + 8.5F);
    out[i] = (uint8_t)((low < 15 ? low : 15) | (high < 15 ? high : 15) << 4);
  }
}

/* Q8_0 maps the largest magnitude to 127, and Q4_0 the extreme value to -8. */
SP_SPECIALISED bool quantize(uint8_t *block, const float *values, int64_t count, bool four_bits) {
  for (; count > 0; count -= BATCH) {
    int batch = count < BATCH ? (int)count : BATCH;
    float peaks[BATCH], inverses[BATCH];
    uint16_t scales[BATCH];
    for (int b = 0; b < batch; b++)
      peaks[b] = four_bits ? extreme(values + b * SHORT) : sp_float_of(max_magnitude(values + b * SHORT));

    int overflowed = 0;
#pragma omp simd reduction(| : overflowed)
    for (int b = 0; b < batch; b++) {
      float scale = peaks[b] / (four_bits ? -8.0F : 127.0F), inverse = 1 / scale;
      inverses[b] = fabsf(inverse) < INFINITY ? inverse : 0;
      scales[b] = sp_to_f16(scale);
      overflowed |= (scales[b] & 0x7C00) == 0x7C00;
    }
    if (overflowed) return false;

    for (int b = 0; b < batch; b++, values += SHORT, block += four_bits ? Q4_0_SIZE : Q8_0_SIZE) {
      memcpy(block, &scales[b], 2);
      if (four_bits)
        round_to_nibbles(block + 2, values, inverses[b]);
      else
        round_to_bytes(block + 2, values, inverses[b]);
    }
  }
  return true;
}

static bool quantize_q4_0(uint8_t *blocks, const float *values, int64_t count) {
  return quantize(blocks, values, count, true);
}

static bool quantize_q8_0(uint8_t *blocks, const float *values, int64_t count) {
  return quantize(blocks, values, count, false);
}

const SpBlockKernels SP_FOR_ISA(sp_block_kernels) = {{
    [SP_Q4_0] = {"Q4_0", SHORT, Q4_0_SIZE, dequantize_q4_0, quantize_q4_0},
    [SP_Q4_1] = {"Q4_1", SHORT, Q4_1_SIZE, dequantize_q4_1, NULL},
    [SP_Q5_0] = {"Q5_0", SHORT, Q5_0_SIZE, dequantize_q5_0, NULL},
    [SP_Q5_1] = {"Q5_1", SHORT, Q5_1_SIZE, dequantize_q5_1, NULL},
    [SP_Q8_0] = {"Q8_0", SHORT, Q8_0_SIZE, dequantize_q8_0, quantize_q8_0},
    [SP_Q2_K] = {"Q2_K", LONG, Q2_K_SIZE, dequantize_q2_k, NULL},
    [SP_Q3_K] = {"Q3_K", LONG, Q3_K_SIZE, dequantize_q3_k, NULL},
    [SP_Q4_K] = {"Q4_K", LONG, Q4_K_SIZE, dequantize_q4_k, NULL},
    [SP_Q5_K] = {"Q5_K", LONG, Q5_K_SIZE, dequantize_q5_k, NULL},
    [SP_Q6_K] = {"Q6_K", LONG, Q6_K_SIZE, dequantize_q6_k, NULL},
}};
