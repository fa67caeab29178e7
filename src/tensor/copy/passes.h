/* How to permute one tile in cache: from the source into a buffer that has the destination's order.
 *
 * - One transposing pass, if the axes that are innermost on the two sides differ and fill a vector.
 * - One interleaving pass, if one of them is just a few wide, as 3 colours are.
 * - Two transposing passes, if they are narrow in any other way, or shared. The tile is seen as many copies
 * of a small block. The first pass makes the copies the innermost axis, so that a vector holds one element of
 * each; the second reads those vectors in the new order, and takes the copies apart again.
 * - Otherwise, and for wide elements, a gather.
 */
#ifndef SP_TENSOR_COPY_PASSES_H
#define SP_TENSOR_COPY_PASSES_H

#include "tensor/copy/rows.h"

typedef struct {
  int64_t size;
  int64_t step[2]; /* in bytes, on either side */
  int64_t back[2]; /* how far the last position is moved back, on an axis made by sp_axis_of_blocks */
} SpTileAxis;

/* Part of a copy. Unlike an iterator's, its axes are never merged, and may count overlapping blocks. */
typedef struct {
  int rank;
  int64_t width;                /* of an element */
  SpTileAxis axes[SP_MAX_RANK]; /* innermost first */
} SpTile;

/* Some of a tile's axes, innermost first. */
typedef struct {
  int count;
  int axes[SP_MAX_RANK];
} SpAxisList;

/* Adds an outer axis, unless its size is 1. */
static inline void sp_tile_add(SpTile *tile, SpTileAxis axis) {
  if (axis.size > 1) tile->axes[tile->rank++] = axis;
}

static inline int64_t sp_tile_count(const SpTile *tile) {
  int64_t count = 1;
  for (int k = 0; k < tile->rank; k++) count *= tile->axes[k].size;
  return count;
}

/* Counts blocks of `length` positions along an axis. The last block steps back to fit, and overlaps its
 * neighbour, so that all have one shape and can share one plan. */
SpTileAxis sp_axis_of_blocks(SpTileAxis axis, int64_t length);

static inline int64_t sp_axis_offset(const SpTileAxis *axis, SpCopySide side, int64_t position) {
  return position * axis->step[side] - (position == axis->size - 1 ? axis->back[side] : 0);
}

/* The axes along which this side moves at all, from the shortest step to the longest. */
void sp_order_axes(const SpTile *tile, SpCopySide side, SpAxisList *order);

typedef struct {
  SpRunPass run;
  int count;
  SpPass passes[2];
  int64_t middle_bytes; /* of scratch space between two passes */
  int64_t *lines;       /* offsets that touch every cache line which the tile reads */
  int64_t line_count;
} SpPasses;

/* The tile's axes are in the buffer's order. Fails for lack of memory; free the passes even then. */
bool sp_plan_passes(SpRuntime *rt, const SpTile *tile, bool prefetch, SpPasses *plan);
void sp_free_passes(SpRuntime *rt, SpPasses *plan);

void sp_run_passes(const SpPasses *plan, char *buffer, char *middle, const char *from, SpPrefetch prefetch);

#endif
