#include "base/checked.h"
#include "base/fenv.h"
#include "base/quota.h"
#include "base/runtime.h"
#include "base/thresholds.h"

#include <stdatomic.h>
#include <stdlib.h>

#define TASKS_PER_THREAD 16

typedef struct {
  SpTask task;
  void *context;
} Job;

static void run_in_ieee_mode(void *context, int64_t index) {
  const Job *job = context;
  SpFloatMode host = sp_enter_ieee();
  job->task(job->context, index);
  sp_leave_ieee(host);
}

#ifdef _OPENMP
#include <omp.h>

#if defined(_WIN32) || defined(KMP_VERSION_MAJOR) /* LLVM's runtime looks after forks itself */
static bool pool_is_usable(void) { return true; }
#else
#include <pthread.h>

/* A forked child has the pool's books but not its threads, and would wait for them for ever. So the pool
 * is dismissed first, and both processes start another when they need it. Should that fail, the child
 * stays serial: its flag is written only while it still has a single thread. */
static _Thread_local bool dismissed;
static bool stranded;
static void before_fork(void) {
  dismissed = omp_pause_resource(omp_pause_soft, omp_get_initial_device()) == 0;
}
static void in_child(void) { stranded |= !dismissed; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, NULL, in_child); }
static bool pool_is_usable(void) { return !stranded; }
#endif

static bool run_on_openmp(int threads, int64_t count, Job *job) {
  if (!pool_is_usable()) return false;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int64_t i = 0; i < count; i++) run_in_ieee_mode(job, i);
  return true;
}

int sp_default_threads(void) {
  int64_t threads = sp_min(omp_get_max_threads(), SP_MAX_THREADS);
  return (int)(getenv("OMP_NUM_THREADS") ? threads : sp_min(threads, sp_cpu_quota("")));
}

bool sp_has_openmp(void) { return true; }

#else

static bool run_on_openmp(int threads, int64_t count, Job *job) {
  (void)threads, (void)count, (void)job;
  return false;
}

int sp_default_threads(void) { return 1; }
bool sp_has_openmp(void) { return false; }

#endif

void sp_parallel(const SpRuntime *rt, int64_t count, int64_t cost, SpTask task, void *context) {
  if (count > 1 && rt->threads > 1 && cost >= SP_MIN_PARALLEL_COST) {
    Job job = {task, context};
    if (rt->jobs.run) {
      rt->jobs.run(rt->jobs.host, count, run_in_ieee_mode, &job);
      return;
    }
    if (run_on_openmp(rt->threads, count, &job)) return;
  }
  SpFloatMode host = sp_enter_ieee();
  for (int64_t i = 0; i < count; i++) task(context, i);
  sp_leave_ieee(host);
}

int64_t sp_task_count(const SpRuntime *rt, int64_t cost) {
  if (rt->threads == 1 || cost < SP_MIN_PARALLEL_COST) return 1;
  return sp_min(cost / SP_MIN_TASK_COST, (int64_t)rt->threads * TASKS_PER_THREAD);
}

static int64_t grain_of(const SpParallelLoop *loop) { return sp_max(loop->grain, 1); }

static int64_t range_count(const SpRuntime *rt, const SpParallelLoop *loop) {
  int64_t tasks = sp_task_count(rt, loop->cost);
  return tasks == 1 ? 1 : sp_min(tasks, sp_max(sp_ceil_div(loop->count, grain_of(loop)), 1));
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
  atomic_int next;
} Ranges;

/* Each worker takes ranges until none is left, so a slow one holds up no other. */
static void take_ranges(void *context, int64_t worker) {
  Ranges *ranges = context;
  int64_t count = ranges->loop->count;
  char *scratch = ranges->scratch ? ranges->scratch + worker * scratch_stride(ranges->loop) : NULL;
  for (;;) {
    int64_t first = ranges->length * atomic_fetch_add_explicit(&ranges->next, 1, memory_order_relaxed);
    if (first >= count) return;
    ranges->task(ranges->context, first, sp_min(first + ranges->length, count), scratch);
  }
}

void sp_parallel_for(const SpRuntime *rt, const SpParallelLoop *loop, void *scratch, SpRangeTask task,
                     void *context) {
  if (loop->count == 0) return;
  int64_t count = range_count(rt, loop), workers = sp_min(count, loop->workers ? loop->workers : rt->threads);
  if (workers == 1) {
    SpFloatMode host = sp_enter_ieee();
    task(context, 0, loop->count, scratch);
    sp_leave_ieee(host);
    return;
  }
  int64_t length = sp_ceil_div(sp_ceil_div(loop->count, count), grain_of(loop)) * grain_of(loop);
  Ranges ranges = {loop, task, context, scratch, length, 0};
  sp_parallel(rt, workers, loop->cost, take_ranges, &ranges);
}
