/* Radix selection: count the keys by their leading digit, keep to the digit that holds the wanted rank, and
 * go on to the next. A short line's keys are copied and thinned out. A long line is read again for each
 * digit, by all the threads. */
#include "ops/order/kth.h"

#include "base/runtime.h"
#include "base/thresholds.h"
#include "kernel/convert.h"
#include "kernel/keys.h"
#include "ops/reduce/access.h"
#include "ops/reduce/reduce.h"

#include <inttypes.h>

#define FEW_KEYS 8
#define MAX_SHORT_DIGIT_BITS 11
#define LONG_DIGIT_BITS 16

/* Selecting an element takes about as long as moving this many bytes. */
#define ELEMENT_COST 32

typedef struct {
  int64_t k;
  SpDimensions reduced;
} Attributes;

static const SpAttribute described[] = {
    {"dimensions", SP_DIMENSIONS_ATTRIBUTE, offsetof(Attributes, reduced)}, {0}};

/* A worker's scratch memory holds a buffer, a table of counts, and for a short line its keys. */
typedef struct {
  const SpKeyLoops *loops;
  SpKeyCode code;
  SpAccess access;
  SpLoop to_result;
  SpParallelLoop loop; /* over short lines, or the blocks of a long one */
  int64_t buffer_bytes, table_bytes;
  SpIterator line, others;
} KthPlan;

static int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

/* Returns the digit that holds `*rank`, which becomes the rank within that digit. */
static uint64_t find_digit(const int64_t *counts, int64_t *rank) {
  uint64_t digit = 0;
  while (*rank >= counts[digit]) *rank -= counts[digit++];
  return digit;
}

static int64_t select_among_few(const int64_t *keys, int64_t count, int64_t rank) {
  int64_t found = INT64_MIN;
  for (int64_t i = 0; i < count; i++) {
    int64_t smaller = 0;
    for (int64_t j = 0; j < count; j++) smaller += keys[j] < keys[i];
    found = sp_max(found, smaller <= rank ? keys[i] : INT64_MIN);
  }
  return found;
}

/* Each round takes at least 4 bits off the range of the keys that are left. */
static int64_t select_in_place(int64_t *keys, int64_t count, int64_t rank, int64_t *counts) {
  while (count > FEW_KEYS) {
    int64_t min = INT64_MAX, max = INT64_MIN, kept = 0;
    for (int64_t i = 0; i < count; i++) {
      min = sp_min(min, keys[i]);
      max = sp_max(max, keys[i]);
    }
    if (min == max) return min;
    uint64_t origin = (uint64_t)min, range = (uint64_t)max - origin;
    int64_t shift = sp_max(bit_length(range) - sp_min(bit_length((uint64_t)count), MAX_SHORT_DIGIT_BITS), 0);
    memset(counts, 0, ((range >> shift) + 1) * sizeof *counts);
    for (int64_t i = 0; i < count; i++) counts[((uint64_t)keys[i] - origin) >> shift]++;
    uint64_t digit = find_digit(counts, &rank);
    for (int64_t i = 0; i < count; i++) {
      int64_t key = keys[i];
      keys[kept] = key;
      kept += ((uint64_t)key - origin) >> shift == digit;
    }
    count = kept;
  }
  return select_among_few(keys, count, rank);
}

static const char *line_at(const SpCall *call, int64_t index) {
  const KthPlan *p = call->plan;
  return sp_data(call->inputs[0]) + sp_iterator_offset_of(&p->others, index, 0) * p->access.stored_size;
}

static void store(const SpCall *call, int64_t index, int64_t key) {
  const KthPlan *p = call->plan;
  const SpTensor *result = call->results[0];
  SpCell value;
  p->loops->from_key(&p->code, key, &value);
  p->to_result(sp_data(result) + index * sp_dtype_size(result->dtype), &value, NULL, NULL, 1);
}

static void search_short_lines(void *context, int64_t index, int64_t end, void *scratch) {
  const SpCall *call = context;
  const KthPlan *p = call->plan;
  int64_t count = p->line.count, rank = ((const Attributes *)call->attributes)->k - 1;
  char *table = (char *)scratch + p->buffer_bytes;
  int64_t *keys = (int64_t *)(table + p->table_bytes);
  for (; index < end; index++) {
    for (int64_t first = 0; first < count; first += SP_BLOCK) {
      int64_t length = sp_min(count - first, SP_BLOCK);
      const void *values = sp_read(&p->access, &p->line, line_at(call, index), first, length, scratch);
      p->loops->to_keys(&p->code, values, length, keys + first);
    }
    store(call, index, select_in_place(keys, count, rank, (int64_t *)table));
  }
}

/* One pass over a long line. */
typedef struct {
  const KthPlan *plan;
  const char *line;
  SpDigits digits;
} DigitPass;

static void count_digits(void *context, int64_t first, int64_t end, void *scratch) {
  const DigitPass *pass = context;
  const KthPlan *p = pass->plan;
  for (; first < end; first += SP_BLOCK) {
    int64_t length = sp_min(end - first, SP_BLOCK);
    p->loops->count_digits(&p->code, sp_read(&p->access, &p->line, pass->line, first, length, scratch),
                           length, pass->digits, (int64_t *)((char *)scratch + p->buffer_bytes));
  }
}

static int64_t *table_of(const SpCall *call, int worker) {
  const KthPlan *p = call->plan;
  return (int64_t *)(call->scratch + worker * p->loop.scratch_bytes + p->buffer_bytes);
}

