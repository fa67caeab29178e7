/* Radix selection: count the keys by their leading digit, keep to the digit that holds the wanted rank, and
 * go on to the next. A short line's keys are copied and thinned out; a long one is read again for each digit.
 */
#include "ops/order/kth.h"

#include "ops/reduce/crew.h"
#include "ops/reduce/partial.h"

#include <inttypes.h>

#define LONGEST_COPIED ((int64_t)1 << 17)
#define FEW_KEYS 8
#define MAX_SHORT_DIGIT_BITS 11
#define LONG_DIGIT_BITS 16
#define LONG_DIGITS ((int64_t)1 << LONG_DIGIT_BITS)

/* Selecting an element takes about as long as moving this many bytes. */
#define ELEMENT_COST 32

typedef struct {
  SpReader reader;
  SpDtype working;
  SpLoop narrow; /* from a cell to the result's type */
  SpRoute line, others;
  int64_t rank; /* from 0 */
  const char *data;
  char *results;
  int result_size;

  /* While a long line is being searched. */
  int64_t current;
  SpDigits digits;
} Job;

static int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

/* Returns the digit that holds `*rank`, which becomes the rank within that digit. */
static uint64_t find_digit(const int64_t *counts, int64_t *rank) {
  uint64_t digit = 0;
  while (*rank >= counts[digit]) *rank -= counts[digit++];
  return digit;
}

static int64_t select_among_few(const SpCell *keys, int64_t count, int64_t rank) {
  int64_t found = INT64_MIN;
  for (int64_t i = 0; i < count; i++) {
    int64_t smaller = 0;
    for (int64_t j = 0; j < count; j++) smaller += keys[j].integer < keys[i].integer;
    found = sp_max(found, smaller <= rank ? keys[i].integer : INT64_MIN);
  }
  return found;
}

/* Each round takes at least 4 bits off the range of the keys that are left. */
static int64_t select_in_place(SpCell *keys, int64_t count, int64_t rank, int64_t *counts) {
  while (count > FEW_KEYS) {
    int64_t least = INT64_MAX, most = INT64_MIN, kept = 0;
    for (int64_t i = 0; i < count; i++) {
      least = sp_min(least, keys[i].integer);
      most = sp_max(most, keys[i].integer);
    }
    if (least == most) return least;
    uint64_t origin = (uint64_t)least, range = (uint64_t)most - origin;
    int64_t shift = sp_max(bit_length(range) - sp_min(bit_length((uint64_t)count), MAX_SHORT_DIGIT_BITS), 0);
    memset(counts, 0, ((range >> shift) + 1) * sizeof *counts);
    for (int64_t i = 0; i < count; i++) counts[((uint64_t)keys[i].integer - origin) >> shift]++;
    uint64_t digit = find_digit(counts, &rank);
    for (int64_t i = 0; i < count; i++) {
      SpCell key = keys[i];
      keys[kept] = key;
      kept += ((uint64_t)key.integer - origin) >> shift == digit;
    }
    count = kept;
  }
  return select_among_few(keys, count, rank);
}

static void store(const Job *job, int64_t index, int64_t key) {
  SpCell cell = {.integer = key};
  job->reader.loops->from_keys(SP_FOLD_GREATEST, &cell, 1);
  job->narrow(job->results + index * job->result_size, &cell, NULL, NULL, 1);
}

static void search_short_line(void *context, int64_t index, SpCell *scratch) {
  const Job *job = context;
  int64_t count = job->line.count;
  const char *base = job->data + sp_route_offset(&job->others, index);
  SpCell *keys = scratch, *buffer = keys + count, *counts = buffer + sp_buffer_cells(count);
  for (int64_t first = 0; first < count; first += SP_BLOCK) {
    int64_t length = sp_min(count - first, SP_BLOCK);
    job->reader.loops->to_keys(sp_read_route(&job->reader, &job->line, base, first, length, buffer), length,
                               keys + first);
  }
  store(job, index, select_in_place(keys, count, job->rank, (int64_t *)counts));
}

static void tally_block(void *context, int64_t block, SpCell *scratch) {
  const Job *job = context;
  int64_t first = block * SP_BLOCK, length = sp_min(job->line.count - first, SP_BLOCK);
  const char *base = job->data + sp_route_offset(&job->others, job->current);
  const void *values = sp_read_route(&job->reader, &job->line, base, first, length, scratch + LONG_DIGITS);
  job->reader.loops->tally(values, length, job->digits, (int64_t *)scratch);
}

/* A task, so that it runs in the IEEE mode. */
static void store_found(void *context, int64_t unused) {
  (void)unused;
  const Job *job = context;
  store(job, job->current, job->digits.least);
}

