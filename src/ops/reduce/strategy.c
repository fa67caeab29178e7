#include "ops/reduce/strategy.h"

#include "base/runtime.h"
#include "base/thresholds.h"
#include "ops/reduce/columns.h"

/* Fewer columns than this do not fill a vector. */
#define MIN_COLUMNS 8

enum { INPUT, RESULT };

typedef struct {
  bool by_columns;
  bool by_parts; /* of a whole reduction: the lines are its parts, whose results are merged at the end */
  SpReducer reducer;
  SpAccess writer;
  struct {
    int64_t size, strides[2];
  } across; /* the kept axis that tiles lie along */
  int64_t width, tiles_across, tiles;
  int64_t span, spans; /* the length of one, and how many a line has */
  SpParallelLoop units;
  int64_t partials_bytes; /* for one unit */
  int64_t shared_bytes; /* of scratch memory, for every unit's partial results if lines have several spans */
  int64_t parts_bytes;  /* after that, for the result of each part */
  SpIterator line, outer; /* the reduced axes, and the other kept ones */
} ReductionPlan;

/* Planning */

static void split_axes(ReductionPlan *p, const SpTensor *input, SpDimensions reduced, bool is_whole) {
  bool ordered = sp_rounds(&p->reducer) || p->reducer.fold == SP_FOLD_ARGMAX;
  SpDimensions of_parts = ordered && is_whole ? sp_part_dimensions(input) : 0;
  p->by_parts = of_parts != 0;
  if (p->by_parts) reduced = of_parts;
  sp_iterate_tensor(&p->line, input, reduced);
  if (!ordered) sp_iterator_sort(&p->line, 0);
  sp_iterator_init(&p->outer, 2);
  for (int d = input->rank - 1; d >= 0; d--) {
    int64_t strides[] = {[INPUT] = input->count > 0 ? input->strides[d] : 0, [RESULT] = p->outer.count};
    if (!(reduced >> d & 1)) sp_iterator_add_axis(&p->outer, input->shape[d], strides);
  }
}

/* An axis that fills vectors is better than one that does not, and then the one with the shorter stride. */
static bool suits_tiles_better(const SpIterator *kept, int a, int b) {
  if (kept->shape[a] < MIN_COLUMNS || kept->shape[b] < MIN_COLUMNS) return kept->shape[a] > kept->shape[b];
  int64_t a_stride = sp_iterator_stride(kept, a, INPUT), b_stride = sp_iterator_stride(kept, b, INPUT);
  return a_stride != 0 && (b_stride == 0 || a_stride < b_stride);
}

static void choose_across(ReductionPlan *p) {
  int best = 0;
  for (int axis = 1; axis < p->outer.rank; axis++)
    if (suits_tiles_better(&p->outer, axis, best)) best = axis;
  p->across.size = p->outer.shape[best];
  for (int i = INPUT; i <= RESULT; i++) p->across.strides[i] = sp_iterator_stride(&p->outer, best, i);
  sp_iterator_remove_axis(&p->outer, best);
}

static SpTile tile_of_width(const ReductionPlan *p, const char *data, int64_t width) {
  return (SpTile){&p->reducer, &p->line, data, p->across.strides[INPUT], width};
}

static bool suits_columns(const ReductionPlan *p) {
  if (p->line.count == 0 || p->across.size == 1) return false;
  SpTile whole = tile_of_width(p, NULL, p->across.size);
  if (whole.width < MIN_COLUMNS) return sp_columns_interleave(&whole);
  int64_t line_stride = sp_iterator_stride(&p->line, 0, 0);
  return p->line.count < SP_SHORT_LINE || whole.stride < line_stride || line_stride == 0;
}

static int64_t column_tile_width(const SpRuntime *rt, const ReductionPlan *p, int64_t cost) {
  int64_t bytes =
      sp_max(p->across.strides[INPUT] * p->reducer.access.stored_size, sp_dtype_size(p->reducer.total_type));
  int64_t tiles = sp_ceil_div(p->across.size, sp_max(SP_TILE_BYTES / bytes, 1));
  if (rt->threads > 1 && cost >= SP_MIN_PARALLEL_COST)
    tiles = sp_max(tiles, sp_ceil_div(rt->threads, p->outer.count * p->spans));
  return sp_ceil_div(sp_ceil_div(p->across.size, tiles), SP_TILE_STEP) * SP_TILE_STEP;
}

