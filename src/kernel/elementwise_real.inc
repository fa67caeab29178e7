/* The loops of one floating type. Expects SUFFIX, T, EPSILON and MATH(function). */

/* Either operand's NaN comes through. */
static inline T LANE(lesser)(T a, T b) { return ((a != a) | (a < b)) ? a : b; }
static inline T LANE(greater)(T a, T b) { return ((a != a) | (a > b)) ? a : b; }

/* From the nearer end, so that weights 0 and 1 give the ends exactly. */
static inline T LANE(interpolate)(T from, T to, T weight) {
  bool near = MATH(fabs)(weight) < (T)0.5;
  return (near ? from : to) + (near ? weight : weight - 1) * (to - from);
}

/* Whether a truncated quotient lies above the true one. */
static inline bool LANE(rounded_up)(T b, T rest) { return (rest != 0) & ((rest < 0) != (b < 0)); }

static inline T LANE(floor_mod)(T b, T rest) { return LANE(rounded_up)(b, rest) ? rest + b : rest; }

/* By way of the exact remainder: floor(a / b) is wrong where the quotient rounds up to a whole number. */
static inline T LANE(floor_div)(T a, T b, T rest) {
  T quotient = (a - rest) / b - (LANE(rounded_up)(b, rest) ? (T)1 : 0), whole = MATH(floor)(quotient);
  whole += quotient - whole > (T)0.5 ? (T)1 : 0;
  whole = quotient == 0 ? MATH(copysign)(0, a) * MATH(copysign)(1, b) : whole;
  return b == 0 ? a * MATH(copysign)(INFINITY, b) : whole;
}

/* fmod, for a finite `b` and a quotient whose last place is below 1: a fused multiply-add is exact then. */
static inline T LANE(short_fmod)(T a, T b) {
  T size = MATH(fabs)(b), rest = MATH(fma)(-MATH(trunc)(MATH(fabs)(a) / size), size, MATH(fabs)(a));
  return MATH(copysign)(rest + (rest < 0 ? size : 0), a);
}

static inline bool LANE(suit_short_fmod)(const T *a, const T *b, int64_t n) {
  int unsuited = !HAS_FMA;
  for (int64_t i = 0; HAS_FMA && i < n; i++)
    unsuited |= !(MATH(fabs)(a[i]) * 2 * EPSILON < MATH(fabs)(b[i])) | (MATH(fabs)(b[i]) == INFINITY);
  return !unsuited;
}

#define REAL_DIVISION(id, name, operands, expression)                                                        \
  DEFINE_DIVISION(name##_short, LANE(short_fmod)(a, b), expression)                                          \
  DEFINE_DIVISION(name##_any, MATH(fmod)(a, b), expression)                                                  \
  SP_LOOP(LANE(name)) {                                                                                      \
    (LANE(suit_short_fmod)(as, bs, n) ? LANE(name##_short) : LANE(name##_any))(out, as, bs, cs, n);          \
  }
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
#undef EPSILON
#undef MATH
