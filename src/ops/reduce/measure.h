/* One number from many tensors, or pairs of them, in a single parallel pass over all their elements.
 * The tensors must be usable, and those of a pair have one shape. A number comes as a tensor of rank 0. */
#ifndef SP_OPS_REDUCE_MEASURE_H
#define SP_OPS_REDUCE_MEASURE_H

#include "kernel/fold.h"
#include "tensor/tensor.h"

typedef struct {
  SpTensor *const *a, *const *b;
  int64_t count;
  int64_t culprit; /* after a failure: the pair that was refused, or -1 */
} SpPairs;

/* The Euclidean norm of the floating tensors in `a`, as f64. */
SpTensor *sp_total_norm(SpRuntime *rt, SpPairs *pairs);

/* The sum of products, over the pairs whose first tensor is floating, as f64. */
SpTensor *sp_total_dot(SpRuntime *rt, SpPairs *pairs);

/* The same for one pair of any computing types. It is i64 unless one of them is floating. */
SpTensor *sp_dot(SpRuntime *rt, SpTensor *a, SpTensor *b);

/* A bool. x from `a` is close to y from `b` if they are equal, or if they are finite and
 * |x - y| <= absolute + relative * |y|. */
SpTensor *sp_all_close(SpRuntime *rt, SpPairs *pairs, SpTolerance tolerance);

/* The same test on a pair of any types that convert. The result's memory holds an SpDifference. */
SpTensor *sp_compare(SpRuntime *rt, SpTensor *a, SpTensor *b, SpTolerance tolerance);

#endif
