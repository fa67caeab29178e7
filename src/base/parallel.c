#include "base/checked.h"
#include "base/fenv.h"
#include "base/quota.h"
#include "base/runtime.h"
#include "base/thresholds.h"

#include <stdatomic.h>
#include <stdlib.h>

#define RANGES_PER_THREAD 16

/* Some tens of milliseconds. */
#define MIN_LONG_ITEM_COST (1 << 30)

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
  int64_t first, length; /* of the first range */
  int64_t until;         /* when the workers must return, or SP_NEVER */
  int threads, workers;
  atomic_int next;
  SpRuntime *stoppable; /* or NULL */
} Ranges;

/* The runtime whose loop this thread works for, if that may have to stop, and whether this is its own thread.
 */
static _Thread_local SpRuntime *stoppable;
static _Thread_local bool is_own_thread;

bool sp_is_abandoned(void) { return stoppable && sp_must_stop(stoppable, is_own_thread); }

/* Each worker takes ranges until none is left, so a slow one holds up no other. Whatever it takes it
 * finishes, so when time is up the work that is done has no holes. */
static void take_ranges(void *context, int64_t worker) {
  Ranges *ranges = context;
  if (worker >= ranges->workers) return;
  int64_t count = ranges->loop->count;
  char *scratch = ranges->scratch ? ranges->scratch + worker * scratch_stride(ranges->loop) : NULL;
  SpFloatMode host = sp_enter_ieee();
  stoppable = ranges->stoppable;
  for (int64_t began = ranges->until == SP_NEVER ? 0 : sp_now();;) {
    int64_t first =
        ranges->first + ranges->length * atomic_fetch_add_explicit(&ranges->next, 1, memory_order_relaxed);
    if (first >= count) break;
    ranges->task(ranges->context, first, sp_min(first + ranges->length, count), scratch);
    if (ranges->until == SP_NEVER) continue;
    int64_t now = sp_now();
    if (now + (now - began) / 2 >= ranges->until) break; /* most of another such range would be late */
    began = now;
  }
  stoppable = NULL;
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

static void run_ranges(const SpRuntime *rt, Ranges *ranges) {
  if (ranges->workers > 1 && rt->jobs.run)
    rt->jobs.run(rt->jobs.host, ranges->workers, take_ranges, ranges);
  else if (ranges->workers == 1 || !run_on_openmp(ranges))
    take_ranges(ranges, 0);
}

static int64_t range_length(const SpParallelLoop *loop, int64_t count) {
  return sp_ceil_div(sp_ceil_div(loop->count, count), grain_of(loop)) * grain_of(loop);
}

/* Runs short ranges in rounds, each of which ends when there is something to look at. */
static bool run_in_rounds(SpRuntime *rt, Ranges *ranges) {
  const SpInterrupts *interrupts = &rt->interrupts;
  const SpParallelLoop *loop = ranges->loop;
  SpSlice *slice = interrupts->slice;
  ranges->length = sp_min(ranges->length, range_length(loop, sp_max(loop->cost / SP_TIMED_RANGE_COST, 1)));
  /* No one could ask the host while this thread waited for a worker's long item. */
  if (interrupts->check && loop->cost / loop->count >= MIN_LONG_ITEM_COST) ranges->workers = 1;
  while (sp_keep_going(rt)) {
    if (ranges->first >= loop->count) return true;
    if (slice && slice->is_over) {
      slice->paused_loop = slice->loops_met - 1;
      slice->next_item = ranges->first;
      slice->item_count = loop->count;
      slice->paused = true;
      return false;
    }
    ranges->until =
        sp_min(sp_min(interrupts->deadline, interrupts->next_check), slice ? slice->end : SP_NEVER);
    ranges->next = 0;
    run_ranges(rt, ranges);
    ranges->first += ranges->length * ranges->next;
    if (slice)
      slice->is_over = sp_now() >= slice->end || (ranges->first < loop->count && ranges->until == slice->end);
  }
  return false;
}

static bool run_stoppably(SpRuntime *rt, Ranges *ranges) {
  SpSlice *slice = rt->interrupts.slice;
  if (slice) {
    int64_t index = slice->loops_met++;
    if (index < slice->paused_loop) return true;
    /* A copy that is short of memory takes another way, and starts again. */
    if (index == slice->paused_loop && ranges->loop->count == slice->item_count)
      ranges->first = slice->next_item;
  }
  sp_begin_timed(rt);
  is_own_thread = true;
  bool ended = run_in_rounds(rt, ranges);
  is_own_thread = false;
  sp_end_timed(rt);
  return ended;
}

bool sp_parallel_for(SpRuntime *rt, const SpParallelLoop *loop, void *scratch, SpRangeTask task,
                     void *context) {
  if (loop->count == 0) return true;
  int64_t count = range_count(rt, loop);
  int workers = (int)sp_min(count, loop->workers ? sp_min(loop->workers, rt->threads) : rt->threads);
  bool may_stop = sp_may_stop(rt);
  if (workers == 1 && !may_stop) {
    SpFloatMode host = sp_enter_ieee();
    task(context, 0, loop->count, scratch);
    sp_leave_ieee(host);
    return true;
  }
  Ranges ranges = {loop,
                   task,
                   context,
                   scratch,
                   0,
                   range_length(loop, count),
                   SP_NEVER,
                   rt->threads,
                   workers,
                   0,
                   may_stop ? rt : NULL};
  if (may_stop) return run_stoppably(rt, &ranges);
  run_ranges(rt, &ranges);
  return true;
}