/* Sets the strategy and the tiles' width, and returns the scratch memory that a unit needs. */
static int64_t choose_strategy(const SpRuntime *rt, ReductionPlan *p) {
  const SpAccess *access = &p->reducer.access;
  p->by_columns = suits_columns(p);
  if (p->by_columns) {
    p->width = sp_min(p->across.size, column_tile_width(rt, p, p->units.cost));
    SpTile widest = tile_of_width(p, NULL, p->width);
    return sp_columns_scratch_bytes(&widest);
  }
  int64_t lines = sp_min(p->span / sp_max(p->line.count, 1), SP_TILE_BYTES / (int64_t)sizeof(SpCell));
  p->width = sp_min(p->across.size, sp_max(lines, 1));
  return sp_is_direct(access, &p->line) ? 0
                                        : sp_buffer_bytes(access, sp_min(p->width * p->line.count, SP_BLOCK));
}

static int64_t part_count(const ReductionPlan *p) { return p->outer.count * p->across.size; }

bool sp_plan_reduction(SpRuntime *rt, SpCall *call, SpReduction op, SpDimensions reduced) {
  const SpTensor *input = call->inputs[0];
  ReductionPlan *p = call->plan = sp_alloc(rt, 1, sizeof *p); /* to zero it would slow a small call */
  if (!p) return false;
  sp_init_reducer(&p->reducer, rt->isa, op, input->dtype);
  p->writer = sp_writing(rt->isa, p->reducer.total_type, call->results[0]->dtype);
  split_axes(p, input, reduced, call->results[0]->count == 1);
  choose_across(p);
  p->span = sp_span_length(p->line.count);
  p->spans = sp_span_count(p->line.count);
  p->units = (SpParallelLoop){.cost = input->count * sp_max(sp_dtype_size(input->dtype), 4)};
  int64_t unit_bytes = choose_strategy(rt, p);
  p->tiles_across = sp_ceil_div(p->across.size, p->width);
  p->tiles = p->outer.count * p->tiles_across;
  p->partials_bytes = sp_partials_bytes(&p->reducer, p->width);
  p->units.count = p->tiles * p->spans;
  p->units.scratch_bytes = p->partials_bytes + unit_bytes;
  p->shared_bytes = p->spans > 1 ? p->units.count * p->partials_bytes : 0;
  p->parts_bytes = p->by_parts ? sp_partials_bytes(&p->reducer, part_count(p)) : 0;
  call->scratch_bytes = p->shared_bytes + p->parts_bytes + sp_plan_loop(rt, &p->units);
  return true;
}

/* Running */

static int64_t tile_offset(const ReductionPlan *p, int64_t index, int operand) {
  if (index == 0) return 0;
  return sp_iterator_offset_of(&p->outer, index / p->tiles_across, operand) +
         index % p->tiles_across * p->width * p->across.strides[operand];
}

static SpTile tile_at(const SpCall *call, int64_t index) {
  const ReductionPlan *p = call->plan;
  const char *data = sp_data(call->inputs[0]) + tile_offset(p, index, INPUT) * p->reducer.access.stored_size;
  return tile_of_width(p, data, sp_min(p->width, p->across.size - index % p->tiles_across * p->width));
}

static int64_t span_length(const ReductionPlan *p, int64_t span) {
  return sp_min(p->span, p->line.count - span * p->span);
}

/* Where a unit's partial results go. If they are final already, that is a worker's own scratch memory. */
static SpPartials partials_of(const SpCall *call, int64_t unit, char *scratch) {
  const ReductionPlan *p = call->plan;
  return sp_partials_in(&p->reducer, p->spans > 1 ? call->scratch + unit * p->partials_bytes : scratch,
                        p->width);
}

static SpPartials parts_of(const SpCall *call) {
  const ReductionPlan *p = call->plan;
  return sp_partials_in(&p->reducer, call->scratch + p->shared_bytes, part_count(p));
}

