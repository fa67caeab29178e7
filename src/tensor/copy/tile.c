#include "tensor/copy/tile.h"
#include "tensor/copy/passes.h"

#include <stdatomic.h>

/* This tile, the next one and the buffers must all fit the second level of cache. */
#define TILE_BYTES ((int64_t)72 << 10)

/* How much of the next tile is fetched during the passes. The rest comes while this one is written. */
#define PERCENT_FETCHED_EARLY 60

typedef struct {
  const SpCopyKernels *kernels;
  bool stream;
  char *to;
  const char *from;
  const SpBox *whole;
  int64_t extents[SP_MAX_RANK];      /* of a tile, along each axis of the whole */
  int64_t buffer_steps[SP_MAX_RANK]; /* likewise */
  SpAxisList order;                  /* in which tiles follow each other */
  SpBoxAxis grid[SP_MAX_RANK];
  SpPasses passes;
  int64_t tile_count, batch_count;
  atomic_llong next_batch;
  char *scratch; /* for each worker, a buffer and then the middle of its passes */
  int64_t buffer_bytes, scratch_bytes;
} Job;

/* The first axis in this order that the tile does not cover, or -1, and the tile's bytes up to there. */
static int frontier(const Job *job, const SpAxisList *order, int64_t *run_bytes) {
  *run_bytes = job->whole->width;
  for (int i = 0; i < order->count; i++) {
    int k = order->axes[i];
    *run_bytes *= job->extents[k];
    if (job->extents[k] < job->whole->axes[k].size) return k;
  }
  return -1;
}

