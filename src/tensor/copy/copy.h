/* Moving elements between any two arrangements, without looking at them. The destination must share no
 * element with the source, nor with itself. A copy fails only if it is stopped or cannot be traced, and knows
 * nothing of flags or recorded values: see tensor/write.h. */
#ifndef SP_TENSOR_COPY_COPY_H
#define SP_TENSOR_COPY_COPY_H

#include "tensor/iterator.h"

/* Copies between tensors of one shape and element size. It needs no memory, but borrows some if it can for
 * the tiles of a transposition of more than a few hundred elements. */
SP_MUST_CHECK bool sp_copy(SpRuntime *rt, const SpTensor *to, const SpTensor *from);

/* A contiguous copy in new memory. */
SpTensor *sp_clone(SpRuntime *rt, const SpTensor *tensor);

/* The tensor itself if it is contiguous, and otherwise a clone. */
SpTensor *sp_contiguous(SpRuntime *rt, SpTensor *tensor);

/* A copy in steps, for operators. The plan holds no address of values, and running it allocates nothing.
 *
 *   sp_plan_copy(rt, &plan, rank, shape, size, to_strides, from_strides);
 *   sp_run_copy(rt, &plan, to, from, scratch);  // any number of times
 *   sp_release_copy(rt, &plan);                 // takes a zeroed plan too
 */
typedef struct {
  int64_t scratch_bytes;   /* to be aligned to a cache line */
  int64_t width;           /* of an element: all the bytes that are contiguous on both sides */
  struct SpTiling *tiling; /* NULL to copy row by row, which is also the way if memory is short */
  SpIterator elements;
} SpCopyPlan;

/* Elements have `size` bytes, and strides are in elements. `to_strides` is NULL for a contiguous destination.
 * The source's strides may be negative. A plan for up to SP_TINY_COPY_COUNT elements holds no memory. */
void sp_plan_copy(SpRuntime *rt, SpCopyPlan *plan, int rank, const int64_t *shape, int size,
                  const int64_t *to_strides, const int64_t *from_strides);

/* The plan of a tensor's copy to contiguous memory. */
static inline void sp_plan_clone(SpRuntime *rt, SpCopyPlan *plan, const SpTensor *tensor) {
  sp_plan_copy(rt, plan, tensor->rank, tensor->shape, sp_dtype_size(tensor->dtype), NULL, tensor->strides);
}

SP_MUST_CHECK bool sp_run_copy(SpRuntime *rt, const SpCopyPlan *plan, char *to, const char *from,
                               char *scratch);

/* sp_copy, with a plan for these tensors that needs no scratch memory. */
SP_MUST_CHECK bool sp_copy_by_plan(SpRuntime *rt, const SpCopyPlan *plan, const SpTensor *to,
                                   const SpTensor *from);

/* Its second argument is an SpCopyPlan. An operator whose plan starts with one can use it as its `release`.
 */
void sp_release_copy(SpRuntime *rt, void *plan);

#endif
