/* The unit of work is a block of one result. For each block of k, its columns of b are packed into panels
 * that stay in the second-level cache, and its rows of a, read where they lie, pass over those in tiles. */
#include "ops/matmul/gemm.h"
#include "base/thresholds.h"
#include "kernel/convert.h"
#include "ops/elementwise/eager.h"

#include <string.h>

/* Packed panels of b: for many rows of a, and for so few that the second-level cache would slow them. */
#define SP_GEMM_PACKED_BYTES SP_THRESHOLD(256 << 10, 1024)
#define SP_GEMM_SMALL_PACKED_BYTES SP_THRESHOLD(16 << 10, 256)
#define SP_GEMM_FEW_ROWS SP_THRESHOLD(12, 3)

/* A block has up to this many rows, to repay packing. If b is packed only once, it has about this many bytes
 * instead, so that the epilogue finds it in the cache. */
#define SP_GEMM_BLOCK_ROWS SP_THRESHOLD(576, 12)
#define SP_GEMM_BLOCK_BYTES SP_THRESHOLD(16 << 10, 256)

/* Rows of a that go to the kernel in one call, and are packed together if they are packed. */
#define SP_GEMM_STEP_ROWS SP_THRESHOLD(48, 6)

#define ROW_MULTIPLE 6             /* whole tiles */
#define MULTIPLICATIONS_PER_BYTE 2 /* done in the time that moving one byte takes */

typedef struct {
  SpGemm gemm;
  const SpMatmulLoops *loops;
  int64_t size;    /* of a sum */
  SpLoop narrow;   /* from the sums to the result, if their types differ */
  bool single_row; /* for multiply_row */
  bool stages;     /* a block is summed in scratch memory, and then narrowed or transposed */
  bool packs_a, packs_b;
  bool keeps_b; /* all k rows of a block's columns are packed at once, and may serve the next block */
  int64_t a_width, b_width; /* of packed rows */
  int64_t block_rows, block_columns, row_blocks;
  int64_t packed_columns;          /* of b, at one time */
  int64_t a_offset, staged_offset; /* in scratch memory, which starts with b */
  SpParallelLoop loop;             /* over column blocks, then items, then row blocks */
  int64_t a_rows[SP_GEMM_STEP_ROWS], a_columns[SP_MATMUL_DEPTH];
  int64_t table[];
} Plan;

/* Planning */

SpDtype sp_sum_type(SpDtype result) {
  if (sp_dtype_size(result) == 8) return result;
  return sp_is_float(result) ? SP_F32 : SP_I32;
}

SpTensor *sp_gemm_operand(SpRuntime *rt, SpTensor *tensor, SpDtype result) {
  SpDtype sums = sp_sum_type(result);
  bool readable = tensor->dtype == sums || (sums == SP_F32 && sp_is_half(tensor->dtype));
  return readable ? sp_tensor_retain(tensor) : sp_convert(rt, tensor, sums);
}

SpGemm *sp_new_gemm(SpRuntime *rt, SpCall *call, int64_t table_length, int64_t **table) {
  int64_t bytes = (int64_t)sizeof(Plan) + table_length * (int64_t)sizeof(int64_t);
  Plan *plan = call->plan = sp_alloc(rt, bytes, 1);
  if (!plan) return NULL;
  memset(plan, 0, offsetof(Plan, a_rows));
  sp_iterator_init(&plan->gemm.batch, 2);
  if (table) *table = plan->table;
  return &plan->gemm;
}

static const SpMatmulLoops *loops_for(SpIsa isa, SpDtype sums) {
  const SpMatmulKernels *kernels = SP_KERNELS(isa, sp_matmul_kernels);
  switch (sums) {
  case SP_F64: return kernels->f64;
  case SP_F32: return kernels->f32;
  case SP_I64: return kernels->i64;
  default: return kernels->i32;
  }
}

