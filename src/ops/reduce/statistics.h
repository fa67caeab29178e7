/* How a tensor's values are distributed. It must be usable, and may have any type that converts. */
#ifndef SP_OPS_REDUCE_STATISTICS_H
#define SP_OPS_REDUCE_STATISTICS_H

#include "tensor/tensor.h"

#define SP_MAX_BINS (1 << 24)

typedef struct {
  int64_t finite, nans, infinities;
  double min, mean, max; /* of the finite values; 0 if there are none */
} SpStatistics;

/* The result's memory holds an SpStatistics. */
SpTensor *sp_statistics(SpRuntime *rt, SpTensor *tensor);

/* Counts, as i64, the values in each of so many equal parts of [min, max]. A bound is finite, or NaN for
 * that of the finite values. If the two are equal, that value is in the middle bin. */
SpTensor *sp_histogram(SpRuntime *rt, SpTensor *tensor, int64_t bins, double min, double max);

#endif
