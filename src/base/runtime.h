/* Everything that one Lua state's copy of statepack knows. There is no other mutable state, so two
 * runtimes never race; one runtime, and all that was made from it, is for one thread at a time. */
#ifndef SP_BASE_RUNTIME_H
#define SP_BASE_RUNTIME_H

#include "base/cpu.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/status.h"

#define SP_VERSION "0.3.0"

struct SpRuntime {
  SpHeap heap;
  SpIsa isa;
  int threads;
  SpJobSystem jobs; /* the host's; OpenMP is used while `jobs.run` is NULL */
  SpInterrupts interrupts;
  SpDevice *devices;
  bool files_forbidden;
  int64_t revoked_count; /* of the storages that exist; while it is 0, no tensor needs checking */
  uint64_t last_epoch;   /* each search through storages marks them with the next one */

  /* These belong to expr/, graph/ and ops/elementwise/. */
  struct SpRecording *recording; /* the innermost */
  struct SpTracer *tracer;       /* while a compiled function is traced */
  int open_kernels;              /* how many of the recordings are of kernels */
  struct SpPendingRead *lent_readers;
  struct SpProgramCache *programs;

  SpError error;
};

/* Whether work may have to stop early. An operator then plans shorter items, if it can. */
static inline bool sp_may_stop(const SpRuntime *rt) { return rt->interrupts.armed || rt->interrupts.slice; }

/* Whether an earlier slice of a job has already been past this point of an operator's run. */
static inline bool sp_ran_before(const SpRuntime *rt) {
  return rt->interrupts.slice && rt->interrupts.slice->loops_met <= rt->interrupts.slice->paused_loop;
}

/* NULL when there is no memory. */
SpRuntime *sp_runtime_new(void);

/* Whatever was allocated from `rt` must have been freed. */
void sp_runtime_free(SpRuntime *rt);

#endif
