/* Threads share out the lines. If there are too few, each line is cut into parts instead, which are ranked
 * side by side and then merged. */
#include "ops/order/sort.h"

#include "base/runtime.h"
#include "base/thresholds.h"
#include "ops/order/ranking.h"
#include "ops/reduce/lines.h"

#include <inttypes.h>

/* About as many bytes as move in the time that it takes to look at a value, and to sort one. */
#define LOOK_COST 8
#define SORT_COST 256

typedef struct {
  int64_t k;
  int dimension;
  bool descending;
} Attributes;

static const SpAttribute described[] = {{"d", SP_DIMENSION_ATTRIBUTE, offsetof(Attributes, dimension)}, {0}};

/* The last result is the positions. The values come first, if they are wanted. */
typedef struct {
  SpRanking ranking;
  SpParallelLoop loop; /* over the lines, or over the parts of one */
  int64_t parts, part_length, part_capacity;
  int64_t lists_bytes, input_bytes, values_bytes; /* the first three buffers of a Workspace */
  SpLines input, values, positions;
} SortPlan;

typedef struct {
  SpRanked *list, *spare;
  char *input, *values, *positions;
} Workspace;

static Workspace workspace_in(const SortPlan *p, char *scratch) {
  char *input = scratch + p->lists_bytes, *values = input + p->input_bytes;
  SpRanked *list = (SpRanked *)scratch;
  return (Workspace){list, list + p->parts * p->part_capacity, input, values, values + p->values_bytes};
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  const Attributes *a = call->attributes;
  const SpTensor *input = call->inputs[0];
  int64_t length = input->shape[a->dimension];
  for (int i = 0; i < call->op->result_count; i++) {
    results[i] = sp_result_like(input, i == call->op->result_count - 1 ? SP_I64 : input->dtype);
    results[i].shape.sizes[a->dimension] = a->k;
  }
  if (!sp_check_computes(rt, input->dtype) || !sp_check_repeats(rt, input)) return false;
  return (a->k >= 0 && a->k <= length) ||
         sp_fail(rt, "expected k from 0 to %" PRId64 ", got %" PRId64, length, a->k);
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const Attributes *a = call->attributes;
  const SpTensor *input = call->inputs[0];
  SpDtype working = sp_comparing_type(input->dtype);
  SortPlan *p = sp_new_plan(rt, call, sizeof *p);
  if (!p) return false;
  p->ranking =
      (SpRanking){sp_key_loops(rt->isa, working), sp_key_code(working), sp_dtype_size(working), a->k};
  p->ranking.code.reversed = p->ranking.code.nan_lowest = a->descending;
  sp_input_lines(&p->input, rt->isa, input, a->dimension, working);
  sp_result_lines(&p->positions, rt->isa, call->results[call->op->result_count - 1], a->dimension, SP_I64);
  if (call->op->result_count > 1)
    sp_result_lines(&p->values, rt->isa, call->results[0], a->dimension, working);

  int64_t length = p->input.length, line_cost = length * LOOK_COST + a->k * SORT_COST;
  bool splits = p->input.count < rt->threads && line_cost >= SP_MIN_PARALLEL_COST;
  p->part_length =
      splits ? sp_min(sp_max(sp_ceil_div(length, rt->threads), SP_MIN_SORT_PART), length) : length;
  p->parts = sp_ceil_div(length, p->part_length);
  p->part_capacity = sp_ranking_capacity(&p->ranking, p->part_length);
  int64_t tile = p->parts > 1 ? 1 : sp_lines_per_tile(&p->input);
  p->lists_bytes = sp_padded(2 * p->parts * p->part_capacity * (int64_t)sizeof(SpRanked));
  p->input_bytes = sp_lines_buffer_bytes(&p->input, tile * length);
  p->values_bytes = call->op->result_count > 1 ? sp_lines_buffer_bytes(&p->values, tile * a->k) : 0;
  int64_t bytes =
      p->lists_bytes + p->input_bytes + p->values_bytes + sp_lines_buffer_bytes(&p->positions, tile * a->k);
  if (p->parts > 1) {
    p->loop = (SpParallelLoop){.count = p->parts, .cost = line_cost};
    call->scratch_bytes = bytes;
  } else {
    p->loop = (SpParallelLoop){
        .count = p->input.count, .cost = p->input.count * line_cost, .grain = tile, .scratch_bytes = bytes};
    call->scratch_bytes = sp_plan_loop(rt, &p->loop);
  }
  return true;
}

/* Packed lines and their packed results. `values` is NULL if they are not wanted. */
typedef struct {
  const char *input;
  char *values;
  int64_t *positions;
} Tile;

static Tile begin_tile(const SpCall *call, Workspace space, int64_t first_line, int64_t lines) {
  const SortPlan *p = call->plan;
  int64_t first = first_line * p->ranking.k, last = call->op->result_count - 1;
  return (Tile){sp_read_lines(&p->input, call->inputs[0], first_line * p->input.length,
                              lines * p->input.length, space.input),
                last > 0 ? sp_begin_lines(&p->values, call->results[0], first, space.values) : NULL,
                sp_begin_lines(&p->positions, call->results[last], first, space.positions)};
}

static void end_tile(const SpCall *call, Workspace space, int64_t first_line, int64_t lines) {
  const SortPlan *p = call->plan;
  int64_t first = first_line * p->ranking.k, count = lines * p->ranking.k, last = call->op->result_count - 1;
  if (last > 0) sp_end_lines(&p->values, call->results[0], first, count, space.values);
  sp_end_lines(&p->positions, call->results[last], first, count, space.positions);
}

