/* The conversions from one type. Expects SOURCE (its name), STORED (its C type), VALUE (the C type that
 * it reads as) and READ(x). TO_F32 or TO_F16 may name a tuned loop for that slot. */

#define CONVERSION(target, Type, expression)                                                                 \
  SP_LOOP(SP_PASTE(SOURCE, target)) {                                                                        \
    SP_SIMD                                                                                                  \
    for (int64_t i = 0; i < n; i++) {                                                                        \
      VALUE x = READ(((const STORED *)as)[i]);                                                               \
      ((Type *)out)[i] = (Type)(expression);                                                                 \
    }                                                                                                        \
  }

#define IS_REAL _Generic((VALUE)0, float : true, double : true, default : false)
#define SATURATED(Type, least, most)                                                                         \
  (x != x ? 0 : x <= (VALUE)(least) ? (least) : x >= (VALUE)(most) ? (most) : (Type)x)
#define TO_INTEGER(target, Type, least, most)                                                                \
  CONVERSION(target, Type, IS_REAL ? SATURATED(Type, least, most) : (Type)x)

CONVERSION(to_f64, double, x)
CONVERSION(to_f32, float, x)
CONVERSION(to_f16, uint16_t, sp_to_f16((float)x))
CONVERSION(to_bf16, uint16_t, sp_to_bf16((float)x))
CONVERSION(to_e4m3, uint8_t, sp_to_e4m3((float)x))
CONVERSION(to_e5m2, uint8_t, sp_to_e5m2((float)x))
CONVERSION(to_bool, uint8_t, x != 0)
TO_INTEGER(to_i64, int64_t, INT64_MIN, INT64_MAX)
TO_INTEGER(to_i32, int32_t, INT32_MIN, INT32_MAX)
TO_INTEGER(to_i16, int16_t, INT16_MIN, INT16_MAX)
TO_INTEGER(to_i8, int8_t, INT8_MIN, INT8_MAX)
TO_INTEGER(to_u64, uint64_t, 0, UINT64_MAX)
TO_INTEGER(to_u32, uint32_t, 0, UINT32_MAX)
TO_INTEGER(to_u16, uint16_t, 0, UINT16_MAX)
TO_INTEGER(to_u8, uint8_t, 0, UINT8_MAX)

#ifndef TO_F32
#define TO_F32 SP_PASTE(SOURCE, to_f32)
#endif
#ifndef TO_F16
#define TO_F16 SP_PASTE(SOURCE, to_f16)
#endif

static const SpLoop SP_PASTE(from, SOURCE)[SP_CONVERTING_DTYPES] = {
    [SP_F64] = SP_PASTE(SOURCE, to_f64),
    [SP_F32] = TO_F32,
    [SP_F16] = TO_F16,
    [SP_BF16] = SP_PASTE(SOURCE, to_bf16),
    [SP_F8_E4M3] = SP_PASTE(SOURCE, to_e4m3),
    [SP_F8_E5M2] = SP_PASTE(SOURCE, to_e5m2),
    [SP_BOOL] = SP_PASTE(SOURCE, to_bool),
    [SP_I64] = SP_PASTE(SOURCE, to_i64),
    [SP_I32] = SP_PASTE(SOURCE, to_i32),
    [SP_I16] = SP_PASTE(SOURCE, to_i16),
    [SP_I8] = SP_PASTE(SOURCE, to_i8),
    [SP_U64] = SP_PASTE(SOURCE, to_u64),
    [SP_U32] = SP_PASTE(SOURCE, to_u32),
    [SP_U16] = SP_PASTE(SOURCE, to_u16),
    [SP_U8] = SP_PASTE(SOURCE, to_u8),
};

#undef SOURCE
#undef STORED
#undef VALUE
#undef READ
#undef TO_F32
#undef TO_F16
