/* Threads share out the lines. If there are too few, or one is too long to wait for, each line is cut into
 * parts instead, which are ranked side by side and then merged. */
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
  int64_t shared_bytes; /* for a line in parts, whose lists are not in the Workspace */
  SpLines input, values, positions;
} SortPlan;

typedef struct {
  SpRanked *list, *spare;
  char *input, *values, *positions;
} Workspace;

static Workspace workspace_in(const SortPlan *p, char *scratch) {
  char *input = scratch + p->lists_bytes, *values = input + p->input_bytes;
  SpRanked *list = (SpRanked *)scratch;
  return (Workspace){list, p->lists_bytes ? list + p->part_capacity : NULL, input, values,
                     values + p->values_bytes};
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

static int64_t part_length(const SpRuntime *rt, const SortPlan *p, int64_t line_cost) {
  int64_t parts = p->input.count < rt->threads && line_cost >= SP_MIN_PARALLEL_COST ? rt->threads : 1;
  if (sp_may_stop(rt)) parts = sp_max(parts, line_cost / (8 * (int64_t)SP_TIMED_RANGE_COST));
  return sp_min(sp_max(sp_ceil_div(p->input.length, parts), SP_MIN_SORT_PART), p->input.length);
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
  p->part_length = part_length(rt, p, line_cost);
  p->parts = sp_ceil_div(length, p->part_length);
  p->part_capacity = sp_ranking_capacity(&p->ranking, p->part_length);
  int64_t lists_bytes = sp_padded(2 * p->parts * p->part_capacity * (int64_t)sizeof(SpRanked));
  int64_t tile = p->parts > 1 ? 1 : sp_lines_per_tile(&p->input),
          written = tile * sp_min(a->k, p->part_length);
  *(p->parts > 1 ? &p->shared_bytes : &p->lists_bytes) = lists_bytes;
  p->input_bytes = sp_lines_buffer_bytes(&p->input, tile * p->part_length);
  p->values_bytes = call->op->result_count > 1 ? sp_lines_buffer_bytes(&p->values, written) : 0;
  p->loop =
      p->parts > 1
          ? (SpParallelLoop){.count = p->parts, .cost = line_cost}
          : (SpParallelLoop){.count = p->input.count, .cost = p->input.count * line_cost, .grain = tile};
  p->loop.scratch_bytes = sp_max(
      p->lists_bytes + p->input_bytes + p->values_bytes + sp_lines_buffer_bytes(&p->positions, written), 1);
  call->scratch_bytes = p->shared_bytes + sp_plan_loop(rt, &p->loop);
  return true;
}

/* Packed results. `values` is NULL if they are not wanted. */
typedef struct {
  char *values;
  int64_t *positions;
} Results;

static Results begin_results(const SpCall *call, Workspace space, int64_t first) {
  const SortPlan *p = call->plan;
  int64_t last = call->op->result_count - 1;
  return (Results){last > 0 ? sp_begin_lines(&p->values, call->results[0], first, space.values) : NULL,
                   sp_begin_lines(&p->positions, call->results[last], first, space.positions)};
}

static void end_results(const SpCall *call, Workspace space, int64_t first, int64_t count) {
  const SortPlan *p = call->plan;
  int64_t last = call->op->result_count - 1;
  if (last > 0) sp_end_lines(&p->values, call->results[0], first, count, space.values);
  sp_end_lines(&p->positions, call->results[last], first, count, space.positions);
}

SP_SPECIALISED void pick_values(char *to, const char *from, int64_t stride, const SpRanked *sorted,
                                int64_t count, int64_t size) {
  for (int64_t i = 0; i < count; i++)
    memcpy(to + i * size, from + sorted[i].position * stride * size, (size_t)size);
}

/* Writes `count` results from `at` on. Values are taken from the line, since ranks lose the sign of zero. */
static void write_results(const SortPlan *p, Results results, int64_t at, const char *line, int64_t stride,
                          const SpRanked *sorted, int64_t count) {
  for (int64_t i = 0; i < count; i++) results.positions[at + i] = sorted[i].position + 1;
  if (!results.values) return;
  char *to = results.values + at * p->ranking.size;
  switch (p->ranking.size) {
  case 1: pick_values(to, line, stride, sorted, count, 1); break;
  case 2: pick_values(to, line, stride, sorted, count, 2); break;
  case 4: pick_values(to, line, stride, sorted, count, 4); break;
  default: pick_values(to, line, stride, sorted, count, 8);
  }
}

static void sort_lines(void *context, int64_t first_line, int64_t end_line, void *scratch) {
  const SpCall *call = context;
  const SortPlan *p = call->plan;
  Workspace space = workspace_in(p, scratch);
  int64_t length = p->input.length, k = p->ranking.k;
  for (int64_t first = first_line; first < end_line; first += p->loop.grain) {
    int64_t lines = sp_min(end_line - first, p->loop.grain);
    const char *line = sp_read_lines(&p->input, call->inputs[0], first * length, lines * length, space.input);
    Results results = begin_results(call, space, first * k);
    for (int64_t j = 0; j < lines; j++, line += length * p->ranking.size)
      write_results(p, results, j * k, line, 1,
                    sp_rank_values(&p->ranking, line, 0, length, space.list, space.spare), k);
    end_results(call, space, first * k, lines * k);
  }
}

/* One line in parts */

typedef struct {
  const SpCall *call;
  int64_t index;
  SpRanked *list, *spare; /* each has a slot of part_capacity for every part */
  int64_t run;            /* how many parts each of the sorted runs in `list` has */
} SplitLine;

/* How many of the elements in `parts` parts, from this one on, are still in the running. */
static int64_t candidates(const SortPlan *p, int64_t part, int64_t parts) {
  int64_t left = sp_max(p->input.length - part * p->part_length, 0);
  return sp_min(sp_min(parts * p->part_length, left), p->ranking.k);
}

static void rank_parts(void *context, int64_t part, int64_t end, void *scratch) {
  const SplitLine *line = context;
  const SortPlan *p = line->call->plan;
  for (; part < end; part++) {
    int64_t first = part * p->part_length, slot = part * p->part_capacity;
    int64_t count = sp_min(p->part_length, p->input.length - first);
    const char *values = sp_read_lines(&p->input, line->call->inputs[0],
                                       line->index * p->input.length + first, count, scratch);
    const SpRanked *sorted =
        sp_rank_values(&p->ranking, values, first, first + count, line->list + slot, line->spare + slot);
    if (sorted != line->list + slot)
      memcpy(line->list + slot, sorted, (size_t)candidates(p, part, 1) * sizeof *sorted);
  }
}

/* The items are the elements of the merged runs, counted as if the last run were as long as the others. */
static void merge_runs(void *context, int64_t item, int64_t end, void *scratch) {
  (void)scratch;
  const SplitLine *line = context;
  const SortPlan *p = line->call->plan;
  int64_t run = line->run, each = candidates(p, 0, 2 * run);
  for (int64_t start = item / each * each; start < end; start += each) {
    int64_t part = start / each * 2 * run;
    SpMerge merge = {line->list + part * p->part_capacity,
                     line->list + sp_min(part + run, p->parts) * p->part_capacity, candidates(p, part, run),
                     candidates(p, part + run, run), line->spare + part * p->part_capacity};
    int64_t first = sp_max(item - start, 0), last = sp_min(end - start, candidates(p, part, 2 * run));
    if (first < last) sp_merge_ranked(&merge, first, last);
  }
}

static void write_range(void *context, int64_t first, int64_t end, void *scratch) {
  const SplitLine *line = context;
  const SpCall *call = line->call;
  const SortPlan *p = call->plan;
  const SpTensor *input = call->inputs[0];
  Workspace space = workspace_in(p, scratch);
  int64_t stride = input->strides[((const Attributes *)call->attributes)->dimension];
  const char *values =
      sp_data(input) +
      sp_iterator_offset_of(&p->input.order, line->index * p->input.length, 0) * p->ranking.size;
  for (; first < end; first += p->part_length) {
    int64_t at = line->index * p->ranking.k + first, count = sp_min(end - first, p->part_length);
    write_results(p, begin_results(call, space, at), 0, values, stride, line->list + first, count);
    end_results(call, space, at, count);
  }
}

static bool sort_in_parts(SpRuntime *rt, const SpCall *call, int64_t index) {
  const SortPlan *p = call->plan;
  SpRanked *list = (SpRanked *)call->scratch;
  SplitLine line = {call, index, list, list + p->parts * p->part_capacity, 1};
  char *scratch = call->scratch + p->shared_bytes;
  if (!sp_parallel_for(rt, &p->loop, scratch, rank_parts, &line)) return false;
  for (; line.run < p->parts; line = (SplitLine){call, index, line.spare, line.list, 2 * line.run}) {
    int64_t count = sp_ceil_div(p->parts, 2 * line.run) * candidates(p, 0, 2 * line.run);
    if (!sp_parallel_for(rt, &(SpParallelLoop){.count = count, .cost = count * SORT_COST / 4}, NULL,
                         merge_runs, &line))
      return false;
  }
  SpParallelLoop writing = p->loop;
  writing.count = p->ranking.k;
  writing.cost = p->ranking.k * SORT_COST / 4;
  return sp_parallel_for(rt, &writing, scratch, write_range, &line);
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const SortPlan *p = call->plan;
  if (p->parts == 1) return sp_parallel_for(rt, &p->loop, call->scratch, sort_lines, (void *)call);
  for (int64_t line = 0; line < p->input.count; line++)
    if (!sort_in_parts(rt, call, line)) return false;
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
