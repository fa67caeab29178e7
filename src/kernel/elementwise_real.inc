/* The loops of one floating type. Expects SUFFIX, T, U (an unsigned type as wide), EPSILON and
 * MATH(function). */

/* Either operand's NaN comes through. */
static inline T LANE(lesser)(T a, T b) { return ((a != a) | (a < b)) ? a : b; }
static inline T LANE(greater)(T a, T b) { return ((a != a) | (a > b)) ? a : b; }

/* `condition ? yes : no` on bits. Of a series of such choices, GCC would otherwise compute every path. */
static inline T LANE(pick)(bool condition, T yes, T no) {
  union {
    T real;
    U bits;
  } a = {yes}, b = {no};
  a.bits = b.bits ^ ((a.bits ^ b.bits) & (0 - (U)condition));
  return a.real;
}

/* lesser(greater(a, low), high) */
static inline T LANE(clamped)(T a, T low, T high) {
  T raised = LANE(pick)(a > low, a, low), lowered = LANE(pick)(raised < high, raised, high);
  return __builtin_isunordered(a, low) ? (T)NAN : lowered;
}

/* From the nearer end, so that weights 0 and 1 give the ends exactly. */
static inline T LANE(interpolate)(T from, T to, T weight) {
  bool near = MATH(fabs)(weight) < (T)0.5;
  return (near ? from : to) + (near ? weight : weight - 1) * (to - from);
}

/* Whether a truncated quotient lies above the true one. */
static inline bool LANE(rounded_up)(T b, T rest) { return (rest != 0) & ((rest < 0) != (b < 0)); }

static inline T LANE(floor_mod)(T b, T rest) { return LANE(rounded_up)(b, rest) ? rest + b : rest; }

/* By way of the exact remainder: floor(a / b) is wrong where the quotient rounds up to a whole number. */
static inline T LANE(floor_div)(T a, T b, T whole, T rest) {
  T near = whole - (LANE(rounded_up)(b, rest) ? (T)1 : 0), quotient = MATH(floor)(near);
  quotient += near - quotient > (T)0.5 ? (T)1 : 0;
  quotient = near == 0 ? MATH(copysign)(0, a) * MATH(copysign)(1, b) : quotient;
  return b == 0 ? a * MATH(copysign)(INFINITY, b) : quotient;
}

/* fmod, for a finite `b` and a quotient whose last place is below 1: a fused multiply-add is exact then. */
static inline T LANE(short_fmod)(T a, T b) {
  T size = MATH(fabs)(b), rest = MATH(fma)(-MATH(trunc)(MATH(fabs)(a) / size), size, MATH(fabs)(a));
  return MATH(copysign)(rest + (rest < 0 ? size : 0), a);
}

static inline bool LANE(is_short)(T a, T b) {
  return HAS_FMA & (MATH(fabs)(a) * 2 * EPSILON < MATH(fabs)(b)) & (MATH(fabs)(b) < INFINITY);
}

#define REAL_PARTS(remainder)                                                                                \
  T rest = remainder(a, b);                                                                                  \
  SP_UNUSED T whole = (a - rest) / b
#define REAL_DIVISION(id, name, operands, expression)                                                        \
  DEFINE_DIVISION(name, REAL_PARTS(LANE(short_fmod)), REAL_PARTS(MATH(fmod)), expression)
#define REAL_COLUMN(id, name, operands, real, integer) DEFINE_LOOP(name, operands, T, real)
#define REAL_TEST(id, name, operands, real, integer) DEFINE_LOOP(name, operands, uint8_t, real)

SP_ARITHMETIC(REAL_COLUMN)
SP_DIVISIONS(REAL_DIVISION)
SP_TESTS(REAL_TEST)
SP_REAL_ARITHMETIC(SAME_TYPE)
SP_COMBINED(SAME_TYPE)
DEFINE_WHERE

static const SpLoop LANE(loops)[SP_OP_COUNT] = {[SP_OP_WHERE] = LANE(where),
                                                SP_ARITHMETIC(TABLE_ROW) SP_DIVISIONS(TABLE_ROW)
                                                    SP_TESTS(TABLE_ROW) SP_REAL_ARITHMETIC(TABLE_ROW)
                                                        SP_COMBINED(TABLE_ROW)};

#undef SUFFIX
#undef T
#undef U
#undef EPSILON
#undef MATH
