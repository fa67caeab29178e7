/* The loops of one integer type. Expects SUFFIX, T, and U, an unsigned type in which T's arithmetic wraps. */

/* The least value divided by -1 would trap, as would a division by zero. */
static inline bool LANE(is_minus_one)(T value) { return value < 1 && value == (T)-1; }

static inline T LANE(floor_mod)(T a, T b) {
  if (b == 0 || LANE(is_minus_one)(b)) return 0;
  T remainder = (T)(a % b);
  return (T)(remainder != 0 && (remainder > 0) != (b > 0) ? remainder + b : remainder);
}

static inline T LANE(floor_div)(T a, T b) {
  if (b == 0) return 0;
  if (LANE(is_minus_one)(b)) return (T)(0 - (U)a);
  return (T)(a / b - (a % b != 0 && (a > 0) != (b > 0)));
}

static inline T LANE(power)(T base, T exponent) {
  /* A negative exponent leaves a fraction, which truncates to 0, unless the base is 1 or -1. */
  if (exponent < 1 && exponent != 0)
    return base == 1 || LANE(is_minus_one)(base) ? (exponent & 1 ? base : 1) : 0;
  U result = 1, factor = (U)base;
  for (U rest = (U)exponent; rest; rest >>= 1, factor *= factor)
    if (rest & 1) result *= factor;
  return (T)result;
}

#define INTEGER_COLUMN(id, name, operands, real, integer) DEFINE_LOOP(name, operands, T, integer)
#define INTEGER_TEST(id, name, operands, real, integer) DEFINE_LOOP(name, operands, uint8_t, integer)

SP_ARITHMETIC(INTEGER_COLUMN)
SP_TESTS(INTEGER_TEST)
SP_BITWISE(SAME_TYPE)
DEFINE_LOOP(pow, 2, T, LANE(power)(a, b))
DEFINE_WHERE

static const SpLoop LANE(loops)[SP_OP_COUNT] = {[SP_OP_POW] = LANE(pow),
                                                [SP_OP_WHERE] = LANE(where),
                                                SP_ARITHMETIC(TABLE_ROW) SP_TESTS(TABLE_ROW)
                                                    SP_BITWISE(TABLE_ROW)};

#undef SUFFIX
#undef T
