#include "ops/attention/tile.h"
#include "base/runtime.h"
#include "kernel/elementwise.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Checks */

static int64_t rows_of(const SpTensor *tensor) { return tensor->shape[tensor->rank - 2]; }
static int64_t columns_of(const SpTensor *tensor) { return tensor->shape[tensor->rank - 1]; }

SpResultType sp_batched_result(const SpCall *call, int64_t rows, int64_t columns) {
  const SpTensor *queries = call->inputs[SP_QUERIES];
  SpResultType type = {queries->dtype, {.rank = queries->rank}};
  memcpy(type.shape.sizes, queries->shape, (size_t)queries->rank * sizeof *queries->shape);
  type.shape.sizes[queries->rank - 2] = rows, type.shape.sizes[queries->rank - 1] = columns;
  return type;
}

static bool check_input(SpRuntime *rt, const SpCall *call, int index, int64_t rows, int64_t columns) {
  const SpTensor *input = index < call->input_count ? call->inputs[index] : NULL;
  if (!input) return true;
  SpResultType type = sp_batched_result(call, rows, columns);
  if (input->dtype != type.dtype && !(type.dtype == SP_F32 && sp_is_half(input->dtype)) &&
      !(index == SP_MASK && input->dtype == SP_BOOL))
    return sp_fail(rt, "expected %s, got %s", sp_dtype_name(type.dtype), sp_dtype_name(input->dtype));
  return sp_check_shape(rt, input, type.shape.rank, type.shape.sizes) &&
         (index == SP_MASK || sp_check_repeats(rt, input));
}

bool sp_check_attention(SpRuntime *rt, const SpCall *call) {
  const SpTensor *q = call->inputs[SP_QUERIES], *v = call->inputs[SP_VALUES],
                 *length = call->inputs[SP_LENGTH];
  if (q->rank < 2 || v->rank < 2 || (q->dtype != SP_F32 && q->dtype != SP_F64))
    return sp_fail(rt, "expected matrices of f32 or f64");
  if (length && (length->count != 1 || length->dtype >= SP_BOOL))
    return sp_fail(rt, "length: expected one number, got %s%s", sp_dtype_name(length->dtype),
                   sp_shape_of(length).text);
  int64_t queries = rows_of(q), keys = rows_of(v), d = columns_of(q), e = columns_of(v);
  return check_input(rt, call, SP_KEYS, keys, d) && check_input(rt, call, SP_VALUES, keys, e) &&
         check_input(rt, call, SP_MASK, queries, keys) &&
         check_input(rt, call, SP_OUTPUT_GRADIENT, queries, e) &&
         check_input(rt, call, SP_OUTPUTS, queries, e) && check_input(rt, call, SP_STATISTICS, queries, 2);
}

bool sp_read_length(SpRuntime *rt, const SpCall *call, int64_t *length) {
  const SpTensor *given = call->inputs[SP_LENGTH];
  int64_t keys = rows_of(call->inputs[SP_KEYS]);
  double value = given ? sp_as_real(sp_load_element(given->dtype, sp_data(given))) : (double)keys;
  if (!(value >= 0 && value <= (double)keys && value == floor(value)))
    return sp_fail(rt, "length: expected an integer from 0 to %" PRId64 ", got %.17g", keys, value);
  if (!given && ((const SpAttention *)call->attributes)->causal)
    value = (double)sp_min(keys, rows_of(call->inputs[SP_QUERIES]));
  *length = call->inputs[SP_VALUES]->count > 0 ? (int64_t)value : 0; /* keys without values change nothing */
  return true;
}

/* Planning */

/* Without `data`. Its last dimension counts as dense where it has one element. */
static SpMatrix matrix_of(const SpTensor *tensor) {
  int64_t across = columns_of(tensor) > 1 ? sp_step_along(tensor, -1) : 1;
  return (SpMatrix){NULL, tensor->dtype, sp_step_along(tensor, -2), tensor->count > 0 ? across : 0};
}

/* Tiles read any strides, but no halves. One query reads halves, but needs dense rows or columns. */
static bool needs_copy(const SpAttentionPlan *plan, SpMatrix x) {
  return plan->width > 1 ? x.dtype != plan->dtype : x.row_stride != 1 && x.column_stride != 1;
}

int64_t sp_attention_cost(const SpAttentionPlan *plan, int64_t tasks, int64_t length) {
  int64_t per_element = sp_max(plan->width / SP_MULTIPLICATIONS_PER_BYTE, plan->size);
  return sp_capped_product(sp_capped_product(tasks, sp_min(length, plan->span) * per_element),
                           plan->d + plan->e);
}

