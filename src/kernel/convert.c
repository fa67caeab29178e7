#include "kernel/convert.h"
#include "base/minifloat.h"

#ifdef __F16C__
#include <immintrin.h>

SP_LOOP(f32_to_f16_in_hardware) {
  int64_t i = 0;
  for (; i + 8 <= n; i += 8)
    _mm_storeu_si128((__m128i *)((uint16_t *)out + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps((const float *)as + i), _MM_FROUND_TO_NEAREST_INT));
  for (; i < n; i++) ((uint16_t *)out)[i] = _cvtss_sh(((const float *)as)[i], _MM_FROUND_TO_NEAREST_INT);
}

SP_LOOP(f16_to_f32_in_hardware) {
  int64_t i = 0;
  for (; i + 8 <= n; i += 8)
    _mm256_storeu_ps((float *)out + i,
                     _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)((const uint16_t *)as + i))));
  for (; i < n; i++) ((float *)out)[i] = _cvtsh_ss(((const uint16_t *)as)[i]);
}
#endif

SP_LOOP(round_to_bf16) {
  SP_SIMD
  for (int64_t i = 0; i < n; i++) ((uint32_t *)out)[i] = sp_bf16_rounded(((const float *)as)[i]);
}

#define SOURCE f64
#define STORED double
#define VALUE double
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE f32
#define STORED float
#define VALUE float
#define READ(x) (x)
#ifdef __F16C__
#define TO_F16 f32_to_f16_in_hardware
#endif
#include "kernel/convert_from.inc"

#define SOURCE f16
#define STORED uint16_t
#define VALUE float
#define READ(x) sp_from_f16(x)
#ifdef __F16C__
#define TO_F32 f16_to_f32_in_hardware
#endif
#include "kernel/convert_from.inc"

#define SOURCE bf16
#define STORED uint16_t
#define VALUE float
#define READ(x) sp_from_bf16(x)
#include "kernel/convert_from.inc"

#define SOURCE e4m3
#define STORED uint8_t
#define VALUE float
#define READ(x) sp_from_e4m3(x)
#include "kernel/convert_from.inc"

#define SOURCE e5m2
#define STORED uint8_t
#define VALUE float
#define READ(x) sp_from_e5m2(x)
#include "kernel/convert_from.inc"

#define SOURCE boolean
#define STORED uint8_t
#define VALUE uint8_t
#define READ(x) ((x) != 0)
#include "kernel/convert_from.inc"

#define SOURCE i64
#define STORED int64_t
#define VALUE int64_t
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE i32
#define STORED int32_t
#define VALUE int32_t
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE i16
#define STORED int16_t
#define VALUE int16_t
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE i8
#define STORED int8_t
#define VALUE int8_t
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE u64
#define STORED uint64_t
#define VALUE uint64_t
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE u32
#define STORED uint32_t
#define VALUE uint32_t
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE u16
#define STORED uint16_t
#define VALUE uint16_t
#define READ(x) (x)
#include "kernel/convert_from.inc"

#define SOURCE u8
#define STORED uint8_t
#define VALUE uint8_t
#define READ(x) (x)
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
