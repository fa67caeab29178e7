#include "base/checked.h"
#include "base/fenv.h"
#include "base/runtime.h"

/* Waking the workers costs up to 35 microseconds, and sharing pays once the work takes twice that. */
#define SMALL_JOB ((int64_t)1 << 21)
#define SMALLEST_TASK ((int64_t)1 << 17)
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

int sp_default_threads(void) { return (int)sp_min(omp_get_max_threads(), SP_MAX_THREADS); }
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
  if (count > 1 && rt->threads > 1 && cost >= SMALL_JOB) {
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
  if (rt->threads == 1 || cost < SMALL_JOB) return 1;
  return sp_min(cost / SMALLEST_TASK, (int64_t)rt->threads * TASKS_PER_THREAD);
}
