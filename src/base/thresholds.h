/* Every size at which the work takes another path. No result depends on any of them.
 *
 * Each has two values. The second is for builds with SP_LOWER_THRESHOLDS, in which the tests' tiny tensors
 * take the paths of large ones. */
#ifndef SP_BASE_THRESHOLDS_H
#define SP_BASE_THRESHOLDS_H

#include <stdint.h>

#ifdef SP_LOWER_THRESHOLDS
#define SP_THRESHOLD(normal, lowered) ((int64_t)(lowered))
#else
#define SP_THRESHOLD(normal, lowered) ((int64_t)(normal))
#endif

/* Threads. Costs are in bytes moved. Waking the workers takes up to 35 microseconds, and sharing pays once
 * the work takes twice that. */
#define SP_MIN_PARALLEL_COST SP_THRESHOLD(2 << 20, 256)
#define SP_MIN_TASK_COST SP_THRESHOLD(128 << 10, 64)

/* New results of this many bytes in all cannot stay in the cache, so they are written past it. */
#define SP_STREAMING_BYTES SP_THRESHOLD(16 << 20, 128)

#endif
