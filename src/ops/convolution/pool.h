/* Max pooling, which unlike its parts in Lua neither pads its input nor reads it twice. It has no gradient.
 */
#ifndef SP_OPS_CONVOLUTION_POOL_H
#define SP_OPS_CONVOLUTION_POOL_H

#include "ops/convolution/convolution.h"

typedef struct {
  SpConvolution windows; /* its groups are ignored */
  int64_t taps[2];
} SpPooling;

/* The greatest value, or NaN, in each window of planes {count, height, width}, which are not halves. `lowest`
 * is one element of their type, and stands for the padding. */
SpTensor *sp_max_pool(SpRuntime *rt, SpTensor *planes, SpTensor *lowest, const SpPooling *options);

#endif
