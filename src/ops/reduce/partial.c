#include "ops/reduce/partial.h"

#include <math.h>

/* Tiny values are multiplied by this before they are squared, and huge ones divided. */
#define NORM_SCALE 0x1p600

static const SpFold folds[] = {
    [SP_SUM] = SP_FOLD_SUM,
    [SP_PROD] = SP_FOLD_PRODUCT,
    [SP_MEAN] = SP_FOLD_SUM,
    [SP_STD] = SP_FOLD_SQUARED_OFFSETS,
    [SP_NORM] = SP_FOLD_SQUARES,
    [SP_MIN] = SP_FOLD_MIN,
    [SP_MAX] = SP_FOLD_GREATEST,
    [SP_ARGMIN] = SP_FOLD_ARGMIN,
    [SP_ARGMAX] = SP_FOLD_FIRST_GREATEST,
    [SP_ANY] = SP_FOLD_GREATEST,
    [SP_ALL] = SP_FOLD_MIN,
};

SpReducer sp_reducer(SpIsa isa, SpReduction op, SpDtype dtype) {
  SpDtype working = op == SP_ANY || op == SP_ALL ? SP_BOOL : sp_working_type(dtype);
  if (sp_is_statistic(op) && !sp_is_float(dtype)) working = SP_F64;
  return (SpReducer){op, folds[op], working, sp_reader(isa, dtype, working)};
}

/* The mean is found from offsets to the first value, so that equal values deviate by exactly 0. */
static void deviate(const SpReducer *reducer, const void *values, int64_t count, SpPartials result) {
  const SpFoldLoops *loops = reducer->reader.loops;
  double first = loops->line(SP_FOLD_SUM, values, sp_min(count, 1), 0).real;
  result.extra->real = first + loops->line(SP_FOLD_OFFSETS, values, count, first).real / (double)count;
  *result.value = loops->line(SP_FOLD_SQUARED_OFFSETS, values, count, result.extra->real);
}

void sp_reduce_block(const SpReducer *reducer, const void *values, int64_t position, int64_t count,
                     SpPartials result) {
  const SpFoldLoops *loops = reducer->reader.loops;
  if (reducer->op == SP_STD) {
    deviate(reducer, values, count, result);
    return;
  }
  *result.value = loops->line(reducer->fold, values, count, 0);
  result.extra->integer = 0;
  if (sp_fold_has_position(reducer->fold)) {
    result.extra->integer = position + loops->find(reducer->fold, values, count, result.value->integer);
  } else if (reducer->op == SP_NORM && reducer->working == SP_F64 && !sp_is_ordinary(result.value->real)) {
    bool huge = result.value->real > 1;
    result.extra->integer = huge ? 1 : -1;
    *result.value = loops->line(SP_FOLD_SCALED_SQUARES, values, count, huge ? 1 / NORM_SCALE : NORM_SCALE);
  }
}

void sp_reduce_span(const SpReducer *reducer, const SpRoute *line, const char *base, int64_t first,
                    int64_t count, SpCell *buffer, SpPartials result) {
  int64_t done = sp_min(count, SP_BLOCK);
  sp_reduce_block(reducer, sp_read_route(&reducer->reader, line, base, first, done, buffer), first, done,
                  result);
  for (; done < count; done += SP_BLOCK) {
    int64_t length = sp_min(count - done, SP_BLOCK);
    const void *values = sp_read_route(&reducer->reader, line, base, first + done, length, buffer);
    /* Most blocks hold no new extreme, and need no search for its position. */
    if (sp_fold_has_position(reducer->fold) &&
        reducer->reader.loops->line(reducer->fold, values, length, 0).integer <= result.value->integer)
      continue;
    SpCell value, extra;
    SpPartials next = {&value, &extra};
    sp_reduce_block(reducer, values, first + done, length, next);
    sp_merge_partials(reducer, result, next, 1, done, length);
  }
}

/* Chan's update. */
static void merge_deviations(SpPartials totals, SpPartials next, int64_t width, double before, double added) {
  double share = added / (before + added);
  for (int64_t j = 0; j < width; j++) {
    double step = next.extra[j].real - totals.extra[j].real;
    totals.value[j].real += next.value[j].real + step * step * before * share;
    totals.extra[j].real += step * share;
  }
}

static double scale_down(double squares, int64_t steps) {
  for (; steps > 0; steps--) squares = squares / NORM_SCALE / NORM_SCALE;
  return squares;
}

static void merge_squares(SpPartials totals, SpPartials next, int64_t width) {
  for (int64_t j = 0; j < width; j++) {
    double a = totals.value[j].real, b = next.value[j].real;
    int64_t a_scale = totals.extra[j].integer, b_scale = next.extra[j].integer;
    int64_t scale = a == 0 ? b_scale : b == 0 ? a_scale : sp_max(a_scale, b_scale);
    totals.value[j].real = scale_down(a, scale - a_scale) + scale_down(b, scale - b_scale);
    totals.extra[j].integer = scale;
  }
}

static void merge_positions(SpPartials totals, SpPartials next, int64_t width) {
  for (int64_t j = 0; j < width; j++) {
    if (next.value[j].integer <= totals.value[j].integer) continue;
    totals.value[j] = next.value[j];
    totals.extra[j] = next.extra[j];
  }
}

void sp_merge_partials(const SpReducer *reducer, SpPartials totals, SpPartials next, int64_t width,
                       int64_t before, int64_t added) {
  if (reducer->op == SP_STD)
    merge_deviations(totals, next, width, (double)before, (double)added);
  else if (reducer->op == SP_NORM)
    merge_squares(totals, next, width);
  else if (sp_fold_has_position(reducer->fold))
    merge_positions(totals, next, width);
  else
    reducer->reader.loops->combine(reducer->fold, totals.value, next.value, width);
}

SpDtype sp_finish_partials(const SpReducer *reducer, SpPartials totals, int64_t width, int64_t line) {
  static const double unscale[] = {1 / NORM_SCALE, 1, NORM_SCALE};
  SpCell *value = totals.value;
  switch (reducer->op) {
  case SP_SUM:
  case SP_PROD: break;
  case SP_MEAN:
    for (int64_t j = 0; j < width; j++) value[j].real = line > 0 ? value[j].real / (double)line : NAN;
    break;
  case SP_STD:
    for (int64_t j = 0; j < width; j++)
      value[j].real = line > 1 ? sqrt(value[j].real / (double)(line - 1)) : NAN;
    break;
  case SP_NORM:
    for (int64_t j = 0; j < width; j++)
      value[j].real = sqrt(value[j].real) * unscale[totals.extra[j].integer + 1];
    break;
  case SP_ARGMIN:
  case SP_ARGMAX:
    for (int64_t j = 0; j < width; j++) value[j].integer = totals.extra[j].integer + 1;
    return SP_I64;
  default: reducer->reader.loops->from_keys(reducer->fold, value, width);
  }
  return sp_is_float(reducer->working) ? SP_F64 : SP_I64;
}
