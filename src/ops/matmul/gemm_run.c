#include "ops/matmul/gemm_plan.h"

/* What one worker knows as it goes through a range of blocks. */
typedef struct {
  const SpGemmPlan *plan;
  const SpCall *call;
  char *scratch;
  const char *packed_from; /* the corner of b that the packed panels hold, if they are kept */
  SpFinished finished;
  int64_t pass_start, pass_end; /* in k */
} Worker;

typedef struct {
  int64_t item, row, column, rows, columns;
  SpMatrix a, b;    /* the item's */
  const char *bias; /* dense, from the block's first column; or NULL */
  char *sums;
  int64_t sums_stride;
} Block;

/* Points the product at rows `p` onwards of b, from this column. */
static void prepare_b(Worker *worker, const Block *block, int64_t p, int64_t column, SpPanelProduct *x) {
  const SpGemmPlan *plan = worker->plan;
  SpMatrix b = sp_submatrix(block->b, p, column);
  if (!plan->packs_b) {
    x->b = b.data, x->b_row_stride = b.row_stride, x->b_panel_stride = plan->loops->panel_width;
    return;
  }
  char *panels = worker->scratch;
  if (plan->keeps_b && p > 0) panels += p * sp_round_up(x->n, plan->b_width) * plan->size;
  if (worker->packed_from != sp_submatrix(block->b, 0, column).data)
    plan->loops->pack(panels, plan->b_width, &b, x->k, x->n);
  x->b = panels, x->b_row_stride = plan->b_width, x->b_panel_stride = x->k * plan->b_width;
}

/* Points the product at columns `p` onwards of a, from this row. */
static void prepare_a(const Worker *worker, const Block *block, int64_t row, int64_t p, SpPanelProduct *x) {
  const SpGemmPlan *plan = worker->plan;
  SpMatrix a = sp_submatrix(block->a, row, p);
  if (plan->packs_a) {
    plan->loops->pack(worker->scratch + plan->a_offset, plan->a_width, &a, x->m, x->k);
    a = (SpMatrix){worker->scratch + plan->a_offset, a.dtype, plan->a_width, 1};
  }
  x->a = a.data, x->a_row_stride = a.row_stride, x->a_column_stride = a.column_stride;
}

/* The part of b that will be packed after rows `p` onwards of these columns. */
static SpPrefetch next_panels(const SpGemmPlan *plan, const Block *block, int64_t p, int64_t column,
                              int64_t columns) {
  const SpGemm *g = &plan->gemm;
  p += SP_MATMUL_DEPTH;
  if (p >= g->k) p = 0, column += columns;
  if (column >= g->n || (g->b.row_stride != 1 && g->b.column_stride != 1)) return (SpPrefetch){0};
  int64_t size = sp_dtype_size(g->b.dtype), rows = sp_min(SP_MATMUL_DEPTH, g->k - p);
  const char *corner = sp_submatrix(block->b, p, column).data;
  columns = sp_min(plan->packed_columns, g->n - column);
  if (g->b.row_stride == 1)
    return (SpPrefetch){corner, columns, rows * size, g->b.column_stride * size, 0, 0};
  return (SpPrefetch){corner, rows, columns * size, g->b.row_stride * size, 0, 0};
}

static void multiply_block(Worker *worker, const Block *block) {
  const SpGemmPlan *plan = worker->plan;
  SpPanelProduct x;
  x.c_row_stride = block->sums_stride;
  bool fetches = plan->packs_b && worker->packed_from != sp_submatrix(block->b, 0, block->column).data;
  for (int64_t j = 0; j < block->columns; j += plan->packed_columns) {
    x.n = sp_min(plan->packed_columns, block->columns - j);
    for (int64_t p = worker->pass_start; p == 0 || p < worker->pass_end; p += SP_MATMUL_DEPTH) {
      if (p > 0 && sp_is_abandoned()) return;
      x.k = sp_min(SP_MATMUL_DEPTH, plan->gemm.k - p);
      x.accumulate = p > 0;
      x.bias = block->bias && p + x.k == plan->gemm.k ? block->bias + j * plan->size : NULL;
      prepare_b(worker, block, p, block->column + j, &x);
      SpPrefetch next = fetches ? next_panels(plan, block, p, block->column + j, x.n) : (SpPrefetch){0};
      x.next = sp_pace_prefetch(&next, plan->loops, block->rows * x.n);
      for (int64_t i = 0; i < block->rows; i += SP_GEMM_STEP_ROWS) {
        x.m = sp_min(SP_GEMM_STEP_ROWS, block->rows - i);
        x.c = block->sums + (i * block->sums_stride + j) * plan->size;
        prepare_a(worker, block, block->row + i, p, &x);
        plan->loops->multiply_panels(&x);
      }
    }
  }
  if (plan->keeps_b) worker->packed_from = sp_submatrix(block->b, 0, block->column).data;
}

