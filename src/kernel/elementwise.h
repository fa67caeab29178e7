/* The inner loops of the operations in operations.h, for each type. The halves have only ABS and NEG, and
 * otherwise compute as f32. */
#ifndef SP_KERNEL_ELEMENTWISE_H
#define SP_KERNEL_ELEMENTWISE_H

#include "kernel/loop.h"
#include "kernel/operations.h"

typedef struct {
  const SpLoop *of[SP_COMPUTING_DTYPES]; /* of[type][operation], which is NULL if it is not in this table */
} SpElementwiseKernels;

SP_DECLARE_KERNELS(SpElementwiseKernels, sp_elementwise_kernels);
SP_DECLARE_KERNELS(SpElementwiseKernels, sp_transcendental_kernels);

static inline SpLoop sp_elementwise_loop(SpIsa isa, SpOp op, SpDtype dtype) {
  SpLoop loop = SP_KERNELS(isa, sp_elementwise_kernels)->of[dtype][op];
  return loop ? loop : SP_KERNELS(isa, sp_transcendental_kernels)->of[dtype][op];
}

#endif
