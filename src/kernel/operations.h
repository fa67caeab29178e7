/* Every elementwise operation. A row here makes its inner loops, its type rule and its Lua method.
 *
 * A row is X(ID, method, operands, ...). Expressions see the operands as a, b and c, of the type T;
 * their helpers are in elementwise_real.inc, elementwise_integer.inc and transcendental.c. */
#ifndef SP_KERNEL_OPERATIONS_H
#define SP_KERNEL_OPERATIONS_H

/* clang-format off */

/* The result has the operands' promoted type.   of reals                 of integers */
#define SP_ARITHMETIC(X) \
  X(ADD,      add,     2, a + b,                   (U)a + (U)b) \
  X(SUB,      sub,     2, a - b,                   (U)a - (U)b) \
  X(MUL,      mul,     2, a * b,                   (U)a * (U)b) \
  X(NEG,      neg,     1, -a,                      0 - (U)a) \
  X(ABS,      abs,     1, MATH(fabs)(a),           a > 0 ? (U)a : 0 - (U)a) \
  X(SIGN,     sign,    1, a > 0 ? 1 : a < 0 ? -1 : (T)0, a > 0 ? 1 : a == 0 ? 0 : -1) \
  X(RELU,     relu,    1, a < 0 ? 0 : a,           a > 0 ? a : 0) \
  X(FLOOR,    floor,   1, MATH(floor)(a),          a) \
  X(CEIL,     ceil,    1, MATH(ceil)(a),           a) \
  X(ROUND,    round,   1, MATH(rint)(a),           a) \
  X(MINIMUM,  minimum, 2, LANE(lesser)(a, b),      a < b ? a : b) \
  X(MAXIMUM,  maximum, 2, LANE(greater)(a, b),     a > b ? a : b) \
  X(CLAMP,    clamp,   3, LANE(clamped)(a, b, c),   (a > b ? a : b) < c ? (a > b ? a : b) : c)

/* The same, given `whole` and `rest`, the quotient and remainder of a truncating division. */
#define SP_DIVISIONS(X) \
  X(IDIV,     idiv,    2, LANE(floor_div)(a, b, whole, rest)) \
  X(MOD,      mod,     2, LANE(floor_mod)(b, rest))

/* Integers become f32 first. */
#define SP_REAL_ARITHMETIC(X) \
  X(DIV,      div,     2, a / b) \
  X(SQRT,     sqrt,    1, MATH(sqrt)(a)) \
  X(RSQRT,    rsqrt,   1, 1 / MATH(sqrt)(a)) \
  X(LERP,     lerp,    3, LANE(interpolate)(a, b, c))

/* Likewise, on whole vectors: see transcendental.c.   of f32                   of f64 */
#define SP_TRANSCENDENTALS(X) \
  X(EXP,      exp,      1, sp_exp(a),              F64(exp)(a)) \
  X(EXPM1,    expm1,    1, sp_expm1(a),            F64(expm1)(a)) \
  X(LOG,      log,      1, sp_log(a),              F64(log)(a)) \
  X(LOG1P,    log1p,    1, sp_log1p(a),            log_one_plus(a)) \
  X(SIN,      sin,      1, sp_sin(a),              by_size(sine, a)) \
  X(COS,      cos,      1, sp_cos(a),              by_size(cosine, a)) \
  X(ATAN2,    atan2,    2, sp_atan2(a, b),         F64(atan2)(a, b)) \
  X(TANH,     tanh,     1, sp_tanh(a),             hyperbolic_tangent(a)) \
  X(ERF,      erf,      1, sp_erf(a),              error_function(a)) \
  X(SIGMOID,  sigmoid,  1, sp_sigmoid(a),          1 / (1 + F64(exp)(-a))) \
  X(SILU,     silu,     1, sp_silu(a),             gate(a, a)) \
  X(SOFTPLUS, softplus, 1, sp_softplus(a),         softplus(a)) \
  X(GELU,     gelu,     1, sp_gelu(a),             gelu(a))

/* Such functions without a method of their own. */
#define SP_VARIANTS(X) \
  X(GELU_TANH, gelu_tanh, 1, sp_gelu_tanh(a),      gelu_tanh(a))

/* The result is bool.                            of reals                 of integers */
#define SP_TESTS(X) \
  X(LT,       lt,       2, a < b,                  a < b) \
  X(LE,       le,       2, a <= b,                 a <= b) \
  X(GT,       gt,       2, a > b,                  a > b) \
  X(GE,       ge,       2, a >= b,                 a >= b) \
  X(EQ,       eq,       2, a == b,                 a == b) \
  X(NE,       ne,       2, a != b,                 a != b) \
  X(IS_NAN,   isNan,    1, a != a,                 0) \
  X(IS_FINITE, isFinite, 1, a - a == 0,            1)

/* For bool and integers only. */
#define SP_BITWISE(X) \
  X(BAND,     band,    2, a & b) \
  X(BOR,      bor,     2, a | b) \
  X(BXOR,     bxor,    2, a ^ b) \
  X(BNOT,     bnot,    1, a ^ ALL_BITS)

/* For integers only. As in PyTorch, a count that is negative or past the type's width shifts all bits out. */
#define SP_SHIFTS(X) \
  X(SHL,      shl,     2, (U)b < WIDTH ? (U)a << ((U)b & (WIDTH - 1)) : 0) \
  X(SHR,      shr,     2, (U)b < WIDTH ? a >> ((U)b & (WIDTH - 1)) : a >> (WIDTH - 1) >> 1)

/* Steps that only the compiler asks for, on reals. Each rounds just as its parts would. */
#define SP_COMBINED(X) \
  X(CUBE,     cube,    1, a * a * a) \
  X(INVERSE,  inverse, 1, 1 / a) \
  X(INVERSE_SQUARE, inverse_square, 1, 1 / (a * a)) \
  X(MUL_ADD,  mul_add, 3, a * b + c)

/* clang-format on */

/* The operations that are methods. Two more have loops of their own shape: pow and where. */
#define SP_OPERATIONS(X)                                                                                     \
  SP_ARITHMETIC(X)                                                                                           \
  SP_DIVISIONS(X) SP_REAL_ARITHMETIC(X) SP_TRANSCENDENTALS(X) SP_TESTS(X) SP_BITWISE(X) SP_SHIFTS(X)

#define SP_OP_ID(id, ...) SP_OP_##id,

typedef enum {
  SP_OPERATIONS(SP_OP_ID) SP_VARIANTS(SP_OP_ID) SP_COMBINED(SP_OP_ID) SP_OP_POW,
  SP_OP_POW_NUMBER, /* the loop for a power that is the same throughout, and may have a quick form */
  SP_OP_WHERE,
  SP_OP_COUNT,
  /* The rest are parts of an IR that have no loop here. */
  SP_OP_CONVERT,
  SP_OP_INPUT,
  SP_OP_NUMBER,
  SP_OP_OUTPUT,
} SpOp;

/* The general power function is some twenty times slower than these, which are PyTorch's choice too. Each
 * takes the base as all of its operands. */
static inline SpOp sp_quick_power(double power) {
  if (power == 0.5) return SP_OP_SQRT;
  if (power == -0.5) return SP_OP_RSQRT;
  if (power == 2) return SP_OP_MUL;
  if (power == 3) return SP_OP_CUBE;
  if (power == -1) return SP_OP_INVERSE;
  return power == -2 ? SP_OP_INVERSE_SQUARE : SP_OP_POW;
}

#endif
