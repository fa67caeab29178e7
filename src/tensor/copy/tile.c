#include "tensor/copy/tile.h"
#include "base/thresholds.h"
#include "tensor/copy/passes.h"

/* How much of the next tile is fetched during the passes. The rest comes while this one is written. */
#define PERCENT_FETCHED_EARLY 60

struct SpTiling {
  SpPasses passes;
  SpParallelLoop loop;  /* over tiles; a worker's scratch is a buffer, and then the middle of its passes */
  int64_t buffer_bytes; /* 0 if there is only one tile, and the destination serves as its buffer */
  SpTile whole;
  int64_t extents[SP_MAX_RANK];      /* of a tile, along each axis of the whole */
  int64_t buffer_steps[SP_MAX_RANK]; /* likewise */
  SpAxisList order;                  /* in which tiles follow each other */
  SpTileAxis grid[SP_MAX_RANK];
};

/* The first axis in this order that the tile does not cover, or -1, and the tile's bytes up to there. */
static int first_open_axis(const SpTiling *tiling, const SpAxisList *order, int64_t *run_bytes) {
  *run_bytes = tiling->whole.width;
  for (int i = 0; i < order->count; i++) {
    int k = order->axes[i];
    *run_bytes *= tiling->extents[k];
    if (tiling->extents[k] < tiling->whole.axes[k].size) return k;
  }
  return -1;
}

/* Evens out the tiles along an axis, so that the last overlaps little, in whole lines if that is cheap. */
static int64_t balance(const SpTileAxis *axis, int64_t extent) {
  int64_t tiles = sp_ceil_div(axis->size, extent), even = sp_ceil_div(axis->size, tiles);
  int64_t steps = axis->step[SP_TO] | axis->step[SP_FROM] | SP_CACHE_LINE;
  for (int64_t unit = SP_CACHE_LINE / (steps & -steps); unit > 1; unit /= 2) {
    int64_t rounded = sp_ceil_div(even, unit) * unit;
    if (rounded > sp_min(axis->size, extent + extent / 4)) continue;
    if (sp_ceil_div(axis->size, rounded) * rounded <= axis->size + axis->size / 16) return rounded;
  }
  return even;
}

/* Keeps doubling the shorter of the tile's two runs. */
static void shape_tile(SpTiling *tiling) {
  const SpTile *whole = &tiling->whole;
  SpAxisList orders[2];
  sp_order_axes(whole, SP_TO, &orders[SP_TO]);
  sp_order_axes(whole, SP_FROM, &orders[SP_FROM]);
  for (int k = 0; k < SP_MAX_RANK; k++) tiling->extents[k] = 1;
  for (int64_t bytes = whole->width;;) {
    int64_t written = 0, read = 0;
    int to_axis = first_open_axis(tiling, &orders[SP_TO], &written),
        from_axis = first_open_axis(tiling, &orders[SP_FROM], &read);
    int k = from_axis >= 0 && read <= written ? from_axis : to_axis;
    if (k < 0) break;
    int64_t size = whole->axes[k].size, old = tiling->extents[k];
    int64_t wider = size <= 3 * old ? size : 2 * old;
    if (bytes / old * wider > SP_COPY_TILE_BYTES) break;
    bytes = bytes / old * wider;
    tiling->extents[k] = wider;
  }
  for (int k = 0; k < whole->rank; k++) {
    tiling->extents[k] = balance(&whole->axes[k], tiling->extents[k]);
    tiling->grid[k] = sp_axis_of_blocks(whole->axes[k], tiling->extents[k]);
  }
}

/* Tiles follow the source's order, since reading suffers more from jumps than writing does. An axis
 * that repeats the source comes first, while that is still in cache. */
static void order_tiles(SpTiling *tiling) {
  SpAxisList moving;
  sp_order_axes(&tiling->whole, SP_FROM, &moving);
  tiling->loop.count = 1;
  tiling->order.count = 0;
  for (int k = 0; k < tiling->whole.rank; k++) {
    tiling->loop.count *= tiling->grid[k].size;
    if (tiling->whole.axes[k].step[SP_FROM] == 0) tiling->order.axes[tiling->order.count++] = k;
  }
  for (int i = 0; i < moving.count; i++) tiling->order.axes[tiling->order.count++] = moving.axes[i];
}

/* Describes a tile as a copy from the source to the buffer. */
static void lay_out_buffer(SpTiling *tiling, SpTile *tile) {
  const SpTile *whole = &tiling->whole;
  int64_t step = tile->width = whole->width;
  tile->rank = 0;
  for (int k = 0; k < whole->rank; k++) {
    /* Rows this far apart would compete for a few sets of the cache. */
    if (tiling->extents[k] > 1 && k > 0 && step % 512 == 0) step += SP_CACHE_LINE;
    tiling->buffer_steps[k] = step;
    sp_tile_add(tile, (SpTileAxis){.size = tiling->extents[k], .step = {step, whole->axes[k].step[SP_FROM]}});
    step *= tiling->extents[k];
  }
  tiling->buffer_bytes = sp_ceil_div(step, SP_CACHE_LINE) * SP_CACHE_LINE;
}

