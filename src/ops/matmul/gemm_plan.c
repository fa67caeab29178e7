#include "ops/matmul/gemm_plan.h"
#include "kernel/convert.h"

/* Reading b takes as long as multiplying it by this many rows. */
#define FEW_ROWS_WORK ((int64_t)16)

SpDtype sp_sum_type(SpDtype result) {
  if (sp_dtype_size(result) == 8) return result;
  return sp_is_float(result) ? SP_F32 : SP_I32;
}

SpGemm *sp_new_gemm(SpRuntime *rt, SpCall *call) {
  SpGemmPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return NULL;
  sp_iterator_init(&plan->gemm.batch, 3);
  const SpTensor *bias = call->inputs[2];
  plan->gemm.has_bias = bias != NULL;
  if (bias) plan->gemm.bias = (SpMatrix){NULL, bias->dtype, 0, sp_step_along(bias, -1)};
  return &plan->gemm;
}

static int64_t cost_of(const SpGemm *g, int64_t size) {
  int64_t bytes = (sp_capped_product(g->m, g->k) + g->k * g->n + g->m * g->n) * size;
  int64_t work = sp_capped_product(g->m * g->n, g->k) / SP_MULTIPLICATIONS_PER_BYTE;
  return sp_capped_product(g->batch.count, sp_max(bytes, work));
}

/* `parts` is how many blocks each result must have at least, for every worker to get one. */
static void plan_few_rows(SpGemmPlan *plan, SpDtype sums, int64_t parts, int64_t max_results) {
  const SpGemm *g = &plan->gemm;
  plan->packs_a = g->a.dtype != sums || (g->a.column_stride != 1 && g->k > 1);
  plan->a_width = sp_round_up(g->k, plan->loops->lanes);
  plan->block_rows = g->m;
  int64_t max_columns = sp_min(sp_ceil_div(g->n, parts), SP_GEMM_BLOCK_BYTES / plan->size);
  max_columns = sp_min(max_columns, max_results / FEW_ROWS_WORK);
  plan->block_columns = sp_part_length(g->n, max_columns, plan->loops->panel_width);
}

static void plan_columns(SpGemmPlan *plan, SpDtype sums, int64_t parts, int64_t max_results) {
  const SpGemm *g = &plan->gemm;
  int64_t lanes = plan->loops->lanes, panel = plan->loops->panel_width;
  int64_t column_bytes = sp_max(sp_min(g->k, SP_MATMUL_DEPTH), 1) * plan->size;

  /* Every block of rows packs b again, so unless there are many rows, workers share out the columns. */
  int64_t max_columns = SP_GEMM_PACKED_BYTES / column_bytes;
  max_columns = sp_min(max_columns, max_results / sp_min(sp_max(g->m, FEW_ROWS_WORK), SP_GEMM_BLOCK_ROWS));
  if (g->m < g->n) max_columns = sp_min(max_columns, sp_round_up(sp_ceil_div(g->n, parts), panel));
  plan->packed_columns = plan->block_columns = sp_part_length(g->n, max_columns, panel);
  if (g->m <= SP_GEMM_FEW_ROWS && g->b.column_stride != 1 && g->batch.count == 1) {
    int64_t fitting = SP_GEMM_SMALL_PACKED_BYTES / column_bytes;
    plan->packed_columns = sp_part_length(plan->block_columns, fitting, fitting < panel ? lanes : panel);
  }

  bool cached = g->m <= SP_GEMM_FEW_ROWS && g->batch.count == 1;
  plan->packs_b =
      g->b.dtype != sums || g->b.column_stride != 1 || g->n % lanes != 0 ||
      g->k * g->b.row_stride * plan->size > (cached ? SP_GEMM_CACHED_BYTES : SP_GEMM_SMALL_PACKED_BYTES);
  plan->keeps_b = plan->packed_columns == plan->block_columns && plan->pass_depth == g->k &&
                  g->k * plan->block_columns * plan->size <= SP_GEMM_PACKED_BYTES;
  plan->b_width = sp_min(sp_round_up(plan->packed_columns, lanes), panel);
}

static void plan_rows(SpGemmPlan *plan, SpDtype sums, int64_t parts, int64_t max_results) {
  const SpGemm *g = &plan->gemm;
  int64_t max_rows = SP_GEMM_BLOCK_ROWS;
  if (plan->keeps_b)
    max_rows = sp_max(SP_GEMM_BLOCK_BYTES / (plan->block_columns * plan->size), SP_ROW_MULTIPLE);
  max_rows = sp_min(max_rows, max_results / plan->block_columns);
  int64_t row_parts = sp_ceil_div(parts, sp_ceil_div(g->n, plan->block_columns));
  max_rows = sp_min(max_rows, sp_round_up(sp_ceil_div(g->m, row_parts), SP_ROW_MULTIPLE));
  plan->block_rows = sp_part_length(g->m, max_rows, SP_ROW_MULTIPLE);

  int64_t depth = sp_min(g->k, SP_MATMUL_DEPTH);
  plan->packs_a = g->a.dtype != sums || depth * g->a.column_stride * plan->size > SP_GEMM_SMALL_PACKED_BYTES;
  plan->a_width = sp_round_up(depth, plan->loops->lanes);
}

