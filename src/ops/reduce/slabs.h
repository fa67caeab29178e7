/* One long line that crosses memory against the grain, as the elements of a transposed matrix do. Its order
 * must be kept, so it is copied into that order a slab at a time: a copy can work in tiles. */
#ifndef SP_OPS_REDUCE_SLABS_H
#define SP_OPS_REDUCE_SLABS_H

#include "ops/reduce/partial.h"

bool sp_suits_slabs(const SpReducer *reducer, const SpRoute *line);

/* As sp_reduce_span for every span. `partials` gets the value and then the extra of each. */
bool sp_reduce_slabs(SpRuntime *rt, const SpReducer *reducer, const SpRoute *line, const char *base,
                     SpCell *partials);

#endif
