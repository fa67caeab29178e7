/* The one place that starts threads. */
#ifndef SP_BASE_PARALLEL_H
#define SP_BASE_PARALLEL_H

#include "base/status.h"

#define SP_MAX_THREADS 1024

/* What a host's thread is given to run. */
typedef void (*SpTask)(void *context, int64_t index);

/* A host's threads: `run` calls task(context, i) for each i below count, and returns when all are done. */
typedef struct {
  void (*run)(void *host, int64_t count, SpTask task, void *context);
  void *host;
} SpJobSystem;

/* A loop over items that cost about the same.
 *
 *   SpParallelLoop loop = {.count = rows, .cost = bytes, .scratch_bytes = row_bytes};
 *   int64_t needed = sp_plan_loop(rt, &loop);
 *   return sp_parallel_for(rt, &loop, scratch, sum_rows, &context);
 */
typedef struct {
  int64_t count;
  int64_t cost;          /* about how many bytes all the items move, or would in the time that they compute */
  int64_t grain;         /* each range starts at a multiple of this; 0 is as 1 */
  int64_t scratch_bytes; /* for each worker */
  int workers;           /* set by sp_plan_loop */
} SpParallelLoop;

/* Works on items `first` to `end`. It cannot fail, and must not allocate or touch the runtime. */
typedef void (*SpRangeTask)(void *context, int64_t first, int64_t end, void *scratch);

/* Decides how many workers there will be, and returns how many bytes of scratch memory they need in all.
 * A loop without scratch memory need not be planned. */
int64_t sp_plan_loop(const SpRuntime *rt, SpParallelLoop *loop);

/* Cuts the items into ranges, and runs `task` on each, in any order and in the IEEE floating-point mode.
 * A cheap loop is one range, on the calling thread. Each worker's part of `scratch` is whole cache lines.
 *
 * Returns false if it stopped early (interrupt.h), and the caller must then return false at once. A job
 * resumes an operator by running it again. So what a loop finds must be kept off the stack, and whatever else
 * is not safe to do twice must ask sp_ran_before. */
SP_MUST_CHECK bool sp_parallel_for(SpRuntime *rt, const SpParallelLoop *loop, void *scratch, SpRangeTask task,
                                   void *context);

/* For a task whose single item may take long, to ask now and then. If it is true, the loop is going to fail,
 * so the task may leave its work undone. */
bool sp_is_abandoned(void);

/* OMP_NUM_THREADS, or else the processors that this process may use, within its container's quota. */
int sp_default_threads(void);
bool sp_has_openmp(void);

#endif
