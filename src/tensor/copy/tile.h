/* Copying between two orders, a tile at a time. Memory is fast only in long runs, so a tile is shaped
 * to have them on both sides. It is permuted into a buffer in cache, and written out run by run. */
#ifndef SP_TENSOR_COPY_TILE_H
#define SP_TENSOR_COPY_TILE_H

#include "tensor/copy/rows.h"

typedef struct SpTiling SpTiling;

/* Takes widened elements in the destination's order, along two axes or more. NULL if there is no memory. */
SpTiling *sp_plan_tiles(SpRuntime *rt, const SpIterator *elements, int64_t width, int64_t *scratch_bytes);

SP_MUST_CHECK bool sp_copy_tiles(SpRuntime *rt, const SpTiling *tiling, const SpCopyEnds *ends,
                                 char *scratch);
void sp_free_tiles(SpRuntime *rt, SpTiling *tiling);

#endif
