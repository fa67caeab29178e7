#include "base/checked.h"
#include "base/runtime.h"
#include "base/text.h"

#include <math.h>

#define CHECK_INTERVAL 1000000

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

int64_t sp_now(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (int64_t)((double)ticks.QuadPart / (double)frequency.QuadPart * 1e9);
}
#else
#include <time.h>

int64_t sp_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
#endif

int64_t sp_time_after(double seconds) {
  return seconds < 1e9 ? sp_now() + (int64_t)(seconds * 1e9) : SP_NEVER;
}

void sp_set_interrupts(SpRuntime *rt, double seconds, bool (*check)(void *host), void *host) {
  SpInterrupts *i = &rt->interrupts;
  if (check != i->check) i->next_check = check ? 0 : SP_NEVER;
  i->limit = seconds;
  i->check = check;
  i->host = host;
  i->armed = check || seconds < INFINITY;
}

void sp_begin_timed(SpRuntime *rt) {
  if (rt->interrupts.depth++ == 0) rt->interrupts.deadline = sp_time_after(rt->interrupts.limit);
}

void sp_end_timed(SpRuntime *rt) {
  if (--rt->interrupts.depth == 0) rt->interrupts.stopped = SP_RUNNING;
}

bool sp_must_stop(SpRuntime *rt, bool asks_host) {
  SpInterrupts *i = &rt->interrupts;
  if (i->depth == 0) return false;
  if (i->stopped) return true;
  int64_t now = sp_now();
  if (now >= i->deadline) {
    i->stopped = SP_TIMED_OUT;
  } else if (asks_host && now >= i->next_check) {
    i->next_check = now + CHECK_INTERVAL;
    if (i->check(i->host)) i->stopped = SP_INTERRUPTED;
  }
  return i->stopped;
}

bool sp_keep_going(SpRuntime *rt) {
  if (!sp_must_stop(rt, true)) return true;
  if (rt->interrupts.stopped == SP_INTERRUPTED) return sp_fail(rt, "interrupted by the host");
  return sp_fail(rt, "took longer than the time limit of %s s", sp_number_text(rt->interrupts.limit, 6).text);
}
