/* Convolution of images {batch, channels, height, width} with filters {outputs, channels / groups, height,
 * width}, as in PyTorch, and its two gradients. Each is a matrix product over the windows of the images, and
 * is summed as one. Padding counts as products with zero. */
#ifndef SP_OPS_CONVOLUTION_CONVOLUTION_H
#define SP_OPS_CONVOLUTION_CONVOLUTION_H

#include "ops/operator.h"

/* The height's value comes first in each pair. */
typedef struct {
  int64_t groups, stride[2], dilation[2];
  int64_t padding[2]; /* before the images; after them there is as much as the windows need */
  int64_t size[2];    /* of the result's last two dimensions */
} SpConvolution;

/* The names of all but `size`. */
extern const SpAttribute sp_convolution_attributes[];

/* In all three the operands are floats, and the result has the type of the first, or f32 for halves. A bias
 * may be NULL. */
SpTensor *sp_convolve(SpRuntime *rt, SpTensor *images, SpTensor *filters, SpTensor *bias,
                      const SpConvolution *options);

/* The gradient of a convolution's images, from that of its outputs. */
SpTensor *sp_convolve_transposed(SpRuntime *rt, SpTensor *outputs, SpTensor *filters, SpTensor *bias,
                                 const SpConvolution *options);

/* The gradient of its filters. */
SpTensor *sp_filter_gradient(SpRuntime *rt, SpTensor *images, SpTensor *outputs,
                             const SpConvolution *options);

#endif
