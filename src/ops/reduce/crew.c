#include "ops/reduce/crew.h"

#include "base/checked.h"

#include <stdatomic.h>

#define CACHE_LINE_CELLS (SP_CACHE_LINE / (int64_t)sizeof(SpCell))

/* Long enough for the prefetcher to get going, and short enough that workers finish together. */
#define MAX_BATCH_COST ((int64_t)1 << 21)

typedef struct {
  const SpCrew *crew;
  SpWork work;
  void *context;
  int64_t batch;
  _Atomic int64_t next;
} Shift;

bool sp_hire(SpRuntime *rt, SpCrew *crew) {
  crew->workers = sp_max(sp_min(sp_min(rt->threads, crew->units), sp_task_count(rt, crew->cost)), 1);
  crew->cells += CACHE_LINE_CELLS; /* so that no two workers write to one line */
  crew->scratch = sp_alloc(rt, crew->workers * crew->cells, sizeof *crew->scratch);
  return crew->scratch != NULL;
}

static void work_alone(void *context, int64_t worker) {
  (void)worker;
  const Shift *shift = context;
  for (int64_t unit = 0; unit < shift->crew->units; unit++)
    shift->work(shift->context, unit, shift->crew->scratch);
}

static void work_in_batches(void *context, int64_t worker) {
  Shift *shift = context;
  const SpCrew *crew = shift->crew;
  for (;;) {
    int64_t first = atomic_fetch_add_explicit(&shift->next, shift->batch, memory_order_relaxed);
    if (first >= crew->units) return;
    for (int64_t unit = first; unit < sp_min(first + shift->batch, crew->units); unit++)
      shift->work(shift->context, unit, crew->scratch + worker * crew->cells);
  }
}

void sp_employ(const SpRuntime *rt, const SpCrew *crew, SpWork work, void *context) {
  Shift shift = {.crew = crew, .work = work, .context = context};
  if (crew->workers > 1) {
    int64_t batches = sp_max(sp_task_count(rt, crew->cost), crew->cost / MAX_BATCH_COST);
    shift.batch = sp_max(crew->units / batches, 1);
  }
  sp_parallel(rt, crew->workers, crew->cost, crew->workers > 1 ? work_in_batches : work_alone, &shift);
}

bool sp_share_work(SpRuntime *rt, SpCrew crew, SpWork work, void *context) {
  if (!sp_hire(rt, &crew)) return false;
  sp_employ(rt, &crew, work, context);
  sp_free(rt, crew.scratch);
  return true;
}
