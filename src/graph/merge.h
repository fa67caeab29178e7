/* Making one elementwise program of two. */
#ifndef SP_GRAPH_MERGE_H
#define SP_GRAPH_MERGE_H

#include "expr/lower.h"
#include "graph/graph.h"

static inline bool sp_same_elements(const SpTensor *a, const SpTensor *b) {
  return a->storage == b->storage && a->dtype == b->dtype && a->offset == b->offset && sp_same_shape(a, b) &&
         memcmp(a->strides, b->strides, (size_t)a->rank * sizeof *a->strides) == 0;
}

/* A step, in no graph, that does what the consumer does, but computes this input of it as the producer would
 * from `producer_inputs`. The two must have at most SP_MAX_RECORDED instructions together. NULL on failure.
 */
SpGraphStep *sp_merge_programs(SpRuntime *rt, const SpGraphStep *producer, SpTensor *const *producer_inputs,
                               const SpGraphStep *consumer, int64_t input);

#endif
