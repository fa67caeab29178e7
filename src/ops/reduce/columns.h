/* Reducing neighbouring lines side by side, a row of one element from each at a time. That suits lines
 * that are short, or whose elements lie far apart. The bits are those of taking the lines one by one. */
#ifndef SP_OPS_REDUCE_COLUMNS_H
#define SP_OPS_REDUCE_COLUMNS_H

#include "ops/reduce/partial.h"

typedef struct {
  const SpReducer *reducer;
  const SpRoute *line;
  const char *base; /* of the first line */
  int64_t stride;   /* in bytes, from one line to the next */
  int64_t width;    /* how many lines: at most SP_BLOCK */
} SpColumns;

/* Whether rows are so narrow, and so tightly packed, that one for each lane is best taken as a single row. */
bool sp_columns_interleave(const SpColumns *columns);

/* Enough scratch memory for these columns, and for fewer. */
int64_t sp_columns_cells(const SpColumns *columns);

/* As sp_reduce_span, for each line. */
void sp_reduce_columns(const SpColumns *columns, int64_t first, int64_t count, SpCell *scratch,
                       SpPartials results);

#endif
