/* The loops of one integer type. Expects SUFFIX; T; U, an unsigned type in which T's arithmetic wraps; and
 * DIVIDED, a floating type to divide in, since no processor divides vectors of integers. */

static inline bool LANE(is_minus_one)(T value) { return (value < 1) & (value == (T)-1); }

/* Whether the quotient in DIVIDED truncates to the true one. */
static inline bool LANE(is_short)(T a, T b) {
  const uint64_t bound = UINT64_C(1) << 51;
  return (((uint64_t)a + bound) | ((uint64_t)b + bound)) < 2 * bound || sizeof(T) < 8;
}

/* The least value divided by -1 would trap, as would a division by zero, so those divide by 1. */
static inline T LANE(divisor)(T b) { return (T)(b + (b == 0) + 2 * LANE(is_minus_one)(b)); }

/* Whether a truncated quotient lies above the true one. */
static inline bool LANE(rounded_up)(T b, T rest) { return (rest != 0) & ((rest > 0) != (b > 0)); }

static inline T LANE(floor_mod)(T b, T rest) { return (T)(rest + (LANE(rounded_up)(b, rest) ? b : 0)); }

static inline T LANE(floor_div)(SP_UNUSED T a, T b, T whole, T rest) {
  return (T)(((U)whole - LANE(rounded_up)(b, rest)) * (U)(((b == 0) | LANE(is_minus_one)(b)) ? b : 1));
}

/* By squaring, a bit of the exponents at a time, so that each step vectorises. */
static void LANE(raise)(T *out, const T *as, const T *bs, int64_t n) {
  U results[POWER_GROUP], factors[POWER_GROUP], exponents[POWER_GROUP], all = 0;
  for (int64_t i = 0; i < n; i++) {
    /* A negative exponent leaves a fraction, which truncates to 0, unless the base is 1 or -1. */
    T a = OPERAND(as, true), b = OPERAND(bs, true);
    bool negative = (b < 1) & (b != 0);
    results[i] = !negative | (a == 1) | LANE(is_minus_one)(a);
    factors[i] = (U)a;
    all |= exponents[i] = (U)b & (negative ? 1 : ~(U)0);
  }
  for (U bit = 1; all; all >>= 1, bit <<= 1) {
    for (int64_t i = 0; i < n; i++) {
      results[i] *= exponents[i] & bit ? factors[i] : 1;
      factors[i] *= factors[i];
    }
  }
  for (int64_t i = 0; i < n; i++) out[i] = (T)results[i];
}

SP_LOOP(LANE(pow)) {
  for (int64_t at = 0; at < n; at += POWER_GROUP) {
    int64_t count = n - at < POWER_GROUP ? n - at : POWER_GROUP;
    LANE(raise)((T *)out + at, (const T *)as + at, (const T *)bs + at, count);
  }
}

#define INTEGER_COLUMN(id, name, operands, real, integer) DEFINE_LOOP(name, operands, T, integer)
#define INTEGER_TEST(id, name, operands, real, integer) DEFINE_LOOP(name, operands, uint8_t, integer)
#define INTEGER_PARTS(Type)                                                                                  \
  T whole = (T)((Type)a / (Type)LANE(divisor)(b));                                                           \
  T rest = (T)((U)a - (U)whole * (U)LANE(divisor)(b))
#define INTEGER_DIVISION(id, name, operands, expression)                                                     \
  DEFINE_DIVISION(name, INTEGER_PARTS(DIVIDED), INTEGER_PARTS(T), expression)

SP_ARITHMETIC(INTEGER_COLUMN)
SP_DIVISIONS(INTEGER_DIVISION)
SP_SHIFTS(SAME_TYPE)
SP_TESTS(INTEGER_TEST)
SP_BITWISE(SAME_TYPE)
DEFINE_WHERE

static const SpLoop LANE(loops)[SP_OP_COUNT] = {[SP_OP_POW] = LANE(pow),
                                                [SP_OP_WHERE] = LANE(where),
                                                SP_ARITHMETIC(TABLE_ROW) SP_DIVISIONS(TABLE_ROW)
                                                    SP_SHIFTS(TABLE_ROW) SP_TESTS(TABLE_ROW)
                                                        SP_BITWISE(TABLE_ROW)};

#undef SUFFIX
#undef T
