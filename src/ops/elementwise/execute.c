/* Runs a planned batch. The jobs are laid end to end by cost and cut into equal ranges, so that one huge
 * tensor and a thousand tiny ones both keep every thread busy. */
#include "base/thresholds.h"
#include "kernel/move.h"
#include "ops/elementwise/plan.h"
#include "tensor/copy/copy.h"

/* Up to this many, the steps' own loops beat the accumulator on a single block. */
#define FEW_STEPS 2

/* One thread's registers. */
typedef struct {
  const SpBatch *batch;
  const SpMoveKernels *move;
  const SpAccumulatorKernels *accumulator;
  const SpProgram *program;
  SpTensor *const *tensors; /* of the job at hand */
  int64_t first_constant, constants_filled;
  int64_t block, slot_bytes;
  bool streaming;
  char *slots[SP_MAX_SLOTS];
  _Alignas(SP_CACHE_LINE) char space[SP_SLOT_SPACE];
} Machine;

static void start(Machine *m, const SpBatch *batch) {
  m->batch = batch;
  m->move = SP_KERNELS(batch->rt->isa, sp_move_kernels);
  m->accumulator = SP_KERNELS(batch->rt->isa, sp_accumulator_kernels);
  m->program = NULL;
  m->block = m->slot_bytes = m->first_constant = 0;
  m->streaming = false;
}

static char *own_slot(Machine *m, int slot) { return m->space + slot * m->slot_bytes; }

static char *element_at(const SpTensor *tensor, int64_t offset) {
  return tensor->storage->data + (tensor->offset + offset) * sp_dtype_size(tensor->dtype);
}

static inline void load_job(Machine *m, const SpJob *job) {
  const SpProgram *program = job->program;
  m->tensors = m->batch->tensors + job->first_tensor;
  if (program == m->program && job->first_constant == m->first_constant) return;
  m->first_constant = job->first_constant;
  m->constants_filled = 0;
  if (program == m->program) return;
  m->program = program;
  /* Shorter blocks let more of the wait for memory overlap arithmetic. */
  m->block = m->batch->uncached ? sp_ceil_div(program->block, 2) : program->block;
  m->slot_bytes = m->block * program->widest;
  for (int slot = program->outputs + program->inputs; slot < program->slot_count; slot++)
    m->slots[slot] = own_slot(m, slot);
}

/* Makes the constants' slots ready for steps over so many elements. */
static inline void fill_constants(Machine *m, int64_t elements) {
  const SpProgram *program = m->program;
  if (sp_min(elements, m->block) <= m->constants_filled) return;
  m->constants_filled = sp_min(elements, m->block);
  for (int i = 0; i < program->constant_count; i++)
    m->move->fill[sp_size_index(program->constants[i].dtype)](
        m->slots[program->outputs + program->inputs + i], &m->batch->constants[m->first_constant + i], NULL,
        NULL, m->constants_filled);
}

static inline void run_steps(Machine *m, int64_t n) {
  char *const *slots = m->slots;
  const SpStep *step = m->program->steps, *end = step + m->program->step_count;
  for (; step < end; step++)
    step->loop(slots[step->out], slots[step->operands[0]], slots[step->operands[1]], slots[step->operands[2]],
               n);
}

/* How many of `n` elements the accumulator can take. */
static int64_t in_chunks(const Machine *m, int64_t n) {
  int64_t chunk = m->accumulator->chunk;
  return m->program->accumulator && m->block >= chunk ? n & -chunk : 0;
}

static bool suits_accumulator(const Machine *m) { return m->program->step_count > FEW_STEPS; }

static inline void run_block(Machine *m, int64_t n) {
  const SpProgram *program = m->program;
  if (suits_accumulator(m) && in_chunks(m, n) == n)
    m->accumulator->run(program->accumulator + program->inputs, m->slots, n, false);
  else
    run_steps(m, n);
}

/* Whether an output stays in its slot, to be streamed from there or dropped. */
static bool is_staged(const Machine *m, int slot) {
  return slot < m->program->outputs && (m->streaming || !m->tensors[slot]);
}

