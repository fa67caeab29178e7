/* A copy reduced to its geometry: a box of elements, with a step along each axis on either side.
 * Unlike a tensor's, a box's steps are in bytes, and its first axis is the innermost. */
#ifndef SP_TENSOR_COPY_BOX_H
#define SP_TENSOR_COPY_BOX_H

#include "kernel/copy.h"
#include "tensor/tensor.h"

typedef enum { SP_TO, SP_FROM } SpBoxSide;

typedef struct {
  int64_t size;
  int64_t step[2];
  int64_t back[2]; /* how far the last position is moved back, on an axis made by sp_axis_of_blocks */
} SpBoxAxis;

typedef struct {
  int rank;
  int64_t width; /* of an element */
  SpBoxAxis axes[SP_MAX_RANK];
} SpBox;

/* Some of a box's axes, innermost first. */
typedef struct {
  int count;
  int axes[SP_MAX_RANK];
} SpAxisList;

/* Adds an outer axis, unless its size is 1. */
static inline void sp_box_add(SpBox *box, SpBoxAxis axis) {
  if (axis.size > 1) box->axes[box->rank++] = axis;
}

static inline int64_t sp_box_count(const SpBox *box) {
  int64_t count = 1;
  for (int k = 0; k < box->rank; k++) count *= box->axes[k].size;
  return count;
}

/* Counts blocks of `length` positions along an axis. The last block steps back to fit, and overlaps its
 * neighbour, so that all have one shape and can share one plan. */
SpBoxAxis sp_axis_of_blocks(SpBoxAxis axis, int64_t length);

static inline int64_t sp_axis_offset(const SpBoxAxis *axis, SpBoxSide side, int64_t position) {
  return position * axis->step[side] - (position == axis->size - 1 ? axis->back[side] : 0);
}

/* Puts the axes in the destination's order, merges those that move together, and widens the element
 * to all that is contiguous on both sides. */
void sp_box_simplify(SpBox *box);

/* The axes along which this side moves at all, by rising step. */
void sp_box_order(const SpBox *box, SpBoxSide side, SpAxisList *order);

/* For work in cache, where order matters less than the cost of starting a row. */
void sp_box_longest_first(SpBox *box);

/* Copies `count` elements from number `first` on, with a call of `move` for each row of the first axis. */
void sp_box_walk(const SpBox *box, void (*move)(const SpRow *, char *, const char *), char *to,
                 const char *from, int64_t first, int64_t count, SpAhead *ahead);

#endif
