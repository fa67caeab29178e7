#include "ops/reduce/partial.h"

#include "kernel/elementwise.h"

#include <math.h>

/* Tiny values are multiplied by this before they are squared, and huge ones divided. */
#define NORM_SCALE 0x1p600

/* How many blocks of one line a loop is given at once. */
#define MAX_BLOCKS 8

/* A smaller tensor stays in the cache, however it is read. The other two bound the memory for the parts'
 * results. All three decide the order of additions. */
#define MIN_PARTED_COUNT 8192
#define MIN_PART_LENGTH 64
#define MAX_PARTS (1 << 20)

static const SpFold folds[] = {
    [SP_SUM] = SP_FOLD_SUM,
    [SP_PROD] = SP_FOLD_PRODUCT,
    [SP_MEAN] = SP_FOLD_SUM,
    [SP_STD] = SP_FOLD_SQUARED_OFFSETS,
    [SP_VAR] = SP_FOLD_SQUARED_OFFSETS,
    [SP_NORM] = SP_FOLD_SQUARES,
    [SP_MIN] = SP_FOLD_MIN,
    [SP_MAX] = SP_FOLD_MAX,
    [SP_ARGMIN] = SP_FOLD_ARGMAX,
    [SP_ARGMAX] = SP_FOLD_ARGMAX,
    [SP_ANY] = SP_FOLD_MAX,
    [SP_ALL] = SP_FOLD_MIN,
};

SpDimensions sp_part_dimensions(const SpTensor *tensor) {
  if (tensor->count < MIN_PARTED_COUNT) return 0;
  int64_t length = 1;
  int d = tensor->rank;
  while (length < MIN_PART_LENGTH || tensor->count / length > MAX_PARTS) length *= tensor->shape[--d];
  return length < tensor->count ? SP_ALL_DIMENSIONS << d : 0;
}

SpDtype sp_widened_type(SpDtype dtype) {
  if (sp_is_float(dtype)) return dtype == SP_F64 ? SP_F64 : SP_F32;
  if (dtype == SP_U8 || dtype == SP_BOOL) return SP_U8;
  return dtype == SP_I64 ? SP_I64 : SP_I32;
}

SpDtype sp_arithmetic_type(SpIsa isa, SpDtype dtype) {
  return SP_KERNELS(isa, sp_fold_kernels)->of[dtype].lines ? dtype : sp_widened_type(dtype);
}

static void init_arithmetic(SpReducer *r, SpIsa isa, SpDtype dtype) {
  const SpFoldKernels *kernels = SP_KERNELS(isa, sp_fold_kernels);
  r->working = sp_is_statistic(r->op) && !sp_is_float(dtype) ? SP_F64 : sp_arithmetic_type(isa, dtype);
  r->total_type = sp_is_float(r->working) ? SP_F64 : SP_I64;
  r->access = sp_reading(isa, dtype, r->working);
  r->loops = kernels->of[r->working];
  r->merge_rows = kernels->of[r->total_type].rows;
}

static void init_comparison(SpReducer *r, SpIsa isa, SpDtype dtype) {
  /* An extreme of bytes is 0 exactly when that of their truth values is, so those need no converting. */
  if (dtype == SP_BOOL && r->fold != SP_FOLD_ARGMAX) dtype = SP_U8;
  bool takes_truth = (r->op == SP_ANY || r->op == SP_ALL) && dtype != SP_U8;
  r->working = takes_truth ? SP_U8 : sp_comparing_type(dtype);
  r->total_type = r->fold == SP_FOLD_ARGMAX ? SP_I64 : r->working;
  r->access = sp_reading(isa, dtype, takes_truth ? SP_BOOL : r->working);
  r->loops = sp_key_loops(isa, r->working)->extremes;
  r->merge_rows = r->loops.rows;
  r->code = sp_key_code(r->working);
  r->code.reversed = r->op == SP_ARGMIN;
}

void sp_init_reducer(SpReducer *reducer, SpIsa isa, SpReduction op, SpDtype dtype) {
  reducer->op = op;
  reducer->fold = folds[op];
  (reducer->fold < SP_FOLD_MAX ? init_arithmetic : init_comparison)(reducer, isa, dtype);
}

static void fold_blocks(const SpReducer *reducer, SpFold fold, SpBlocks blocks, SpPartials results) {
  reducer->loops.lines(&(SpFoldTask){.fold = fold,
                                     .values = blocks.values,
                                     .rows = blocks.count,
                                     .length = blocks.length,
                                     .pitch = blocks.pitch,
                                     .totals = results.totals,
                                     .extras = results.extras,
                                     .code = &reducer->code,
                                     .first_position = blocks.position});
}