/* Evens out the tiles along an axis, so that the last overlaps little, in whole lines if that is cheap. */
static int64_t balance(const SpBoxAxis *axis, int64_t extent) {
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
static void shape_tile(Job *job) {
  const SpBox *whole = job->whole;
  SpAxisList orders[2];
  sp_box_order(whole, SP_TO, &orders[SP_TO]);
  sp_box_order(whole, SP_FROM, &orders[SP_FROM]);
  for (int k = 0; k < SP_MAX_RANK; k++) job->extents[k] = 1;
  for (int64_t bytes = whole->width;;) {
    int64_t written = 0, read = 0;
    int to_axis = frontier(job, &orders[SP_TO], &written), from_axis = frontier(job, &orders[SP_FROM], &read);
    int k = from_axis >= 0 && read <= written ? from_axis : to_axis;
    if (k < 0) break;
    int64_t size = whole->axes[k].size, old = job->extents[k];
    int64_t wider = size <= 3 * old ? size : 2 * old;
    if (bytes / old * wider > TILE_BYTES) break;
    bytes = bytes / old * wider;
    job->extents[k] = wider;
  }
  for (int k = 0; k < whole->rank; k++) {
    job->extents[k] = balance(&whole->axes[k], job->extents[k]);
    job->grid[k] = sp_axis_of_blocks(whole->axes[k], job->extents[k]);
  }
}

/* Tiles follow the source's order, since reading suffers more from jumps than writing does. An axis
 * that repeats the source comes first, while that is still in cache. */
static void order_tiles(Job *job) {
  SpAxisList moving;
  sp_box_order(job->whole, SP_FROM, &moving);
  job->tile_count = 1;
  for (int k = 0; k < job->whole->rank; k++) {
    job->tile_count *= job->grid[k].size;
    if (job->whole->axes[k].step[SP_FROM] == 0) job->order.axes[job->order.count++] = k;
  }
  for (int i = 0; i < moving.count; i++) job->order.axes[job->order.count++] = moving.axes[i];
}

/* The tile as a copy from the source to the buffer. */
static void lay_out_buffer(Job *job, SpBox *tile) {
  const SpBox *whole = job->whole;
  int64_t step = tile->width = whole->width;
  tile->rank = 0;
  for (int k = 0; k < whole->rank; k++) {
    /* Rows this far apart would compete for a few sets of the cache. */
    if (job->extents[k] > 1 && k > 0 && step % 512 == 0) step += SP_CACHE_LINE;
    job->buffer_steps[k] = step;
    sp_box_add(tile, (SpBoxAxis){.size = job->extents[k], .step = {step, whole->axes[k].step[SP_FROM]}});
    step *= job->extents[k];
  }
  job->buffer_bytes = sp_ceil_div(step, SP_CACHE_LINE) * SP_CACHE_LINE;
}

typedef struct {
  int64_t index[SP_MAX_RANK];
  const char *from;
} Place;

static void locate(const Job *job, int64_t tile, Place *place) {
  place->from = job->from;
  for (int i = 0; i < job->order.count; i++) {
    int k = job->order.axes[i];
    place->index[k] = tile % job->grid[k].size;
    tile /= job->grid[k].size;
    place->from += sp_axis_offset(&job->grid[k], SP_FROM, place->index[k]);
  }
}

/* Leaves out what a last tile shares with its neighbour, which another thread may be writing. */
static void write_out(const Job *job, const Place *place, const char *buffer, SpAhead *ahead) {
  SpBox box;
  box.rank = 0;
  box.width = job->whole->width;
  char *to = job->to;
  for (int k = 0; k < job->whole->rank; k++) {
    const SpBoxAxis *axis = &job->whole->axes[k];
    int64_t first = place->index[k] * job->extents[k], size = sp_min(job->extents[k], axis->size - first);
    to += first * axis->step[SP_TO];
    buffer += (job->extents[k] - size) * job->buffer_steps[k];
    sp_box_add(&box, (SpBoxAxis){.size = size, .step = {axis->step[SP_TO], job->buffer_steps[k]}});
  }
  sp_box_simplify(&box);
  sp_box_longest_first(&box);
  bool stream = job->stream && box.width >= SP_STREAMED_WIDTH;
  sp_box_walk(&box, stream ? job->kernels->stream : job->kernels->move, to, buffer, 0, sp_box_count(&box),
              ahead);
}

static void copy_batch(const Job *job, int64_t batch, char *buffer) {
  int64_t first = job->tile_count * batch / job->batch_count;
  int64_t end = job->tile_count * (batch + 1) / job->batch_count;
  const SpPasses *passes = &job->passes;
  Place places[2];
  locate(job, first, &places[first & 1]);
  for (int64_t tile = first; tile < end; tile++) {
    Place *here = &places[tile & 1], *next = &places[~tile & 1];
    next->from = NULL;
    if (tile + 1 < end) locate(job, tile + 1, next);
    SpAhead ahead = {0};
    if (next->from && passes->lines)
      ahead = (SpAhead){next->from, passes->lines, passes->lines + passes->line_count};
    sp_run_passes(passes, buffer, buffer + job->buffer_bytes, here->from,
                  sp_take_ahead(&ahead, PERCENT_FETCHED_EARLY));
    write_out(job, here, buffer, &ahead);
  }
}

/* A task is a worker that takes batches until none is left, so that there is a buffer for each thread
 * rather than for each batch. */
static void work(void *context, int64_t worker) {
  Job *job = context;
  char *buffer = job->scratch + worker * job->scratch_bytes;
  buffer += -(uintptr_t)buffer % SP_CACHE_LINE;
  for (int64_t batch = 0; (batch = atomic_fetch_add(&job->next_batch, 1)) < job->batch_count;)
    copy_batch(job, batch, buffer);
  if (job->stream) job->kernels->fence();
}

/* The destination serves as the buffer. */
static bool copy_only_tile(SpRuntime *rt, const SpBox *box, char *to, const char *from) {
  SpPasses passes;
  char *middle = sp_plan_passes(rt, box, false, &passes) ? sp_alloc(rt, passes.middle_bytes, 1) : NULL;
  bool ready = middle != NULL;
  if (ready) sp_run_passes(&passes, to, middle, from, (SpAhead){0});
  sp_free(rt, middle);
  sp_free_passes(rt, &passes);
  return ready;
}

bool sp_copy_tiles(SpRuntime *rt, const SpBox *box, bool stream, char *to, const char *from) {
  int64_t bytes = sp_box_count(box) * box->width;
  if (bytes <= TILE_BYTES / 2 && box->axes[0].step[SP_TO] == box->width)
    return copy_only_tile(rt, box, to, from);

  Job job = {.kernels = SP_KERNELS(rt->isa, sp_copy_kernels),
             .stream = stream,
             .to = to,
             .from = from,
             .whole = box};
  SpBox tile;
  shape_tile(&job);
  order_tiles(&job);
  lay_out_buffer(&job, &tile);

  int64_t cost = 2 * bytes;
  job.batch_count = sp_min(sp_task_count(rt, cost), job.tile_count);
  int64_t workers = sp_min(job.batch_count, rt->threads);
  if (sp_plan_passes(rt, &tile, job.tile_count > 4, &job.passes)) {
    job.scratch_bytes = job.buffer_bytes + job.passes.middle_bytes + SP_CACHE_LINE;
    job.scratch = sp_alloc(rt, workers, (size_t)job.scratch_bytes);
  }
  bool ready = job.scratch != NULL;
  if (ready) sp_parallel(rt, workers, cost, work, &job);
  sp_free(rt, job.scratch);
  sp_free_passes(rt, &job.passes);
  return ready;
}
