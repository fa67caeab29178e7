/* A long line that lies across memory, as the elements of a transposed matrix do. Its order must be kept, so
 * it is transposed into that order a slab at a time. A slab is a few spans, and stays in the cache. */
#ifndef SP_OPS_REDUCE_SLABS_H
#define SP_OPS_REDUCE_SLABS_H

#include "ops/reduce/partial.h"

typedef struct {
  int axis;           /* of the line: the one along which memory is packed */
  int64_t row_length; /* how many elements of the line a step along that axis passes */
  int64_t spans;      /* in a slab */
  int64_t bytes;      /* of memory for a slab, padded */
} SpSlabs;

/* Whether slabs suit this line. If so, fills in `slabs`. */
bool sp_plan_slabs(SpSlabs *slabs, const SpAccess *access, const SpIterator *line);

/* Copies elements [first, end), which are at most a slab, to `memory`. Returns where `first` is there. */
const char *sp_fill_slab(const SpSlabs *slabs, const SpAccess *access, const SpIterator *line,
                         const char *data, int64_t first, int64_t end, char *memory);

#endif
