/* Programs bound to tensors, to be run together in one parallel region.
 *
 *   SpBatch batch = {.rt = rt};
 *   bool ok = sp_batch_add(&batch, program, tensors, numbers, 0) && sp_batch_run(&batch);
 *   sp_batch_clear(&batch);
 *
 * In place of sp_batch_run, a compiled function calls sp_batch_plan once, and sp_batch_execute each time. */
#ifndef SP_OPS_ELEMENTWISE_BATCH_H
#define SP_OPS_ELEMENTWISE_BATCH_H

#include "ops/elementwise/program.h"
#include "tensor/iterator.h"

/* One program, with its tensors and numbers. */
typedef struct {
  SpProgram *program;
  int64_t first_tensor; /* the outputs, then the inputs, which broadcast to them */
  int64_t first_constant;
  int64_t count;        /* of elements */
  int64_t cost_before;  /* of all earlier jobs */
  int64_t label;        /* the caller's, for errors */
  bool dense;           /* whether every tensor is contiguous and has that many elements */
  SpIterator *iterator; /* the plan of a job that is not dense */
  struct SpTransposition *transpositions;
} SpJob;

#define SP_REMEMBERED_NUMBERS 4

/* Start one as {.rt = rt}, with any of the options that follow. It holds references to all that it is
 * given. */
typedef struct {
  SpRuntime *rt;
  bool in_place;         /* set it unless every output is apart from all inputs */
  bool by_ranges;        /* set it to use sp_batch_execute_range */
  bool numbers_change;   /* set it to use sp_batch_set_numbers on one job of several */
  int64_t expected_jobs; /* set it, if known, to spare the arrays their growing */

  int64_t failed_label; /* of the job that made sp_batch_run fail, or -1 if it was none in particular */
  SpJob *jobs;
  SpTensor **tensors; /* an output that is not to be written is NULL */
  uint64_t *constants;
  SpScalar last_numbers[SP_REMEMBERED_NUMBERS];
  int64_t job_count, tensor_count, constant_count;

  /* Set by sp_batch_plan. */
  int64_t cost;
  bool streams, uncached, transposes;
} SpBatch;

/* Adds a job. `tensors` are its outputs, all of one shape, and then its inputs. With `numbers` NULL,
 * the job shares the constants of the one before it. */
bool sp_batch_add(SpBatch *batch, SpProgram *program, SpTensor *const *tensors, const SpScalar *numbers,
                  int64_t label);

/* Runs every job, once. On failure nothing has been written. In place, the result is as if all inputs
 * had been read first; outputs that are the same view are written by the first job that has them, and
 * any that overlap otherwise, or are read-only, are refused. */
bool sp_batch_run(SpBatch *batch);

/* Prepares for the three calls below, none of which allocates. It looks only at shapes and strides, so the
 * caller answers for it that an output overlaps nothing but inputs of its own job that are the same view. */
bool sp_batch_plan(SpBatch *batch);

/* Runs every job, on the memory that its tensors have now. */
SP_MUST_CHECK bool sp_batch_execute(const SpBatch *batch);

/* Runs elements `first` to `end` of one job, in the order of its first output's memory, on the calling
 * thread, which must be in the IEEE floating-point mode. */
void sp_batch_execute_range(const SpBatch *batch, int64_t index, int64_t first, int64_t end);

/* Replaces the numbers that a job was added with. */
void sp_batch_set_numbers(SpBatch *batch, int64_t index, const SpScalar *numbers);

/* Releases everything. It may be repeated. */
void sp_batch_clear(SpBatch *batch);

#endif
