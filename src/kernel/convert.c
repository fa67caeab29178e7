#include "kernel/convert.h"
#include "base/checked.h"
#include "kernel/halves.h"

#define DEFINE_CONVERSION(name, From, To, expression)                                                        \
  SP_LOOP(name) {                                                                                            \
    SP_SIMD                                                                                                  \
    for (int64_t i = 0; i < n; i++) {                                                                        \
      From x = ((const From *)as)[i];                                                                        \
      ((To *)out)[i] = (To)(expression);                                                                     \
    }                                                                                                        \
  }

/* The floats narrower than f32 convert by way of it. */

SP_LOOP(narrow_f16) {
  int64_t i = 0;
  for (; i + SP_LANES <= n; i += SP_LANES) {
    SpHalves halves = sp_narrow_f16(sp_load_floats((const float *)as + i));
    memcpy((uint16_t *)out + i, &halves, sizeof halves);
  }
  for (; i < n; i++) ((uint16_t *)out)[i] = sp_narrow_f16(sp_splat(((const float *)as)[i]))[0];
}

SP_LOOP(widen_f16) {
  int64_t i = 0;
  for (; i + SP_LANES <= n; i += SP_LANES)
    sp_store_floats((float *)out + i, sp_widen_f16(sp_load_halves((const uint16_t *)as + i)));
  for (; i < n; i++) ((float *)out)[i] = sp_widen_f16((SpHalves){((const uint16_t *)as)[i]})[0];
}

DEFINE_CONVERSION(widen_bf16, uint16_t, float, sp_from_bf16(x))
DEFINE_CONVERSION(narrow_e4m3, float, uint8_t, sp_to_e4m3(x))
DEFINE_CONVERSION(widen_e4m3, uint8_t, float, sp_from_e4m3(x))
DEFINE_CONVERSION(narrow_e5m2, float, uint8_t, sp_to_e5m2(x))
DEFINE_CONVERSION(widen_e5m2, uint8_t, float, sp_from_e5m2(x))
DEFINE_CONVERSION(round_to_bf16, float, uint32_t, sp_bf16_rounded(x))

/* Floats go to an integer type by groups of this many, if both they and i32 hold its ends: clamped, and then
 * narrowed. The compiler does badly at both in one loop. */
#define GROUP 64

SP_SPECIALISED void clamp_floats(int32_t *out, const float *in, float min, float max) {
  for (int i = 0; i < GROUP; i += SP_LANES) {
    SpFloats x = sp_load_floats(in + i);
    x = sp_lesser(sp_greater(sp_select(x == x, x, sp_splat(0)), sp_splat(min)), sp_splat(max));
    SpInts whole = __builtin_convertvector(x, SpInts);
    memcpy(out + i, &whole, sizeof whole);
  }
}

SP_SPECIALISED void clamp_doubles(int32_t *out, const double *in, double min, double max) {
#ifdef SP_X86
  for (int i = 0; i < GROUP; i += SP_LANES) {
    SpHalves parts[2];
    for (int k = 0; k < 2; k++) {
      __auto_type x = SP_X86(loadu_pd)(in + i + k * SP_LANES / 2);
      x = SP_X86(max_pd)(SP_X86(and_pd)(x, (__typeof__(x))(x == x)), SP_X86(set1_pd)(min));
      __auto_type whole = SP_X86(cvttpd_epi32)(SP_X86(min_pd)(x, SP_X86(set1_pd)(max)));
      memcpy(&parts[k], &whole, sizeof parts[k]);
    }
    sp_store_floats((float *)out + i, sp_join_halves(parts[0], parts[1]));
  }
#else
  for (int i = 0; i < GROUP; i++) out[i] = in[i] == in[i] ? (int32_t)fmin(fmax(in[i], min), max) : 0;
#endif
}

/* Only a value within range is converted, and masks put the ends in, since branches would not vectorise. */
#define SATURATED(x, Real, Type, min, max)                                                                   \
  ((Type)((((x) > (Real)(min)) & ((x) < (Real)(max))) ? (x) : 0) | ((x) <= (Real)(min) ? (min) : 0) |        \
   ((x) >= (Real)(max) ? (max) : 0))

#define BLOCK 512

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
#define CLAMP clamp_floats
#define IS_F32
#include "kernel/convert_from.inc"

#define SOURCE f64
#define STORED double
#define CLAMP clamp_doubles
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
