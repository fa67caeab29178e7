/* How to permute one tile in cache: from the source into a buffer that has the destination's order.
 *
 * - One transposing pass, if the axes that are innermost on the two sides differ and fill a vector.
 * - One weaving pass, if one of them is just a few wide, as 3 colours are.
 * - Two transposing passes, if they are narrow in any other way, or shared. The tile is seen as many copies
 * of a small block. The first pass makes the copies the innermost axis, so that a vector holds one element of
 * each; the second reads those vectors in the new order, and takes the copies apart again.
 * - Otherwise, and for wide elements, a gather.
 */
#ifndef SP_TENSOR_COPY_PASSES_H
#define SP_TENSOR_COPY_PASSES_H

#include "tensor/copy/box.h"

typedef struct {
  SpRunPass run;
  int count;
  SpPass passes[2];
  int64_t middle_bytes; /* of scratch space between two passes */
  int64_t *lines;       /* offsets that touch every cache line which the tile reads */
  int64_t line_count;
} SpPasses;

/* The tile's axes are in the buffer's order. Fails for lack of memory; free the passes even then. */
bool sp_plan_passes(SpRuntime *rt, const SpBox *tile, bool prefetch, SpPasses *plan);
void sp_free_passes(SpRuntime *rt, SpPasses *plan);

void sp_run_passes(const SpPasses *plan, char *buffer, char *middle, const char *from, SpAhead ahead);

#endif
