#ifndef SP_TENSOR_EQUAL_H
#define SP_TENSOR_EQUAL_H

#include "tensor/tensor.h"

/* The same type, shape and bits: a NaN equals itself, and 0 differs from -0. Meta tensors have no bits. False
 * too if the call is stopped, which then fails for that reason. */
bool sp_tensors_equal(SpRuntime *rt, const SpTensor *a, const SpTensor *b);

/* Fails if that comparison would read memory that has been revoked, or could take hours. */
bool sp_check_comparable(SpRuntime *rt, const SpTensor *a, const SpTensor *b);

#endif
