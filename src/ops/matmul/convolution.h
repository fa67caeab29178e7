/* Convolution of images {batch, channels, height, width} with filters {outputs, channels / groups, height,
 * width}, as in PyTorch, but with no padding. Each output is summed as a matrix product's element is. */
#ifndef SP_OPS_MATMUL_CONVOLUTION_H
#define SP_OPS_MATMUL_CONVOLUTION_H

#include "tensor/tensor.h"

typedef struct {
  int64_t stride[2], dilation[2], groups;
} SpConvolution;

/* Images are f32 or f64, as the result is. Filters and the bias, which may be NULL, are of any floating type.
 */
SpTensor *sp_convolve(SpRuntime *rt, SpTensor *images, SpTensor *filters, SpTensor *bias,
                      const SpConvolution *options);

#endif