/* The mean is found from offsets to the first value, so that equal values deviate by exactly 0. */
static void find_deviations(const SpReducer *reducer, SpBlocks blocks, SpPartials results) {
  SpBlocks firsts = blocks;
  firsts.length = sp_min(blocks.length, 1);
  fold_blocks(reducer, SP_FOLD_SUM, firsts, (SpPartials){results.extras, NULL});
  fold_blocks(reducer, SP_FOLD_OFFSETS, blocks, results);
  for (int64_t j = 0; j < blocks.count; j++)
    results.extras[j].real += ((double *)results.totals)[j] / (double)blocks.length;
  fold_blocks(reducer, SP_FOLD_SQUARED_OFFSETS, blocks, results);
}

/* Adds the squares again, scaled, in each block where they overflowed or vanished. */
static void rescale_squares(const SpReducer *reducer, SpBlocks blocks, SpPartials results) {
  for (int64_t j = 0; j < blocks.count; j++) {
    double *squares = (double *)results.totals + j;
    results.extras[j].integer = sp_is_ordinary(*squares) ? 0 : *squares > 1 ? 1 : -1;
    if (results.extras[j].integer == 0) continue;
    SpCell scale = {.real = *squares > 1 ? 1 / NORM_SCALE : NORM_SCALE};
    SpBlocks block = {.values = blocks.values + j * blocks.pitch, .count = 1, .length = blocks.length};
    fold_blocks(reducer, SP_FOLD_SCALED_SQUARES, block, (SpPartials){squares, &scale});
  }
}

void sp_reduce_blocks(const SpReducer *reducer, SpBlocks blocks, SpPartials results) {
  if (reducer->fold == SP_FOLD_SQUARED_OFFSETS)
    find_deviations(reducer, blocks, results);
  else
    fold_blocks(reducer, reducer->fold, blocks, results);
  if (sp_scales_squares(reducer)) rescale_squares(reducer, blocks, results);
}

/* The blocks that start at `first` and can be taken at once. Values that need no buffer are all taken
 * together, and as one long block if nothing rounds. */
static SpBlocks read_blocks(const SpReducer *reducer, const SpIterator *line, const char *data, int64_t first,
                            int64_t left, char *buffer) {
  SpBlocks blocks = {.count = 1, .length = sp_min(left, SP_BLOCK), .position = first};
  if (left > SP_BLOCK && sp_is_direct(&reducer->access, line)) {
    blocks.count = sp_rounds(reducer) ? sp_min(left / SP_BLOCK, MAX_BLOCKS) : 1;
    blocks.length = sp_rounds(reducer) ? SP_BLOCK : sp_min(left, (int64_t)MAX_BLOCKS * SP_BLOCK);
    blocks.pitch = blocks.length * reducer->access.working_size;
  }
  blocks.values = sp_read(&reducer->access, line, data, first, blocks.count * blocks.length, buffer);
  return blocks;
}

void sp_reduce_span(const SpReducer *reducer, const SpIterator *line, const char *data, int64_t first,
                    int64_t count, char *buffer, SpPartials result) {
  if (count <= SP_BLOCK) {
    sp_reduce_blocks(reducer, read_blocks(reducer, line, data, first, count, buffer), result);
    return;
  }
  SpCell totals[MAX_BLOCKS], extras[MAX_BLOCKS] = {0};
  SpPartials next = {totals, extras};
  for (int64_t done = 0; done < count;) {
    SpBlocks blocks = read_blocks(reducer, line, data, first + done, count - done, buffer);
    sp_reduce_blocks(reducer, blocks, next);
    for (int64_t b = 0; b < blocks.count; b++, done += blocks.length) {
      if (done > 0) {
        sp_merge_partials(reducer, result, sp_partials_from(reducer, next, b), 1, done, blocks.length);
      } else {
        memcpy(result.totals, totals, (size_t)sp_dtype_size(reducer->total_type));
        if (sp_dtype_size(reducer->total_type) == sizeof(SpCell)) result.extras[0] = extras[0];
      }
    }
  }
}

/* Chan's update. */
static void merge_deviations(SpPartials results, SpPartials next, int64_t width, double before,
                             double added) {
  double share = added / (before + added), *totals = results.totals;
  for (int64_t j = 0; j < width; j++) {
    double step = next.extras[j].real - results.extras[j].real;
    totals[j] += ((const double *)next.totals)[j] + step * step * before * share;
    results.extras[j].real += step * share;
  }
}

