/* Runs a planned batch. The jobs are laid end to end by cost and cut into equal ranges, so that one huge
 * tensor and a thousand tiny ones both keep every thread busy. */
#include "base/thresholds.h"
#include "kernel/move.h"
#include "ops/elementwise/plan.h"
#include "tensor/copy/copy.h"

/* Threads start on a multiple of this many elements, so that no two write one cache line. */
#define SP_ELEMENTWISE_GRAIN SP_THRESHOLD(64, 16)

/* A row of this many bytes gets blocks of its own, which lets its elements be read where they lie. */
#define SP_LONG_ROW_BYTES SP_THRESHOLD(1024, 16)

/* Up to this many, the steps' own loops beat the accumulator on a single block. */
#define FEW_STEPS 3

/* For how many tensors a thread remembers what it last gathered. */
#define REMEMBERED_SLOTS 16

/* One thread's registers. */
typedef struct {
  const SpBatch *batch;
  const SpMoveKernels *move;
  const SpAccumulatorKernels *accumulator;
  const SpProgram *program;
  SpTensor *const *tensors; /* of the job at hand */
  int64_t first_constant, constants_filled;
  int64_t slot_bytes;
  bool streaming;
  const char *gathered[REMEMBERED_SLOTS]; /* where the slot's elements came from, or NULL */
  char *slots[SP_MAX_SLOTS];
  _Alignas(SP_CACHE_LINE) char space[SP_SLOT_SPACE];
} Machine;

static void start(Machine *m, const SpBatch *batch) {
  m->batch = batch;
  m->move = SP_KERNELS(batch->rt->isa, sp_move_kernels);
  m->accumulator = SP_KERNELS(batch->rt->isa, sp_accumulator_kernels);
  m->program = NULL;
  m->streaming = false;
}

static char *own_slot(Machine *m, int slot) { return m->space + slot * m->slot_bytes; }

static char *element_at(const SpTensor *tensor, int64_t offset) {
  return tensor->storage->data + (tensor->offset + offset) * sp_dtype_size(tensor->dtype);
}

static inline void load_job(Machine *m, const SpJob *job, int64_t elements) {
  const SpProgram *program = job->program;
  int first_constant_slot = program->outputs + program->inputs;
  m->tensors = m->batch->tensors + job->first_tensor;
  elements = sp_min(elements, program->block);
  if (program != m->program) {
    m->program = program;
    m->slot_bytes = (int64_t)program->block * program->widest;
    for (int slot = first_constant_slot; slot < program->slot_count; slot++)
      m->slots[slot] = own_slot(m, slot);
  } else if (job->first_constant == m->first_constant && elements <= m->constants_filled) {
    return;
  }
  m->first_constant = job->first_constant;
  m->constants_filled = elements;
  for (int i = 0; i < program->constant_count; i++)
    m->move->fill[sp_size_index(program->constants[i].dtype)](m->slots[first_constant_slot + i],
                                                              &m->batch->constants[job->first_constant + i],
                                                              NULL, NULL, elements);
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
  return m->program->accumulator && m->program->block >= chunk ? n & -chunk : 0;
}

static void run_block(Machine *m, int64_t n) {
  const SpProgram *program = m->program;
  if (program->step_count > FEW_STEPS && in_chunks(m, n) == n)
    m->accumulator->run(program->accumulator + program->inputs, m->slots, n, false);
  else
    run_steps(m, n);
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
  m->accumulator->run(program->accumulator + (m->batch->prefetches ? 0 : program->inputs), m->slots, n,
                      m->streaming);
  return at + n;
}

static inline void point_at(Machine *m, int64_t at) {
  int outputs = m->program->outputs, i = 0;
  for (; i < outputs; i++)
    m->slots[i] = m->tensors[i] && !m->streaming ? element_at(m->tensors[i], at) : own_slot(m, i);
  for (; i < outputs + m->program->inputs; i++) m->slots[i] = element_at(m->tensors[i], at);
}

static void run_dense(Machine *m, int64_t first, int64_t end) {
  for (int64_t at = accumulate(m, first, end), n = 0; at < end; at += n) {
    n = sp_min(m->program->block, end - at);
    point_at(m, at);
    run_block(m, n);
    if (m->streaming) stream_outputs(m, at, n);
  }
}

/* Strided jobs */

static SpPatch patch_of(const SpIterator *it, int operand, SpRuns runs) {
  return (SpPatch){runs.rows, runs.length, sp_iterator_stride(it, 1, operand),
                   sp_iterator_stride(it, 0, operand)};
}

