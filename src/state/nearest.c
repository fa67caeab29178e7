#include "state/nearest.h"

#include "base/checked.h"

enum { MAX_LENGTH = 255, BUDGET = 20000000 };

static int lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
static bool same(char a, char b) { return lower(a) == lower(b); }

static bool is_below_prefix(SpString whole, SpString ending) {
  if (whole.length <= ending.length) return false;
  const char *start = whole.bytes + whole.length - ending.length;
  return start[-1] == '.' && memcmp(start, ending.bytes, ending.length) == 0;
}

/* The edit distance, in half mistakes. It stops early, at a number that is no nearer than the best so far. */
static int distance_to(SpNearest *search, SpString b) {
  SpString a = search->wanted;
  int rows[3][MAX_LENGTH + 1];
  for (size_t j = 0; j <= b.length; j++) rows[0][j] = 2 * (int)j;
  for (size_t i = 1; i <= a.length; i++) {
    int *row = rows[i % 3], *previous = rows[(i + 2) % 3], *older = rows[(i + 1) % 3];
    int least = row[0] = 2 * (int)i;
    for (size_t j = 1; j <= b.length; j++) {
      int64_t cost = previous[j - 1] + (same(a.bytes[i - 1], b.bytes[j - 1]) ? 0 : 2);
      cost = sp_min(cost, sp_min(previous[j], row[j - 1]) + 2);
      if (i > 1 && j > 1 && same(a.bytes[i - 1], b.bytes[j - 2]) && same(a.bytes[i - 2], b.bytes[j - 1]))
        cost = sp_min(cost, older[j - 2] + 2);
      row[j] = (int)cost;
      least = (int)sp_min(least, cost);
    }
    search->budget -= (int64_t)b.length;
    if (least >= search->distance) return least;
  }
  return rows[a.length % 3][b.length];
}

/* Up to a third of a name may be wrong. */
SpNearest sp_nearest_start(SpString wanted) {
  if (wanted.length > MAX_LENGTH) return (SpNearest){0};
  return (SpNearest){.wanted = wanted, .distance = 2 * (((int)wanted.length + 1) / 3) + 1, .budget = BUDGET};
}

void sp_nearest_offer(SpNearest *search, SpString candidate) {
  if (search->budget <= 0 || candidate.length > MAX_LENGTH) return;
  bool by_prefix = is_below_prefix(candidate, search->wanted) || is_below_prefix(search->wanted, candidate);
  int distance = by_prefix ? 1 : distance_to(search, candidate);
  if (distance < search->distance) search->found = candidate, search->distance = distance;
}
