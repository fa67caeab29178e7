/* Whether views share memory. */
#ifndef SP_TENSOR_OVERLAP_H
#define SP_TENSOR_OVERLAP_H

#include "tensor/tensor.h"

/* The same elements, of the same type, at the same indices: what tied weights are. */
bool sp_same_view(const SpTensor *a, const SpTensor *b);

/* The addresses from a tensor's first byte to just past its last. */
typedef struct {
  uint64_t begin, end;
} SpExtent;

SpExtent sp_extent(const SpTensor *tensor);

/* True if the extents meet, even where the elements interleave. */
bool sp_may_overlap(const SpTensor *a, const SpTensor *b);

/* Finds, exactly, the first of these tensors that repeats an element of its own or of an earlier one.
 * Sets `*culprit` to its index, or to -1. Fails only for lack of memory. */
bool sp_find_overlap(SpRuntime *rt, SpTensor *const *tensors, int64_t count, int64_t *culprit);

/* Calls `visit` with the indices of each two tensors whose extents meet. Fails only for lack of memory. */
bool sp_each_meeting(SpRuntime *rt, SpTensor *const *tensors, int64_t count,
                     void (*visit)(void *context, int64_t lower, int64_t higher), void *context);

/* Sets first[i] to the index of the first tensor that is the same view as tensors[i]. */
bool sp_find_ties(SpRuntime *rt, SpTensor *const *tensors, int64_t count, int64_t *first);

#endif
