/* What attention's forward and backward passes share. A *task* takes a block of one item's queries over a
 * *span* of its keys, a block of keys at a time. Tiles are as in kernel/attention.h, so the queries are
 * transposed once for each task, and the keys and values are read where they lie. */
#ifndef SP_OPS_ATTENTION_TILE_H
#define SP_OPS_ATTENTION_TILE_H

#include "kernel/attention.h"
#include "kernel/loop.h"
#include "ops/attention/attention.h"
#include "ops/matmul/blocking.h"

/* Results depend on these. */
#define SP_QUERY_BLOCK 64
#define SP_KEY_BLOCK 128

/* The start of both passes' plans. */
typedef struct {
  const SpMatmulLoops *products;
  const SpAttentionLoops *loops;
  SpLoop add;
  SpDtype dtype;
  int64_t size; /* of that type */
  int64_t items, queries, d, e;
  int64_t block, width; /* the most queries in a task, and the width of their tiles */
  int64_t span;
  SpParallelLoop loop;

  /* Places in a worker's scratch memory. */
  int64_t queries_offset, statistics_offset, scores_offset, operand_offset, flags_offset, spare_offset;
} SpAttentionPlan;

typedef struct {
  const SpCall *call;
  const SpAttentionPlan *plan;
  char *scratch;
  SpMatrix inputs[SP_ATTENTION_GRADIENT_INPUTS]; /* the item's */
  int64_t item, query, queries, width;
  int64_t first_key, end_key;
  int64_t seen; /* the last key that the first query may see */
  bool is_last; /* the queries see no key past this span */
} SpAttentionTask;

/* Fills in the plan, and reserves the shared scratch memory in its loop. */
void sp_plan_attention(const SpRuntime *rt, const SpCall *call, SpAttentionPlan *plan, int64_t block);

/* The cost of so many tasks, for a loop. */
int64_t sp_attention_cost(const SpAttentionPlan *plan, int64_t tasks, int64_t length);

/* How many keys count. Fails if the length is not one that there can be. */
bool sp_read_length(SpRuntime *rt, const SpCall *call, int64_t *length);

/* Fills in a task whose call, plan and scratch are set, and loads its queries, scaled. Returns false if it
 * has nothing to do, which is never so in the first span. */
bool sp_start_task(SpAttentionTask *task, int64_t length, int64_t item, int64_t block, int64_t span);

/* Leaves the masked scores of these keys in their place in scratch memory, and returns that. */
char *sp_score(const SpAttentionTask *task, int64_t key, int64_t keys);

/* The rows of the keys or values from `key` on, in a form that sp_multiply can read. That may be a copy,
 * which lasts until the next call. */
SpMatrix sp_operand(const SpAttentionTask *task, int input, int64_t key, int64_t keys);

/* c = a b, or c += a b, where a is m by k, and b and c have n columns. Their rows are dense, and those of b
 * are whole vectors apart, unless the task's width is 1. */
void sp_multiply(const SpAttentionTask *task, char *c, SpMatrix a, const char *b, int64_t m, int64_t n,
                 int64_t k, bool accumulate);

/* Copy between a tile and the task's rows of a matrix with this many columns. */
void sp_load_tile(const SpAttentionTask *task, char *tile, SpMatrix from, int64_t columns);
void sp_store_tile(const SpAttentionTask *task, SpMatrix to, const char *tile, int64_t columns);

/* The task's item of a result. */
SpMatrix sp_result_matrix(const SpAttentionTask *task, int index);

bool sp_check_attention(SpRuntime *rt, const SpCall *call);

/* The type and shape of a result with the batch of the queries. */
SpResultType sp_batched_result(const SpCall *call, int64_t rows, int64_t columns);

#endif
