/* The loops of one floating type. Expects SUFFIX, T and MATH(function). */

/* Either operand's NaN comes through. */
static inline T LANE(lesser)(T a, T b) { return a != a ? a : a < b ? a : b; }
static inline T LANE(greater)(T a, T b) { return a != a ? a : a > b ? a : b; }

/* From the nearer end, so that weights 0 and 1 give the ends exactly. */
static inline T LANE(interpolate)(T from, T to, T weight) {
  bool near = MATH(fabs)(weight) < (T)0.5;
  return (near ? from : to) + (near ? weight : weight - 1) * (to - from);
}

static inline T LANE(floor_mod)(T a, T b) {
  T remainder = MATH(fmod)(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/* By way of the exact remainder: floor(a / b) is wrong where the quotient rounds up to a whole number. */
static inline T LANE(floor_div)(T a, T b) {
  if (b == 0) return a / b;
  T remainder = MATH(fmod)(a, b);
  T quotient = (a - remainder) / b;
  if (remainder != 0 && (remainder < 0) != (b < 0)) quotient -= 1;
  if (quotient == 0) return MATH(copysign)(0, a / b);
  T whole = MATH(floor)(quotient);
  return quotient - whole > (T)0.5 ? whole + 1 : whole;
}

#define REAL_COLUMN(id, name, operands, real, integer) DEFINE_LOOP(name, operands, T, real)
#define REAL_TEST(id, name, operands, real, integer) DEFINE_LOOP(name, operands, uint8_t, real)

SP_ARITHMETIC(REAL_COLUMN)
SP_TESTS(REAL_TEST)
SP_REAL_ARITHMETIC(SAME_TYPE)
SP_COMBINED(SAME_TYPE)
DEFINE_WHERE

static const SpLoop LANE(loops)[SP_OP_COUNT] = {[SP_OP_WHERE] = LANE(where),
                                                SP_ARITHMETIC(TABLE_ROW) SP_TESTS(TABLE_ROW)
                                                    SP_REAL_ARITHMETIC(TABLE_ROW) SP_COMBINED(TABLE_ROW)};

#undef SUFFIX
#undef T
#undef MATH
