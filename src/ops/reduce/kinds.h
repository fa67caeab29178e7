/* What a reduction computes, and over which dimensions. */
#ifndef SP_OPS_REDUCE_KINDS_H
#define SP_OPS_REDUCE_KINDS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  SP_SUM, /* these two give i64 for integers and booleans */
  SP_PROD,
  SP_MEAN, /* these four give f32 for integers and booleans */
  SP_STD,
  SP_VAR,
  SP_NORM,
  SP_MIN, /* these four need at least one value */
  SP_MAX,
  SP_ARGMIN, /* these two give the first such position among the reduced elements, from 1, as i64 */
  SP_ARGMAX,
  SP_ANY, /* these two give bool */
  SP_ALL,
} SpReduction;

static inline bool sp_is_statistic(SpReduction op) { return op >= SP_MEAN && op <= SP_NORM; }

/* Bit d stands for dimension d. */
typedef uint64_t SpDimensions;

#endif
