#include "kernel/broadcast.h"
#include "kernel/halves.h"

/* Integers take only the first three, and compute as unsigned ones of their width, which wrap. */
#define INTEGER_OPS(X, ...) X(ADD, +, __VA_ARGS__) X(SUB, -, __VA_ARGS__) X(MUL, *, __VA_ARGS__)
#define REAL_OPS(X, ...) INTEGER_OPS(X, __VA_ARGS__) X(DIV, /, __VA_ARGS__)

/* `side` is the operand that is one element. */
#define DEFINE_SIDE(side, id, sign, suffix, T, Work, widen, narrow)                                          \
  SP_LOOP(id##_##suffix##_##side) {                                                                          \
    const T *many = (side) ? as : bs;                                                                        \
    Work one = widen(*(const T *)((side) ? bs : as));                                                        \
    SP_SIMD                                                                                                  \
    for (int64_t i = 0; i < n; i++) {                                                                        \
      Work x = widen(many[i]);                                                                               \
      ((T *)out)[i] = narrow((side) ? x sign one : one sign x);                                              \
    }                                                                                                        \
  }

/* The compiler does not find the instructions that convert f16. */
#define DEFINE_F16_SIDE(side, id, sign)                                                                      \
  SP_LOOP(id##_f16_##side) {                                                                                 \
    const uint16_t *many = (side) ? as : bs;                                                                 \
    SpFloats one = sp_splat(sp_from_f16(*(const uint16_t *)((side) ? bs : as)));                             \
    int64_t i = 0;                                                                                           \
    for (; i + SP_LANES <= n; i += SP_LANES) {                                                               \
      SpFloats x = sp_widen_f16(sp_load_halves(many + i));                                                   \
      SpHalves y = sp_narrow_f16((side) ? x sign one : one sign x);                                          \
      memcpy((uint16_t *)out + i, &y, sizeof y);                                                             \
    }                                                                                                        \
    for (; i < n; i++) {                                                                                     \
      SpFloats x = sp_widen_f16((SpHalves){many[i]});                                                        \
      ((uint16_t *)out)[i] = sp_narrow_f16((side) ? x sign one : one sign x)[0];                             \
    }                                                                                                        \
  }

#define DEFINE(...) DEFINE_SIDE(0, __VA_ARGS__) DEFINE_SIDE(1, __VA_ARGS__)
#define DEFINE_F16(id, sign, ...) DEFINE_F16_SIDE(0, id, sign) DEFINE_F16_SIDE(1, id, sign)

REAL_OPS(DEFINE, f64, double, double, (double), (double))
REAL_OPS(DEFINE, f32, float, float, (float), (float))
REAL_OPS(DEFINE, bf16, uint16_t, float, sp_from_bf16, sp_to_bf16)
REAL_OPS(DEFINE_F16, )
INTEGER_OPS(DEFINE, u64, uint64_t, uint64_t, (uint64_t), (uint64_t))
INTEGER_OPS(DEFINE, u32, uint32_t, uint32_t, (uint32_t), (uint32_t))
INTEGER_OPS(DEFINE, u16, uint16_t, uint32_t, (uint32_t), (uint16_t))
INTEGER_OPS(DEFINE, u8, uint8_t, uint32_t, (uint32_t), (uint8_t))

#define ROW(id, sign, suffix) [SP_OP_##id] = {id##_##suffix##_0, id##_##suffix##_1},

const SpBroadcastKernels SP_FOR_ISA(sp_broadcast_kernels) = {{
    [SP_F64] = {REAL_OPS(ROW, f64)},
    [SP_F32] = {REAL_OPS(ROW, f32)},
    [SP_F16] = {REAL_OPS(ROW, f16)},
    [SP_BF16] = {REAL_OPS(ROW, bf16)},
    [SP_I64] = {INTEGER_OPS(ROW, u64)},
    [SP_I32] = {INTEGER_OPS(ROW, u32)},
    [SP_I16] = {INTEGER_OPS(ROW, u16)},
    [SP_I8] = {INTEGER_OPS(ROW, u8)},
    [SP_U8] = {INTEGER_OPS(ROW, u8)},
}};
