/* The conversions from one type. Expects SOURCE (its name) and STORED (its C type), and takes these:
 *   WIDEN    of a float narrower than f32: its loop to that type
 *   CLAMP    of f32 and f64: the function that clamps a group
 *   IS_F32
 *   READ(x)  what an element stands for */

#define TO(target) SP_PASTE(SOURCE, to_##target)

#ifndef READ
#define READ(x) (x)
#endif

#define IN_TWO_STEPS(target, Type, second)                                                                   \
  SP_LOOP(TO(target)) { by_way_of_f32(out, as, n, TO(f32), sizeof(STORED), second, sizeof(Type)); }

#ifdef WIDEN
SP_LOOP(TO(f32)) { WIDEN(out, as, NULL, NULL, n); }
#define CONVERSION(target, Type, expression) IN_TWO_STEPS(target, Type, f32_to_##target)
#else
DEFINE_CONVERSION(TO(f32), STORED, float, READ(x))
#define CONVERSION(target, Type, expression) DEFINE_CONVERSION(TO(target), STORED, Type, expression)
#endif

#ifdef IS_F32
#define NARROWING(target, Type)                                                                              \
  SP_LOOP(TO(target)) { narrow_##target(out, as, NULL, NULL, n); }
#else
#define NARROWING(target, Type) IN_TWO_STEPS(target, Type, narrow_##target)
#endif

#ifdef CLAMP
#define TO_INTEGER(target, Type, min, max)                                                                   \
  SP_LOOP(TO(target)) {                                                                                      \
    const STORED *in = as;                                                                                   \
    int64_t at = 0;                                                                                          \
    for (; (uint64_t)(max) <= (sizeof(STORED) == 8 ? INT32_MAX : UINT16_MAX) && at + GROUP <= n;             \
         at += GROUP) {                                                                                      \
      int32_t whole[GROUP];                                                                                  \
      CLAMP(whole, in + at, (STORED)(min), (STORED)(max));                                                   \
      SP_SIMD                                                                                                \
      for (int i = 0; i < GROUP; i++) ((Type *)out)[at + i] = (Type)whole[i];                                \
    }                                                                                                        \
    int inside = 1;                                                                                          \
    for (int64_t i = at; i < n; i++) inside &= (in[i] >= (STORED)(min)) & (in[i] < (STORED)(max));           \
    if (inside)                                                                                              \
      for (; at < n; at++) ((Type *)out)[at] = (Type)in[at];                                                 \
    SP_SIMD                                                                                                  \
    for (int64_t i = at; i < n; i++) ((Type *)out)[i] = (Type)SATURATED(in[i], STORED, Type, min, max);      \
  }
#else
#define TO_INTEGER(target, Type, min, max) CONVERSION(target, Type, READ(x))
#endif

NARROWING(f16, uint16_t)
CONVERSION(bf16, uint16_t, sp_to_bf16((float)READ(x)))
NARROWING(e4m3, uint8_t)
NARROWING(e5m2, uint8_t)
CONVERSION(f64, double, READ(x))
CONVERSION(boolean, uint8_t, x != 0)
TO_INTEGER(i64, int64_t, INT64_MIN, INT64_MAX)
TO_INTEGER(i32, int32_t, INT32_MIN, INT32_MAX)
TO_INTEGER(i16, int16_t, INT16_MIN, INT16_MAX)
TO_INTEGER(i8, int8_t, INT8_MIN, INT8_MAX)
TO_INTEGER(u64, uint64_t, 0, UINT64_MAX)
TO_INTEGER(u32, uint32_t, 0, UINT32_MAX)
TO_INTEGER(u16, uint16_t, 0, UINT16_MAX)
TO_INTEGER(u8, uint8_t, 0, UINT8_MAX)

static const SpLoop SP_PASTE(from, SOURCE)[SP_CONVERTING_DTYPES] = {
    [SP_F64] = TO(f64),      [SP_F32] = TO(f32),      [SP_F16] = TO(f16),      [SP_BF16] = TO(bf16),
    [SP_F8_E4M3] = TO(e4m3), [SP_F8_E5M2] = TO(e5m2), [SP_BOOL] = TO(boolean), [SP_I64] = TO(i64),
    [SP_I32] = TO(i32),      [SP_I16] = TO(i16),      [SP_I8] = TO(i8),        [SP_U64] = TO(u64),
    [SP_U32] = TO(u32),      [SP_U16] = TO(u16),      [SP_U8] = TO(u8),
};

#undef SOURCE
#undef STORED
#undef WIDEN
#undef CLAMP
#undef IS_F32
#undef READ
#undef CONVERSION
#undef NARROWING
#undef TO_INTEGER
