/* Programs bound to tensors, to be run together in one parallel region. */
#ifndef SP_OPS_ELEMENTWISE_BATCH_H
#define SP_OPS_ELEMENTWISE_BATCH_H

#include "ops/elementwise/program.h"

/* The order in which a job visits elements, when they are not all contiguous. */
typedef struct {
  int rank;
  bool *dense;      /* for each tensor: whether it is contiguous in this order */
  int64_t *strides; /* `rank` for each tensor */
  int64_t shape[];
} SpWalk;

typedef struct {
  SpProgram *program;
  int64_t first_tensor; /* the outputs, then the inputs, which broadcast to them */
  int64_t first_constant;
  int64_t count;       /* of elements */
  int64_t cost_before; /* of all earlier jobs */
  int64_t label;       /* the caller's, for errors */
  bool dense; /* whether every tensor is contiguous and has that many elements, so it needs no walk */
  SpWalk *walk;
} SpJob;

#define SP_REMEMBERED_NUMBERS 4

/* Start one as {.rt = rt}, with `in_place` set unless every output is new. It holds references to all
 * that it is given. */
typedef struct {
  SpRuntime *rt;
  bool in_place;
  int64_t failed_label; /* of the job that made sp_batch_run fail, or -1 if it was none in particular */
  SpJob *jobs;
  SpTensor **tensors; /* an output that is not to be written is NULL */
  uint64_t *constants;
  SpScalar last_numbers[SP_REMEMBERED_NUMBERS];
  int64_t job_count, tensor_count, constant_count;
  int64_t expected_jobs; /* set it, if known, to spare the arrays their growing */
} SpBatch;

/* Adds a job. `tensors` are its outputs, all of one shape, and then its inputs. With `numbers` NULL,
 * the job has the constants of the one before it. */
bool sp_batch_add(SpBatch *batch, SpProgram *program, SpTensor *const *tensors, const SpScalar *numbers,
                  int64_t label);

/* Runs every job, once. On failure nothing has been written. In place, the result is as if all inputs
 * had been read first; outputs that are the same view are written by the first job that has them, and
 * any that overlap otherwise, or are read-only, are refused. */
bool sp_batch_run(SpBatch *batch);

/* Releases everything. It may be repeated. */
void sp_batch_clear(SpBatch *batch);

/* The stages of sp_batch_run. */
bool sp_resolve_hazards(SpBatch *batch);
bool sp_plan_walk(SpBatch *batch, SpJob *job);
void sp_execute(const SpBatch *batch, int64_t cost, bool streaming);

#endif
