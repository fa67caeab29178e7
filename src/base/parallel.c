#include "base/checked.h"
#include "base/fenv.h"
#include "base/quota.h"
#include "base/runtime.h"
#include "base/thresholds.h"

#include <stdatomic.h>
#include <stdlib.h>

#define RANGES_PER_THREAD 16

static int64_t grain_of(const SpParallelLoop *loop) { return sp_max(loop->grain, 1); }

static int64_t range_count(const SpRuntime *rt, const SpParallelLoop *loop) {
  if (rt->threads == 1 || loop->cost < SP_MIN_PARALLEL_COST) return 1;
  int64_t count = sp_min(loop->cost / SP_MIN_TASK_COST, (int64_t)rt->threads * RANGES_PER_THREAD);
  return sp_min(count, sp_max(sp_ceil_div(loop->count, grain_of(loop)), 1));
}

static int64_t scratch_stride(const SpParallelLoop *loop) {
  return sp_ceil_div(loop->scratch_bytes, SP_CACHE_LINE) * SP_CACHE_LINE;
}

int64_t sp_plan_loop(const SpRuntime *rt, SpParallelLoop *loop) {
  loop->workers = (int)sp_min(rt->threads, range_count(rt, loop));
  return loop->workers * scratch_stride(loop);
}

typedef struct {
  const SpParallelLoop *loop;
  SpRangeTask task;
  void *context;
  char *scratch;
  int64_t length; /* of a range */
  int threads, workers;
  atomic_int next;
} Ranges;

/* Each worker takes ranges until none is left, so a slow one holds up no other. */
static void take_ranges(void *context, int64_t worker) {
  Ranges *ranges = context;
  if (worker >= ranges->workers) return;
  int64_t count = ranges->loop->count;
  char *scratch = ranges->scratch ? ranges->scratch + worker * scratch_stride(ranges->loop) : NULL;
  SpFloatMode host = sp_enter_ieee();
  for (;;) {
    int64_t first = ranges->length * atomic_fetch_add_explicit(&ranges->next, 1, memory_order_relaxed);
    if (first >= count) break;
    ranges->task(ranges->context, first, sp_min(first + ranges->length, count), scratch);
  }
  sp_leave_ieee(host);
}

#ifdef _OPENMP
#include <omp.h>

#if defined(_WIN32) || defined(KMP_VERSION_MAJOR) /* LLVM's runtime looks after forks itself */
static bool pool_is_usable(void) { return true; }
#else
#include <pthread.h>

/* A forked child has a record of the pool but not its threads, and would wait for them for ever. So the pool
 * is stopped first, and both processes start another when they need it. Should that fail, the child
 * stays serial: its flag is written only while it still has a single thread. */
static _Thread_local bool pool_stopped;
static bool pool_is_stale;
static void before_fork(void) {
  pool_stopped = omp_pause_resource(omp_pause_soft, omp_get_initial_device()) == 0;
}
static void in_child(void) { pool_is_stale |= !pool_stopped; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, NULL, in_child); }
static bool pool_is_usable(void) { return !pool_is_stale; }
#endif

/* Every thread is woken, even if some have no work: a smaller team would make OpenMP end the others. */
static bool run_on_openmp(Ranges *ranges) {
  if (!pool_is_usable()) return false;
#pragma omp parallel num_threads(ranges->threads)
  take_ranges(ranges, omp_get_thread_num());
  return true;
}

int sp_default_threads(void) {
  int64_t threads = sp_min(omp_get_max_threads(), SP_MAX_THREADS);
  return (int)(getenv("OMP_NUM_THREADS") ? threads : sp_min(threads, sp_cpu_quota("")));
}

bool sp_has_openmp(void) { return true; }

#else

static bool run_on_openmp(Ranges *ranges) {
  (void)ranges;
  return false;
}

int sp_default_threads(void) { return 1; }
bool sp_has_openmp(void) { return false; }

#endif

void sp_parallel_for(const SpRuntime *rt, const SpParallelLoop *loop, void *scratch, SpRangeTask task,
                     void *context) {
  if (loop->count == 0) return;
  int64_t count = range_count(rt, loop);
  int workers = (int)sp_min(count, loop->workers ? sp_min(loop->workers, rt->threads) : rt->threads);
  if (workers > 1) {
    int64_t length = sp_ceil_div(sp_ceil_div(loop->count, count), grain_of(loop)) * grain_of(loop);
    Ranges ranges = {loop, task, context, scratch, length, rt->threads, workers, 0};
    if (rt->jobs.run) rt->jobs.run(rt->jobs.host, workers, take_ranges, &ranges);
    if (rt->jobs.run || run_on_openmp(&ranges)) return;
  }
  SpFloatMode host = sp_enter_ieee();
  task(context, 0, loop->count, scratch);
  sp_leave_ieee(host);
}