static int64_t round_up(int64_t value, int64_t multiple) { return sp_ceil_div(value, multiple) * multiple; }

/* The length of equal parts, each a multiple of `multiple`, that are as few as `max_length` allows. */
static int64_t part_length(int64_t length, int64_t max_length, int64_t multiple) {
  if (length <= max_length) return length;
  int64_t parts = sp_ceil_div(length, sp_max(max_length / multiple, 1) * multiple);
  return sp_min(round_up(sp_ceil_div(length, parts), multiple), length);
}

static int64_t capped_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return sp_mul(a, b, &product) ? sp_min(product, SP_MAX_ELEMENTS) : SP_MAX_ELEMENTS;
}

static int64_t cost_of(const SpGemm *g, int64_t size) {
  int64_t bytes = (capped_product(g->m, g->k) + g->k * g->n + g->m * g->n) * size;
  int64_t work = capped_product(g->m * g->n, g->k) / MULTIPLICATIONS_PER_BYTE;
  return capped_product(g->batch.count, sp_max(bytes, work));
}

/* `parts` is how many blocks each result must have at least, for every worker to get one. */
static void plan_single_row(Plan *plan, SpDtype sums, int64_t parts) {
  const SpGemm *g = &plan->gemm;
  plan->packs_a = g->a.dtype != sums || (g->a.column_stride != 1 && g->k > 1);
  plan->a_width = round_up(g->k, plan->loops->lanes);
  plan->block_rows = 1;
  int64_t max_columns = sp_min(sp_ceil_div(g->n, parts), SP_GEMM_BLOCK_BYTES / plan->size);
  plan->block_columns = part_length(g->n, max_columns, plan->loops->panel_width);
}

static void plan_columns(Plan *plan, SpDtype sums, int64_t parts) {
  const SpGemm *g = &plan->gemm;
  int64_t lanes = plan->loops->lanes, panel = plan->loops->panel_width;
  int64_t column_bytes = sp_min(g->k, SP_MATMUL_DEPTH) * plan->size;

  /* Every block of rows packs b again, so unless there are many rows, workers share out the columns. */
  int64_t max_columns = SP_GEMM_PACKED_BYTES / column_bytes;
  if (g->m < g->n) max_columns = sp_min(max_columns, round_up(sp_ceil_div(g->n, parts), panel));
  plan->packed_columns = plan->block_columns = part_length(g->n, max_columns, panel);
  if (g->m <= SP_GEMM_FEW_ROWS && g->b.column_stride != 1 && g->batch.count == 1) {
    int64_t fitting = SP_GEMM_SMALL_PACKED_BYTES / column_bytes;
    plan->packed_columns = part_length(plan->block_columns, fitting, fitting < panel ? lanes : panel);
  }

  plan->packs_b = g->b.dtype != sums || g->b.column_stride != 1 || g->n % lanes != 0 ||
                  g->k * g->b.row_stride * plan->size > SP_GEMM_SMALL_PACKED_BYTES;
  plan->keeps_b = plan->packed_columns == plan->block_columns &&
                  g->k * plan->block_columns * plan->size <= SP_GEMM_PACKED_BYTES;
  plan->b_width = sp_min(round_up(plan->packed_columns, lanes), panel);
}

