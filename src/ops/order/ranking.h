/* Putting packed values in order, as lists of their ranks and positions. Equal ranks keep their order, so
 * there is one right answer, however the work is cut. Nothing here allocates or fails. */
#ifndef SP_OPS_ORDER_RANKING_H
#define SP_OPS_ORDER_RANKING_H

#include "kernel/keys.h"

typedef struct {
  const SpKeyLoops *loops;
  SpKeyCode code;
  int size;  /* of a value, in bytes */
  int64_t k; /* how many of the lowest ranks are wanted: at least 1 */
} SpRanking;

/* How long each of sp_rank_values' two lists must be, for this many values. */
int64_t sp_ranking_capacity(const SpRanking *ranking, int64_t count);

/* Lists the k first in order among the values, whose positions are `first` to `end`, or all if there are
 * fewer. Returns `list` or `spare`, whichever holds them. */
SpRanked *sp_rank_values(const SpRanking *ranking, const char *values, int64_t first, int64_t end,
                         SpRanked *list, SpRanked *spare);

/* Two lists in order, of which `a` has the earlier positions. */
typedef struct {
  const SpRanked *a, *b;
  int64_t a_count, b_count;
  SpRanked *merged;
} SpMerge;

/* Writes elements [first, end) of the merged list. */
void sp_merge_ranked(const SpMerge *merge, int64_t first, int64_t end);

#endif
