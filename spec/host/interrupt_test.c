/* Stopping a script's calls. */
#include "check.h"

#include <pthread.h>

/* Minutes of work, in a few kilobytes. */
#define ENDLESS "local one = sp.ones{1} one:expand{300, 2^27}:matmul(one:expand{2^27, 300})"

typedef struct {
  int asked, patience;
  pthread_t thread;
} Watchdog;

static bool has_lost_patience(void *user) {
  Watchdog *watchdog = user;
  CHECK(pthread_equal(pthread_self(), watchdog->thread));
  return ++watchdog->asked == watchdog->patience;
}

TEST(an_interrupt_stops_one_call_and_scripts_cannot_lift_it) {
  lua_State *L = open_state();
  Watchdog watchdog = {.thread = pthread_self()};
  CHECK(api->limit_memory(L, 16 << 20) && api->set_interrupt(L, has_lost_patience, &watchdog));
  for (int threads = 1; threads <= 3; threads += 2) {
    CHECK(api->set_jobs(L, threads, NULL, NULL));
    watchdog.patience = watchdog.asked + 5;
    RAISES(L, "sp.setTimeLimit(nil) require('statepack.core').internal.stopOnCtrlC() " ENDLESS,
           "matmul: interrupted by the host");
    RUN(L, PARALLEL_WORK);
  }
  CHECK(api->set_interrupt(L, NULL, NULL));
  int asked = watchdog.asked;
  RUN(L, PARALLEL_WORK);
  CHECK(watchdog.asked == asked);
  lua_close(L);
}

TEST(a_script_cannot_catch_an_interrupt_inside_a_call) {
  lua_State *L = open_state();
  Watchdog watchdog = {.patience = 5, .thread = pthread_self()};
  CHECK(api->set_interrupt(L, has_lost_patience, &watchdog));
  RAISES(L, "sp.State{w = sp.ones{1}}:map(function(x) pcall(function() " ENDLESS " end) return x end)",
         "map: interrupted by the host");
  lua_close(L);
}

/* A job system whose tasks never run on the thread that waits for them. */
typedef struct {
  StatepackTask task;
  void *context;
  int64_t count;
} Batch;

static void *run_batch(void *request) {
  const Batch *batch = request;
  for (int64_t i = 0; i < batch->count; i++) batch->task(batch->context, i);
  return NULL;
}

static void run_elsewhere(void *user, int64_t count, StatepackTask task, void *context) {
  (void)user;
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, run_batch, &(Batch){task, context, count}) == 0 &&
        pthread_join(thread, NULL) == 0);
}

TEST(an_interrupt_reaches_work_in_the_hosts_job_system) {
  lua_State *L = open_state();
  Watchdog watchdog = {.patience = 5, .thread = pthread_self()};
  CHECK(api->set_jobs(L, 2, run_elsewhere, NULL) && api->set_interrupt(L, has_lost_patience, &watchdog));
  RAISES(L, ENDLESS, "interrupted by the host");
  watchdog.patience = watchdog.asked + 5;
  RAISES(L, "sp.ones{2}:expand{2^35, 2}:std()", "interrupted by the host");
  lua_close(L);
}