static void store(const SpCall *call, int64_t index, int64_t width, SpPartials results) {
  const ReductionPlan *p = call->plan;
  int64_t first = tile_offset(p, index, RESULT), stride = p->across.strides[RESULT];
  if (p->by_parts) {
    SpPartials parts = parts_of(call);
    for (int64_t j = 0; j < width; j++)
      ((SpCell *)parts.totals)[first + j * stride] = ((SpCell *)results.totals)[j];
    for (int64_t j = 0; j < width && sp_has_extras(&p->reducer); j++)
      parts.extras[first + j * stride] = results.extras[j];
    return;
  }
  sp_finish_partials(&p->reducer, results, width, p->line.count);
  sp_write_patch(&p->writer, sp_data(call->results[0]) + first * p->writer.stored_size,
                 (SpPatch){.rows = 1, .length = width, .stride = stride}, results.totals);
}

/* Lines of a single block go to the inner loop together: all of them, or as many as the buffer holds. */
static void reduce_short_lines(const SpTile *tile, char *buffer, SpPartials results) {
  const SpAccess *access = &tile->reducer->access;
  int64_t length = tile->line->count;
  if (sp_is_direct(access, tile->line)) {
    SpBlocks blocks = {tile->data, tile->width, length, tile->stride * access->stored_size, 0};
    sp_reduce_blocks(tile->reducer, blocks, results);
    return;
  }
  SpPatch patch = {
      .length = length, .row_stride = tile->stride, .stride = sp_iterator_stride(tile->line, 0, 0)};
  for (int64_t j = 0; j < tile->width; j += patch.rows) {
    patch.rows = sp_min(tile->width - j, SP_BLOCK / sp_max(length, 1));
    const char *values =
        sp_read_patch(access, tile->data + j * tile->stride * access->stored_size, patch, buffer);
    sp_reduce_blocks(tile->reducer, (SpBlocks){values, patch.rows, length, length * access->working_size, 0},
                     sp_partials_from(tile->reducer, results, j));
  }
}

static void reduce_lines(const SpTile *tile, int64_t first, int64_t count, char *buffer, SpPartials results) {
  const SpReducer *reducer = tile->reducer;
  if (tile->line->rank == 1 && tile->line->count <= SP_BLOCK) {
    reduce_short_lines(tile, buffer, results);
    return;
  }
  for (int64_t j = 0; j < tile->width; j++)
    sp_reduce_span(reducer, tile->line, tile->data + j * tile->stride * reducer->access.stored_size, first,
                   count, buffer, sp_partials_from(reducer, results, j));
}

static void reduce_units(void *context, int64_t unit, int64_t end, void *scratch) {
  const SpCall *call = context;
  const ReductionPlan *p = call->plan;
  for (; unit < end; unit++) {
    int64_t index = unit / p->spans, span = unit % p->spans;
    SpTile tile = tile_at(call, index);
    SpPartials results = partials_of(call, unit, scratch);
    char *rest = (char *)scratch + p->partials_bytes;
    (p->by_columns ? sp_reduce_columns : reduce_lines)(&tile, span * p->span, span_length(p, span), rest,
                                                       results);
    if (p->spans == 1) store(call, index, tile.width, results);
  }
}

static void merge_spans(void *context, int64_t index, int64_t end, void *scratch) {
  const SpCall *call = context;
  const ReductionPlan *p = call->plan;
  for (; index < end; index++) {
    int64_t width = tile_at(call, index).width;
    SpPartials results = partials_of(call, index * p->spans, scratch);
    for (int64_t span = 1; span < p->spans; span++)
      sp_merge_partials(&p->reducer, results, partials_of(call, index * p->spans + span, scratch), width,
                        span * p->span, span_length(p, span));
    store(call, index, width, results);
  }
}

bool sp_run_reduction(SpRuntime *rt, const SpCall *call) {
  const ReductionPlan *p = call->plan;
  if (!sp_parallel_for(rt, &p->units, call->scratch + p->shared_bytes + p->parts_bytes, reduce_units,
                       (void *)call))
    return false;
  if (p->spans > 1 && !sp_parallel_for(rt, &(SpParallelLoop){.count = p->tiles, .cost = p->shared_bytes},
                                       NULL, merge_spans, (void *)call))
    return false;
  if (p->by_parts) {
    SpPartials parts = parts_of(call);
    sp_merge_parts(&p->reducer, parts, part_count(p), p->line.count);
    sp_finish_partials(&p->reducer, parts, 1, call->inputs[0]->count);
    sp_write_patch(&p->writer, sp_data(call->results[0]), (SpPatch){.rows = 1, .length = 1}, parts.totals);
  }
  return true;
}