SP_SPECIALISED void pick_values(char *to, const char *from, const SpRanked *sorted, int64_t count,
                                int64_t size) {
  for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + sorted[i].position * size, (size_t)size);
}

/* Writes the results of a tile's line. Values are taken from the input, since ranks lose the sign of zero. */
static void write_line(const SortPlan *p, Tile tile, int64_t line, const SpRanked *sorted) {
  int64_t k = p->ranking.k, size = p->ranking.size;
  for (int64_t i = 0; i < k; i++) tile.positions[line * k + i] = sorted[i].position + 1;
  if (!tile.values) return;
  char *to = tile.values + line * k * size;
  const char *from = tile.input + line * p->input.length * size;
  switch (size) {
  case 1: pick_values(to, from, sorted, k, 1); break;
  case 2: pick_values(to, from, sorted, k, 2); break;
  case 4: pick_values(to, from, sorted, k, 4); break;
  default: pick_values(to, from, sorted, k, 8);
  }
}

static void sort_lines(void *context, int64_t first_line, int64_t end_line, void *scratch) {
  const SpCall *call = context;
  const SortPlan *p = call->plan;
  Workspace space = workspace_in(p, scratch);
  for (int64_t first = first_line; first < end_line; first += p->loop.grain) {
    int64_t lines = sp_min(end_line - first, p->loop.grain), length = p->input.length;
    Tile tile = begin_tile(call, space, first, lines);
    for (int64_t j = 0; j < lines; j++) {
      const char *values = tile.input + j * length * p->ranking.size;
      write_line(p, tile, j, sp_rank_values(&p->ranking, values, 0, length, space.list, space.spare));
    }
    end_tile(call, space, first, lines);
  }
}

/* One line in parts */

typedef struct {
  const SortPlan *plan;
  const char *values;
  SpRanked *list, *spare; /* each has a slot of part_capacity for every part */
} SplitLine;

/* How many of the elements in `parts` parts, from this one on, are still in the running. */
static int64_t candidates(const SortPlan *p, int64_t part, int64_t parts) {
  int64_t left = sp_max(p->input.length - part * p->part_length, 0);
  return sp_min(sp_min(parts * p->part_length, left), p->ranking.k);
}

static void rank_parts(void *context, int64_t part, int64_t end, void *scratch) {
  (void)scratch;
  const SplitLine *line = context;
  const SortPlan *p = line->plan;
  for (; part < end; part++) {
    int64_t first = part * p->part_length, slot = part * p->part_capacity;
    const SpRanked *sorted =
        sp_rank_values(&p->ranking, line->values, first, sp_min(first + p->part_length, p->input.length),
                       line->list + slot, line->spare + slot);
    if (sorted != line->list + slot)
      memcpy(line->list + slot, sorted, (size_t)candidates(p, part, 1) * sizeof *sorted);
  }
}

static void sort_in_parts(const SpRuntime *rt, const SpCall *call, int64_t index) {
  const SortPlan *p = call->plan;
  Workspace space = workspace_in(p, call->scratch);
  Tile tile = begin_tile(call, space, index, 1);
  SplitLine line = {p, tile.input, space.list, space.spare};
  sp_parallel_for(rt, &p->loop, NULL, rank_parts, &line);
  for (int64_t run = 1; run < p->parts; run *= 2) {
    for (int64_t part = 0; part < p->parts; part += 2 * run) {
      SpMerge merge = {line.list + part * p->part_capacity,
                       line.list + sp_min(part + run, p->parts) * p->part_capacity, candidates(p, part, run),
                       candidates(p, part + run, run), line.spare + part * p->part_capacity};
      int64_t count = candidates(p, part, 2 * run);
      sp_parallel_for(rt, &(SpParallelLoop){.count = count, .cost = count * SORT_COST / 4}, NULL,
                      sp_merge_ranked, &merge);
    }
    line = (SplitLine){p, tile.input, line.spare, line.list};
  }
  write_line(p, tile, 0, line.list);
  end_tile(call, space, index, 1);
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const SortPlan *p = call->plan;
  if (p->parts == 1)
    sp_parallel_for(rt, &p->loop, call->scratch, sort_lines, (void *)call);
  else
    for (int64_t line = 0; line < p->input.count; line++) sort_in_parts(rt, call, line);
  return true;
}

#define OPERATOR(its_name, results)                                                                          \
  {                                                                                                          \
    .name = (its_name), .attribute_bytes = sizeof(Attributes), .described = described,                       \
    .result_count = (results), .infer = infer, .plan = plan, .run = run                                      \
  }

bool sp_top_k(SpRuntime *rt, SpTensor *tensor, int64_t k, int d, bool descending, SpTensor *results[2]) {
  static const SpOperator sort = OPERATOR("sort", 2), topk = OPERATOR("topk", 2);
  return sp_apply_all(rt, k == tensor->shape[d] ? &sort : &topk, &(Attributes){k, d, descending}, &tensor, 1,
                      results);
}

SpTensor *sp_argsort(SpRuntime *rt, SpTensor *tensor, int d, bool descending) {
  static const SpOperator argsort = OPERATOR("argsort", 1);
  return sp_apply(rt, &argsort, &(Attributes){tensor->shape[d], d, descending}, &tensor, 1);
}
