/* Each task computes its probabilities again, and adds to the gradients of its queries, keys and values.
 *
 * Those additions must go in a fixed order, so tasks run as a wavefront: block i of the queries meets span j
 * of the keys in round i + j. No two tasks of a round then add to the same element. */
#include "ops/attention/tile.h"

#include <string.h>

typedef struct {
  SpAttentionPlan tiles;
  int64_t blocks; /* of queries */

  /* Places in scratch memory. "Incoming" is the outputs' gradient. Rows are copies that are not transposed.
   */
  int64_t incoming_offset, incoming_rows_offset, query_rows_offset;
  int64_t means_offset, score_gradients_offset, sums_offset;
} Plan;

typedef struct {
  const SpCall *call;
  int64_t length, number;
  int64_t first_span, spans; /* that have a task in it */
} Round;

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  if (!sp_check_attention(rt, call)) return false;
  for (int i = SP_QUERIES; i <= SP_MASK; i++) {
    const SpTensor *input = call->inputs[i];
    bool wanted = i != SP_MASK || (input && ((const SpAttention *)call->attributes)->mask_gradient);
    results[i] = wanted
                     ? sp_batched_result(call, input->shape[input->rank - 2], input->shape[input->rank - 1])
                     : sp_batched_result(call, 0, 0);
  }
  return true;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  Plan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  SpAttentionPlan *tiles = &plan->tiles;
  sp_plan_attention(rt, call, tiles, SP_QUERY_BLOCK);
  plan->blocks = sp_ceil_div(tiles->queries, SP_QUERY_BLOCK);
  int64_t *used = &tiles->loop.scratch_bytes, column = tiles->width * tiles->size,
          lanes = tiles->products->lanes;
  plan->incoming_offset = sp_reserve(used, tiles->e, column);
  plan->incoming_rows_offset = sp_reserve(used, sp_round_up(tiles->e, lanes), column);
  plan->query_rows_offset = sp_reserve(used, sp_round_up(tiles->d, lanes), column);
  plan->means_offset = sp_reserve(used, 1, column);
  plan->score_gradients_offset = sp_reserve(used, SP_KEY_BLOCK, column);
  plan->sums_offset = sp_reserve(used, sp_max(tiles->d, tiles->e), column);

  const SpTensor *k = call->inputs[SP_KEYS];
  int64_t keys = k->shape[k->rank - 2];
  tiles->loop.count = sp_max(tiles->items * sp_min(plan->blocks, sp_ceil_div(keys, tiles->span)), 1);
  tiles->loop.cost = sp_attention_cost(tiles, 2 * tiles->loop.count, keys);
  call->scratch_bytes = sp_plan_loop(rt, &tiles->loop);
  return true;
}

/* Copies the task's rows of an input, as sp_multiply takes its b. Returns how many elements that wrote. */
static int64_t load_rows(const SpAttentionTask *task, char *to, int input, int64_t columns) {
  SpMatrix from = sp_submatrix(task->inputs[input], task->query, 0);
  int64_t width = sp_round_up(columns, task->plan->products->lanes);
  task->plan->products->pack(to, width, &from, task->queries, columns);
  return task->queries * width;
}

static void load_operands(const SpAttentionTask *task, double scale) {
  const Plan *plan = task->call->plan;
  const SpAttentionPlan *tiles = task->plan;
  char *incoming = task->scratch + plan->incoming_offset, *outputs = task->scratch + plan->sums_offset;
  char *query_rows = task->scratch + plan->query_rows_offset;
  sp_load_tile(task, task->scratch + tiles->statistics_offset, task->inputs[SP_STATISTICS], 2);
  sp_load_tile(task, incoming, task->inputs[SP_OUTPUT_GRADIENT], tiles->e);
  sp_load_tile(task, outputs, task->inputs[SP_OUTPUTS], tiles->e);
  tiles->loops->dot_columns(task->scratch + plan->means_offset, incoming, outputs, tiles->e, task->width);
  load_rows(task, task->scratch + plan->incoming_rows_offset, SP_OUTPUT_GRADIENT, tiles->e);
  tiles->loops->scale(query_rows, load_rows(task, query_rows, SP_QUERIES, tiles->d), scale);
}

