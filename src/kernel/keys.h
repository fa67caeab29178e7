/* The inner loops that only compare values. They turn each value's bits into a signed integer of the same
 * width that sorts as the value does, so one loop serves every type of a width, and no half is widened.
 *
 * There are two such integers. A *key* is cheap, and can be turned back into its value: -0 is below 0, and
 * NaNs are at the end that wins. A *rank* is for finding positions: the zeros tie, and so do all NaNs. */
#ifndef SP_KERNEL_KEYS_H
#define SP_KERNEL_KEYS_H

#include "kernel/fold.h"

/* How a type's bits become keys and ranks. */
typedef struct SpKeyCode {
  int64_t magnitude, infinity, nan; /* of a float: all its bits but the sign, and two values. Otherwise 0. */
  int64_t bias;    /* moves the NaNs at one end of the keys round to the other; or makes a u8 signed */
  bool reversed;   /* whether ranks fall as values rise */
  bool nan_lowest; /* or else NaN has the greatest rank */
} SpKeyCode;

/* For a computing type other than bool. */
static inline SpKeyCode sp_key_code(SpDtype dtype) {
  if (!sp_is_float(dtype)) return (SpKeyCode){.bias = dtype == SP_U8 ? 0x80 : 0};
  int fraction_bits = dtype == SP_F64 ? 52 : dtype == SP_F32 ? 23 : dtype == SP_F16 ? 10 : 7;
  int64_t magnitude = INT64_MAX >> (64 - 8 * sp_dtype_size(dtype));
  int64_t fraction = ((int64_t)1 << fraction_bits) - 1;
  return (SpKeyCode){.magnitude = magnitude,
                     .infinity = magnitude - fraction,
                     .nan = magnitude - fraction / 2,
                     .bias = fraction};
}

/* Counts by digit the keys from `min` to `min + range`: a digit is (key - min) >> shift. */
typedef struct {
  int64_t min;
  uint64_t range;
  int shift;
} SpDigits;

/* An element of a line that is being sorted. */
typedef struct {
  int64_t rank, position;
} SpRanked;

typedef struct {
  SpFoldLoops extremes; /* for SP_FOLD_MAX, SP_FOLD_MIN and SP_FOLD_ARGMAX; lines must not be empty */

  /* These three put NaN last. */
  void (*to_keys)(const SpKeyCode *code, const void *values, int64_t count, int64_t *keys);
  void (*from_key)(const SpKeyCode *code, int64_t key, void *value);
  void (*count_digits)(const SpKeyCode *code, const void *values, int64_t count, SpDigits digits,
                       int64_t *counts);

  /* Lists the values whose rank is at most `max_rank`, with positions counted from `first`, and
   * returns how many those are. `list` must have room for all the values. */
  int64_t (*collect)(const SpKeyCode *code, const void *values, int64_t count, int64_t first,
                     int64_t max_rank, SpRanked *list);
} SpKeyLoops;

typedef struct {
  const SpKeyLoops *of_width[4]; /* by the logarithm of the element size */
} SpKeyKernels;

SP_DECLARE_KERNELS(SpKeyKernels, sp_key_kernels);

static inline const SpKeyLoops *sp_key_loops(SpIsa isa, SpDtype dtype) {
  return SP_KERNELS(isa, sp_key_kernels)->of_width[__builtin_ctz((unsigned)sp_dtype_size(dtype))];
}

#endif