/* What the passes so far have found. It follows the workers' scratch memory. */
typedef struct {
  int64_t min_key, rank;
} Search;

static bool search_long_line(SpRuntime *rt, const SpCall *call, int64_t index) {
  const KthPlan *p = call->plan;
  int bits = 8 * p->access.working_size;
  int64_t *counts = table_of(call, 0);
  Search *search = (Search *)(call->scratch + p->loop.workers * p->loop.scratch_bytes);
  if (!sp_ran_before(rt))
    *search = (Search){INT64_MIN >> (64 - bits), ((const Attributes *)call->attributes)->k - 1};
  for (int shift = 0; bits > 0; bits = shift) {
    shift = (int)sp_max(bits - LONG_DIGIT_BITS, 0);
    DigitPass pass = {p,
                      line_at(call, index),
                      {.min = search->min_key, .range = UINT64_MAX >> (64 - bits), .shift = shift}};
    for (int worker = 0; worker < p->loop.workers && !sp_ran_before(rt); worker++)
      memset(table_of(call, worker), 0, (size_t)p->table_bytes);
    if (!sp_parallel_for(rt, &p->loop, call->scratch, count_digits, &pass)) return false;
    if (sp_ran_before(rt)) continue;
    SP_KERNELS(rt->isa, sp_fold_kernels)
        ->of[SP_I64]
        .rows(&(SpFoldTask){.fold = SP_FOLD_SUM,
                            .values = (const char *)counts + p->loop.scratch_bytes * (p->loop.workers > 1),
                            .rows = p->loop.workers - 1,
                            .length = p->table_bytes / (int64_t)sizeof *counts,
                            .pitch = p->loop.scratch_bytes,
                            .totals = counts,
                            .resumes = true});
    search->min_key = (int64_t)((uint64_t)search->min_key + (find_digit(counts, &search->rank) << shift));
  }
  if (!sp_ran_before(rt)) store(call, index, search->min_key);
  return true;
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  const Attributes *a = call->attributes;
  const SpTensor *tensor = call->inputs[0];
  bool whole = a->reduced == SP_ALL_DIMENSIONS;
  int64_t count = whole ? tensor->count : tensor->shape[__builtin_ctzll(a->reduced)];
  sp_reduced_type(results, whole ? sp_item_type(tensor->dtype) : tensor->dtype, tensor, a->reduced);
  if (!sp_check_computes(rt, tensor->dtype) || !sp_check_repeats(rt, tensor)) return false;
  if (count == 0) return sp_fail(rt, "expected at least one value, got shape %s", sp_shape_of(tensor).text);
  return (a->k >= 1 && a->k <= count) ||
         sp_fail(rt, "expected k from 1 to %" PRId64 ", got %" PRId64, count, a->k);
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const SpTensor *tensor = call->inputs[0];
  SpDimensions reduced = ((const Attributes *)call->attributes)->reduced;
  SpDtype working = sp_comparing_type(tensor->dtype);
  KthPlan *p = sp_new_plan(rt, call, sizeof *p);
  if (!p) return false;
  p->loops = sp_key_loops(rt->isa, working);
  p->code = sp_key_code(working);
  p->access = sp_reading(rt->isa, tensor->dtype, working);
  p->to_result = sp_convert_loop(rt->isa, working, call->results[0]->dtype);
  sp_iterate_tensor(&p->line, tensor, reduced);
  sp_iterator_sort(&p->line, 0);
  sp_iterate_tensor(&p->others, tensor, ~reduced);
  int64_t count = p->line.count, word = sizeof(int64_t);
  p->buffer_bytes = sp_buffer_bytes(&p->access, sp_min(count, SP_BLOCK));
  if (count <= SP_MAX_COPIED_KEYS) {
    p->table_bytes = sp_min(2 * count, 1 << MAX_SHORT_DIGIT_BITS) * word;
    p->loop = (SpParallelLoop){
        .count = p->others.count, .cost = tensor->count * ELEMENT_COST, .scratch_bytes = count * word};
  } else {
    p->table_bytes = word << sp_min(8 * (int64_t)p->access.working_size, LONG_DIGIT_BITS);
    /* The cost is understated, since a worker must earn its table. */
    p->loop = (SpParallelLoop){.count = count, .cost = count * 2, .grain = SP_BLOCK};
  }
  p->loop.scratch_bytes += p->buffer_bytes + p->table_bytes;
  call->scratch_bytes = sp_plan_loop(rt, &p->loop) + (int64_t)sizeof(Search);
  return true;
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const KthPlan *p = call->plan;
  if (p->line.count <= SP_MAX_COPIED_KEYS)
    return sp_parallel_for(rt, &p->loop, call->scratch, search_short_lines, (void *)call);
  for (int64_t index = 0; index < p->others.count; index++)
    if (!search_long_line(rt, call, index)) return false;
  return true;
}

static const SpOperator kth_value = {.name = "kthValue",
                                     .attribute_bytes = sizeof(Attributes),
                                     .described = described,
                                     .result_count = 1,
                                     .infer = infer,
                                     .plan = plan,
                                     .run = run};

SpTensor *sp_kth_whole(SpRuntime *rt, SpTensor *tensor, int64_t k) {
  return sp_apply(rt, &kth_value, &(Attributes){k, SP_ALL_DIMENSIONS}, &tensor, 1);
}

SpTensor *sp_kth_along(SpRuntime *rt, SpTensor *tensor, int64_t k, int d) {
  return sp_apply(rt, &kth_value, &(Attributes){k, (SpDimensions)1 << d}, &tensor, 1);
}
