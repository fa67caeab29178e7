/* Matrix products on one thread. They take any strides, and are at their best on small matrices. */
#ifndef SP_KERNEL_MATMUL_H
#define SP_KERNEL_MATMUL_H

#include "kernel/isa.h"

#include <stdint.h>

/* Evenly spaced matrices. Strides are in elements. */
typedef struct {
  char *data;
  int64_t batch, row, column;
} SpMatrices;

/* c = a b, `count` times over, where a is m by k and b is k by n. No size is 0, and c overlaps neither. */
typedef struct {
  int64_t count, m, n, k;
  SpMatrices a, b, c;
} SpProduct;

typedef void (*SpMultiply)(const SpProduct *product);

typedef struct {
  SpMultiply f64, f32, i64, i32; /* integers wrap */
} SpMatmulKernels;

SP_DECLARE_KERNELS(SpMatmulKernels, sp_matmul_kernels);

#endif
