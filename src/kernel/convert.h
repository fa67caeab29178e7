/* Conversions between element types. Floats round to nearest even, passing through f32 on their way
 * to a narrower type. Floats to integers truncate and saturate, with NaN as 0. Integers wrap. */
#ifndef SP_KERNEL_CONVERT_H
#define SP_KERNEL_CONVERT_H

#include "kernel/loop.h"

typedef struct {
  const SpLoop *from[SP_CONVERTING_DTYPES]; /* from[source][target] */
  SpLoop round_to_bf16;                     /* from f32 to f32 */
} SpConvertKernels;

SP_DECLARE_KERNELS(SpConvertKernels, sp_convert_kernels);

static inline SpLoop sp_convert_loop(SpIsa isa, SpDtype from, SpDtype to) {
  return SP_KERNELS(isa, sp_convert_kernels)->from[from][to];
}

#endif