static void multiply_few_rows(const Worker *worker, const Block *block) {
  const SpGemmPlan *plan = worker->plan;
  SpRowProduct x = {.m = block->rows,
                    .n = block->columns,
                    .k = plan->gemm.k,
                    .a = block->a.data,
                    .b = sp_submatrix(block->b, 0, block->column),
                    .c = block->sums,
                    .a_row_stride = block->a.row_stride,
                    .c_row_stride = block->sums_stride,
                    .bias = block->bias};
  if (plan->packs_a) {
    plan->loops->pack(worker->scratch, plan->a_width, &block->a, x.m, x.k);
    x.a = worker->scratch, x.a_row_stride = plan->a_width;
  }
  plan->loops->multiply_rows(&x);
}

static void compute_block(Worker *worker, Block *block, char *result) {
  const SpGemmPlan *plan = worker->plan;
  const SpGemm *g = &plan->gemm;

  int64_t first = (block->item * g->m + block->row) * g->n + block->column;
  block->sums = plan->narrow ? worker->scratch + plan->staged_offset : result + first * plan->size;
  block->sums_stride = plan->narrow ? block->columns : g->n;
  if (plan->few_rows)
    multiply_few_rows(worker, block);
  else
    multiply_block(worker, block);
  if (worker->pass_end < g->k) return;

  int64_t runs = block->rows, length = block->columns;
  if (length == g->n) length *= runs, runs = 1;
  for (int64_t i = 0; i < runs; i++, first += g->n) {
    if (plan->narrow) {
      char *to = result + first * sp_dtype_size(worker->call->results[0]->dtype);
      plan->narrow(to, block->sums + i * length * plan->size, NULL, NULL, length);
    }
    sp_finish(&worker->finished, first, length);
  }
}

static const char *prepare_bias(const Worker *worker, const Block *block, int64_t offset) {
  const SpGemmPlan *plan = worker->plan;
  SpMatrix bias = plan->gemm.bias;
  bias.data = sp_data(worker->call->inputs[2]) + offset * sp_dtype_size(bias.dtype);
  bias = sp_submatrix(bias, 0, block->column);
  if (!plan->packs_bias) return bias.data;
  char *packed = worker->scratch + plan->bias_offset;
  plan->loops->pack(packed, plan->loops->lanes, &bias, 1, block->columns);
  return packed;
}

typedef struct {
  const SpCall *call;
  const char *a, *b;
  int64_t pass_start;
} Operands;

static void compute_blocks(void *context, int64_t first, int64_t end, void *scratch) {
  const Operands *operands = context;
  const SpCall *call = operands->call;
  const SpGemmPlan *plan = call->plan;
  const SpGemm *g = &plan->gemm;
  char *result = sp_data(call->results[0]);
  Worker worker = {.plan = plan,
                   .call = call,
                   .scratch = scratch,
                   .finished = {.call = call},
                   .pass_start = operands->pass_start,
                   .pass_end = sp_min(operands->pass_start + plan->pass_depth, g->k)};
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
    if (g->has_bias) block.bias = prepare_bias(&worker, &block, sp_iterator_offset(&g->batch, &at, 2));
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
  sp_flush_finished(&worker.finished);
}

bool sp_run_gemm(SpRuntime *rt, const SpCall *call, const char *a, const char *b) {
  const SpGemmPlan *plan = call->plan;
  Operands operands = {call, a, b, 0};
  do {
    if (!sp_parallel_for(rt, &plan->loop, call->scratch, compute_blocks, &operands)) return false;
  } while ((operands.pass_start += plan->pass_depth) < plan->gemm.k);
  return true;
}