static void plan_rows(Plan *plan, SpDtype sums, int64_t parts) {
  const SpGemm *g = &plan->gemm;
  int64_t max_rows = SP_GEMM_BLOCK_ROWS;
  if (plan->keeps_b)
    max_rows = sp_max(SP_GEMM_BLOCK_BYTES / (plan->block_columns * plan->size), ROW_MULTIPLE);
  /* The epilogue gets the rows of the result, which here are the block's columns. */
  if (g->a_rows) max_rows = sp_max(max_rows, SP_GEMM_BLOCK_ROWS);
  int64_t row_parts = sp_ceil_div(parts, sp_ceil_div(g->n, plan->block_columns));
  max_rows = sp_min(max_rows, round_up(sp_ceil_div(g->m, row_parts), ROW_MULTIPLE));
  plan->block_rows = part_length(g->m, max_rows, ROW_MULTIPLE);
  if (g->a_rows) return;

  int64_t depth = sp_min(g->k, SP_MATMUL_DEPTH);
  plan->packs_a = g->a.dtype != sums || depth * g->a.column_stride * plan->size > SP_GEMM_SMALL_PACKED_BYTES;
  plan->a_width = round_up(depth, plan->loops->lanes);
  int64_t row_stride = plan->packs_a ? plan->a_width : g->a.row_stride;
  int64_t column_stride = plan->packs_a ? 1 : g->a.column_stride;
  for (int64_t i = 0; i < sp_min(g->m, SP_GEMM_STEP_ROWS); i++) plan->a_rows[i] = i * row_stride;
  for (int64_t p = 0; p < depth; p++) plan->a_columns[p] = p * column_stride;
}

static int64_t plan_scratch(Plan *plan) {
  const SpGemm *g = &plan->gemm;
  int64_t b_rows = plan->keeps_b ? g->k : sp_min(g->k, SP_MATMUL_DEPTH);
  int64_t b = plan->packs_b ? b_rows * round_up(plan->packed_columns, plan->b_width) : 0;
  int64_t a = plan->packs_a ? sp_min(g->m, SP_GEMM_STEP_ROWS) * plan->a_width : 0;
  int64_t staged = plan->stages ? plan->block_rows * plan->block_columns : 0;
  plan->a_offset = b * plan->size;
  plan->staged_offset = (b + a) * plan->size;
  return (b + a + staged) * plan->size;
}

void sp_plan_gemm(const SpRuntime *rt, SpCall *call) {
  Plan *plan = call->plan;
  const SpGemm *g = &plan->gemm;
  if (g->k == 0) return;
  SpDtype result = call->results[0]->dtype, sums = sp_sum_type(result);
  plan->loops = loops_for(rt->isa, sums);
  plan->size = sp_dtype_size(sums);
  plan->narrow = result == sums ? NULL : sp_convert_loop(rt->isa, sums, result);
  plan->stages = plan->narrow || g->a_rows;
  plan->single_row = g->m == 1 && !g->a_rows && (g->b.row_stride == 1 || g->b.column_stride == 1);

  plan->loop = (SpParallelLoop){.count = call->results[0]->count, .cost = cost_of(g, plan->size)};
  sp_plan_loop(rt, &plan->loop);
  int64_t workers = plan->loop.workers, parts = sp_ceil_div(workers, g->batch.count);
  if (plan->single_row) {
    plan_single_row(plan, sums, parts);
  } else {
    plan_columns(plan, sums, parts);
    plan_rows(plan, sums, parts);
  }

  plan->row_blocks = sp_ceil_div(g->m, plan->block_rows);
  plan->loop.count = sp_ceil_div(g->n, plan->block_columns) * g->batch.count * plan->row_blocks;
  /* Each range packs b anew, so it should have enough rows to repay that. */
  plan->loop.grain = sp_min(SP_GEMM_BLOCK_ROWS / plan->block_rows, sp_ceil_div(plan->loop.count, workers));
  if (!plan->keeps_b) plan->loop.grain = 1;
  plan->loop.scratch_bytes = plan_scratch(plan);
  call->scratch_bytes = sp_plan_loop(rt, &plan->loop);
}

/* Running */

/* What one worker knows as it goes through a range of blocks. */
typedef struct {
  const Plan *plan;
  const SpCall *call;
  char *scratch;
  const char *packed_from;        /* the corner of b that the packed panels hold, if they are kept */
  int64_t finished, finished_end; /* elements of the result that the epilogue has yet to get */
} Worker;

typedef struct {
  int64_t item, row, column, rows, columns;
  SpMatrix a, b; /* the item's */
  char *sums;
  int64_t sums_stride;
} Block;