static void stream_outputs(Machine *m, int64_t at, int64_t n) {
  for (int i = 0; i < m->program->outputs; i++)
    m->move->stream(element_at(m->tensors[i], at), m->slots[i], n * sp_dtype_size(m->tensors[i]->dtype));
}

/* Dense jobs */

/* The accumulator needs no blocks where each output has somewhere to go. Returns where it stopped. */
static int64_t accumulate(Machine *m, int64_t at, int64_t end) {
  const SpProgram *program = m->program;
  int64_t n = in_chunks(m, end - at);
  if (n == 0) return at;
  for (int i = 0; i < program->outputs + program->inputs; i++) {
    if (!m->tensors[i]) return at;
    m->slots[i] = element_at(m->tensors[i], at);
  }
  fill_constants(m, m->accumulator->chunk);
  m->accumulator->run(program->accumulator + (m->batch->uncached ? 0 : program->inputs), m->slots, n,
                      m->streaming);
  return at + n;
}

static inline void point_at(Machine *m, int64_t at) {
  int outputs = m->program->outputs, i = 0;
  for (; i < outputs; i++) m->slots[i] = is_staged(m, i) ? own_slot(m, i) : element_at(m->tensors[i], at);
  for (; i < outputs + m->program->inputs; i++) m->slots[i] = element_at(m->tensors[i], at);
}

static void prefetch_inputs(const Machine *m, int64_t n) {
  for (int i = m->program->outputs; i < m->program->outputs + m->program->inputs; i++)
    sp_prefetch_ahead(m->slots[i], n * sp_dtype_size(m->tensors[i]->dtype));
}

static void run_dense(Machine *m, int64_t first, int64_t end) {
  for (int64_t at = accumulate(m, first, end), n = 0; at < end; at += n) {
    n = sp_min(m->block, end - at);
    fill_constants(m, n);
    point_at(m, at);
    if (m->batch->uncached) prefetch_inputs(m, n);
    run_block(m, n);
    if (m->streaming) stream_outputs(m, at, n);
  }
}

/* Strided jobs */

/* Copies `n` elements of a tensor, from number `first` on, into a block or, for an output, out of it. */
static void move_elements(Machine *m, const SpIterator *it, int operand, char *block, int64_t first,
                          int64_t n) {
  const SpTensor *tensor = m->tensors[operand];
  int size = sp_size_index(tensor->dtype);
  SpPatch patch = {.row_stride = sp_iterator_stride(it, 1, operand),
                   .stride = sp_iterator_stride(it, 0, operand)};
  SpPosition at;
  for (sp_iterator_seek(it, &at, first); at.element < first + n;) {
    SpRuns runs = sp_iterator_runs(it, &at, first + n - at.element);
    char *spread = element_at(tensor, sp_iterator_offset(it, &at, operand));
    char *dense = block + ((at.element - first) << size);
    patch.rows = runs.rows;
    patch.length = runs.length;
    if (operand < m->program->outputs)
      m->move->scatter[size](spread, dense, &patch);
    else
      m->move->gather[size](dense, spread, &patch);
    sp_iterator_advance(it, &at, runs);
  }
}

/* How a strided job finds a tensor's elements. An input that is broadcast along the outer axes, as a bias is,
 * repeats. It is gathered once, for a period and a block, and each block starts somewhere in that. */
typedef struct {
  bool dense;
  uint16_t period; /* in elements, or 0 if it has not been gathered */
  uint16_t place;  /* of the gathered elements, in the machine's space */
} Access;

static int64_t period_of(const SpIterator *it, int operand) {
  int64_t period = 1;
  int axis = it->rank;
  while (axis > 0 && sp_iterator_stride(it, axis - 1, operand) == 0) axis--;
  while (axis > 0) period *= it->shape[--axis];
  return period;
}

