/* The one place that starts threads. */
#ifndef SP_BASE_PARALLEL_H
#define SP_BASE_PARALLEL_H

#include "base/status.h"

#define SP_MAX_THREADS 1024

/* One piece of a job. It cannot fail, and must not allocate or touch the runtime. */
typedef void (*SpTask)(void *context, int64_t index);

/* A host's threads: `run` calls task(context, i) for each i below count, and returns when all are done. */
typedef struct {
  void (*run)(void *host, int64_t count, SpTask task, void *context);
  void *host;
} SpJobSystem;

/* Runs task(context, i) for each i below `count`, in any order and in the IEEE floating-point mode.
 * `cost` is about how many bytes the whole job moves, or would move in the time that it computes:
 * a small job stays on the calling thread. */
void sp_parallel(const SpRuntime *rt, int64_t count, int64_t cost, SpTask task, void *context);

/* How many tasks a job of this cost is best cut into, when the cut cannot change its result. */
int64_t sp_task_count(const SpRuntime *rt, int64_t cost);

int sp_default_threads(void);
bool sp_has_openmp(void);

#endif
