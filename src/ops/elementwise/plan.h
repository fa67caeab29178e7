/* What the stages of a batch share. */
#ifndef SP_OPS_ELEMENTWISE_PLAN_H
#define SP_OPS_ELEMENTWISE_PLAN_H

#include "ops/elementwise/batch.h"

/* An input whose memory runs across the output's rows. The tiled copy lays it out along them before each run,
 * and the job reads that copy. */
typedef struct SpTransposition {
  struct SpTransposition *next;
  SpTensor *source;
  const SpTensor *copy;   /* borrowed from the batch, in which it has taken the source's place */
  const SpTensor *output; /* that lends its memory to the copy, or NULL */
} SpTransposition;

/* Makes a batch that works in place safe to run in any order. */
bool sp_resolve_hazards(SpBatch *batch);

void sp_release_job_plan(SpRuntime *rt, SpJob *job);

#endif
