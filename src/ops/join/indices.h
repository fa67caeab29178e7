/* What gathering and scattering share: checking a tensor of indices, and an iterator whose operands are a
 * destination, a source and the indices. Its strides are in bytes, as a copy's are. */
#ifndef SP_OPS_JOIN_INDICES_H
#define SP_OPS_JOIN_INDICES_H

#include "kernel/pick.h"
#include "ops/operator.h"
#include "tensor/copy/rows.h"

enum { SP_INDICES = SP_FROM + 1, SP_PICK_OPERANDS };

/* The attributes of an operator whose inputs start with a tensor, and i64 indices into it. */
typedef struct {
  int dimension;
  bool was_unsigned; /* so a negative index stands for one past 2^63 */
  bool from_start;   /* so a negative index is refused */
  bool add;          /* to what is there */
} SpIndexing;

/* Returns the indices as i64, and sets `was_unsigned`. */
SpTensor *sp_prepare_indices(SpRuntime *rt, SpTensor *indices, SpIndexing *attributes);

/* Fails unless `tensor` has the rank of the indices, and at least their sizes but in dimension `free`. */
bool sp_check_covers_indices(SpRuntime *rt, const char *name, const SpTensor *tensor, const SpTensor *indices,
                             int free);

/* Part of an operator's plan. */
typedef struct {
  SpIterator distinct; /* leaves out the dimensions that repeat */
  atomic_int flags;    /* what the check under way has found */
} SpIndexCheck;

void sp_plan_index_check(SpIndexCheck *check, const SpTensor *indices);

/* For `run`: fails on the first index that is out of range. Otherwise sets the block's `has_negatives`. */
bool sp_check_indices(SpRuntime *rt, const SpCall *call, SpIndexCheck *planned, SpPickBlock *block);

/* Takes axis 0 into the element if it is contiguous and has one index. Returns the element's new width. */
static inline int64_t sp_widen_picked(SpIterator *it, int64_t width) {
  return sp_iterator_stride(it, 0, SP_INDICES) == 0 ? sp_widen_elements(it, width) : width;
}

/* In bytes moved. An element that is reached through an index costs about a third of a cache line more. */
static inline int64_t sp_pick_cost(int64_t count, int64_t width) { return count * (2 * width + 24); }

#endif