void sp_plan_attention(const SpRuntime *rt, const SpCall *call, SpAttentionPlan *plan, int64_t block) {
  const SpTensor *q = call->inputs[SP_QUERIES];
  const SpAttentionKernels *kernels = SP_KERNELS(rt->isa, sp_attention_kernels);
  plan->dtype = q->dtype, plan->size = sp_dtype_size(q->dtype);
  plan->products = sp_matmul_loops(rt->isa, q->dtype);
  plan->loops = q->dtype == SP_F64 ? kernels->f64 : kernels->f32;
  plan->add = sp_elementwise_loop(rt->isa, SP_OP_ADD, q->dtype);
  plan->queries = rows_of(q), plan->d = columns_of(q), plan->e = columns_of(call->inputs[SP_VALUES]);
  plan->items = 1;
  for (int d = 0; d < q->rank - 2; d++) plan->items *= q->shape[d];
  plan->block = block;
  plan->width = block == 1 ? 1 : sp_round_up(sp_min(plan->queries, block), plan->products->lanes);
  plan->span =
      SP_KEY_BLOCK * (sp_may_stop(rt) ? 1 : SP_ATTENTION_SPAN) * (block == 1 ? SP_ATTENTION_SPAN : 1);

  /* Each part has room for a vector that starts at its last element. */
  int64_t lanes = plan->products->lanes, longest = sp_round_up(sp_max(plan->d, plan->e), lanes);
  int64_t keys = sp_round_up(sp_min(rows_of(call->inputs[SP_KEYS]), SP_KEY_BLOCK), lanes);
  int64_t tile = keys * plan->width + lanes, *used = &plan->loop.scratch_bytes;
  plan->queries_offset = sp_reserve(used, plan->d * plan->width + lanes, plan->size);
  plan->statistics_offset = sp_reserve(used, 2 * plan->width + lanes, plan->size);
  plan->scores_offset = sp_reserve(used, tile, plan->size);
  plan->spare_offset = sp_reserve(used, sp_max(tile, longest), plan->size);
  plan->flags_offset = sp_reserve(used, call->inputs[SP_MASK] ? tile : 0, plan->size);
  bool copies = needs_copy(plan, matrix_of(call->inputs[SP_KEYS])) ||
                needs_copy(plan, matrix_of(call->inputs[SP_VALUES]));
  plan->operand_offset = sp_reserve(used, copies ? keys * longest : 0, plan->size);
}

/* Matrices and tiles */

SpMatrix sp_result_matrix(const SpAttentionTask *task, int index) {
  const SpTensor *result = task->call->results[index];
  int64_t columns = columns_of(result);
  return (SpMatrix){sp_data(result) + task->item * rows_of(result) * columns * task->plan->size,
                    result->dtype, columns, 1};
}

/* Copies a row to dense memory, and widens it. */
static void load_row(const SpAttentionPlan *plan, char *to, SpMatrix from, int64_t count) {
  plan->products->pack(to, plan->products->lanes, &from, 1, count);
}

void sp_load_tile(const SpAttentionTask *task, char *tile, SpMatrix from, int64_t columns) {
  from = sp_submatrix(from, task->query, 0);
  SpMatrix turned = sp_transposed(from);
  if (task->width == 1)
    load_row(task->plan, tile, from, columns);
  else
    task->plan->products->pack(tile, task->width, &turned, columns, task->queries);
}

void sp_store_tile(const SpAttentionTask *task, SpMatrix to, const char *tile, int64_t columns) {
  char *corner = (char *)sp_submatrix(to, task->query, 0).data;
  if (task->width == 1)
    memcpy(corner, tile, (size_t)(columns * task->plan->size));
  else
    task->plan->products->transpose(corner, to.row_stride, tile, task->width, columns, task->queries);
}

SpMatrix sp_operand(const SpAttentionTask *task, int input, int64_t key, int64_t keys) {
  const SpAttentionPlan *plan = task->plan;
  SpMatrix rows = sp_submatrix(task->inputs[input], key, 0);
  if (!needs_copy(plan, rows)) return rows;
  int64_t columns = input == SP_KEYS ? plan->d : plan->e, width = sp_round_up(columns, plan->products->lanes);
  plan->products->pack(task->scratch + plan->operand_offset, width, &rows, keys, columns);
  return (SpMatrix){task->scratch + plan->operand_offset, plan->dtype, width, 1};
}

