#include "graph/arena.h"
#include "base/checked.h"
#include "base/cpu.h"

#include <string.h>

static int64_t in_lines(int64_t bytes) { return sp_ceil_div(bytes, SP_CACHE_LINE) * SP_CACHE_LINE; }

static void remove_gap(SpArenaLayout *layout, SpGap *gap) {
  memmove(gap, gap + 1, (size_t)(layout->gaps + --layout->gap_count - gap) * sizeof *gap);
}

int64_t sp_arena_take(SpArenaLayout *layout, int64_t bytes) {
  bytes = in_lines(bytes);
  SpGap *best = NULL;
  for (SpGap *gap = layout->gaps; gap < layout->gaps + layout->gap_count; gap++)
    if (gap->end - gap->begin >= bytes && (!best || gap->end - gap->begin < best->end - best->begin))
      best = gap;
  if (!best) {
    layout->top += bytes;
    layout->peak = sp_max(layout->peak, layout->top);
    return layout->top - bytes;
  }
  int64_t offset = best->begin;
  best->begin += bytes;
  if (best->begin == best->end) remove_gap(layout, best);
  return offset;
}

void sp_arena_give_back(SpArenaLayout *layout, int64_t offset, int64_t bytes) {
  if (bytes == 0) return;
  SpGap freed = {offset, offset + in_lines(bytes)}, *next = layout->gaps;
  while (next < layout->gaps + layout->gap_count && next->end < freed.begin) next++;
  while (next < layout->gaps + layout->gap_count && next->begin <= freed.end) {
    freed = (SpGap){sp_min(freed.begin, next->begin), sp_max(freed.end, next->end)};
    remove_gap(layout, next);
  }
  if (freed.end == layout->top) {
    layout->top = freed.begin;
  } else if (layout->gap_count < SP_MAX_GAPS) {
    memmove(next + 1, next, (size_t)(layout->gaps + layout->gap_count++ - next) * sizeof *next);
    *next = freed;
  }
}