static SpMatrix from_corner(SpMatrix x, int64_t row, int64_t column) {
  x.data += (row * x.row_stride + column * x.column_stride) * sp_dtype_size(x.dtype);
  return x;
}

/* Points the product at rows `p` onwards of b, from this column. */
static void prepare_b(Worker *worker, const Block *block, int64_t p, int64_t column, SpPanelProduct *x) {
  const Plan *plan = worker->plan;
  SpMatrix b = from_corner(block->b, p, column);
  if (!plan->packs_b) {
    x->b = b.data, x->b_row_stride = b.row_stride, x->b_panel_stride = plan->loops->panel_width;
    return;
  }
  char *panels = worker->scratch;
  if (plan->keeps_b && p > 0) panels += p * round_up(x->n, plan->b_width) * plan->size;
  if (worker->packed_from != from_corner(block->b, 0, column).data)
    plan->loops->pack(panels, plan->b_width, &b, x->k, x->n);
  x->b = panels, x->b_row_stride = plan->b_width, x->b_panel_stride = x->k * plan->b_width;
}

/* Points the product at columns `p` onwards of a, from this row. */
static void prepare_a(const Worker *worker, const Block *block, int64_t row, int64_t p, SpPanelProduct *x) {
  const Plan *plan = worker->plan;
  if (plan->gemm.a_rows) {
    x->a = block->a.data, x->a_rows = plan->gemm.a_rows + row, x->a_columns = plan->gemm.a_columns + p;
    return;
  }
  SpMatrix a = from_corner(block->a, row, p);
  if (plan->packs_a) plan->loops->pack(worker->scratch + plan->a_offset, plan->a_width, &a, x->m, x->k);
  x->a = plan->packs_a ? worker->scratch + plan->a_offset : a.data;
  x->a_rows = plan->a_rows, x->a_columns = plan->a_columns;
}

static void multiply_block(Worker *worker, const Block *block) {
  const Plan *plan = worker->plan;
  SpPanelProduct x;
  x.c_row_stride = block->sums_stride;
  for (int64_t j = 0; j < block->columns; j += plan->packed_columns) {
    x.n = sp_min(plan->packed_columns, block->columns - j);
    for (int64_t p = 0; p < plan->gemm.k; p += SP_MATMUL_DEPTH) {
      x.k = sp_min(SP_MATMUL_DEPTH, plan->gemm.k - p);
      x.accumulate = p > 0;
      prepare_b(worker, block, p, block->column + j, &x);
      for (int64_t i = 0; i < block->rows; i += SP_GEMM_STEP_ROWS) {
        x.m = sp_min(SP_GEMM_STEP_ROWS, block->rows - i);
        x.c = block->sums + (i * block->sums_stride + j) * plan->size;
        prepare_a(worker, block, block->row + i, p, &x);
        plan->loops->multiply_panels(&x);
      }
    }
  }
  if (plan->keeps_b) worker->packed_from = from_corner(block->b, 0, block->column).data;
}

static void multiply_single_row(const Worker *worker, const Block *block) {
  const Plan *plan = worker->plan;
  const char *a = block->a.data;
  if (plan->packs_a) {
    plan->loops->pack(worker->scratch, plan->a_width, &block->a, 1, plan->gemm.k);
    a = worker->scratch;
  }
  SpMatrix b = from_corner(block->b, 0, block->column);
  plan->loops->multiply_row(block->sums, a, &b, block->columns, plan->gemm.k);
}

static void run_epilogue(Worker *worker) {
  const SpEpilogue *epilogue = &worker->call->epilogue;
  if (worker->finished < worker->finished_end)
    epilogue->run(epilogue->context, worker->finished, worker->finished_end);
  worker->finished = worker->finished_end;
}

