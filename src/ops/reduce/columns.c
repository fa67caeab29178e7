#include "ops/reduce/columns.h"

#define MAX_INTERLEAVED_WIDTH (SP_BLOCK / SP_FOLD_LANES)

/* How many subtotals of the lanes wait at once, beside the result. */
#define LANE_LEVELS 4
_Static_assert(1 << LANE_LEVELS == SP_FOLD_LANES, "the lanes are added in halves");

/* One block of each line in a tile, and the scratch memory for it. */
typedef struct {
  const SpTile *tile;
  int64_t first, count;
  int64_t row_bytes; /* of a row of totals, padded */
  char *lanes, *centers, *buffer;
} Block;

bool sp_columns_interleave(const SpTile *tile) {
  const SpIterator *line = tile->line;
  return line->rank == 1 && line->count >= SP_SHORT_LINE && tile->width <= MAX_INTERLEAVED_WIDTH &&
         sp_iterator_stride(line, 0, 0) == tile->width * tile->stride &&
         tile->reducer->fold != SP_FOLD_ARGMAX;
}

static int64_t row_bytes(const SpTile *tile) { return sp_partials_bytes(tile->reducer, tile->width) / 2; }

/* A narrower tile may be interleaved where this one is not. */
static int64_t interleaved_bytes(const SpTile *tile) {
  if (tile->line->count < SP_SHORT_LINE) return 0;
  return SP_FOLD_LANES * sp_padded(sp_min(tile->width, MAX_INTERLEAVED_WIDTH) * (int64_t)sizeof(SpCell));
}

static int64_t lanes_bytes(const SpTile *tile) {
  return tile->line->count < SP_SHORT_LINE ? 0
                                           : sp_max(LANE_LEVELS * row_bytes(tile), interleaved_bytes(tile));
}

/* How many elements are gathered or converted at once. Short lines are taken whole, to be transposed. */
static int64_t buffer_length(const SpTile *tile) {
  int64_t all = tile->width * tile->line->count;
  return tile->line->count < SP_SHORT_LINE ? all
                                           : sp_min(all, sp_max(4 * tile->width, 2 * (int64_t)SP_BLOCK));
}

int64_t sp_columns_scratch_bytes(const SpTile *tile) {
  return 2 * row_bytes(tile) + lanes_bytes(tile) + interleaved_bytes(tile) +
         sp_buffer_bytes(&tile->reducer->access, buffer_length(tile));
}

/* Folds in `count` rows of task.length values, which are `step` elements of the line apart from `first` on.
 * Only the last call of the loop merges. */
static void fold_rows(const Block *block, SpFoldTask task, int64_t first, int64_t count, int64_t step) {
  const SpTile *tile = block->tile;
  const SpIterator *line = tile->line;
  const SpAccess *access = &tile->reducer->access;
  bool direct = !access->convert && tile->stride == 1;
  uint8_t merges = task.merges;
  SpPatch patch = {
      .length = task.length, .row_stride = step * sp_iterator_stride(line, 0, 0), .stride = tile->stride};
  for (int64_t at = block->first + first; count > 0; at += patch.rows * step, task.resumes = true) {
    const char *start = tile->data + sp_iterator_offset_of(line, at, 0) * access->stored_size;
    patch.rows =
        line->rank == 1 ? count : sp_min(count, sp_ceil_div(line->shape[0] - at % line->shape[0], step));
    if (!direct && patch.rows * patch.length > buffer_length(tile))
      patch.rows = buffer_length(tile) / patch.length;
    count -= patch.rows;
    task.values = direct ? start : sp_read_patch(access, start, patch, block->buffer);
    task.pitch = (direct ? patch.row_stride : patch.length) * access->working_size;
    task.rows = patch.rows;
    task.first_position = at;
    task.merges = count == 0 ? merges : 0;
    tile->reducer->loops.rows(&task);
  }
}

/* Takes a row for each lane as one wide row, and then adds the lanes in halves. */
static void fold_interleaved_lanes(const Block *block, SpFoldTask task, int64_t rounds) {
  const SpReducer *reducer = block->tile->reducer;
  int64_t width = task.length, bytes = width * sp_dtype_size(reducer->total_type);
  void *totals = task.totals;
  if (task.fold == SP_FOLD_OFFSETS || task.fold == SP_FOLD_SQUARED_OFFSETS) {
    for (int lane = 0; lane < SP_FOLD_LANES; lane++)
      memcpy(block->centers + lane * bytes, task.extras, (size_t)bytes);
    task.extras = (SpCell *)block->centers;
  }
  task.length = SP_FOLD_LANES * width;
  task.totals = block->lanes;
  fold_rows(block, task, 0, rounds, SP_FOLD_LANES);
  for (int half = SP_FOLD_LANES / 2; half > 0; half /= 2)
    sp_merge_totals(reducer, block->lanes, block->lanes + half * bytes, half * width);
  memcpy(totals, block->lanes, (size_t)bytes);
}

