#include "ops/order/ranking.h"

#include "base/checked.h"
#include "base/thresholds.h"

/* The first step between chances to shorten the list. */
#define MIN_STEP 16

#define DIGIT_BITS 8
#define DIGITS (1 << DIGIT_BITS)

/* An element's place is the number of those that come before it. No branch depends on the values. */
static void sort_pairwise(SpRanked *to, const SpRanked *from, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    int64_t place = 0, rank = from[i].rank;
    for (int64_t j = 0; j < i; j++) place += from[j].rank <= rank;
    for (int64_t j = i + 1; j < count; j++) place += from[j].rank < rank;
    to[place] = from[i];
  }
}

/* One pass of a radix sort. Returns false, having moved nothing, if all the ranks have the same digit. */
static bool sort_by_digit(SpRanked *to, const SpRanked *from, int64_t count, int shift, bool has_sign) {
  int64_t places[DIGITS] = {0}, place = 0;
  for (int64_t i = 0; i < count; i++) places[from[i].rank >> shift & (DIGITS - 1)]++;
  if (places[from[0].rank >> shift & (DIGITS - 1)] == count) return false;
  for (int i = 0; i < DIGITS; i++) {
    int digit = has_sign ? i ^ DIGITS / 2 : i;
    int64_t share = places[digit];
    places[digit] = place;
    place += share;
  }
  for (int64_t i = 0; i < count; i++) to[places[from[i].rank >> shift & (DIGITS - 1)]++] = from[i];
  return true;
}

/* The sorted elements end up in lists[0]. The two lists may change places. */
static void sort(SpRanked **lists, int64_t count, int bits) {
  bool pairwise = count <= SP_MAX_PAIRWISE_SORT;
  for (int shift = 0; shift < (pairwise ? 1 : bits); shift += DIGIT_BITS) {
    SpRanked *from = lists[0], *to = lists[1];
    if (pairwise)
      sort_pairwise(to, from, count);
    else if (!sort_by_digit(to, from, count, shift, shift + DIGIT_BITS == bits))
      continue;
    lists[0] = to;
    lists[1] = from;
  }
}

int64_t sp_ranking_capacity(const SpRanking *ranking, int64_t count) {
  return sp_min(count, 2 * ranking->k + SP_MAX_RANKING_STEP);
}

/* Whenever the list reaches 2k it is cut back to the best k, and from then on only what beats the last of
 * those is listed. So most values are passed over at vector speed, and no order of them takes more than
 * linear time. */
SpRanked *sp_rank_values(const SpRanking *ranking, const char *values, int64_t first, int64_t end,
                         SpRanked *list, SpRanked *spare) {
  SpRanked *lists[] = {list, spare};
  int64_t listed = 0, max_rank = INT64_MAX;
  for (int64_t step = sp_max(2 * ranking->k, MIN_STEP), count = 0; first < end;
       first += count, step += count, values += count * ranking->size) {
    count = sp_min(sp_min(step, SP_MAX_RANKING_STEP), end - first);
    if (listed >= 2 * ranking->k) {
      sort(lists, listed, 8 * ranking->size);
      listed = ranking->k;
      if (lists[0][listed - 1].rank == INT64_MIN) return lists[0];
      max_rank = lists[0][listed - 1].rank - 1;
    }
    listed += ranking->loops->collect(&ranking->code, values, count, first, max_rank, lists[0] + listed);
  }
  sort(lists, listed, 8 * ranking->size);
  return lists[0];
}

/* How many of the merged list's first elements come from `a`. */
static int64_t taken_from_a(const SpMerge *m, int64_t count) {
  int64_t low = sp_max(count - m->b_count, 0), high = sp_min(count, m->a_count);
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    if (m->a[middle].rank <= m->b[count - middle - 1].rank)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void sp_merge_ranked(const SpMerge *merge, int64_t first, int64_t end) {
  SpMerge m = *merge;
  for (int64_t i = taken_from_a(&m, first), j = first - i; first < end; first++) {
    bool from_a = j == m.b_count || (i < m.a_count && m.a[i].rank <= m.b[j].rank);
    m.merged[first] = *(from_a ? m.a + i : m.b + j);
    i += from_a;
    j += !from_a;
  }
}
