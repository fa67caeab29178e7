#include "ops/reduce/columns.h"

#define WIDEST_INTERLEAVED (SP_BLOCK / SP_LANES)

/* One block of each line, and the scratch memory for it. */
typedef struct {
  const SpColumns *columns;
  int64_t first, count;
  SpCell *lanes, *centres, *buffers;
} Block;

bool sp_columns_interleave(const SpColumns *columns) {
  const SpRoute *line = columns->line;
  return line->rank == 1 && line->count >= SP_SHORT_LINE && columns->width <= WIDEST_INTERLEAVED &&
         line->strides[0] == columns->width * columns->stride &&
         !sp_fold_has_position(columns->reducer->fold);
}

static int64_t lane_cells(const SpColumns *columns) {
  return columns->line->count < SP_SHORT_LINE ? columns->width : SP_LANES * columns->width;
}

static int64_t row_cells(const SpColumns *columns) { return sp_min(lane_cells(columns), SP_BLOCK); }

int64_t sp_columns_cells(const SpColumns *columns) {
  int64_t buffers = sp_max(SP_ROWS_AT_ONCE * 2 * row_cells(columns), sp_buffer_cells(columns->line->count));
  return 2 * columns->width + lane_cells(columns) + row_cells(columns) + buffers;
}

/* Reads `rows->count` rows that are `step` apart, and folds them in. */
static void take_rows(const Block *block, SpFold fold, SpRows *rows, int64_t first, int64_t step) {
  const SpColumns *columns = block->columns;
  const SpReader *reader = &columns->reducer->reader;
  rows->position = block->first + first;
  for (int64_t i = 0; i < rows->count; i++) {
    const char *start = columns->base + sp_route_offset(columns->line, rows->position + i * step);
    rows->rows[i] =
        sp_read_run(reader, start, columns->stride, rows->width, block->buffers + 2 * i * rows->width);
  }
  reader->loops->rows(fold, rows);
}

/* Sets `totals` from the rows that fill whole rounds of the lanes, and returns how many those are. */
static int64_t fold_lanes(const Block *block, SpFold fold, const SpCell *centres, SpCell *totals) {
  const SpFoldLoops *loops = block->columns->reducer->reader.loops;
  int64_t width = block->columns->width, rounds = block->count / SP_LANES;
  int64_t together = sp_columns_interleave(block->columns) ? SP_LANES : 1;
  for (int64_t lane = 0; centres && lane < together; lane++)
    memcpy(block->centres + lane * width, centres, (size_t)width * sizeof *centres);

  loops->start(fold, block->lanes, SP_LANES * width);
  SpRows rows = {.width = together * width, .centres = block->centres};
  for (int64_t round = 0; round < rounds; round += SP_ROWS_AT_ONCE) {
    rows.count = sp_min(rounds - round, SP_ROWS_AT_ONCE);
    for (int64_t lane = 0; lane < SP_LANES; lane += together) {
      rows.totals = block->lanes + lane * width;
      take_rows(block, fold, &rows, round * SP_LANES + lane, SP_LANES);
    }
  }
  for (int64_t half = SP_LANES / 2 * width; half >= width; half /= 2)
    loops->combine(fold, block->lanes, block->lanes + half, half);
  memcpy(totals, block->lanes, (size_t)width * sizeof *totals);
  return rounds * SP_LANES;
}

static void fold_block(const Block *block, SpFold fold, const SpCell *centres, SpPartials results) {
  const SpColumns *columns = block->columns;
  bool ordered = sp_is_float(columns->reducer->working) && !sp_fold_has_keys(fold);
  int64_t done = 0;
  if (block->count >= SP_SHORT_LINE && (ordered || sp_columns_interleave(columns)))
    done = fold_lanes(block, fold, centres, results.value);
  else
    columns->reducer->reader.loops->start(fold, results.value, columns->width);

  SpRows rows = {
      .width = columns->width, .centres = centres, .totals = results.value, .positions = results.extra};
  for (; done < block->count; done += rows.count) {
    rows.count = sp_min(block->count - done, SP_ROWS_AT_ONCE);
    take_rows(block, fold, &rows, done, 1);
  }
}

static void deviate(const Block *block, SpPartials results) {
  Block first_row = *block;
  first_row.count = 1;
  fold_block(&first_row, SP_FOLD_SUM, NULL, (SpPartials){results.extra, NULL});
  fold_block(block, SP_FOLD_OFFSETS, results.extra, results);
  for (int64_t j = 0; j < block->columns->width; j++)
    results.extra[j].real += results.value[j].real / (double)block->count;
  fold_block(block, SP_FOLD_SQUARED_OFFSETS, results.extra, results);
}

static void reduce_block(const Block *block, SpPartials results) {
  const SpColumns *columns = block->columns;
  const SpReducer *reducer = columns->reducer;
  if (reducer->op == SP_STD) {
    deviate(block, results);
    return;
  }
  int64_t extra = sp_fold_has_position(reducer->fold) ? block->first : 0;
  for (int64_t j = 0; j < columns->width; j++) results.extra[j].integer = extra;
  fold_block(block, reducer->fold, NULL, results);
  if (reducer->op != SP_NORM || reducer->working != SP_F64) return;
  for (int64_t j = 0; j < columns->width; j++)
    if (!sp_is_ordinary(results.value[j].real))
      sp_reduce_span(reducer, columns->line, columns->base + j * columns->stride, block->first, block->count,
                     block->buffers, sp_partials_at(results, j));
}

void sp_reduce_columns(const SpColumns *columns, int64_t first, int64_t count, SpCell *scratch,
                       SpPartials results) {
  SpPartials next = {scratch, scratch + columns->width};
  Block block = {.columns = columns, .lanes = scratch + 2 * columns->width};
  block.centres = block.lanes + lane_cells(columns);
  block.buffers = block.centres + row_cells(columns);
  for (int64_t done = 0; done < count; done += SP_BLOCK) {
    block.first = first + done;
    block.count = sp_min(count - done, SP_BLOCK);
    reduce_block(&block, done == 0 ? results : next);
    if (done > 0) sp_merge_partials(columns->reducer, results, next, columns->width, done, block.count);
  }
}
