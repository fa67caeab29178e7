/* Moving elements between any two arrangements, without looking at them. */
#ifndef SP_TENSOR_COPY_COPY_H
#define SP_TENSOR_COPY_COPY_H

#include "tensor/tensor.h"

/* Copies between tensors of one shape and element size. `to` must share no element with `from`, nor
 * with itself. It cannot fail, and knows nothing of flags or recorded values: see tensor/write.h. */
void sp_copy(SpRuntime *rt, const SpTensor *to, const SpTensor *from);

/* The same on bare memory: elements of `size` bytes, with strides in elements. */
void sp_copy_strided(SpRuntime *rt, int rank, const int64_t *shape, int size, char *to,
                     const int64_t *to_strides, const char *from, const int64_t *from_strides);

/* A contiguous copy in new memory. */
SpTensor *sp_clone(SpRuntime *rt, const SpTensor *tensor);

/* The tensor itself if it is contiguous, and otherwise a clone. */
SpTensor *sp_contiguous(SpRuntime *rt, SpTensor *tensor);

#endif