static void choose_access(Machine *m, const SpIterator *it, int64_t count, Access *access) {
  int64_t used = m->program->slot_count * m->slot_bytes;
  for (int i = 0; i < it->operands; i++) {
    access[i] = (Access){.dense = sp_iterator_is_dense(it, i)};
    if (access[i].dense || i < m->program->outputs) continue;
    int64_t period = period_of(it, i), length = sp_min(period + m->block, it->count);
    int64_t bytes = length * sp_dtype_size(m->tensors[i]->dtype);
    if (length >= count || used + bytes > SP_SLOT_SPACE) continue;
    move_elements(m, it, i, m->space + used, 0, length);
    access[i].period = (uint16_t)period;
    access[i].place = (uint16_t)used;
    used += sp_ceil_div(bytes, SP_CACHE_LINE) * SP_CACHE_LINE;
  }
}

/* Where a block of a tensor's elements lies in one piece, or else its own slot. */
static char *locate(Machine *m, const SpIterator *it, int operand, Access access, int64_t at,
                    bool in_one_row) {
  const SpTensor *tensor = m->tensors[operand];
  if (is_staged(m, operand)) return own_slot(m, operand);
  if (access.dense) return element_at(tensor, at);
  if (access.period) return m->space + access.place + at % access.period * sp_dtype_size(tensor->dtype);
  if (!in_one_row || sp_iterator_stride(it, 0, operand) != 1) return own_slot(m, operand);
  return element_at(tensor, sp_iterator_offset_of(it, at, operand));
}

/* Blocks run on across the ends of rows, and so stay whole and aligned. */
static void run_across_rows(Machine *m, const SpIterator *it, int64_t first, int64_t end) {
  int outputs = m->program->outputs;
  Access access[SP_MAX_SLOTS];
  choose_access(m, it, end - first, access);
  int64_t row = it->shape[0];
  for (int64_t at = first, n = 0; at < end; at += n) {
    int64_t column = at < row ? at : at % row;
    n = sp_min(m->block, end - at);
    bool in_one_row = column + n <= row;
    bool in_last_row = in_one_row && at > first && column >= m->block; /* with all of the last block */
    for (int i = 0; i < it->operands; i++) {
      m->slots[i] = locate(m, it, i, access[i], at, in_one_row);
      if (i < outputs || m->slots[i] != own_slot(m, i)) continue;
      bool unchanged = in_last_row && sp_iterator_stride(it, 0, i) == 0;
      if (!unchanged) move_elements(m, it, i, m->slots[i], at, n);
    }
    run_block(m, n);
    if (m->streaming) stream_outputs(m, at, n);
    for (int i = 0; i < outputs; i++)
      if (!is_staged(m, i) && m->slots[i] == own_slot(m, i)) move_elements(m, it, i, m->slots[i], at, n);
  }
}

/* The loop that does a whole row of a job with a broadcast column, or NULL. */
static SpLoop column_loop(const Machine *m, const SpIterator *it) {
  if (!m->program->broadcasting[0] || is_staged(m, 0) || sp_iterator_stride(it, 0, 0) != 1) return NULL;
  if (it->shape[0] * sp_dtype_size(m->tensors[0]->dtype) < SP_LONG_ROW_BYTES) return NULL;
  int64_t first = sp_iterator_stride(it, 0, 1), second = sp_iterator_stride(it, 0, 2);
  return first + second == 1 ? m->program->broadcasting[first] : NULL;
}

/* Whether every row lies in one piece, and costs less to run by itself than to gather. */
static bool goes_by_rows(const Machine *m, const SpIterator *it) {
  if (suits_accumulator(m) || it->shape[0] * m->program->widest < SP_LONG_ROW_BYTES) return false;
  bool any_gaps = false;
  for (int i = 0; i < it->operands; i++) {
    if (is_staged(m, i) || sp_iterator_stride(it, 0, i) != 1) return false;
    any_gaps |= sp_iterator_stride(it, 1, i) > it->shape[0];
  }
  return any_gaps;
}

