/* Convolution of images {batch, channels, height, width} with filters {outputs, channels / groups, height,
 * width}, as in PyTorch, but with no padding. Each output is summed as a matrix product's element is. */
#ifndef SP_OPS_MATMUL_CONVOLUTION_H
#define SP_OPS_MATMUL_CONVOLUTION_H

#include "tensor/tensor.h"

typedef struct {
  int64_t stride[2], dilation[2], groups;
} SpConvolution;

/* Both must be floating. The result has the type of the sums, which for halves is f32. */
SpTensor *sp_convolve(SpRuntime *rt, SpTensor *images, SpTensor *filters, const SpConvolution *options);

#endif
