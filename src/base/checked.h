/* Arithmetic on sizes that come from scripts and files. */
#ifndef SP_BASE_CHECKED_H
#define SP_BASE_CHECKED_H

#include <stdbool.h>
#include <stdint.h>

/* Each is false when the result does not fit. */
static inline bool sp_add(int64_t a, int64_t b, int64_t *sum) { return !__builtin_add_overflow(a, b, sum); }
static inline bool sp_mul(int64_t a, int64_t b, int64_t *product) {
  return !__builtin_mul_overflow(a, b, product);
}

static inline int64_t sp_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t sp_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* For a >= 0 and b > 0. */
static inline int64_t sp_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

#define SP_COUNT_OF(array) (sizeof(array) / sizeof *(array))

#endif
