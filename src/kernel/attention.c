#include "kernel/attention.h"
#include "base/checked.h"
#include "kernel/polynomials.h"

#define TYPED(name) SP_PASTE(name, Real)

typedef float Vector_float __attribute__((vector_size(SP_VECTOR_BYTES), aligned(sizeof(float))));
typedef double Vector_double __attribute__((vector_size(SP_VECTOR_BYTES), aligned(sizeof(double))));

/* For x of at most 0. It gives 0 below 2^-126, since a product with a denormal is slow on some processors. */
SP_SPECIALISED Vector_float exp_float(Vector_float x) {
  SpExponent e = sp_split_product(sp_greater(sp_splat(-88), x), sp_splat(SP_LOG2_E));
  return sp_fraction_power(e) * (SpFloats)(((SpWords)e.rounded + 127) << 23);
}

static Vector_double exp_double(Vector_double x) {
  for (int i = 0; i < SP_LANES / 2; i++) x[i] = exp(x[i]);
  return x;
}

#define Real float
#define LOWEST (-FLT_MAX)
#include "kernel/attention.inc"

#define Real double
#define LOWEST (-DBL_MAX)
#include "kernel/attention.inc"

const SpAttentionKernels SP_FOR_ISA(sp_attention_kernels) = {&loops_float, &loops_double};
