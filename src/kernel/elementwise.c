#include "kernel/elementwise.h"

#include <float.h>
#include <math.h>

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define HAS_FMA true
#else
#define HAS_FMA false
#endif

/* LANE(add) is add_f32, add_i64 and so on. */
#define LANE(name) SP_PASTE(name, SUFFIX)

#define OPERAND(array, needed) ((needed) ? READ(((const T *)(array))[i]) : 0)

#define DEFINE_LOOP(name, operands, Result, expression)                                                      \
  SP_LOOP(LANE(name)) {                                                                                      \
    SP_SIMD                                                                                                  \
    for (int64_t i = 0; i < n; i++) {                                                                        \
      SP_UNUSED T a = OPERAND(as, true), b = OPERAND(bs, (operands) > 1), c = OPERAND(cs, (operands) > 2);   \
      ((Result *)out)[i] = (Result)READ(expression);                                                         \
    }                                                                                                        \
  }

#define DIVIDE_ALL(parts, expression)                                                                        \
  SP_SIMD                                                                                                    \
  for (int64_t i = 0; i < n; i++) {                                                                          \
    T a = OPERAND(as, true), b = OPERAND(bs, true);                                                          \
    parts;                                                                                                   \
    ((T *)out)[i] = READ(expression);                                                                        \
  }

/* Each of the `parts` defines `whole` and `rest`. The first vectorises, but serves only short operands. */
#define DEFINE_DIVISION(name, short_parts, any_parts, expression)                                            \
  SP_LOOP(LANE(name)) {                                                                                      \
    int all_short = 1;                                                                                       \
    for (int64_t i = 0; i < n; i++) all_short &= LANE(is_short)(OPERAND(as, true), OPERAND(bs, true));       \
    if (all_short) {                                                                                         \
      DIVIDE_ALL(short_parts, expression)                                                                    \
    } else {                                                                                                 \
      DIVIDE_ALL(any_parts, expression)                                                                      \
    }                                                                                                        \
  }

#define DEFINE_WHERE                                                                                         \
  SP_LOOP(LANE(where)) {                                                                                     \
    SP_SIMD                                                                                                  \
    for (int64_t i = 0; i < n; i++) {                                                                        \
      T b = OPERAND(bs, true), c = OPERAND(cs, true);                                                        \
      ((T *)out)[i] = ((const uint8_t *)as)[i] ? b : c;                                                      \
    }                                                                                                        \
  }

#define SAME_TYPE(id, name, operands, expression) DEFINE_LOOP(name, operands, T, expression)
#define TABLE_ROW(id, name, ...) [SP_OP_##id] = LANE(name),

#define READ(x) (x)

#define SUFFIX f64
#define T double
#define U uint64_t
#define EPSILON DBL_EPSILON
#define MATH(function) function
#include "kernel/elementwise_real.inc"

#define SUFFIX f32
#define T float
#define U uint32_t
#define EPSILON FLT_EPSILON
#define MATH(function) function##f
#include "kernel/elementwise_real.inc"

#define POWER_GROUP 128
#define ALL_BITS (T)(-1)
#define WIDTH (8 * (U)sizeof(T))
#define U uint64_t
#define DIVIDED double
#define SUFFIX i64
#define T int64_t
#include "kernel/elementwise_integer.inc"

#undef U
#define U uint32_t
#define SUFFIX i32
#define T int32_t
#include "kernel/elementwise_integer.inc"

#undef DIVIDED
#define DIVIDED float
#define SUFFIX i16
#define T int16_t
#include "kernel/elementwise_integer.inc"

#define SUFFIX i8
#define T int8_t
#include "kernel/elementwise_integer.inc"

#define SUFFIX u8
#define T uint8_t
#include "kernel/elementwise_integer.inc"

#undef READ
#undef ALL_BITS
#define READ(x) ((T)(x) != 0)
#define ALL_BITS 1
#define SUFFIX boolean
#define T uint8_t
#include "kernel/elementwise_integer.inc"

/* The halves compute as f32, but these two need only their sign bit. */
#undef READ
#define READ(x) (x)
#define SUFFIX half
#define T uint16_t
DEFINE_LOOP(abs, 1, T, a & 0x7FFF)
DEFINE_LOOP(neg, 1, T, a ^ 0x8000)
static const SpLoop loops_half[SP_OP_COUNT] = {[SP_OP_ABS] = abs_half, [SP_OP_NEG] = neg_half};

const SpElementwiseKernels SP_FOR_ISA(sp_elementwise_kernels) = {{
    [SP_F64] = loops_f64,
    [SP_F32] = loops_f32,
    [SP_F16] = loops_half,
    [SP_BF16] = loops_half,
    [SP_I64] = loops_i64,
    [SP_I32] = loops_i32,
    [SP_I16] = loops_i16,
    [SP_I8] = loops_i8,
    [SP_U8] = loops_u8,
    [SP_BOOL] = loops_boolean,
}};
