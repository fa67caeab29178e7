/* The inner loops of reductions. Floats accumulate in f64, in an order that no vector width changes:
 * SP_LANES running totals take the values in turn and are folded in halves, and then the values left
 * over are added one by one. A line shorter than SP_SHORT_LINE has only values left over. */
#ifndef SP_KERNEL_FOLD_H
#define SP_KERNEL_FOLD_H

#include "base/dtype.h"
#include "kernel/isa.h"

#define SP_LANES 16
#define SP_SHORT_LINE 32
#define SP_BLOCK 2048     /* the most values that a loop takes at once */
#define SP_ROWS_AT_ONCE 4 /* the most rows */

/* An accumulator: a real for arithmetic on floats, and otherwise an integer. */
typedef union {
  double real;
  int64_t integer;
} SpCell;

/* A key is a signed integer of its value's width that sorts as the value does, with NaN last. */
typedef enum {
  SP_FOLD_SUM,
  SP_FOLD_PRODUCT,
  SP_FOLD_SQUARES, /* these four are for floats alone */
  SP_FOLD_SCALED_SQUARES,
  SP_FOLD_OFFSETS, /* from a centre */
  SP_FOLD_SQUARED_OFFSETS,
  SP_FOLD_GREATEST,       /* the greatest key */
  SP_FOLD_MIN,            /* the same, with the order of all but NaN reversed */
  SP_FOLD_FIRST_GREATEST, /* as those two, but the two zeros tie, and the position counts */
  SP_FOLD_ARGMIN,
} SpFold;

static inline bool sp_fold_has_keys(SpFold fold) { return fold >= SP_FOLD_GREATEST; }
static inline bool sp_fold_has_position(SpFold fold) { return fold >= SP_FOLD_FIRST_GREATEST; }

/* Rows of `width` values, to be folded in their order into as many accumulators. */
typedef struct {
  const void *rows[SP_ROWS_AT_ONCE];
  int64_t count, width;
  int64_t position; /* of the first row */
  const SpCell *centres;
  SpCell *totals, *positions;
} SpRows;

typedef struct {
  double absolute, relative;
  bool nans_match;
} SpTolerance;

typedef struct {
  int64_t count;  /* of pairs that are not close */
  double largest; /* absolute difference; NaN if a NaN meets a number */
} SpDifference;

/* Counts by digit the keys from `least` to `least + range`: a digit is (key - least) >> shift. */
typedef struct {
  int64_t least;
  uint64_t range;
  int shift;
} SpDigits;

/* The loops for one working type. */
typedef struct {
  /* `operand` is the fold's centre or scale. */
  SpCell (*line)(SpFold fold, const void *values, int64_t count, double operand);
  int64_t (*find)(SpFold fold, const void *values, int64_t count, int64_t key);

  /* Accumulators are started, take rows, and are combined. None of these takes SP_FOLD_SCALED_SQUARES. */
  void (*start)(SpFold fold, SpCell *totals, int64_t count);
  void (*rows)(SpFold fold, const SpRows *rows);
  void (*combine)(SpFold fold, SpCell *totals, const SpCell *others, int64_t count);

  void (*to_keys)(const void *values, int64_t count, SpCell *keys);
  void (*from_keys)(SpFold fold, SpCell *cells, int64_t count);
  void (*tally)(const void *values, int64_t count, SpDigits digits, int64_t *counts);

  SpCell (*dot)(const void *a, const void *b, int64_t count);
  SpDifference (*compare)(const void *a, const void *b, int64_t count, const SpTolerance *tolerance);
} SpFoldLoops;

typedef struct {
  const SpFoldLoops *of[SP_COMPUTING_DTYPES]; /* for f64, f32, i64, i32 and u8 */
} SpFoldKernels;

SP_DECLARE_KERNELS(SpFoldKernels, sp_fold_kernels);

#endif