/* Joins neighbouring runs, since each call of the epilogue has its cost. */
static void finish_run(Worker *worker, int64_t first, int64_t count) {
  if (first != worker->finished_end) {
    run_epilogue(worker);
    worker->finished = first;
  }
  worker->finished_end = first + count;
  if ((worker->finished_end - worker->finished) * worker->plan->size >= SP_GEMM_BLOCK_BYTES / 2)
    run_epilogue(worker);
}

static void compute_block(Worker *worker, Block *block, char *result) {
  const Plan *plan = worker->plan;
  const SpGemm *g = &plan->gemm;

  /* The block's place in the result: `runs` runs of `length` elements, `stride` apart. */
  int64_t runs = block->rows, length = block->columns, stride = g->n,
          first = block->row * stride + block->column;
  if (g->a_rows)
    runs = block->columns, length = block->rows, stride = g->m, first = block->column * stride + block->row;
  first += block->item * g->m * g->n;

  block->sums = plan->stages ? worker->scratch + plan->staged_offset : result + first * plan->size;
  block->sums_stride = plan->stages ? block->columns : stride;
  if (plan->single_row)
    multiply_single_row(worker, block);
  else
    multiply_block(worker, block);

  if (g->a_rows)
    plan->loops->transpose(result + first * plan->size, stride, block->sums, block->rows, block->columns);
  if (length == stride) length *= runs, runs = 1;
  for (int64_t i = 0; i < runs; i++, first += stride) {
    if (plan->narrow) {
      char *to = result + first * sp_dtype_size(worker->call->results[0]->dtype);
      plan->narrow(to, block->sums + i * length * plan->size, NULL, NULL, length);
    }
    if (worker->call->epilogue.run) finish_run(worker, first, length);
  }
}

typedef struct {
  const SpCall *call;
  const char *a, *b;
} Operands;

static void compute_blocks(void *context, int64_t first, int64_t end, void *scratch) {
  const Operands *operands = context;
  const SpCall *call = operands->call;
  const Plan *plan = call->plan;
  const SpGemm *g = &plan->gemm;
  char *result = sp_data(call->results[0]);
  Worker worker = {.plan = plan, .call = call, .scratch = scratch};
  Block block = {.a = g->a, .b = g->b};
  if (first > 0) {
    block.row = first % plan->row_blocks * plan->block_rows;
    block.item = first / plan->row_blocks % g->batch.count;
    block.column = first / plan->row_blocks / g->batch.count * plan->block_columns;
  }
  SpPosition at;
  sp_iterator_seek(&g->batch, &at, block.item);
  for (int64_t i = first; i < end; i++) {
    block.item = at.element;
    block.rows = sp_min(plan->block_rows, g->m - block.row);
    block.columns = sp_min(plan->block_columns, g->n - block.column);
    block.a.data = operands->a + sp_iterator_offset(&g->batch, &at, 0) * sp_dtype_size(g->a.dtype);
    block.b.data = operands->b + sp_iterator_offset(&g->batch, &at, 1) * sp_dtype_size(g->b.dtype);
    compute_block(&worker, &block, result);

    block.row += block.rows;
    if (block.row < g->m) continue;
    block.row = 0;
    sp_iterator_step(&g->batch, &at);
    if (at.element < g->batch.count) continue;
    sp_iterator_seek(&g->batch, &at, 0);
    block.column += block.columns;
    worker.packed_from = NULL;
  }
  run_epilogue(&worker);
}

void sp_run_gemm(const SpRuntime *rt, const SpCall *call, const char *a, const char *b) {
  const Plan *plan = call->plan;
  if (plan->gemm.k > 0) {
    sp_parallel_for(rt, &plan->loop, call->scratch, compute_blocks, &(Operands){call, a, b});
    return;
  }
  memset(sp_data(call->results[0]), 0, (size_t)sp_byte_count(call->results[0]));
  if (call->epilogue.run) call->epilogue.run(call->epilogue.context, 0, call->results[0]->count);
}
