/* Places buffers in one block of memory, so that those that are never in use together share it. */
#ifndef SP_GRAPH_ARENA_H
#define SP_GRAPH_ARENA_H

#include <stdint.h>

/* Bounds the time of each call. With more gaps than this, the newest is not reused. */
#define SP_MAX_GAPS 256

typedef struct {
  int64_t begin, end;
} SpGap;

/* Start one zeroed. Offsets are multiples of the cache line. */
typedef struct {
  int64_t top, peak;
  int gap_count;
  SpGap gaps[SP_MAX_GAPS]; /* below `top`, in order, and never adjacent */
} SpArenaLayout;

int64_t sp_arena_take(SpArenaLayout *layout, int64_t bytes);
void sp_arena_give_back(SpArenaLayout *layout, int64_t offset, int64_t bytes);

#endif
