/* Runs a batch. The jobs are laid end to end by cost and cut into equal tasks, so that one huge tensor
 * and a thousand tiny ones both keep every thread busy. */
#include "kernel/move.h"
#include "ops/elementwise/batch.h"

/* Short blocks let the next block's loads overlap this one's arithmetic; long ones spare calls. */
#define BLOCK 256
#define SCRATCH_BYTES (24 << 10)

/* Tasks start on a multiple of this many elements, so that no two write one cache line. */
#define GRAIN 64

/* A row this long is worth a block of its own, which lets its elements be read where they lie. */
#define LONG_ROW 48

/* Up to this many, the steps' own loops beat a chain and its remainder on a single block. */
#define FEW_STEPS 3

typedef struct {
  const SpBatch *batch;
  int64_t cost, tasks;
  bool streaming;
} Run;

/* One thread's registers. */
typedef struct {
  const Run *run;
  const SpMoveKernels *move;
  const SpChainKernels *chain;
  const SpProgram *program;
  bool chained; /* whether it has a chain, and room for that chain's chunks */
  int64_t first_constant, constants_filled;
  int64_t block, slot_bytes;
  char *slots[SP_MAX_SLOTS];
  _Alignas(64) char scratch[SCRATCH_BYTES];
} Machine;

static char *own_slot(Machine *m, int slot) { return m->scratch + slot * m->slot_bytes; }

static void load_program(Machine *m, const SpJob *job, int64_t elements) {
  const SpProgram *program = job->program;
  if (program != m->program) {
    m->program = program;
    m->block = BLOCK;
    while (m->block * program->widest * program->slot_count > SCRATCH_BYTES) m->block /= 2;
    m->slot_bytes = m->block * program->widest;
    for (int slot = 0; slot < program->slot_count; slot++) m->slots[slot] = own_slot(m, slot);
    m->constants_filled = 0;
    m->chained = program->chain && m->block >= m->chain->chunk;
  }
  elements = sp_min(elements, m->block);
  if (job->first_constant == m->first_constant && elements <= m->constants_filled) return;
  m->first_constant = job->first_constant;
  m->constants_filled = elements;
  for (int i = 0; i < program->constant_count; i++)
    m->move->fill[sp_size_index(program->constants[i].dtype)](
        m->slots[program->outputs + program->inputs + i], &m->run->batch->constants[job->first_constant + i],
        NULL, NULL, elements);
}

/* As many of `n` elements as make whole chunks, if any do. The rest get a block of their own. */
static int64_t in_chunks(const Machine *m, int64_t n) {
  return m->chained && n >= m->chain->chunk ? n - n % m->chain->chunk : n;
}

static inline void run_loops(Machine *m, int64_t n) {
  char *const *slots = m->slots;
  const SpInstruction *step = m->program->instructions, *end = step + m->program->instruction_count;
  for (; step < end; step++)
    step->loop(slots[step->out], slots[step->operands[0]], slots[step->operands[1]], slots[step->operands[2]],
               n);
}

static inline void run_block(Machine *m, int64_t n) {
  if (m->chained && n >= m->chain->chunk)
    m->chain->run(m->program->chain, m->slots, n, false);
  else
    run_loops(m, n);
}

static char *element_at(const SpTensor *tensor, int64_t offset) {
  return tensor->storage->data + (tensor->offset + offset) * sp_dtype_size(tensor->dtype);
}

static void stream_output(Machine *m, int slot, const SpTensor *tensor, int64_t at, int64_t n) {
  m->move->stream(element_at(tensor, at), m->slots[slot], n * sp_dtype_size(tensor->dtype));
}

/* A chain needs no blocks where each output has somewhere to go. Returns where it stopped. */
static int64_t run_chain(Machine *m, SpTensor *const *tensors, int64_t at, int64_t end) {
  if (!m->chained || end - at < m->chain->chunk) return at;
  for (int i = 0; i < m->program->outputs + m->program->inputs; i++) {
    if (!tensors[i]) return at;
    m->slots[i] = element_at(tensors[i], at);
  }
  int64_t n = in_chunks(m, end - at);
  m->chain->run(m->program->chain, m->slots, n, m->run->streaming);
  return at + n;
}

static void run_dense(Machine *m, SpTensor *const *tensors, int64_t at, int64_t end) {
  int outputs = m->program->outputs, count = outputs + m->program->inputs;
  int staged = m->run->streaming ? outputs : 0;
  at = run_chain(m, tensors, at, end);
  for (int64_t n = 0; at < end; at += n) {
    n = in_chunks(m, sp_min(m->block, end - at));
    for (int i = 0; i < count; i++)
      m->slots[i] = tensors[i] && i >= staged ? element_at(tensors[i], at) : own_slot(m, i);
    run_block(m, n);
    for (int i = 0; i < staged; i++) stream_output(m, i, tensors[i], at, n);
  }
}

/* A dense job that is one block. */
static inline void run_tiny(Machine *m, SpTensor *const *tensors, int64_t n) {
  for (int i = 0, count = m->program->outputs + m->program->inputs; i < count; i++)
    m->slots[i] = tensors[i] ? sp_data(tensors[i]) : own_slot(m, i);
  run_loops(m, n);
}

