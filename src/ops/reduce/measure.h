/* One number from many tensors, or pairs of them, in a single parallel pass over all their elements.
 * The tensors must be usable, and those of a pair have one shape. */
#ifndef SP_OPS_REDUCE_MEASURE_H
#define SP_OPS_REDUCE_MEASURE_H

#include "kernel/fold.h"
#include "tensor/tensor.h"

typedef struct {
  SpTensor *const *a, *const *b;
  int64_t count;
  int64_t culprit; /* after a failure: the pair whose type was refused, or -1 */
} SpPairs;

/* The Euclidean norm of the floating tensors in `a`. */
bool sp_total_norm(SpRuntime *rt, SpPairs *pairs, double *result);

/* The sum of products, over the pairs whose first tensor is floating. */
bool sp_total_dot(SpRuntime *rt, SpPairs *pairs, double *result);

/* The same for one pair of any computing types. It is an integer unless one of them is floating. */
bool sp_dot(SpRuntime *rt, SpTensor *a, SpTensor *b, SpScalar *result);

/* x from `a` is close to y from `b` if they are equal, or finite and |x - y| <= absolute + relative * |y|.
 * `any_converting` also admits the types that only convert. */
bool sp_compare(SpRuntime *rt, SpPairs *pairs, SpTolerance tolerance, bool any_converting,
                SpDifference *result);

#endif
