#include "state/driver.h"
#include "ops/elementwise/eager.h"
#include "tensor/overlap.h"

/* The job that the step last added, in a form that serves other entries. */
typedef struct {
  int64_t entry;      /* that it was added for, or -1 if there is nothing to repeat */
  SpProgram *program; /* NULL if the entry was kept */
  SpDtype dtypes[SP_MAX_OUTPUTS];
  SpTensor *const *inputs[SP_MAX_OPERANDS]; /* for each input of the program, its operand's tensors */
} Template;

SpTensor *sp_entry_result(const SpDriver *driver, int result, int64_t index, SpDtype dtype) {
  SpTensor **tensor = &driver->results[result]->tensors[index];
  const SpTensor *entry = driver->operands[0]->tensors[index];
  if (!*tensor)
    *tensor = sp_tensor_new_on(driver->batch->rt, driver->device, dtype, entry->rank, entry->shape);
  return *tensor;
}

bool sp_keep_entry(SpDriver *driver, int64_t index) {
  SpTensor *entry = driver->operands[0]->tensors[index];
  driver->kept = true;
  for (int r = 0; r < (driver->in_place ? 1 : driver->result_count); r++) {
    SpTensor *result = sp_entry_result(driver, r, index, entry->dtype);
    if (!result || (result != entry && !sp_batch_add_copy(driver->batch, result, entry, index))) return false;
  }
  return true;
}

static bool zero_entry(const SpDriver *driver, int64_t index) {
  for (int r = 0; r < driver->result_count; r++) {
    SpTensor *result = sp_entry_result(driver, r, index, driver->operands[0]->tensors[index]->dtype);
    if (!result || !sp_batch_add_fill(driver->batch, result, sp_integer(0), index)) return false;
  }
  return true;
}

static void share_results(const SpDriver *driver, int64_t index, int64_t earlier) {
  for (int r = 0; !driver->in_place && r < driver->result_count; r++)
    driver->results[r]->tensors[index] = sp_tensor_retain(driver->results[r]->tensors[earlier]);
}

/* The operand that has this tensor as its entry. NULL unless there is exactly one. */
static const SpState *operand_with(const SpDriver *driver, int64_t index, const SpTensor *tensor) {
  const SpState *found = NULL;
  for (int i = 0; i < driver->operand_count; i++) {
    const SpState *operand = driver->operands[i];
    if (operand->tensors[index] != tensor) continue;
    if (found && found != operand) return NULL;
    found = operand;
  }
  return found;
}

/* Succeeds if the batch's last job writes the entry's results, and reads only the entry's operands. */
static bool learn_job(const SpDriver *driver, int64_t index, Template *template) {
  const SpBatch *batch = driver->batch;
  const SpJob *job = &batch->jobs[batch->job_count - 1];
  SpTensor *const *tensors = batch->tensors + job->first_tensor;
  if (job->program->outputs != driver->result_count || job->program->inputs > SP_MAX_OPERANDS) return false;
  for (int r = 0; r < driver->result_count; r++) {
    if (tensors[r] != driver->results[r]->tensors[index]) return false;
    template->dtypes[r] = tensors[r]->dtype;
  }
  for (int i = 0; i < job->program->inputs; i++) {
    const SpState *operand = operand_with(driver, index, tensors[driver->result_count + i]);
    if (!operand) return false;
    template->inputs[i] = operand->tensors;
  }
  template->program = job->program;
  return true;
}

static bool run_step(SpDriver *driver, int64_t index, Template *template) {
  int64_t jobs = driver->batch->job_count;
  bool is_counter = !sp_is_float(driver->operands[0]->tensors[index]->dtype);
  driver->kept = false;
  bool added = is_counter && driver->counters == SP_COUNTERS_KEPT     ? sp_keep_entry(driver, index)
               : is_counter && driver->counters == SP_COUNTERS_ZEROED ? zero_entry(driver, index)
                                                                      : driver->step(driver, index);
  if (!added) return false;
  template->program = NULL;
  bool repeats =
      !driver->step_every_entry &&
      (driver->kept || (driver->batch->job_count == jobs + 1 && learn_job(driver, index, template)));
  template->entry = repeats ? index : -1;
  return true;
}

/* Whether two entries count the same in promotion, where rank 0 is a case of its own. */
static inline bool same_types(const SpState *state, int64_t first, int64_t second) {
  const SpTensor *a = state->tensors[first], *b = state->tensors[second];
  return a->dtype == b->dtype && (a->rank == 0) == (b->rank == 0);
}

static inline bool fits(const SpDriver *driver, const Template *template, int64_t index) {
  /* Containers that match have the same ranks. */
  if (template->entry < 0 || !same_types(driver->operands[0], template->entry, index)) return false;
  for (int i = 1; i < driver->operand_count; i++) {
    SpTensor *const *tensors = driver->operands[i]->tensors;
    if (tensors[index]->dtype != tensors[template->entry]->dtype) return false;
  }
  for (int r = 0; driver->in_place && template->program && r < driver->result_count; r++)
    if (driver->results[r]->tensors[index]->dtype != template->dtypes[r]) return false;
  return true;
}

static inline bool repeat(SpDriver *driver, const Template *template, int64_t index) {
  if (!template->program) return sp_keep_entry(driver, index);
  SpTensor *tensors[SP_MAX_OUTPUTS + SP_MAX_OPERANDS], **next = tensors;
  for (int r = 0; r < driver->result_count; r++)
    if (!(*next++ = sp_entry_result(driver, r, index, template->dtypes[r]))) return false;
  for (int i = 0; i < template->program->inputs; i++) *next++ = template->inputs[i][index];
  return sp_batch_add(driver->batch, template->program, tensors, NULL, index);
}

static bool add_jobs(SpDriver *driver, const int64_t *first_tied) {
  const SpState *first = driver->operands[0];
  Template template;
  template.entry = -1;
  template.program = NULL;
  for (int64_t i = 0; i < first->count; i++) {
    /* An entry and its detached view need results of their own, since only one passes a gradient. */
    if (first_tied && first_tied[i] != i && first->tensors[i]->alias == first->tensors[first_tied[i]]->alias)
      share_results(driver, i, first_tied[i]);
    else if (!(fits(driver, &template, i) ? repeat(driver, &template, i) : run_step(driver, i, &template)))
      return sp_entry_context(driver->batch->rt, first, i);
  }
  return true;
}

static bool add_jobs_keeping_ties(SpDriver *driver) {
  SpRuntime *rt = driver->batch->rt;
  const SpState *first = driver->operands[0];
  int64_t *first_tied = sp_alloc(rt, first->count, sizeof *first_tied);
  bool added = first_tied && sp_find_ties(rt, first->tensors, first->count, first_tied) &&
               add_jobs(driver, first_tied);
  sp_free(rt, first_tied);
  return added;
}

bool sp_drive(SpDriver *driver, SpBatch *batch) {
  driver->batch = batch;
  if (!(driver->keeps_ties ? add_jobs_keeping_ties(driver) : add_jobs(driver, NULL))) return false;
  if (sp_batch_run(batch)) return true;
  return batch->failed_label >= 0 && sp_entry_context(batch->rt, driver->operands[0], batch->failed_label);
}