static bool plan_passes(SpRuntime *rt, SpTiling *tiling) {
  const SpTile *whole = &tiling->whole;
  int64_t bytes = sp_tile_count(whole) * whole->width;
  tiling->loop = (SpParallelLoop){.count = 1, .cost = 2 * bytes};
  tiling->buffer_bytes = 0;
  if (bytes <= SP_COPY_TILE_BYTES / 2 && whole->axes[0].step[SP_TO] == whole->width)
    return sp_plan_passes(rt, whole, false, &tiling->passes);
  SpTile tile;
  shape_tile(tiling);
  order_tiles(tiling);
  lay_out_buffer(tiling, &tile);
  return sp_plan_passes(rt, &tile, tiling->loop.count > 4, &tiling->passes);
}

SpTiling *sp_plan_tiles(SpRuntime *rt, const SpIterator *elements, int64_t width, int64_t *scratch_bytes) {
  SpTiling *tiling = sp_alloc(rt, 1, sizeof *tiling);
  if (!tiling) return NULL;
  tiling->whole.rank = 0;
  tiling->whole.width = width;
  for (int k = 0; k < elements->rank; k++) {
    const int64_t *steps = sp_iterator_strides(elements, k);
    sp_tile_add(&tiling->whole,
                (SpTileAxis){.size = elements->shape[k], .step = {steps[SP_TO], steps[SP_FROM]}});
  }
  if (!plan_passes(rt, tiling)) {
    sp_free_tiles(rt, tiling);
    return NULL;
  }
  tiling->loop.scratch_bytes = tiling->buffer_bytes + tiling->passes.middle_bytes;
  *scratch_bytes = sp_plan_loop(rt, &tiling->loop);
  return tiling;
}

void sp_free_tiles(SpRuntime *rt, SpTiling *tiling) {
  sp_free_passes(rt, &tiling->passes);
  sp_free(rt, tiling);
}

typedef struct {
  int64_t index[SP_MAX_RANK];
  const char *from;
} TilePosition;

typedef struct {
  const SpTiling *tiling;
  const SpCopyEnds *ends;
} TiledCopy;

static void locate(const TiledCopy *copy, int64_t tile, TilePosition *at) {
  const SpTiling *tiling = copy->tiling;
  at->from = copy->ends->from;
  for (int i = 0; i < tiling->order.count; i++) {
    int k = tiling->order.axes[i];
    at->index[k] = tile % tiling->grid[k].size;
    tile /= tiling->grid[k].size;
    at->from += sp_axis_offset(&tiling->grid[k], SP_FROM, at->index[k]);
  }
}

/* Leaves out what a last tile shares with its neighbour, which another thread may be writing. */
static void write_out(const TiledCopy *copy, const TilePosition *at, const char *buffer,
                      SpPrefetch *prefetch) {
  const SpTiling *tiling = copy->tiling;
  SpCopyEnds ends = *copy->ends;
  ends.from = buffer;
  SpIterator elements;
  sp_iterator_init(&elements, 2);
  for (int k = 0; k < tiling->whole.rank; k++) {
    const SpTileAxis *axis = &tiling->whole.axes[k];
    int64_t first = at->index[k] * tiling->extents[k], size = sp_min(tiling->extents[k], axis->size - first);
    ends.to += first * axis->step[SP_TO];
    ends.from += (tiling->extents[k] - size) * tiling->buffer_steps[k];
    sp_iterator_add_axis(&elements, size, (int64_t[]){axis->step[SP_TO], tiling->buffer_steps[k]});
  }
  int64_t width = sp_widen_elements(&elements, tiling->whole.width);
  sp_longest_axis_first(&elements);
  sp_copy_elements(&ends, &elements, width, 0, elements.count, prefetch);
}

static void copy_tiles(void *context, int64_t first, int64_t end, void *scratch) {
  const TiledCopy *copy = context;
  const SpPasses *passes = &copy->tiling->passes;
  char *buffer = scratch;
  TilePosition positions[2];
  locate(copy, first, &positions[first & 1]);
  for (int64_t tile = first; tile < end; tile++) {
    TilePosition *here = &positions[tile & 1], *next = &positions[~tile & 1];
    next->from = NULL;
    if (tile + 1 < end) locate(copy, tile + 1, next);
    SpPrefetch prefetch = {0};
    if (next->from && passes->lines)
      prefetch = (SpPrefetch){next->from, passes->lines, passes->lines + passes->line_count};
    sp_run_passes(passes, buffer, buffer + copy->tiling->buffer_bytes, here->from,
                  sp_split_prefetch(&prefetch, PERCENT_FETCHED_EARLY));
    write_out(copy, here, buffer, &prefetch);
  }
  sp_finish_copying(copy->ends);
}

bool sp_copy_tiles(SpRuntime *rt, const SpTiling *tiling, const SpCopyEnds *ends, char *scratch) {
  if (tiling->buffer_bytes > 0)
    return sp_parallel_for(rt, &tiling->loop, scratch, copy_tiles, &(TiledCopy){tiling, ends});
  if (!sp_ran_before(rt)) sp_run_passes(&tiling->passes, ends->to, scratch, ends->from, (SpPrefetch){0});
  return true;
}