/* Copies the next `n` elements of a tensor into its slot or, for an output, out of it. */
static void move_strided(Machine *m, const SpIterator *it, int operand, const SpPosition *from, int64_t n) {
  const SpTensor *tensor = m->tensors[operand];
  int size = sp_size_index(tensor->dtype);
  SpPosition at;
  at.element = 0;
  for (int axis = 0; axis < it->rank; axis++) at.index[axis] = from->index[axis];
  while (at.element < n) {
    SpRuns runs = sp_iterator_runs(it, &at, n - at.element);
    SpPatch patch = patch_of(it, operand, runs);
    char *spread = element_at(tensor, sp_iterator_offset(it, &at, operand));
    char *dense = m->slots[operand] + (at.element << size);
    if (operand < m->program->outputs)
      m->move->scatter[size](spread, dense, &patch);
    else
      m->move->gather[size](dense, spread, &patch);
    sp_iterator_advance(it, &at, runs);
  }
}

/* The elements that a strided job takes in one go. */
typedef struct {
  int64_t count;
  SpRuns runs; /* all of them, or only the first if the two inner axes are too short to fill a block */
} Block;

static bool is_one_patch(Block block) { return block.runs.rows * block.runs.length == block.count; }

static Block next_block(const Machine *m, const SpIterator *it, const SpPosition *at, int64_t end) {
  int64_t room = sp_min(m->program->block, end - at->element);
  bool long_rows = it->shape[0] * m->program->widest >= SP_LONG_ROW_BYTES;
  SpRuns runs = long_rows ? sp_iterator_run(it, at, room) : sp_iterator_runs(it, at, room);
  bool short_planes = !long_rows && it->rank > 2 && 2 * it->shape[0] * it->shape[1] <= room;
  return (Block){short_planes ? room : runs.rows * runs.length, runs};
}

/* Whether, from the same address, this block would gather nothing but what the last one began with. */
static bool repeats(Block block, Block last) {
  return is_one_patch(block) && is_one_patch(last) && block.count <= last.count &&
         (block.runs.length == last.runs.length || (block.runs.rows == 1 && last.runs.rows == 1));
}

static bool lies_in_one_piece(const SpIterator *it, int operand, Block block) {
  if (!is_one_patch(block)) return sp_iterator_is_dense(it, operand);
  SpPatch patch = patch_of(it, operand, block.runs);
  return patch.stride == 1 && (patch.rows == 1 || patch.row_stride == patch.length);
}

/* Points each tensor's slot at its elements, and gathers those of inputs that are not in one piece. A
 * broadcast input is often there already. */
static void load_block(Machine *m, const SpIterator *it, const SpPosition *at, Block block, bool repeated) {
  for (int i = 0; i < it->operands; i++) {
    bool is_output = i < m->program->outputs;
    m->slots[i] = own_slot(m, i);
    if (!m->tensors[i] || (is_output && m->streaming)) continue;
    char *first = element_at(m->tensors[i], sp_iterator_offset(it, at, i));
    bool direct = lies_in_one_piece(it, i, block);
    if (direct)
      m->slots[i] = first;
    else if (!is_output && !(repeated && i < REMEMBERED_SLOTS && m->gathered[i] == first))
      move_strided(m, it, i, at, block.count);
    if (i < REMEMBERED_SLOTS) m->gathered[i] = direct ? NULL : first;
  }
}

static void run_strided(Machine *m, const SpIterator *it, int64_t first, int64_t end) {
  SpPosition at;
  sp_iterator_seek(it, &at, first);
  for (Block last = {0}; at.element < end;) {
    Block block = next_block(m, it, &at, end);
    load_block(m, it, &at, block, repeats(block, last));
    run_block(m, block.count);
    if (m->streaming) stream_outputs(m, at.element, block.count);
    for (int i = 0; !m->streaming && i < m->program->outputs; i++)
      if (m->tensors[i] && m->slots[i] == own_slot(m, i)) move_strided(m, it, i, &at, block.count);
    if (is_one_patch(block))
      sp_iterator_advance(it, &at, block.runs);
    else
      sp_iterator_seek(it, &at, at.element + block.count);
    last = block;
  }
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
  const SpProgram *program = job->program;
  load_job(m, job, end - first);
  m->streaming = streams && can_stream(m, job->iterator, first);
  if (job->iterator) {
    run_strided(m, job->iterator, first, end);
  } else if (m->streaming || end - first > program->block || program->step_count > FEW_STEPS) {
    run_dense(m, first, end);
  } else {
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

static void transpose_inputs(const SpBatch *batch) {
  for (int64_t i = 0; i < batch->job_count; i++) {
    for (const SpTransposition *t = batch->jobs[i].transpositions; t; t = t->next) {
      if (t->output) t->copy->storage->data = sp_data(t->output);
      sp_copy(batch->rt, t->copy, t->source);
    }
  }
}

void sp_batch_execute(const SpBatch *batch) {
  if (batch->transposes) transpose_inputs(batch);
  SpParallelLoop loop = {.count = batch->cost, .cost = batch->cost};
  sp_parallel_for(batch->rt, &loop, NULL, run_costs, (void *)batch);
}