static double scale_down(double squares, int64_t steps) {
  for (; steps > 0; steps--) squares = squares / NORM_SCALE / NORM_SCALE;
  return squares;
}

static void merge_scaled_squares(SpPartials results, SpPartials next, int64_t width) {
  double *totals = results.totals;
  for (int64_t j = 0; j < width; j++) {
    double a = totals[j], b = ((const double *)next.totals)[j];
    int64_t a_scale = results.extras[j].integer, b_scale = next.extras[j].integer;
    int64_t scale = a == 0 ? b_scale : b == 0 ? a_scale : sp_max(a_scale, b_scale);
    totals[j] = scale_down(a, scale - a_scale) + scale_down(b, scale - b_scale);
    results.extras[j].integer = scale;
  }
}

static void merge_positions(SpPartials results, SpPartials next, int64_t width) {
  int64_t *ranks = results.totals, *next_ranks = next.totals;
  for (int64_t j = 0; j < width; j++) {
    if (next_ranks[j] <= ranks[j]) continue;
    ranks[j] = next_ranks[j];
    results.extras[j] = next.extras[j];
  }
}

void sp_merge_totals(const SpReducer *reducer, void *totals, const void *others, int64_t width) {
  bool adds = reducer->fold != SP_FOLD_PRODUCT && reducer->fold < SP_FOLD_MAX;
  if (width == 1 && adds && sp_rounds(reducer)) {
    *(double *)totals += *(const double *)others; /* a loop's set-up would be much of a block's time */
    return;
  }
  reducer->merge_rows(&(SpFoldTask){.fold = adds ? SP_FOLD_SUM : reducer->fold,
                                    .values = others,
                                    .rows = 1,
                                    .length = width,
                                    .totals = totals,
                                    .code = &reducer->code,
                                    .resumes = true});
}

void sp_merge_partials(const SpReducer *reducer, SpPartials results, SpPartials next, int64_t width,
                       int64_t before, int64_t added) {
  if (reducer->fold == SP_FOLD_SQUARED_OFFSETS)
    merge_deviations(results, next, width, (double)before, (double)added);
  else if (sp_scales_squares(reducer))
    merge_scaled_squares(results, next, width);
  else if (reducer->fold == SP_FOLD_ARGMAX)
    merge_positions(results, next, width);
  else
    sp_merge_totals(reducer, results.totals, next.totals, width);
}

void sp_merge_parts(const SpReducer *reducer, SpPartials parts, int64_t count, int64_t length) {
  if (!sp_has_extras(reducer)) {
    SpFold fold = reducer->fold == SP_FOLD_PRODUCT ? SP_FOLD_PRODUCT : SP_FOLD_SUM;
    SP_KERNELS(reducer->access.isa, sp_fold_kernels)
        ->of[SP_F64]
        .lines(&(SpFoldTask){
            .fold = fold, .values = parts.totals, .rows = 1, .length = count, .totals = parts.totals});
    return;
  }
  for (int64_t i = 1; i < count; i++) {
    if (reducer->fold == SP_FOLD_ARGMAX) parts.extras[i].integer += i * length;
    sp_merge_partials(reducer, parts, sp_partials_from(reducer, parts, i), 1, i * length, length);
  }
}

/* Gives NaN unless there is something to divide by. */
static void divide(double *totals, int64_t width, int64_t divisor) {
  for (int64_t j = 0; j < width; j++) totals[j] = divisor > 0 ? totals[j] / (double)divisor : NAN;
}

void sp_finish_partials(const SpReducer *reducer, SpPartials results, int64_t width, int64_t length) {
  static const double unscale[] = {1 / NORM_SCALE, 1, NORM_SCALE};
  SpReduction op = reducer->op;
  double *totals = results.totals;
  if (op == SP_MEAN) divide(totals, width, length);
  if (op == SP_STD || op == SP_VAR) divide(totals, width, length - 1);
  if (op == SP_STD || op == SP_NORM)
    sp_elementwise_loop(reducer->access.isa, SP_OP_SQRT, SP_F64)(totals, totals, NULL, NULL, width);
  if (sp_scales_squares(reducer))
    for (int64_t j = 0; j < width; j++) totals[j] *= unscale[results.extras[j].integer + 1];
  if (reducer->fold == SP_FOLD_ARGMAX)
    for (int64_t j = 0; j < width; j++) ((int64_t *)results.totals)[j] = results.extras[j].integer + 1;
}
