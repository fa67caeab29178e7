/* Transcendental functions, to within one unit in the last place: SLEEF's vectors where it has some
 * for this instruction set, and otherwise the C library's, as vectors of one. */
#include "kernel/elementwise.h"
#include "kernel/sleef_names.h"

#include <math.h>

#ifdef SP_SLEEF_F32
typedef float Vector_f32 __attribute__((vector_size(SP_VECTOR_BYTES)));
typedef double Vector_f64 __attribute__((vector_size(SP_VECTOR_BYTES)));
#define FUNCTION_f32(function) SP_SLEEF_F32(function, u10)
#define FUNCTION_f64(function) SP_SLEEF_F64(function, u10)
#else
typedef float Vector_f32;
typedef double Vector_f64;
#define FUNCTION_f32(function) function##f
#define FUNCTION_f64(function) function
#endif

#define LANE(name) SP_PASTE(name, SUFFIX)
#define VECTOR(function) LANE(FUNCTION)(function)

/* A short tail is padded to a whole vector, so that a value's result does not depend on its place. */
#define DEFINE_LOOP(id, name, operands, expression)                                                          \
  static inline void LANE(name##_once)(char *out, const char *as, const char *bs, size_t bytes) {            \
    LANE(Vector) a = {0}, b = {0};                                                                           \
    memcpy(&a, as, bytes);                                                                                   \
    memcpy(&b, bs, bytes);                                                                                   \
    a = (expression);                                                                                        \
    memcpy(out, &a, bytes);                                                                                  \
  }                                                                                                          \
  SP_LOOP(LANE(name)) {                                                                                      \
    const char *first = as, *second = (operands) > 1 ? bs : as;                                              \
    size_t at = 0, bytes = (size_t)n * sizeof(T), step = sizeof(LANE(Vector));                               \
    for (; at + step <= bytes; at += step)                                                                   \
      LANE(name##_once)((char *)out + at, first + at, second + at, step);                                    \
    if (at < bytes) LANE(name##_once)((char *)out + at, first + at, second + at, bytes - at);                \
  }

#define ROWS(X) SP_TRANSCENDENTALS(X) X(POW, pow, 2, VECTOR(pow)(a, b))
#define TABLE_ROW(id, name, ...) [SP_OP_##id] = LANE(name),

#define SUFFIX f64
#define T double
ROWS(DEFINE_LOOP)
static const SpLoop loops_f64[SP_OP_COUNT] = {ROWS(TABLE_ROW)};
#undef SUFFIX
#undef T

#define SUFFIX f32
#define T float
ROWS(DEFINE_LOOP)
static const SpLoop loops_f32[SP_OP_COUNT] = {ROWS(TABLE_ROW)};

const SpElementwiseKernels SP_FOR_ISA(sp_transcendental_kernels) = {
    {[SP_F64] = loops_f64, [SP_F32] = loops_f32}};
