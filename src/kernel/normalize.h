/* The inner loops of softmax and of the row norms. A row's results depend on its values alone: its sums
 * are kept in 64 bytes of lanes, whatever the vectors' width, and the lanes are added in halves. */
#ifndef SP_KERNEL_NORMALIZE_H
#define SP_KERNEL_NORMALIZE_H

#include "kernel/loop.h"

typedef enum {
  SP_SOFTMAX,
  SP_LOG_SOFTMAX,
  SP_LAYER_NORM, /* (x - mean) / sqrt(variance + epsilon) */
  SP_RMS_NORM,   /* x / sqrt(mean of squares + epsilon) */
} SpNormalization;

typedef struct {
  SpNormalization kind;
  int64_t length; /* of a row: at least 1 */
  double epsilon;
  SpLoop exp, log; /* of the values' type */
} SpNormalizer;

/* A long row's sum is the f64 sum of its chunks' sums, so results depend on this. */
#define SP_NORMALIZE_CHUNK 1024

#define SP_MAX_SOFTMAX_COLUMNS 64

/* `out` and `in` are packed matrices, which must not overlap. */
typedef struct {
  void (*rows)(const SpNormalizer *how, void *out, const void *in, int64_t rows);

  /* Either softmax, of each column, with the bits that it would have as a row. A column is at most a chunk.
   */
  void (*columns)(const SpNormalizer *how, void *out, const void *in, int64_t columns);
} SpNormalizeLoops;

typedef struct {
  SpNormalizeLoops f32, f64;
} SpNormalizeKernels;

SP_DECLARE_KERNELS(SpNormalizeKernels, sp_normalize_kernels);

#endif