/* Adds the product of a tile and the task's rows to the gradient of these keys, or of their values. */
static void add_to_keys(const SpAttentionTask *task, int input, int64_t key, int64_t keys, const char *tile,
                        int64_t rows_offset) {
  SpMatrix gradient = sp_submatrix(sp_result_matrix(task, input), key, 0);
  sp_multiply(task, (char *)gradient.data, (SpMatrix){tile, task->plan->dtype, task->width, 1},
              task->scratch + rows_offset, keys, gradient.row_stride, task->queries, true);
}

static void differentiate(const SpAttentionTask *task) {
  const Plan *plan = task->call->plan;
  const SpAttentionPlan *tiles = task->plan;
  double scale = ((const SpAttention *)task->call->attributes)->scale;
  char *scratch = task->scratch, *sums = scratch + plan->sums_offset,
       *gradients = scratch + plan->score_gradients_offset;
  load_operands(task, scale);
  sp_load_tile(task, sums, sp_result_matrix(task, SP_QUERIES), tiles->d);
  for (int64_t key = task->first_key; key < task->end_key; key += SP_KEY_BLOCK) {
    int64_t keys = sp_min(task->end_key - key, SP_KEY_BLOCK);
    char *probabilities = sp_score(task, key, keys);
    sp_multiply(task, gradients, sp_operand(task, SP_VALUES, key, keys), scratch + plan->incoming_offset,
                keys, task->width, tiles->e, false);
    tiles->loops->differentiate(probabilities, gradients, keys, scratch + tiles->statistics_offset,
                                scratch + plan->means_offset, task->width);
    add_to_keys(task, SP_VALUES, key, keys, probabilities, plan->incoming_rows_offset);
    add_to_keys(task, SP_KEYS, key, keys, gradients, plan->query_rows_offset);
    sp_multiply(task, sums, sp_transposed(sp_operand(task, SP_KEYS, key, keys)), gradients, tiles->d,
                task->width, keys, true);
    if (task->call->results[SP_MASK]->count > 0)
      sp_store_tile(task, sp_submatrix(sp_result_matrix(task, SP_MASK), 0, key), gradients, keys);
  }
  if (task->is_last) tiles->loops->scale(sums, tiles->d * task->width, scale);
  sp_store_tile(task, sp_result_matrix(task, SP_QUERIES), sums, tiles->d);
}

static void run_tasks(void *context, int64_t first, int64_t end, void *scratch) {
  const Round *round = context;
  SpAttentionTask task = {.call = round->call, .plan = round->call->plan, .scratch = scratch};
  for (int64_t i = first; i < end; i++) {
    int64_t span = round->first_span + i % round->spans;
    if (sp_start_task(&task, round->length, i / round->spans, round->number - span, span))
      differentiate(&task);
  }
}

static void clear(void *bytes, int64_t first, int64_t end, SP_UNUSED void *scratch) {
  memset((char *)bytes + first, 0, (size_t)(end - first));
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const Plan *plan = call->plan;
  Round round = {.call = call};
  if (!sp_read_length(rt, call, &round.length)) return false;
  for (int i = SP_QUERIES; i <= SP_MASK; i++) {
    int64_t bytes = sp_byte_count(call->results[i]);
    SpParallelLoop loop = {.count = bytes, .cost = bytes, .grain = SP_CACHE_LINE};
    if (!sp_parallel_for(rt, &loop, NULL, clear, sp_data(call->results[i]))) return false;
  }
  SpParallelLoop loop = plan->tiles.loop;
  int64_t spans = sp_ceil_div(round.length, plan->tiles.span);
  for (; round.number < plan->blocks + spans - 1; round.number++) {
    round.first_span = sp_max(round.number - plan->blocks + 1, 0);
    round.spans = sp_min(round.number + 1, spans) - round.first_span;
    loop.count = plan->tiles.items * round.spans;
    loop.cost = sp_attention_cost(&plan->tiles, 2 * loop.count, round.length);
    if (!sp_parallel_for(rt, &loop, call->scratch, run_tasks, &round)) return false;
  }
  return true;
}

bool sp_attention_gradient(SpRuntime *rt, SpTensor *const *inputs, const SpAttention *options,
                           SpTensor **results) {
  static const SpOperator gradient = {.name = "attentionGradient",
                                      .attribute_bytes = sizeof(SpAttention),
                                      .result_count = 4,
                                      .infer = infer,
                                      .plan = plan,
                                      .run = run,
                                      .can_fail = true};
  return sp_apply_all(rt, &gradient, options, inputs, SP_ATTENTION_GRADIENT_INPUTS, results);
}
