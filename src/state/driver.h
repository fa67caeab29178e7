/* Applies one computation to every entry of some containers that match, as a single batch. The driver makes
 * the results, decides what becomes of counters and tied entries, and names the entry that fails.
 *
 * A caller gives only the step that adds one entry's job. Entries that follow with the same types get a copy
 * of that job on their own tensors, so the step usually runs once:
 *
 *   static bool copy_entry(SpDriver *driver, int64_t i) {
 *     SpTensor *from = driver->operands[0]->tensors[i], *to = sp_entry_result(driver, 0, i, from->dtype);
 *     return to && sp_batch_add_copy(driver->batch, to, from, i);
 *   }
 */
#ifndef SP_STATE_DRIVER_H
#define SP_STATE_DRIVER_H

#include "ops/elementwise/batch.h"
#include "state/state.h"

#define SP_MAX_OPERANDS 64

/* What becomes of the entries that are not floating, such as counters and masks. */
typedef enum {
  SP_COUNTERS_COMPUTED, /* like any other */
  SP_COUNTERS_KEPT,     /* see sp_keep_entry */
  SP_COUNTERS_ZEROED,
} SpCounters;

typedef struct SpDriver {
  /* Adds an entry's job, with the entry's index as its label. Unless `step_every_entry` is set, the job may
   * depend only on the entry's types, and on which of its tensors have rank 0. */
  bool (*step)(struct SpDriver *driver, int64_t index);
  void *context;
  bool step_every_entry;

  /* The first operand gives the shapes, and says which entries are counters or tied. */
  int operand_count, result_count;
  const SpState *const *operands;
  SpState **results; /* in place the destinations, and otherwise from sp_state_like */
  bool in_place;

  SpCounters counters;
  bool keeps_ties;        /* an entry that is the same view as an earlier one shares that one's result */
  const SpDevice *device; /* of new results */

  /* The driver's own. */
  SpBatch *batch;
  bool kept;
} SpDriver;

/* Adds every entry's job to an empty batch, and runs it. Unless `keeps_ties` is set, it holds nothing of its
 * own meanwhile, so a step may raise a Lua error. */
bool sp_drive(SpDriver *driver, SpBatch *batch);

/* For a step: an entry's tensor in one of the results, which is made with this type unless the work is in
 * place. Borrowed; NULL on failure. */
SpTensor *sp_entry_result(const SpDriver *driver, int result, int64_t index, SpDtype dtype);

/* For a step: gives the first operand's entry, as it is, to every new result or to the first destination. */
bool sp_keep_entry(SpDriver *driver, int64_t index);

#endif