/* With `loop` in place of the steps, unless it is NULL. */
static void run_by_rows(Machine *m, const SpIterator *it, SpLoop loop, int64_t first, int64_t end) {
  SpPosition at;
  for (sp_iterator_seek(it, &at, first); at.element < end;) {
    SpRuns run = sp_iterator_run(it, &at, loop ? end - at.element : sp_min(m->block, end - at.element));
    for (int i = 0; i < it->operands; i++)
      m->slots[i] = element_at(m->tensors[i], sp_iterator_offset(it, &at, i));
    if (loop)
      loop(m->slots[0], m->slots[1], m->slots[2], NULL, run.length);
    else
      run_steps(m, run.length);
    sp_iterator_advance(it, &at, run);
  }
}

static void run_strided(Machine *m, const SpIterator *it, int64_t first, int64_t end) {
  SpLoop loop = column_loop(m, it);
  fill_constants(m, end - first);
  if (loop || goes_by_rows(m, it))
    run_by_rows(m, it, loop, first, end);
  else
    run_across_rows(m, it, first, end);
}

/* Any job */

static bool can_stream(const Machine *m, const SpIterator *it, int64_t first) {
  for (int i = 0; i < m->program->outputs; i++) {
    const char *data = element_at(m->tensors[i], first);
    if (it ? !sp_iterator_is_dense_and_aligned(it, i, data) : (uintptr_t)data % SP_CACHE_LINE != 0)
      return false;
  }
  return true;
}

static inline void run_job(Machine *m, const SpJob *job, int64_t first, int64_t end, bool streams) {
  load_job(m, job);
  /* The accumulator reads only a chunk of each constant, where the steps need a block of it filled. */
  int64_t brief = job->program->constant_count > 0 ? sp_min(2 * m->accumulator->chunk, m->block) : m->block;
  m->streaming = streams && can_stream(m, job->iterator, first);
  if (job->iterator) {
    run_strided(m, job->iterator, first, end);
  } else if (m->streaming || end - first > brief || suits_accumulator(m)) {
    run_dense(m, first, end);
  } else {
    fill_constants(m, end - first);
    point_at(m, first);
    run_steps(m, end - first);
  }
}

void sp_batch_execute_range(const SpBatch *batch, int64_t index, int64_t first, int64_t end) {
  if (first == end) return;
  Machine m;
  start(&m, batch);
  run_job(&m, &batch->jobs[index], first, end, false);
}

/* The element of a job at which a point on the line of costs falls. */
static int64_t element_of(const SpJob *job, int64_t point) {
  int64_t cost = point - job->cost_before;
  if (cost <= 0) return 0;
  if (cost >= job->count * job->program->cost) return job->count;
  return cost / job->program->cost / SP_ELEMENTWISE_GRAIN * SP_ELEMENTWISE_GRAIN;
}

static const SpJob *job_at(const SpBatch *batch, int64_t point) {
  int64_t low = 0, high = batch->job_count - 1;
  while (low < high) {
    int64_t middle = (low + high + 1) / 2;
    if (batch->jobs[middle].cost_before <= point)
      low = middle;
    else
      high = middle - 1;
  }
  return &batch->jobs[low];
}

static void run_costs(void *context, int64_t from, int64_t to, SP_UNUSED void *scratch) {
  const SpBatch *batch = context;
  const SpJob *jobs_end = batch->jobs + batch->job_count;
  Machine m;
  start(&m, batch);
  for (const SpJob *job = job_at(batch, from); job < jobs_end && job->cost_before < to; job++) {
    int64_t first = element_of(job, from), end = element_of(job, to);
    if (first < end) run_job(&m, job, first, end, batch->streams);
  }
  if (batch->streams) m.move->finish_streaming();
}

static bool transpose_inputs(const SpBatch *batch) {
  for (int64_t i = 0; i < batch->job_count; i++) {
    for (const SpTransposition *t = batch->jobs[i].transpositions; t; t = t->next) {
      if (t->output) t->copy->storage->data = sp_data(t->output);
      if (!sp_copy(batch->rt, t->copy, t->source)) return false;
    }
  }
  return true;
}

bool sp_batch_execute(const SpBatch *batch) {
  if (batch->transposes && !transpose_inputs(batch)) return false;
  SpParallelLoop loop = {.count = batch->cost, .cost = batch->cost};
  return sp_parallel_for(batch->rt, &loop, NULL, run_costs, (void *)batch);
}
