/* Reducing neighbouring lines side by side, a row of one element from each at a time. That suits lines
 * that are short, or whose elements lie far apart. The bits are those of taking the lines one by one. */
#ifndef SP_OPS_REDUCE_COLUMNS_H
#define SP_OPS_REDUCE_COLUMNS_H

#include "ops/reduce/partial.h"

/* Neighbouring lines. */
typedef struct {
  const SpReducer *reducer;
  const SpIterator *line;
  const char *data; /* of the first line */
  int64_t stride;   /* from one line to the next */
  int64_t width;    /* how many lines */
} SpTile;

/* Whether rows are so narrow, and so tightly packed, that one for each lane is best taken as a single row. */
bool sp_columns_interleave(const SpTile *tile);

/* Enough scratch memory for this tile, and for narrower ones. */
int64_t sp_columns_scratch_bytes(const SpTile *tile);

/* As sp_reduce_span, for each line. Lines must not be empty. */
void sp_reduce_columns(const SpTile *tile, int64_t first, int64_t count, char *scratch, SpPartials results);

#endif
