/* Views: tensors that share their base's memory. Dimensions must exist; all else is checked. */
#ifndef SP_TENSOR_VIEW_H
#define SP_TENSOR_VIEW_H

#include "tensor/tensor.h"

SpTensor *sp_narrow(SpRuntime *rt, const SpTensor *base, int d, int64_t first, int64_t length);
SpTensor *sp_select(SpRuntime *rt, const SpTensor *base, int d, int64_t index);
SpTensor *sp_transpose(SpRuntime *rt, const SpTensor *base, int d1, int d2);

/* Dimension d of the result is dimension order[d] of the base. */
SpTensor *sp_permute(SpRuntime *rt, const SpTensor *base, const int *order);

/* Windows of `size` elements, `step` apart, along a new last dimension. */
SpTensor *sp_unfold(SpRuntime *rt, const SpTensor *base, int d, int64_t size, int64_t step);

/* Broadcasts to a shape. */
SpTensor *sp_expand(SpRuntime *rt, const SpTensor *base, int rank, const int64_t *shape);

/* Drops dimension d if its size is 1, or every such dimension if d is -1. */
SpTensor *sp_squeeze(SpRuntime *rt, const SpTensor *base, int d);
SpTensor *sp_unsqueeze(SpRuntime *rt, const SpTensor *base, int d);

/* The same elements in another shape. sp_view fails where sp_reshape has to copy. */
SpTensor *sp_view(SpRuntime *rt, const SpTensor *base, int rank, const int64_t *shape);
SpTensor *sp_reshape(SpRuntime *rt, SpTensor *base, int rank, const int64_t *shape);

/* The same bytes as another type. If its width differs, the last dimension must be dense, and scales. */
SpTensor *sp_bitcast(SpRuntime *rt, const SpTensor *base, SpDtype dtype);

/* Widens `shape` so that `other` broadcasts to it too, as in NumPy. */
bool sp_broadcast_shape(SpRuntime *rt, SpShape *shape, int rank, const int64_t *other);

/* Fails unless the tensor broadcasts to this shape. */
bool sp_check_broadcasts(SpRuntime *rt, const SpTensor *tensor, int rank, const int64_t *shape);

/* The tensor's stride along dimension d of a shape of this rank that it broadcasts to. */
static inline int64_t sp_broadcast_stride(const SpTensor *tensor, int rank, int d) {
  d -= rank - tensor->rank;
  return d < 0 || tensor->shape[d] == 1 ? 0 : tensor->strides[d];
}

#endif