void sp_multiply(const SpAttentionTask *task, char *c, SpMatrix a, const char *b, int64_t m, int64_t n,
                 int64_t k, bool accumulate) {
  const SpAttentionPlan *plan = task->plan;
  if (task->width == 1 && k > 0) {
    char *sums = accumulate ? task->scratch + plan->spare_offset : c;
    plan->products->multiply_rows(
        &(SpRowProduct){.m = 1, .n = m, .k = k, .a = b, .b = sp_transposed(a), .c = sums});
    if (accumulate) plan->add(c, c, sums, NULL, m);
    return;
  }
  SpPanelProduct x = {.m = m,
                      .n = n,
                      .c = c,
                      .a_row_stride = a.row_stride,
                      .a_column_stride = a.column_stride,
                      .b_row_stride = sp_round_up(n, plan->products->lanes),
                      .b_panel_stride = plan->products->panel_width,
                      .c_row_stride = n};
  for (int64_t p = 0; p == 0 || p < k; p += SP_MATMUL_DEPTH) {
    if ((p > 0 || m > SP_MATMUL_DEPTH) && sp_is_abandoned()) return;
    x.k = sp_min(k - p, SP_MATMUL_DEPTH), x.accumulate = accumulate || p > 0;
    x.a = a.data + p * a.column_stride * plan->size, x.b = b + p * x.b_row_stride * plan->size;
    plan->products->multiply_panels(&x);
  }
}

/* Tasks */

static void find_item(SpAttentionTask *task) {
  const SpCall *call = task->call;
  const SpTensor *q = call->inputs[SP_QUERIES];
  int64_t index[SP_MAX_RANK], rest = task->item;
  for (int d = q->rank - 3; d >= 0; rest /= q->shape[d--]) index[d] = rest % q->shape[d];
  for (int i = 0; i < call->input_count; i++) {
    const SpTensor *input = call->inputs[i];
    if (!input || i == SP_LENGTH) continue;
    int64_t offset = 0;
    for (int d = 0; input->count > 0 && d < q->rank - 2; d++) offset += index[d] * input->strides[d];
    task->inputs[i] = matrix_of(input);
    task->inputs[i].data = sp_data(input) + offset * sp_dtype_size(input->dtype);
  }
}

bool sp_start_task(SpAttentionTask *task, int64_t length, int64_t item, int64_t block, int64_t span) {
  const SpAttentionPlan *plan = task->plan;
  const SpAttention *options = task->call->attributes;
  task->item = item, task->query = block * plan->block;
  task->queries = sp_min(plan->block, plan->queries - task->query);
  task->width = plan->block == 1 ? 1 : sp_round_up(task->queries, plan->products->lanes);
  task->seen =
      !options->causal ? length : task->query + (task->call->inputs[SP_LENGTH] ? length - plan->queries : 0);
  int64_t visible = sp_min(task->seen + task->queries, length);
  task->first_key = span * plan->span, task->end_key = sp_min(task->first_key + plan->span, visible);
  task->is_last = task->end_key == visible;
  if (span > 0 && task->first_key >= visible) return false;

  find_item(task);
  char *queries = task->scratch + plan->queries_offset;
  sp_load_tile(task, queries, task->inputs[SP_QUERIES], plan->d);
  plan->loops->scale(queries, plan->d * task->width, options->scale);
  return true;
}

static void add_mask(const SpAttentionTask *task, char *scores, int64_t key, int64_t keys) {
  const SpAttentionPlan *plan = task->plan;
  SpMatrix mask = sp_submatrix(task->inputs[SP_MASK], 0, key);
  bool same_for_all = mask.row_stride == 0 && task->width > 1; /* as a mask of padding is */
  SpAttentionTask from_top = *task;
  if (mask.dtype == SP_BOOL) {
    char *floats = task->scratch + plan->flags_offset;
    for (int64_t i = 0; i < (same_for_all ? 1 : task->queries); i++)
      plan->loops->read_flags(floats + i * keys * plan->size, sp_submatrix(mask, task->query + i, 0).data,
                              mask.column_stride, keys);
    mask = (SpMatrix){floats, plan->dtype, keys, 1};
    from_top.query = 0;
  }
  char *tile = task->scratch + plan->spare_offset;
  if (same_for_all) {
    load_row(plan, tile, mask, keys);
    plan->loops->add_column(scores, tile, keys, task->width);
  } else {
    sp_load_tile(&from_top, tile, mask, keys);
    plan->add(scores, scores, tile, NULL, keys * task->width);
  }
}

char *sp_score(const SpAttentionTask *task, int64_t key, int64_t keys) {
  const SpAttentionPlan *plan = task->plan;
  char *scores = task->scratch + plan->scores_offset;
  sp_multiply(task, scores, sp_operand(task, SP_KEYS, key, keys), task->scratch + plan->queries_offset, keys,
              task->width, plan->d, false);
  if (task->call->inputs[SP_MASK]) add_mask(task, scores, key, keys);
  if (key + keys - 1 > task->seen) plan->loops->hide_future(scores, keys, task->seen - key, task->width);
  return scores;
}
