/* Putting tensors together in new, contiguous memory. Pieces of one type may have any type; pieces of
 * several must all compute, and are promoted. */
#ifndef SP_OPS_JOIN_JOIN_H
#define SP_OPS_JOIN_JOIN_H

#include "tensor/tensor.h"

/* The piece whose shape the others must agree with: as in PyTorch, sp_cat ignores those of shape [0]. */
const SpTensor *sp_cat_reference(SpTensor *const *pieces, int64_t count);

/* Along that piece's dimension d. There is at least one piece. */
SpTensor *sp_cat(SpRuntime *rt, SpTensor *const *pieces, int64_t count, int d);

/* Along a new dimension d, from 0 to the pieces' rank. There is at least one piece. */
SpTensor *sp_stack(SpRuntime *rt, SpTensor *const *pieces, int64_t count, int d);

/* A vector of all the elements of pieces of any shapes. It is f32 if there are none. */
SpTensor *sp_join_flat(SpRuntime *rt, SpTensor *const *pieces, int64_t count);

typedef enum { SP_PAD_REFLECT, SP_PAD_REPLICATE, SP_PAD_CIRCULAR, SP_PAD_VALUE } SpPadMode;

typedef struct {
  int64_t before, after; /* a negative amount cuts that end off instead */
  SpPadMode mode;
  const SpTensor *value; /* of rank 0, for SP_PAD_VALUE */
} SpPadding;

/* Lengthens dimension d at both ends. */
SpTensor *sp_pad(SpRuntime *rt, const SpTensor *tensor, int d, const SpPadding *padding);

#endif
