/* Ending work early: at a time limit, when the host asks, or at the end of a job's slice. sp_parallel_for
 * looks here between its ranges, so all large work can be stopped. With none of these set, nothing reads the
 * clock. */
#ifndef SP_BASE_INTERRUPT_H
#define SP_BASE_INTERRUPT_H

#include "base/status.h"

#include <stdatomic.h>

/* Times are in nanoseconds. */
#define SP_NEVER INT64_MAX

/* How far one step of a job has come. A step is resumed by running it again from its start: the loops before
 * the one that paused are passed over, and that one goes on from `next_item`. */
typedef struct {
  int64_t end;         /* of the slice under way */
  int64_t paused_loop; /* counted from 0, or -1 if the step has not paused */
  int64_t next_item, item_count;
  int64_t loops_met; /* since the step was started again */
  bool is_over;      /* never before the slice has done some work */
  bool paused;       /* the step has returned false only because the slice is over */
} SpSlice;

typedef enum { SP_RUNNING, SP_TIMED_OUT, SP_INTERRUPTED } SpStopReason;

typedef struct {
  bool armed;   /* whether there is a limit or a check */
  double limit; /* in seconds, or infinite */
  bool (*check)(void *host);
  void *host;

  /* Of the outermost call under way. Once it has been stopped, all the work inside it fails. */
  int depth;
  int64_t deadline, next_check;
  atomic_int stopped; /* an SpStopReason */

  SpSlice *slice; /* while a job runs */
} SpInterrupts;

int64_t sp_now(void);

/* The time so many seconds from now, or SP_NEVER. */
int64_t sp_time_after(double seconds);

/* Sets both: `seconds` is infinite for no limit, and `check` is NULL for none. */
void sp_set_interrupts(SpRuntime *rt, double seconds, bool (*check)(void *host), void *host);

/* Put these around a call while `armed`. They nest, and the limit is on the outermost. */
void sp_begin_timed(SpRuntime *rt);
void sp_end_timed(SpRuntime *rt);

/* For long work that is not in a loop: fails if the call under way must stop. Never pauses a job. */
bool sp_keep_going(SpRuntime *rt);

/* The same for a task, on any thread. It leaves no message. Only the runtime's own thread may ask the host.
 */
bool sp_must_stop(SpRuntime *rt, bool asks_host);

#endif
