/* Large floating matrix products through CBLAS. The library starts threads as it loads, so it is opened
 * only when it is first wanted, and then stays for the life of the process. */
#ifndef SP_OPS_MATMUL_BLAS_H
#define SP_OPS_MATMUL_BLAS_H

#include "base/dtype.h"
#include "kernel/matmul.h"

typedef struct {
  SpMultiply multiply; /* NULL if CBLAS is missing, or cannot take this type or these strides */
  bool own_threads;    /* if so, give it the whole product, from one thread */
} SpBlas;

/* The answer holds for every block of the product too. */
SpBlas sp_blas_for(SpDtype dtype, const SpProduct *product);

#endif
