/* The inner loops of reductions. Floats accumulate in f64, in an order that no vector width changes:
 * SP_FOLD_LANES running totals take the values in turn and are added in halves, and then the values left
 * over are added one by one. A line shorter than SP_SHORT_LINE has only values left over. */
#ifndef SP_KERNEL_FOLD_H
#define SP_KERNEL_FOLD_H

#include "base/dtype.h"
#include "kernel/isa.h"

#define SP_FOLD_LANES 16
#define SP_SHORT_LINE 32
#define SP_BLOCK 2048 /* the longest line whose floats are added in one go */

/* An accumulator: a real for arithmetic on floats, and otherwise an integer. */
typedef union {
  double real;
  int64_t integer;
} SpCell;

typedef enum {
  /* The totals of these are cells. */
  SP_FOLD_SUM,
  SP_FOLD_PRODUCT,
  SP_FOLD_DOT,     /* for lines alone */
  SP_FOLD_SQUARES, /* these four are for floats alone */
  SP_FOLD_OFFSETS, /* from the operand */
  SP_FOLD_SQUARED_OFFSETS,
  SP_FOLD_SCALED_SQUARES, /* of the values times the operand; for lines alone */

  /* The loops of these are in keys.h. The totals of the first two are values of the input's type. */
  SP_FOLD_MAX,
  SP_FOLD_MIN,
  SP_FOLD_ARGMAX, /* the greatest rank, as a cell, and where it first occurs */
} SpFold;

/* A matrix whose rows are packed. A `lines` loop folds each of its rows into one total. A `rows` loop folds
 * the rows together, in order, into a total for each column. */
typedef struct {
  SpFold fold;
  bool resumes;   /* for `rows`: adds to the totals, rather than setting them */
  uint8_t merges; /* for `rows` of floats: how many subtotals to add afterwards; the last gets the result */
  void *const *subtotals;

  const char *values;
  int64_t rows, length;
  int64_t pitch; /* in bytes, from one row to the next */
  void *totals;
  SpCell *extras;         /* one for each total: its operand, or for argmax its position, */
  int64_t first_position; /* counted from this */
  union {
    const char *partner;          /* the other matrix of a dot product, with the same pitch */
    const struct SpKeyCode *code; /* for the loops of keys.h */
  };
} SpFoldTask;

/* A `rows` loop reads `together` rows side by side, which the processor's own prefetcher follows badly. This
 * fetches the same place in the next group of short rows, or more of a long row. */
static inline void sp_prefetch_rows(const void *values, int64_t pitch, int64_t together) {
  __builtin_prefetch((const void *)((uintptr_t)values + (uintptr_t)(pitch <= 4096 ? together * pitch : 512)));
}

typedef void (*SpFoldLoop)(const SpFoldTask *task);

typedef struct {
  SpFoldLoop lines, rows;
} SpFoldLoops;

typedef struct {
  double absolute, relative;
  bool nans_match;
} SpTolerance;

typedef struct {
  int64_t count;  /* of pairs that are not close */
  double largest; /* absolute difference; NaN if a NaN meets a number */
} SpDifference;

typedef SpDifference (*SpCompareLoop)(const void *a, const void *b, int64_t count, SpTolerance tolerance);

/* x from `min` to `max` is in bin (x * scale - origin) * count / width, or else in the last. */
typedef struct {
  double min, max;
  double scale, origin, width;
  int32_t count;
} SpBins;

typedef struct {
  /* Both have loops for f64, f32, i64, i32 and u8. `of` also has them for a half that widens cheaply. */
  SpFoldLoops of[SP_COMPUTING_DTYPES];
  SpCompareLoop compare[SP_COMPUTING_DTYPES];

  /* A value that is in no bin gets `bins->count`. */
  void (*find_bins)(const SpBins *bins, const double *values, int64_t count, int32_t *indices);
} SpFoldKernels;

SP_DECLARE_KERNELS(SpFoldKernels, sp_fold_kernels);

#endif
