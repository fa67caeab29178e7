#include "ops/matmul/gemm_plan.h"
#include "kernel/convert.h"
#include "ops/elementwise/eager.h"

#include <string.h>

#define ROW_MULTIPLE 6             /* whole tiles */
#define MULTIPLICATIONS_PER_BYTE 2 /* done in the time that moving one byte takes */

SpDtype sp_sum_type(SpDtype result) {
  if (sp_dtype_size(result) == 8) return result;
  return sp_is_float(result) ? SP_F32 : SP_I32;
}

bool sp_gemm_operands(SpRuntime *rt, SpTensor *const *inputs, SpDtype result, SpTensor **operands) {
  SpDtype sums = sp_sum_type(result);
  for (int i = 0; i < 3; i++) {
    SpTensor *input = operands[i] = inputs[i];
    if (!input) continue;
    bool readable = input->dtype == sums || (sums == SP_F32 && sp_is_half(input->dtype));
    operands[i] = readable ? sp_tensor_retain(input) : sp_convert(rt, input, sums);
    if (operands[i]) continue;
    while (i > 0) sp_tensor_release(rt, operands[--i]);
    return false;
  }
  return true;
}

SpGemm *sp_new_gemm(SpRuntime *rt, SpCall *call, int64_t extra_bytes) {
  SpGemmPlan *plan = call->plan = sp_alloc(rt, (int64_t)sizeof *plan + extra_bytes, 1);
  if (!plan) return NULL;
  memset(plan, 0, offsetof(SpGemmPlan, a_rows));
  sp_iterator_init(&plan->gemm.batch, 3);
  const SpTensor *bias = call->inputs[2];
  plan->gemm.has_bias = bias != NULL;
  if (bias) plan->gemm.bias = (SpMatrix){NULL, bias->dtype, 0, sp_gemm_stride(bias, -1)};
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
static void plan_single_row(SpGemmPlan *plan, SpDtype sums, int64_t parts) {
  const SpGemm *g = &plan->gemm;
  plan->packs_a = g->a.dtype != sums || (g->a.column_stride != 1 && g->k > 1);
  plan->a_width = round_up(g->k, plan->loops->lanes);
  plan->block_rows = 1;
  int64_t max_columns = sp_min(sp_ceil_div(g->n, parts), SP_GEMM_BLOCK_BYTES / plan->size);
  plan->block_columns = part_length(g->n, max_columns, plan->loops->panel_width);
}

static void plan_columns(SpGemmPlan *plan, SpDtype sums, int64_t parts) {
  const SpGemm *g = &plan->gemm;
  int64_t lanes = plan->loops->lanes, panel = plan->loops->panel_width;
  int64_t column_bytes = sp_max(sp_min(g->k, SP_MATMUL_DEPTH), 1) * plan->size;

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

static void plan_rows(SpGemmPlan *plan, SpDtype sums, int64_t parts) {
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

static int64_t prefetched_bytes(const SpGemmPlan *plan) {
  const SpGemm *g = &plan->gemm;
  if (!g->a_rows || g->k == 0 || g->batch.count == 1 || plan->block_rows < g->m) return 0;
  int64_t span = g->a_rows[g->m - 1] + g->a_columns[g->k - 1] + 1;
  return span * plan->size <= SP_GEMM_PREFETCHED_BYTES && span <= g->m * g->k ? span * plan->size : 0;
}

static int64_t plan_scratch(SpGemmPlan *plan) {
  const SpGemm *g = &plan->gemm;
  int64_t b_rows = plan->keeps_b ? g->k : sp_min(g->k, SP_MATMUL_DEPTH);
  int64_t b = plan->packs_b ? b_rows * round_up(plan->packed_columns, plan->b_width) : 0;
  int64_t a = plan->packs_a ? sp_min(g->m, SP_GEMM_STEP_ROWS) * plan->a_width : 0;
  int64_t bias = plan->packs_bias ? round_up(plan->block_columns, plan->loops->lanes) : 0;
  int64_t staged = plan->stages ? plan->block_rows * plan->block_columns : 0;
  plan->a_offset = b * plan->size;
  plan->bias_offset = (b + a) * plan->size;
  plan->staged_offset = (b + a + bias) * plan->size;
  return plan->staged_offset + staged * plan->size;
}

static void choose_loops(SpIsa isa, SpGemmPlan *plan, SpDtype result) {
  const SpGemm *g = &plan->gemm;
  SpDtype sums = sp_sum_type(result);
  plan->loops = loops_for(isa, sums);
  plan->multiply =
      g->adjacent_rows && g->n == 1 ? plan->loops->multiply_windows : plan->loops->multiply_panels;
  plan->size = sp_dtype_size(sums);
  plan->narrow = result == sums ? NULL : sp_convert_loop(isa, sums, result);
  plan->stages = plan->narrow || (g->a_rows && g->n > 1);
  plan->single_row = g->m == 1 && g->k > 0 && !g->a_rows && (g->b.row_stride == 1 || g->b.column_stride == 1);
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
  if (plan->single_row) {
    plan_single_row(plan, sums, parts);
  } else {
    plan_columns(plan, sums, parts);
    plan_rows(plan, sums, parts);
  }

  plan->prefetched_bytes = prefetched_bytes(plan);
  plan->row_blocks = sp_ceil_div(g->m, plan->block_rows);
  plan->loop.count = sp_ceil_div(g->n, plan->block_columns) * g->batch.count * plan->row_blocks;
  /* Each range packs b anew, so it should have enough rows to repay that. */
  plan->loop.grain = sp_min(SP_GEMM_BLOCK_ROWS / plan->block_rows, sp_ceil_div(plan->loop.count, workers));
  if (!plan->keeps_b) plan->loop.grain = 1;
  plan->loop.scratch_bytes = plan_scratch(plan);
  call->scratch_bytes = sp_plan_loop(rt, &plan->loop);
}
