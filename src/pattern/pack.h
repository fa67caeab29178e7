/* einops' pack and unpack. A pattern such as "b * c" names the dimensions that all the tensors share, and its
 * star stands for any others, which are flattened and joined. */
#ifndef SP_PATTERN_PACK_H
#define SP_PATTERN_PACK_H

#include "pattern/pattern.h"

/* How many dimensions come before the star, and after it. */
typedef struct {
  int before, after;
} SpPacking;

SpPacking sp_packing_of(const SpPattern *pattern);

/* How many of a tensor's dimensions the star stands for. */
static inline int sp_starred_rank(SpPacking packing, const SpTensor *tensor) {
  return tensor->rank - packing.before - packing.after;
}

/* New memory. There is at least one tensor. */
SpTensor *sp_pack(SpRuntime *rt, SpPacking packing, SpTensor *const *tensors, int64_t count);

/* Checks the shapes that the star stood for against a packed tensor. One size of one of them may be -1, and
 * is replaced by what the others leave. */
bool sp_resolve_packed_shapes(SpRuntime *rt, SpPacking packing, const SpTensor *packed, SpShape *shapes,
                              int64_t count);

/* A view of the piece with one of those shapes that starts at `*position`, which moves past it. */
SpTensor *sp_unpack_next(SpRuntime *rt, SpPacking packing, const SpTensor *packed, const SpShape *shape,
                         int64_t *position);

#endif
