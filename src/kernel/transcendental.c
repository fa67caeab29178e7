/* The loops of the transcendental functions. Those of f32 are our own polynomials. pow and most functions of
 * f64 are SLEEF's where it has vectors for this instruction set, and otherwise the C library's. */
#include "kernel/elementwise.h"
#include "kernel/polynomials.h"
#include "kernel/sleef_names.h"

typedef double Doubles __attribute__((vector_size(SP_VECTOR_BYTES)));
typedef int64_t Mask __attribute__((vector_size(SP_VECTOR_BYTES)));

static inline Doubles choose(Mask mask, Doubles yes, Doubles no) {
  return (Doubles)((mask & (Mask)yes) | (~mask & (Mask)no));
}

static inline Doubles magnitude(Doubles x) { return (Doubles)((Mask)x & INT64_MAX); }
static inline Doubles at_least(double bound, Doubles x) {
  return choose((Mask)(x < bound), bound - (Doubles){0}, x);
}

#ifdef SP_SLEEF_F32

#define F64(function) SP_SLEEF_F64(function, u10)
#define ERFC SP_SLEEF_F64(erfc, u15)
#define POW_F32 SP_SLEEF_F32(pow, u10)
#define POW_F64 SP_SLEEF_F64(pow, u10)

#else

#define F64(function) each_##function
#define ERFC each_erfc
#define POW_F32 each_powf
#define POW_F64 each_pow

#define FOR_EACH_LANE(function)                                                                              \
  static Doubles each_##function(Doubles x) {                                                                \
    for (int i = 0; i < SP_LANES / 2; i++) x[i] = function(x[i]);                                            \
    return x;                                                                                                \
  }

FOR_EACH_LANE(exp)
FOR_EACH_LANE(expm1)
FOR_EACH_LANE(log)
FOR_EACH_LANE(log1p)
FOR_EACH_LANE(sin)
FOR_EACH_LANE(cos)
FOR_EACH_LANE(erfc)

static SpFloats each_powf(SpFloats x, SpFloats y) {
  for (int i = 0; i < SP_LANES; i++) x[i] = powf(x[i], y[i]);
  return x;
}

#define FOR_EACH_PAIR(function)                                                                              \
  static Doubles each_##function(Doubles x, Doubles y) {                                                     \
    for (int i = 0; i < SP_LANES / 2; i++) x[i] = function(x[i], y[i]);                                      \
    return x;                                                                                                \
  }

FOR_EACH_PAIR(pow)
FOR_EACH_PAIR(atan2)

#endif

static inline Doubles sine(Doubles x) { return F64(sin)(x); }
static inline Doubles cosine(Doubles x) { return F64(cos)(x); }

/* SLEEF reduces a whole vector's angles by the method that the largest needs, changing at these two sizes.
 * Angles of each size go apart, so that no result depends on its neighbours, or on how work is cut. */
SP_SPECIALISED Doubles by_size(Doubles (*function)(Doubles), Doubles x) {
  Mask small = (Mask)(magnitude(x) < 15), huge = ~(Mask)(magnitude(x) < 1e14);
  if (!sp_any((SpInts)~small)) return function(x);
  Mask sizes[] = {small, ~small & ~huge, huge};
  for (int i = 0; i < 3; i++)
    if (sp_any((SpInts)sizes[i])) x = choose(sizes[i], function((Doubles)(sizes[i] & (Mask)x)), x);
  return x;
}

/* SLEEF's log1p overflows above 1e307, where log is as good. */
static inline Doubles log_one_plus(Doubles x) {
  Mask huge = (Mask)(x > 1e300);
  if (sp_any((SpInts)huge)) return choose(huge, F64(log)(x), F64(log1p)(x));
  return F64(log1p)(x);
}

/* SLEEF's erf and tanh work in twice the precision, and take three times as long as these, which are within 2
 * units in the last place. Each is a polynomial near 0, and 1 less a small amount elsewhere. */

SP_SPECIALISED Doubles horner(Doubles x, const double *coefficients, int count) {
  Doubles sum = coefficients[0] - (Doubles){0};
  _Pragma("GCC unroll 32") for (int i = 1; i < count; i++) {
#ifdef __FMA__
    sum = SP_X86(fmadd_pd)(sum, x, coefficients[i] - (Doubles){0});
#else
    sum = sum * x + coefficients[i];
#endif
  }
  return sum;
}

#define HORNER(x, coefficients) horner(x, coefficients, (int)(sizeof(coefficients) / sizeof(double)))

static inline Doubles with_sign_of(Doubles x, Doubles a) {
  return (Doubles)(((Mask)x & INT64_MIN) | (Mask)a);
}

