/* Parallel work that needs scratch memory. Each worker has its own, and takes units until none is left. */
#ifndef SP_OPS_REDUCE_CREW_H
#define SP_OPS_REDUCE_CREW_H

#include "base/runtime.h"
#include "kernel/fold.h"

typedef void (*SpWork)(void *context, int64_t unit, SpCell *scratch);

typedef struct {
  int64_t units;
  int64_t cost;  /* as in sp_parallel */
  int64_t cells; /* of scratch memory for each worker */

  /* Set by sp_hire. Worker i's memory starts at scratch + i * cells, and is uninitialised. */
  int64_t workers;
  SpCell *scratch;
} SpCrew;

/* Allocates `scratch`, which the caller must sp_free. */
bool sp_hire(SpRuntime *rt, SpCrew *crew);

/* Calls `work` once for each unit, under the rules of sp_parallel. */
void sp_employ(const SpRuntime *rt, const SpCrew *crew, SpWork work, void *context);

/* Hires, employs and frees. */
bool sp_share_work(SpRuntime *rt, SpCrew crew, SpWork work, void *context);

#endif