/* The next block of a walk: part of one row, or whole rows that differ only in the next dimension. */
static SpPatch next_patch(const SpWalk *walk, const int64_t *index, int64_t most) {
  int last = walk->rank - 1;
  int64_t length = walk->shape[last];
  if (last == 0 || index[last] > 0 || length > most)
    return (SpPatch){.rows = 1, .length = sp_min(most, length - index[last])};
  return (SpPatch){.rows = sp_min(most / length, walk->shape[last - 1] - index[last - 1]), .length = length};
}

static void advance(const SpWalk *walk, int64_t *index, SpPatch patch) {
  int d = walk->rank - (patch.rows > 1 ? 2 : 1);
  index[d] += patch.rows > 1 ? patch.rows : patch.length;
  for (; d > 0 && index[d] == walk->shape[d]; d--) {
    index[d] = 0;
    index[d - 1]++;
  }
}

/* Where the patch starts in tensor i. Fills in the patch's strides. */
static char *locate(const SpWalk *walk, const SpTensor *tensor, int i, const int64_t *index, SpPatch *patch) {
  const int64_t *strides = walk->strides + (ptrdiff_t)i * walk->rank;
  int64_t offset = 0;
  for (int d = 0; d < walk->rank; d++) offset += index[d] * strides[d];
  patch->stride = strides[walk->rank - 1];
  patch->row_stride = walk->rank > 1 ? strides[walk->rank - 2] : 0;
  return element_at(tensor, offset);
}

/* Copies `n` elements of tensor i, from `start` on, into its slot or out of it. */
static void move_strided(Machine *m, const SpWalk *walk, const SpTensor *tensor, int i, const int64_t *start,
                         int64_t n) {
  int64_t index[SP_MAX_RANK];
  for (int d = 0; d < walk->rank; d++) index[d] = start[d];
  int size = sp_size_index(tensor->dtype);
  for (int64_t done = 0; done < n;) {
    SpPatch patch = next_patch(walk, index, n - done);
    char *spread = locate(walk, tensor, i, index, &patch), *dense = m->slots[i] + (done << size);
    if (i < m->program->outputs)
      m->move->scatter[size](spread, dense, &patch);
    else
      m->move->gather[size](dense, spread, &patch);
    done += patch.rows * patch.length;
    advance(walk, index, patch);
  }
}

static void run_strided(Machine *m, const SpWalk *walk, SpTensor *const *tensors, int64_t at, int64_t end) {
  int outputs = m->program->outputs, count = outputs + m->program->inputs, last = walk->rank - 1;
  int64_t index[SP_MAX_RANK];
  for (int64_t n = 0; at < end; at += n) {
    int64_t rest = at;
    for (int d = last; d > 0; rest /= walk->shape[d--]) index[d] = rest % walk->shape[d];
    index[0] = rest;
    int64_t left_in_row = walk->shape[last] - index[last];
    n = sp_min(m->block, end - at);
    if (walk->shape[last] >= LONG_ROW) n = sp_min(n, left_in_row);
    n = in_chunks(m, n);
    for (int i = 0; i < count; i++) {
      m->slots[i] = own_slot(m, i);
      if (!tensors[i] || (i < outputs && m->run->streaming)) continue;
      SpPatch patch;
      char *start = locate(walk, tensors[i], i, index, &patch);
      if (walk->dense[i] || (n <= left_in_row && patch.stride == 1))
        m->slots[i] = start;
      else if (i >= outputs)
        move_strided(m, walk, tensors[i], i, index, n);
    }
    run_block(m, n);
    for (int i = 0; i < outputs; i++) {
      if (m->run->streaming)
        stream_output(m, i, tensors[i], at, n);
      else if (tensors[i] && m->slots[i] == own_slot(m, i))
        move_strided(m, walk, tensors[i], i, index, n);
    }
  }
}

/* The element of a job at which a point on the line of costs falls. */
static int64_t element_of(const SpJob *job, int64_t point) {
  int64_t cost = point - job->cost_before;
  if (cost <= 0) return 0;
  if (cost >= job->count * job->program->cost) return job->count;
  return cost / job->program->cost / GRAIN * GRAIN;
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

static void run_task(void *context, int64_t task) {
  const Run *run = context;
  const SpBatch *batch = run->batch;
  int64_t share = run->cost / run->tasks, from = share * task,
          to = task + 1 < run->tasks ? from + share : run->cost;
  Machine m;
  m.run = run;
  m.move = SP_KERNELS(batch->rt->isa, sp_move_kernels);
  m.chain = SP_KERNELS(batch->rt->isa, sp_chain_kernels);
  m.program = NULL;
  m.first_constant = -1;
  for (const SpJob *job = job_at(batch, from); job < batch->jobs + batch->job_count && job->cost_before < to;
       job++) {
    int64_t begin = element_of(job, from), end = element_of(job, to);
    if (begin == end) continue;
    load_program(&m, job, end - begin);
    if (job->walk)
      run_strided(&m, job->walk, batch->tensors + job->first_tensor, begin, end);
    else if (begin == 0 && end <= m.block && job->program->instruction_count <= FEW_STEPS)
      run_tiny(&m, batch->tensors + job->first_tensor, end);
    else
      run_dense(&m, batch->tensors + job->first_tensor, begin, end);
  }
  if (run->streaming) m.move->finish_streaming();
}

void sp_execute(const SpBatch *batch, int64_t cost, bool streaming) {
  Run run = {batch, cost, sp_task_count(batch->rt, cost), streaming};
  sp_parallel(batch->rt, run.tasks, cost, run_task, &run);
}
