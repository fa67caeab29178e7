/* What matrix products, convolution and attention share as they cut their work into blocks. */
#ifndef SP_OPS_MATMUL_BLOCKING_H
#define SP_OPS_MATMUL_BLOCKING_H

#include "base/thresholds.h"
#include "kernel/matmul.h"
#include "ops/operator.h"

#define SP_ROW_MULTIPLE 6             /* rows that make whole tiles */
#define SP_MULTIPLICATIONS_PER_BYTE 2 /* done in the time that moving one byte takes */

static inline int64_t sp_round_up(int64_t value, int64_t multiple) {
  return sp_ceil_div(value, multiple) * multiple;
}

/* The length of equal parts, each a multiple of `multiple`, that are as few as `max_length` allows. */
static inline int64_t sp_part_length(int64_t length, int64_t max_length, int64_t multiple) {
  if (length <= max_length) return length;
  int64_t parts = sp_ceil_div(length, sp_max(max_length / multiple, 1) * multiple);
  return sp_min(sp_round_up(sp_ceil_div(length, parts), multiple), length);
}

static inline int64_t sp_capped_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return sp_mul(a, b, &product) ? sp_min(product, SP_MAX_ELEMENTS) : SP_MAX_ELEMENTS;
}

/* How many a task may do, if its call is to stop or pause within a fraction of a millisecond. */
static inline int64_t sp_task_multiplications(const SpMatmulLoops *loops) {
  return SP_TASK_MULTIPLICATIONS / 256 * loops->lanes * sp_min(loops->panel_width, 16);
}

/* A tensor's stride, but 0 where no step is ever taken, since the stride there may be anything. A negative
 * `d` counts from the end. The tensor may be NULL, or lack that dimension. */
static inline int64_t sp_step_along(const SpTensor *tensor, int d) {
  if (!tensor || tensor->count == 0 || tensor->rank + d < 0) return 0;
  d += d < 0 ? tensor->rank : 0;
  return tensor->shape[d] > 1 ? tensor->strides[d] : 0;
}

/* Gives a part of a worker's scratch memory its place, after the `*used` bytes of those before it. */
static inline int64_t sp_reserve(int64_t *used, int64_t count, int64_t size) {
  int64_t offset = *used;
  *used += sp_round_up(count * size, SP_CACHE_LINE);
  return offset;
}

/* Spreads a prefetch over the tiles of a product that has so many results. Returns NULL if it is empty. */
static inline SpPrefetch *sp_pace_prefetch(SpPrefetch *next, const SpMatmulLoops *loops, int64_t results) {
  if (next->runs == 0) return NULL;
  next->pace = next->runs * (next->length + SP_CACHE_LINE) /
               sp_max(results / (SP_ROW_MULTIPLE * loops->panel_width), 1);
  return next;
}

/* Elements of a call's result that are finished, and that its epilogue has yet to get. */
typedef struct {
  const SpCall *call;
  int64_t first, end;
} SpFinished;

static inline void sp_flush_finished(SpFinished *finished) {
  const SpEpilogue *epilogue = &finished->call->epilogue;
  if (finished->first < finished->end) epilogue->run(epilogue->context, finished->first, finished->end);
  finished->first = finished->end;
}

/* Joins neighbouring runs, since each call of the epilogue has its cost. */
static inline void sp_finish(SpFinished *finished, int64_t first, int64_t count) {
  if (!finished->call->epilogue.run) return;
  if (first != finished->end) {
    sp_flush_finished(finished);
    finished->first = first;
  }
  finished->end = first + count;
  if (finished->end - finished->first >= SP_EPILOGUE_RUN) sp_flush_finished(finished);
}

#endif