static int64_t plan_scratch(SpGemmPlan *plan) {
  const SpGemm *g = &plan->gemm;
  int64_t b_rows = plan->keeps_b ? g->k : sp_min(g->k, SP_MATMUL_DEPTH);
  int64_t b = plan->packs_b ? b_rows * sp_round_up(plan->packed_columns, plan->b_width) : 0;
  int64_t a = plan->packs_a ? sp_min(g->m, SP_GEMM_STEP_ROWS) * plan->a_width : 0;
  int64_t bias = plan->packs_bias ? sp_round_up(plan->block_columns, plan->loops->lanes) : 0;
  int64_t staged = plan->narrow ? plan->block_rows * plan->block_columns : 0;
  plan->a_offset = b * plan->size;
  plan->bias_offset = (b + a) * plan->size;
  plan->staged_offset = (b + a + bias) * plan->size;
  return plan->staged_offset + staged * plan->size;
}

static void choose_loops(SpIsa isa, SpGemmPlan *plan, SpDtype result) {
  const SpGemm *g = &plan->gemm;
  SpDtype sums = sp_sum_type(result);
  plan->loops = sp_matmul_loops(isa, sums);
  plan->size = sp_dtype_size(sums);
  plan->narrow = result == sums ? NULL : sp_convert_loop(isa, sums, result);
  bool one_pass = g->m == 1 ? g->b.row_stride == 1 || g->b.column_stride == 1
                            : sums == SP_F32 && g->b.row_stride == 1 && g->n >= SP_DOT_COLUMNS;
  plan->few_rows = g->m <= SP_FEW_ROWS && g->k > 0 && one_pass;
  plan->packs_bias = g->has_bias && (g->bias.dtype != sums || (g->bias.column_stride != 1 && g->n > 1));
}

void sp_plan_gemm(const SpRuntime *rt, SpCall *call) {
  SpGemmPlan *plan = call->plan;
  const SpGemm *g = &plan->gemm;
  SpDtype sums = sp_sum_type(call->results[0]->dtype);
  choose_loops(rt->isa, plan, call->results[0]->dtype);

  plan->loop = (SpParallelLoop){.count = call->results[0]->count, .cost = cost_of(g, plan->size)};
  sp_plan_loop(rt, &plan->loop);
  int64_t workers = plan->loop.workers, parts = sp_ceil_div(workers, g->batch.count);
  int64_t max_results =
      sp_may_stop(rt) ? sp_task_multiplications(plan->loops) / sp_max(g->k, 1) : SP_MAX_ELEMENTS;
  plan->few_rows &= max_results >= FEW_ROWS_WORK * SP_DOT_COLUMNS; /* its loop cannot be left halfway */
  plan->pass_depth = g->k;
  if (sp_may_stop(rt) && !plan->few_rows && !plan->narrow && g->k > SP_GEMM_PASS_DEPTH) {
    plan->pass_depth = sp_part_length(g->k, SP_GEMM_PASS_DEPTH, SP_MATMUL_DEPTH);
    plan->loop.cost /= sp_ceil_div(g->k, plan->pass_depth);
    max_results = sp_task_multiplications(plan->loops) / plan->pass_depth;
  }
  if (plan->few_rows) {
    plan_few_rows(plan, sums, parts, max_results);
  } else {
    plan_columns(plan, sums, parts, max_results);
    plan_rows(plan, sums, parts, max_results);
  }

  plan->row_blocks = sp_ceil_div(g->m, plan->block_rows);
  plan->loop.count = sp_ceil_div(g->n, plan->block_columns) * g->batch.count * plan->row_blocks;
  /* Each range packs b anew, so it should have enough rows to repay that. */
  plan->loop.grain = sp_min(SP_GEMM_BLOCK_ROWS / plan->block_rows, sp_ceil_div(plan->loop.count, workers));
  plan->loop.grain = sp_min(plan->loop.grain, max_results / (plan->block_rows * plan->block_columns));
  if (!plan->keeps_b) plan->loop.grain = 1;
  plan->loop.scratch_bytes = plan_scratch(plan);
  call->scratch_bytes = sp_plan_loop(rt, &plan->loop);
}