static inline Doubles error_function(Doubles x) {
  static const double small[] = {-7.801054836696731e-10, 1.3722896271586731e-08,  -1.6209156834366095e-07,
                                 1.6447515363867951e-06, -1.4924744521090842e-05, 0.0001205529531794572,
                                 -0.0008548325989908854, 0.00522397760743893,     -0.026866170643280562,
                                 0.11283791670945312,    -0.3761263890318355,     0.12837916709551256};
  static const double log_erfc[] = {-4.793968057764827e-12, 1.1777984564768168e-10,  -1.3040728709712093e-09,
                                    8.43238111252047e-09,   -3.306383117755806e-08,  5.7147576391664634e-08,
                                    2.064458728499104e-07,  -2.1341853283729435e-06, 9.673627238235034e-06,
                                    -2.720060805596246e-05, 2.629717649094633e-05,   0.0002373161271067771,
                                    -0.001977901141154591,  0.01003382516772528,     -0.04156109802409535,
                                    -0.8431072563594516,    -2.6389675142347753,     -1.8496055099332482};
  Doubles a = -at_least(-6, -magnitude(x));
  return with_sign_of(
      x, choose((Mask)(a < 1), a + a * HORNER(a * a, small), 1 - F64(exp)(HORNER(a - 1, log_erfc))));
}

static inline Doubles hyperbolic_tangent(Doubles x) {
  static const double small[] = {-1.718661451668069e-05, 7.932834922630266e-05,  -0.00023040796110841455,
                                 0.0005871931593539597,  -0.0014552165700986743, 0.003592037562096302,
                                 -0.008863226792594712,  0.021869488003006227,   -0.05396825394927308,
                                 0.13333333333299477,    -0.3333333333333312};
  Doubles a = magnitude(x);
  return with_sign_of(
      x, choose((Mask)(a < 0.6), a + a * (a * a * HORNER(a * a, small)), 1 - 2 / (F64(exp)(2 * a) + 1)));
}

/* x * sigmoid(y). Here and in gelu, the bound keeps minus infinity from giving NaN. */
static inline Doubles gate(Doubles x, Doubles y) { return at_least(-1000, x) / (1 + F64(exp)(-y)); }

static inline Doubles softplus(Doubles x) { return at_least(0, x) + F64(log1p)(F64(exp)(-magnitude(x))); }
static inline Doubles gelu(Doubles x) { return at_least(-1000, x) / 2 * ERFC(x * -0.7071067811865476); }

static inline Doubles gelu_tanh(Doubles x) {
  return gate(x, 1.5957691216057308 * (x + 0.044715 * x * x * x)); /* 2 * sqrt(2 / pi) */
}

/* A short tail is padded to a whole vector. Doubles move as pairs of floats. */
#define DEFINE_LOOP(name, operands, Vector, T, expression)                                                   \
  SP_LOOP(name) {                                                                                            \
    const float *first = as, *second = (operands) > 1 ? bs : as;                                             \
    int64_t at = 0, end = n * (int64_t)(sizeof(T) / 4);                                                      \
    _Pragma("GCC unroll 2") for (; at + SP_LANES <= end; at += SP_LANES) {                                   \
      SP_UNUSED Vector a = (Vector)sp_load_floats(first + at), b = (Vector)sp_load_floats(second + at);      \
      sp_store_floats((float *)out + at, (SpFloats)(expression));                                            \
    }                                                                                                        \
    if (at == end) return;                                                                                   \
    int rest = (int)(end - at);                                                                              \
    SP_UNUSED Vector a = (Vector)sp_load_first(first + at, rest),                                            \
                     b = (Vector)sp_load_first(second + at, rest);                                           \
    sp_store_first((float *)out + at, (SpFloats)(expression), rest);                                         \
  }

#define DEFINE_LOOPS(id, name, operands, f32, f64)                                                           \
  DEFINE_LOOP(name##_f32, operands, SpFloats, float, f32)                                                    \
  DEFINE_LOOP(name##_f64, operands, Doubles, double, f64)

#define ROWS(X) SP_TRANSCENDENTALS(X) SP_VARIANTS(X) X(POW, pow, 2, POW_F32(a, b), POW_F64(a, b))
#define F32_ROW(id, name, ...) [SP_OP_##id] = name##_f32,
#define F64_ROW(id, name, ...) [SP_OP_##id] = name##_f64,

ROWS(DEFINE_LOOPS)

static SpLoop power_loop(double power, SpDtype dtype, SpLoop general) {
  SpOp op = sp_quick_power(power);
  return op == SP_OP_POW ? general : SP_FOR_ISA(sp_elementwise_kernels).of[dtype][op];
}

SP_LOOP(pow_number_f32) {
  SpLoop loop = power_loop(*(const float *)bs, SP_F32, pow_f32);
  loop(out, as, loop == pow_f32 ? bs : as, as, n);
}

SP_LOOP(pow_number_f64) {
  SpLoop loop = power_loop(*(const double *)bs, SP_F64, pow_f64);
  loop(out, as, loop == pow_f64 ? bs : as, as, n);
}

static const SpLoop loops_f32[SP_OP_COUNT] = {ROWS(F32_ROW) F32_ROW(POW_NUMBER, pow_number, 2)};
static const SpLoop loops_f64[SP_OP_COUNT] = {ROWS(F64_ROW) F64_ROW(POW_NUMBER, pow_number, 2)};

const SpElementwiseKernels SP_FOR_ISA(sp_transcendental_kernels) = {
    {[SP_F64] = loops_f64, [SP_F32] = loops_f32}};
