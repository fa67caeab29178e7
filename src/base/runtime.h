/* Everything that one Lua state's copy of statepack knows. There is no other mutable state, so two
 * runtimes never race; one runtime, and all that was made from it, is for one thread at a time. */
#ifndef SP_BASE_RUNTIME_H
#define SP_BASE_RUNTIME_H

#include "base/cpu.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/status.h"

#define SP_VERSION "0.2.0"

struct SpRuntime {
  SpHeap heap;
  SpIsa isa;
  int threads;
  SpJobSystem jobs; /* the host's; OpenMP is used while `jobs.run` is NULL */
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

/* NULL when there is no memory. */
SpRuntime *sp_runtime_new(void);

/* Whatever was allocated from `rt` must have been freed. */
void sp_runtime_free(SpRuntime *rt);

#endif
