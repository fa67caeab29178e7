/* Spans are taken in turn. Between them, the results hold each query's weighted sums and statistics so far.
 */
#include "ops/attention/tile.h"

#include <string.h>

/* Up to this many queries are taken one at a time, since a tile would leave most of its lanes empty. */
#define FEW_QUERIES 3

typedef struct {
  SpAttentionPlan tiles;
  int64_t sums_offset;
} Plan;

typedef struct {
  const SpCall *call;
  int64_t length, span;
} Round;

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  if (!sp_check_attention(rt, call)) return false;
  const SpTensor *q = call->inputs[SP_QUERIES], *v = call->inputs[SP_VALUES];
  results[0] = sp_batched_result(call, q->shape[q->rank - 2], v->shape[v->rank - 1]);
  results[1] = sp_batched_result(call, q->shape[q->rank - 2], 2);
  return true;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  Plan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  SpAttentionPlan *tiles = &plan->tiles;
  const SpTensor *q = call->inputs[SP_QUERIES];
  sp_plan_attention(rt, call, tiles, q->shape[q->rank - 2] <= FEW_QUERIES ? 1 : SP_QUERY_BLOCK);
  plan->sums_offset =
      sp_reserve(&tiles->loop.scratch_bytes, tiles->e * tiles->width + tiles->products->lanes, tiles->size);
  tiles->loop.count = tiles->items * sp_ceil_div(tiles->queries, tiles->block);
  tiles->loop.cost = sp_attention_cost(tiles, tiles->loop.count, call->inputs[SP_KEYS]->shape[q->rank - 2]);
  call->scratch_bytes = sp_plan_loop(rt, &tiles->loop);
  return true;
}

static void attend(const SpAttentionTask *task) {
  const SpAttentionPlan *plan = task->plan;
  char *sums = task->scratch + ((const Plan *)plan)->sums_offset;
  char *statistics = task->scratch + plan->statistics_offset;
  SpMatrix outputs = sp_result_matrix(task, 0), kept = sp_result_matrix(task, 1);
  if (task->first_key == 0) {
    memset(sums, 0, (size_t)(plan->e * task->width * plan->size));
    plan->loops->start(statistics, task->width);
  } else {
    sp_load_tile(task, sums, outputs, plan->e);
    sp_load_tile(task, statistics, kept, 2);
  }
  for (int64_t key = task->first_key; key < task->end_key; key += SP_KEY_BLOCK) {
    int64_t keys = sp_min(task->end_key - key, SP_KEY_BLOCK);
    char *weights = sp_score(task, key, keys);
    plan->loops->weigh(weights, keys, statistics, sums, key > 0 ? plan->e : 0, task->width);
    SpMatrix values = sp_transposed(sp_operand(task, SP_VALUES, key, keys));
    sp_multiply(task, sums, values, weights, plan->e, task->width, keys, key > 0);
  }
  if (task->is_last) plan->loops->finish(sums, plan->e, statistics, task->width);
  sp_store_tile(task, outputs, sums, plan->e);
  sp_store_tile(task, kept, statistics, 2);
}

static void run_tasks(void *context, int64_t first, int64_t end, void *scratch) {
  const Round *round = context;
  SpAttentionTask task = {.call = round->call, .plan = round->call->plan, .scratch = scratch};
  int64_t blocks = sp_ceil_div(task.plan->queries, task.plan->block);
  for (int64_t i = first; i < end; i++)
    if (sp_start_task(&task, round->length, i / blocks, i % blocks, round->span)) attend(&task);
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const SpAttentionPlan *plan = call->plan;
  Round round = {.call = call};
  if (!sp_read_length(rt, call, &round.length)) return false;
  SpParallelLoop loop = plan->loop;
  do {
    loop.cost = sp_attention_cost(plan, loop.count, round.length - round.span * plan->span);
    if (!sp_parallel_for(rt, &loop, call->scratch, run_tasks, &round)) return false;
  } while (++round.span * plan->span < round.length);
  return true;
}

bool sp_attend(SpRuntime *rt, SpTensor *const *inputs, const SpAttention *options, SpTensor **results) {
  static const SpAttribute described[] = {{"scale", SP_REAL_ATTRIBUTE, offsetof(SpAttention, scale)},
                                          {"causal", SP_FLAG_ATTRIBUTE, offsetof(SpAttention, causal)},
                                          {0}};
  static const SpOperator attention = {.name = "attention",
                                       .attribute_bytes = sizeof(SpAttention),
                                       .described = described,
                                       .result_count = 2,
                                       .infer = infer,
                                       .plan = plan,
                                       .run = run,
                                       .can_fail = true};
  return sp_apply_all(rt, &attention, options, inputs, SP_ATTENTION_INPUTS, results);
}
