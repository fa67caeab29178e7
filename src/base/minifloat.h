/* Floats narrower than f32. Narrowing rounds to nearest even, and keeps a NaN a NaN.
 * There are no branches, so that loops over these vectorise. */
#ifndef SP_BASE_MINIFLOAT_H
#define SP_BASE_MINIFLOAT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t sp_bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float sp_float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* The f32 bits of the nearest bf16. */
static inline uint32_t sp_bf16_rounded(float value) {
  uint32_t bits = sp_bits_of(value);
  return (value != value ? 0x7FC00000 : bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000;
}

static inline float sp_from_bf16(uint16_t bits) { return sp_float_of((uint32_t)bits << 16); }
static inline uint16_t sp_to_bf16(float value) { return (uint16_t)(sp_bf16_rounded(value) >> 16); }

typedef struct {
  int exponent_bits, mantissa_bits;
  uint32_t overflow; /* the first code past the finite ones: infinity, or NaN in a format that has none */
  uint32_t nan;
} SpMinifloat;

#define SP_F16_FORMAT ((SpMinifloat){5, 10, 0x7C00, 0x7E00})
#define SP_E5M2_FORMAT ((SpMinifloat){5, 2, 0x7C, 0x7F})
#define SP_E4M3_FORMAT ((SpMinifloat){4, 3, 0x7F, 0x7F})

/* What to add to the format's exponent field to get f32's. */
static inline uint32_t sp_rebias(SpMinifloat format) { return 128 - (1U << (format.exponent_bits - 1)); }

static inline float sp_widen(SpMinifloat format, uint32_t code) {
  int width = format.exponent_bits + format.mantissa_bits;
  uint32_t magnitude = code & ((1U << width) - 1), shifted = magnitude << (23 - format.mantissa_bits);
  uint32_t normal = shifted + (sp_rebias(format) << 23), min_normal = (sp_rebias(format) + 1) << 23;
  uint32_t denormal = sp_bits_of(sp_float_of(shifted + min_normal) - sp_float_of(min_normal));
  uint32_t bits = magnitude >> format.mantissa_bits ? normal : denormal;
  bits = magnitude >= format.overflow ? 0x7FC00000 : bits;
  bits = magnitude == format.overflow && format.overflow != format.nan ? 0x7F800000 : bits;
  return sp_float_of(bits | code >> width << 31);
}

static inline uint32_t sp_narrow_float(SpMinifloat format, float value) {
  int dropped = 23 - format.mantissa_bits;
  uint32_t magnitude = sp_bits_of(value) & 0x7FFFFFFF, min_normal = (sp_rebias(format) + 1) << 23;
  uint32_t half_step = (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
  uint32_t normal = (magnitude - (sp_rebias(format) << 23) + half_step) >> dropped;
  /* Adding a number whose last place is the format's least step lets the processor round. */
  uint32_t aligner = min_normal + ((uint32_t)dropped << 23);
  uint32_t denormal = sp_bits_of(sp_float_of(magnitude) + sp_float_of(aligner)) - aligner;
  uint32_t code = magnitude < min_normal ? denormal : normal;
  code = code > format.overflow ? format.overflow : code;
  code = magnitude > 0x7F800000 ? format.nan : code;
  return code | sp_bits_of(value) >> 31 << (format.exponent_bits + format.mantissa_bits);
}

static inline float sp_from_f16(uint16_t bits) { return sp_widen(SP_F16_FORMAT, bits); }
static inline float sp_from_e4m3(uint8_t bits) { return sp_widen(SP_E4M3_FORMAT, bits); }
static inline float sp_from_e5m2(uint8_t bits) { return sp_widen(SP_E5M2_FORMAT, bits); }
static inline uint16_t sp_to_f16(float value) { return (uint16_t)sp_narrow_float(SP_F16_FORMAT, value); }
static inline uint8_t sp_to_e4m3(float value) { return (uint8_t)sp_narrow_float(SP_E4M3_FORMAT, value); }
static inline uint8_t sp_to_e5m2(float value) { return (uint8_t)sp_narrow_float(SP_E5M2_FORMAT, value); }

#endif
