/* The softmax within attention, on *tiles*: dense matrices with a column for each query. A tile's `width` is
 * whole vectors, or else 1. A lane holds one query, and keys are taken in order, so no sum crosses lanes. */
#ifndef SP_KERNEL_ATTENTION_H
#define SP_KERNEL_ATTENTION_H

#include "kernel/isa.h"

#include <stdint.h>

/* `statistics` is a tile of two rows: each query's greatest score so far, and the sum of its *weights*, which
 * are the exponentials of its scores less that one. Every tile can be read to the end of a vector. */
typedef struct {
  /* Sets the statistics to those of no keys. */
  void (*start)(void *statistics, int64_t width);

  /* Turns scores into weights, and counts them in. Rescales the weighted sums of the earlier keys to suit. */
  void (*weigh)(void *scores, int64_t keys, void *statistics, void *sums, int64_t rows, int64_t width);

  /* Divides the weighted sums by the sum of the weights. A query that has seen no key gets zeros. */
  void (*finish)(void *sums, int64_t rows, const void *statistics, int64_t width);

  /* Turns scores into probabilities, and the gradients of those into the scores'. `means` has, for each
   * query, the mean of the former gradients under its probabilities. The width is not 1. */
  void (*differentiate)(void *scores, void *gradients, int64_t keys, const void *statistics,
                        const void *means, int64_t width);

  /* The dot product of each column of one tile with that of another. The width is not 1. */
  void (*dot_columns)(void *dots, const void *a, const void *b, int64_t rows, int64_t width);

  void (*scale)(void *values, int64_t count, double factor);

  /* Adds one value to each row. */
  void (*add_column)(void *scores, const void *column, int64_t keys, int64_t width);

  /* Hides key i from the queries before number i - `seen`. */
  void (*hide_future)(void *scores, int64_t keys, int64_t seen, int64_t width);

  /* Writes 0 for each true flag, and minus infinity for each false one. */
  void (*read_flags)(void *to, const char *flags, int64_t stride, int64_t count);
} SpAttentionLoops;

typedef struct {
  const SpAttentionLoops *f32, *f64;
} SpAttentionKernels;

SP_DECLARE_KERNELS(SpAttentionKernels, sp_attention_kernels);

#endif
