/* The loops of the transcendental functions. Those of f32 are our own polynomials. pow and the functions of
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
FOR_EACH_LANE(tanh)
FOR_EACH_LANE(erf)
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
    for (; at + SP_LANES <= end; at += SP_LANES) {                                                           \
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