static void search_long_line(SpRuntime *rt, Job *job, const SpCrew *crew) {
  int bits = 8 * sp_dtype_size(job->working);
  int64_t rank = job->rank, *counts = (int64_t *)crew->scratch;
  job->digits.least = INT64_MIN >> (64 - bits);
  for (; bits > 0; bits = job->digits.shift) {
    job->digits.range = UINT64_MAX >> (64 - bits);
    job->digits.shift = (int)sp_max(bits - LONG_DIGIT_BITS, 0);
    for (int64_t w = 0; w < crew->workers; w++)
      memset(counts + w * crew->cells, 0, LONG_DIGITS * sizeof *counts);
    sp_employ(rt, crew, tally_block, job);
    for (int64_t w = 1; w < crew->workers; w++)
      SP_KERNELS(rt->isa, sp_fold_kernels)
          ->of[SP_I64]
          ->combine(SP_FOLD_SUM, crew->scratch, crew->scratch + w * crew->cells, LONG_DIGITS);
    job->digits.least =
        (int64_t)((uint64_t)job->digits.least + (find_digit(counts, &rank) << job->digits.shift));
  }
  sp_parallel(rt, 1, 0, store_found, job);
}

static bool search(SpRuntime *rt, Job *job, const SpTensor *tensor, SpDtype result_type) {
  job->working = sp_working_type(tensor->dtype);
  job->reader = sp_reader(rt->isa, tensor->dtype, job->working);
  job->narrow = sp_convert_loop(rt->isa, sp_is_float(job->working) ? SP_F64 : SP_I64, result_type);
  job->data = sp_data(tensor);
  job->result_size = sp_dtype_size(result_type);
  int64_t count = job->line.count;
  if (count <= LONGEST_COPIED) {
    SpCrew crew = {.units = job->others.count,
                   .cost = tensor->count * ELEMENT_COST,
                   .cells = count + sp_buffer_cells(count) + sp_min(2 * count, 1 << MAX_SHORT_DIGIT_BITS)};
    return sp_share_work(rt, crew, search_short_line, job);
  }
  /* A worker must earn its table of counts. */
  SpCrew crew = {.units = sp_ceil_div(count, SP_BLOCK),
                 .cost = count * 2,
                 .cells = LONG_DIGITS + sp_buffer_cells(count)};
  if (!sp_hire(rt, &crew)) return false;
  for (job->current = 0; job->current < job->others.count; job->current++) search_long_line(rt, job, &crew);
  sp_free(rt, crew.scratch);
  return true;
}

static bool check_rank(SpRuntime *rt, const SpTensor *tensor, int64_t k, int64_t count) {
  if (!sp_check_computes(rt, tensor->dtype) || !sp_check_repeats(rt, tensor)) return false;
  if (count == 0) return sp_fail(rt, "expected at least one value, got shape %s", sp_shape_of(tensor).text);
  return (k >= 1 && k <= count) || sp_fail(rt, "expected k from 1 to %" PRId64 ", got %" PRId64, count, k);
}

bool sp_kth_whole(SpRuntime *rt, const SpTensor *tensor, int64_t k, SpScalar *result) {
  if (!check_rank(rt, tensor, k, tensor->count)) return false;
  SpDtype dtype = sp_is_float(tensor->dtype) ? SP_F64 : tensor->dtype;
  SpCell cell;
  Job job = {.rank = k - 1, .results = (char *)&cell};
  sp_route_tensor(&job.line, tensor);
  sp_route_sort(&job.line);
  sp_route_start(&job.others);
  if (!search(rt, &job, tensor, dtype)) return false;
  *result = sp_load_element(dtype, &cell);
  return true;
}

SpTensor *sp_kth_along(SpRuntime *rt, const SpTensor *tensor, int64_t k, int d) {
  if (!check_rank(rt, tensor, k, tensor->shape[d])) return NULL;
  Job job = {.rank = k - 1};
  SpShape shape = {0};
  sp_route_start(&job.line);
  sp_route_start(&job.others);
  for (int e = 0; e < tensor->rank; e++) {
    sp_route_add(e == d ? &job.line : &job.others, tensor->shape[e],
                 tensor->strides[e] * sp_dtype_size(tensor->dtype));
    if (e != d) shape.sizes[shape.rank++] = tensor->shape[e];
  }
  SpTensor *out = sp_tensor_new_on(rt, tensor->storage->device, tensor->dtype, shape.rank, shape.sizes);
  if (!out || out->count == 0) return out;
  job.results = sp_data(out);
  if (search(rt, &job, tensor, out->dtype)) return out;
  sp_tensor_release(rt, out);
  return NULL;
}