/* Takes one lane after another. Adding them in halves is a binary tree, and its leaves in this order are
 * neighbours. So only a stack of subtotals is kept, which stays in the cache. */
static void fold_separate_lanes(const Block *block, SpFoldTask task, int64_t rounds) {
  static const int leaves[SP_FOLD_LANES] = {0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};
  void *stack[LANE_LEVELS + 1]; /* grows towards index 0 */
  for (int level = 0; level < LANE_LEVELS; level++) stack[level] = block->lanes + level * block->row_bytes;
  stack[LANE_LEVELS] = task.totals;
  for (unsigned leaf = 0, top = LANE_LEVELS; leaf < SP_FOLD_LANES; leaf++) {
    task.totals = stack[top];
    task.subtotals = stack + top + 1;
    task.merges = (uint8_t)__builtin_ctz(~leaf);
    fold_rows(block, task, leaves[leaf], rounds, SP_FOLD_LANES);
    top += task.merges - 1U;
  }
}

static void fold_block(const Block *block, SpFold fold, SpPartials results) {
  const SpTile *tile = block->tile;
  SpFoldTask task = {.fold = fold,
                     .length = tile->width,
                     .totals = results.totals,
                     .extras = results.extras,
                     .code = &tile->reducer->code};
  int64_t rounds = block->count < SP_SHORT_LINE ? 0 : block->count / SP_FOLD_LANES;
  if (rounds > 0 && sp_columns_interleave(tile))
    fold_interleaved_lanes(block, task, rounds);
  else if (rounds > 0 && sp_rounds(tile->reducer))
    fold_separate_lanes(block, task, rounds);
  else
    rounds = 0;
  task.resumes = rounds > 0;
  fold_rows(block, task, rounds * SP_FOLD_LANES, block->count - rounds * SP_FOLD_LANES, 1);
}

/* As in partial.c. */
static void find_deviations(const Block *block, SpPartials results) {
  Block first_row = *block;
  first_row.count = 1;
  fold_block(&first_row, SP_FOLD_SUM, (SpPartials){results.extras, NULL});
  fold_block(block, SP_FOLD_OFFSETS, results);
  for (int64_t j = 0; j < block->tile->width; j++)
    results.extras[j].real += ((double *)results.totals)[j] / (double)block->count;
  fold_block(block, SP_FOLD_SQUARED_OFFSETS, results);
}

/* A line whose squares need scaling is taken again by itself. */
static void rescale_squares(const Block *block, SpPartials results) {
  const SpTile *tile = block->tile;
  const SpReducer *reducer = tile->reducer;
  for (int64_t j = 0; j < tile->width; j++) {
    results.extras[j].integer = 0;
    if (!sp_is_ordinary(((double *)results.totals)[j]))
      sp_reduce_span(reducer, tile->line, tile->data + j * tile->stride * reducer->access.stored_size,
                     block->first, block->count, block->buffer, sp_partials_from(reducer, results, j));
  }
}

void sp_reduce_columns(const SpTile *tile, int64_t first, int64_t count, char *scratch, SpPartials results) {
  const SpReducer *reducer = tile->reducer;
  SpPartials next = sp_partials_in(reducer, scratch, tile->width);
  Block block = {.tile = tile, .row_bytes = row_bytes(tile)};
  block.lanes = scratch + 2 * block.row_bytes;
  block.centers = block.lanes + lanes_bytes(tile);
  block.buffer = block.centers + interleaved_bytes(tile);
  for (int64_t done = 0; done < count; done += SP_BLOCK) {
    SpPartials partials = done == 0 ? results : next;
    block.first = first + done;
    block.count = sp_min(count - done, SP_BLOCK);
    if (reducer->fold == SP_FOLD_SQUARED_OFFSETS)
      find_deviations(&block, partials);
    else
      fold_block(&block, reducer->fold, partials);
    if (sp_scales_squares(reducer)) rescale_squares(&block, partials);
    if (done > 0) sp_merge_partials(reducer, results, next, tile->width, done, block.count);
  }
}
