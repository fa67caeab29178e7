#include "kernel/convert.h"
#include "base/checked.h"
#include "base/minifloat.h"
#include "kernel/simd.h"

#define DEFINE_CONVERSION(name, From, To, expression)                                                        \
  SP_LOOP(name) {                                                                                            \
    SP_SIMD                                                                                                  \
    for (int64_t i = 0; i < n; i++) {                                                                        \
      From x = ((const From *)as)[i];                                                                        \
      ((To *)out)[i] = (To)(expression);                                                                     \
    }                                                                                                        \
  }

/* The floats narrower than f32 convert only to and from it. */

#ifdef __F16C__
#if SP_VECTOR_BYTES == 64
typedef __m256i Halves;
#else
typedef __m128i Halves;
#endif

SP_LOOP(narrow_f16) {
  int64_t i = 0;
  for (; i + SP_LANES <= n; i += SP_LANES) {
    Halves halves = SP_X86(cvtps_ph)(sp_load_floats((const float *)as + i), _MM_FROUND_TO_NEAREST_INT);
    memcpy((uint16_t *)out + i, &halves, sizeof halves);
  }
  for (; i < n; i++) ((uint16_t *)out)[i] = _cvtss_sh(((const float *)as)[i], _MM_FROUND_TO_NEAREST_INT);
}

SP_LOOP(widen_f16) {
  int64_t i = 0;
  for (; i + SP_LANES <= n; i += SP_LANES) {
    Halves halves;
    memcpy(&halves, (const uint16_t *)as + i, sizeof halves);
    sp_store_floats((float *)out + i, SP_X86(cvtph_ps)(halves));
  }
  for (; i < n; i++) ((float *)out)[i] = _cvtsh_ss(((const uint16_t *)as)[i]);
}
#else
DEFINE_CONVERSION(narrow_f16, float, uint16_t, sp_to_f16(x))
DEFINE_CONVERSION(widen_f16, uint16_t, float, sp_from_f16(x))
#endif

DEFINE_CONVERSION(narrow_bf16, float, uint16_t, sp_to_bf16(x))
DEFINE_CONVERSION(widen_bf16, uint16_t, float, sp_from_bf16(x))
DEFINE_CONVERSION(narrow_e4m3, float, uint8_t, sp_to_e4m3(x))
DEFINE_CONVERSION(widen_e4m3, uint8_t, float, sp_from_e4m3(x))
DEFINE_CONVERSION(narrow_e5m2, float, uint8_t, sp_to_e5m2(x))
DEFINE_CONVERSION(widen_e5m2, uint8_t, float, sp_from_e5m2(x))
DEFINE_CONVERSION(round_to_bf16, float, uint32_t, sp_bf16_rounded(x))

/* Floats to integers. `Wide` is a type that the processor converts to, and that holds all of `Type`. Only
 * values within range are converted, and bit masks put the ends in, since branches would not vectorise. */
#define DEFINE_SATURATION(name, Real, Type, Wide, min, max)                                                  \
  static inline Type name##_of_##Real(Real x) {                                                              \
    bool low = x <= (Real)(min), high = x >= (Real)(max), inside = (x > (Real)(min)) & (x < (Real)(max));    \
    return (Type)((Wide)(inside ? x : 0) | (low ? (Wide)(min) : 0) | (high ? (Wide)(max) : 0));              \
  }
#define DEFINE_SATURATIONS(name, ...)                                                                        \
  DEFINE_SATURATION(name, float, __VA_ARGS__) DEFINE_SATURATION(name, double, __VA_ARGS__)

DEFINE_SATURATIONS(i64, int64_t, int64_t, INT64_MIN, INT64_MAX)
DEFINE_SATURATIONS(i32, int32_t, int32_t, INT32_MIN, INT32_MAX)
DEFINE_SATURATIONS(i16, int16_t, int32_t, INT16_MIN, INT16_MAX)
DEFINE_SATURATIONS(i8, int8_t, int32_t, INT8_MIN, INT8_MAX)
DEFINE_SATURATIONS(u64, uint64_t, uint64_t, 0, UINT64_MAX)
DEFINE_SATURATIONS(u32, uint32_t, uint32_t, 0, UINT32_MAX)
DEFINE_SATURATIONS(u16, uint16_t, int32_t, 0, UINT16_MAX)
DEFINE_SATURATIONS(u8, uint8_t, int32_t, 0, UINT8_MAX)

#define BLOCK 256

static void by_way_of_f32(char *out, const char *in, int64_t n, SpLoop first, int64_t in_size, SpLoop second,
                          int64_t out_size) {
  _Alignas(SP_CACHE_LINE) float block[BLOCK];
  for (int64_t at = 0; at < n; at += BLOCK) {
    first(block, in + at * in_size, NULL, NULL, sp_min(BLOCK, n - at));
    second(out + at * out_size, block, NULL, NULL, sp_min(BLOCK, n - at));
  }
}

#define SOURCE f32
#define STORED float
#define IS_F32
#include "kernel/convert_from.inc"

#define SOURCE f64
#define STORED double
#include "kernel/convert_from.inc"

#define SOURCE f16
#define STORED uint16_t
#define WIDEN widen_f16
#include "kernel/convert_from.inc"

#define SOURCE bf16
#define STORED uint16_t
#define WIDEN widen_bf16
#include "kernel/convert_from.inc"

#define SOURCE e4m3
#define STORED uint8_t
#define WIDEN widen_e4m3
#include "kernel/convert_from.inc"

#define SOURCE e5m2
#define STORED uint8_t
#define WIDEN widen_e5m2
#include "kernel/convert_from.inc"

#define SOURCE boolean
#define STORED uint8_t
#define READ(x) ((x) != 0)
#include "kernel/convert_from.inc"

#define SOURCE i64
#define STORED int64_t
#include "kernel/convert_from.inc"

#define SOURCE i32
#define STORED int32_t
#include "kernel/convert_from.inc"

#define SOURCE i16
#define STORED int16_t
#include "kernel/convert_from.inc"

#define SOURCE i8
#define STORED int8_t
#include "kernel/convert_from.inc"

#define SOURCE u64
#define STORED uint64_t
#include "kernel/convert_from.inc"

#define SOURCE u32
#define STORED uint32_t
#include "kernel/convert_from.inc"

#define SOURCE u16
#define STORED uint16_t
#include "kernel/convert_from.inc"

#define SOURCE u8
#define STORED uint8_t
#include "kernel/convert_from.inc"

const SpConvertKernels SP_FOR_ISA(sp_convert_kernels) = {
    .from =
        {
            [SP_F64] = from_f64,
            [SP_F32] = from_f32,
            [SP_F16] = from_f16,
            [SP_BF16] = from_bf16,
            [SP_F8_E4M3] = from_e4m3,
            [SP_F8_E5M2] = from_e5m2,
            [SP_BOOL] = from_boolean,
            [SP_I64] = from_i64,
            [SP_I32] = from_i32,
            [SP_I16] = from_i16,
            [SP_I8] = from_i8,
            [SP_U64] = from_u64,
            [SP_U32] = from_u32,
            [SP_U16] = from_u16,
            [SP_U8] = from_u8,
        },
    .round_to_bf16 = round_to_bf16,
};
