/* The tensors are laid end to end and cut into spans, so a span may hold part of one, or hundreds. */
#include "ops/reduce/measure.h"

#include "ops/reduce/crew.h"
#include "ops/reduce/partial.h"

typedef enum { NORM, FLOAT_DOT, INTEGER_DOT, COMPARE } Measure;

typedef struct {
  SpCell value, extra; /* a partial norm, a sum, or an SpDifference's largest and count */
} Total;

typedef struct {
  int64_t pair, first; /* where it starts */
  Total total;
} Span;

typedef struct {
  Measure measure;
  bool floats_only, any_converting;
  SpTolerance tolerance;
  SpIsa isa;
  const SpPairs *pairs;
  int64_t elements, span_length, span_count;
  Span *spans;
} Job;

static int64_t counted_elements(const Job *job, int64_t pair) {
  const SpTensor *a = job->pairs->a[pair];
  return job->floats_only && !sp_is_float(a->dtype) ? 0 : a->count;
}

static inline void add_total(const Job *job, const SpReducer *norm, Total *total, Total next) {
  switch (job->measure) {
  case NORM:
    sp_merge_partials(norm, (SpPartials){&total->value, &total->extra},
                      (SpPartials){&next.value, &next.extra}, 1, 0, 0);
    break;
  case FLOAT_DOT: total->value.real += next.value.real; break;
  case INTEGER_DOT:
    total->value.integer = (int64_t)((uint64_t)total->value.integer + (uint64_t)next.value.integer);
    break;
  case COMPARE:
    /* Distances are not negative, so their bits sort as they do, with NaN last. */
    total->value.integer = sp_max(total->value.integer, next.value.integer);
    total->extra.integer += next.extra.integer;
  }
}

/* One that holds the values of both, as far as any does. */
static inline SpDtype common_type(SpDtype a, SpDtype b) {
  if (a == SP_F32 && b == SP_F32) return SP_F32;
  if (a >= SP_COMPUTING_DTYPES || b >= SP_COMPUTING_DTYPES || sp_is_float(a) != sp_is_float(b)) return SP_F64;
  return sp_working_type(a == b ? a : sp_promote(a, b));
}

/* One side of the pair in hand. Neighbouring entries mostly share a type, so the reader is kept. */
typedef struct {
  SpDtype dtype, working;
  SpReader reader;
  const SpTensor *tensor;
  const char *data;
  SpRoute route; /* unless the tensor is contiguous */
} Operand;

static inline void take_operand(const Job *job, Operand *operand, const SpTensor *tensor, SpDtype working) {
  if (tensor->dtype != operand->dtype || working != operand->working)
    operand->reader = sp_reader(job->isa, operand->dtype = tensor->dtype, operand->working = working);
  operand->tensor = tensor;
  operand->data = sp_data(tensor);
  if (!tensor->contiguous) sp_route_tensor(&operand->route, tensor);
}

static inline const void *read_block(const Operand *operand, int64_t first, int64_t count, SpCell *buffer) {
  const SpReader *reader = &operand->reader;
  if (!operand->tensor->contiguous)
    return sp_read_route(reader, &operand->route, operand->data, first, count, buffer);
  const char *start = operand->data + (first << reader->size_shift);
  return reader->convert ? sp_read_run(reader, start, (int64_t)1 << reader->size_shift, count, buffer)
                         : start;
}

typedef struct {
  Operand a, b;
  SpReducer wide_norm;
  Total total;
  double narrow_squares; /* of types below f64, which need no scaling */
} Tally;

static inline void measure_block(const Job *job, Tally *tally, int64_t first, int64_t count,
                                 SpCell *scratch) {
  const SpFoldLoops *loops = tally->a.reader.loops;
  const void *x = read_block(&tally->a, first, count, scratch);
  Total next = {0};
  if (job->measure == NORM && tally->a.working != SP_F64) {
    tally->narrow_squares += loops->line(SP_FOLD_SQUARES, x, count, 0).real;
    return;
  }
  if (job->measure == NORM) {
    sp_reduce_block(&tally->wide_norm, x, first, count, (SpPartials){&next.value, &next.extra});
  } else {
    const void *y = read_block(&tally->b, first, count, scratch + sp_buffer_cells(count));
    if (job->measure == COMPARE) {
      SpDifference difference = loops->compare(x, y, count, &job->tolerance);
      next = (Total){{.real = difference.largest}, {.integer = difference.count}};
    } else {
      next.value = loops->dot(x, y, count);
    }
  }
  add_total(job, &tally->wide_norm, &tally->total, next);
}

static void measure_span(void *context, int64_t index, SpCell *scratch) {
  const Job *job = context;
  Span *span = &job->spans[index];
  Tally tally = {
      .a.dtype = SP_ANY_DTYPE, .b.dtype = SP_ANY_DTYPE, .wide_norm = sp_reducer(job->isa, SP_NORM, SP_F64)};
  int64_t left = sp_min(job->span_length, job->elements - index * job->span_length);
  for (int64_t pair = span->pair, first = span->first; left > 0; pair++, first = 0) {
    int64_t end = sp_min(counted_elements(job, pair), first + left);
    if (end == first) continue;
    left -= end - first;
    const SpTensor *a = job->pairs->a[pair], *b = job->pairs->b ? job->pairs->b[pair] : a;
    SpDtype working = common_type(a->dtype, b->dtype);
    take_operand(job, &tally.a, a, working);
    if (job->measure != NORM) take_operand(job, &tally.b, b, working);
    for (; first < end; first += SP_BLOCK)
      measure_block(job, &tally, first, sp_min(end - first, SP_BLOCK), scratch);
  }
  if (job->measure == NORM)
    add_total(job, &tally.wide_norm, &tally.total, (Total){.value.real = tally.narrow_squares});
  span->total = tally.total;
}

/* A task, so that it runs in the IEEE mode. The first span gets the result. */
static void merge_spans(void *context, int64_t unused) {
  (void)unused;
  const Job *job = context;
  SpReducer norm = sp_reducer(job->isa, SP_NORM, SP_F64);
  Total *total = &job->spans[0].total;
  for (int64_t i = 1; i < job->span_count; i++) add_total(job, &norm, total, job->spans[i].total);
  if (job->measure == NORM)
    sp_finish_partials(&norm, (SpPartials){&total->value, &total->extra}, 1, job->elements);
}

static bool check_type(SpRuntime *rt, const Job *job, SpDtype dtype) {
  return dtype < SP_COMPUTING_DTYPES ||
         (job->any_converting ? sp_check_converts : sp_check_computes)(rt, dtype);
}

static bool check_pairs(SpRuntime *rt, Job *job, SpPairs *pairs) {
  for (int64_t i = 0; i < pairs->count; i++) {
    const SpTensor *a = pairs->a[i];
    if (job->floats_only && !sp_is_float(a->dtype)) continue;
    pairs->culprit = i;
    if (!check_type(rt, job, a->dtype) || (pairs->b && !check_type(rt, job, pairs->b[i]->dtype)))
      return false;
    if (!sp_check_repeats(rt, a)) return false;
    job->elements += a->count;
    if (job->elements > SP_MAX_ELEMENTS) return sp_fail(rt, "too many elements in all: the limit is 2^48");
  }
  pairs->culprit = -1;
  return true;
}

static void cut_spans(Job *job) {
  job->spans[0] = (Span){0};
  for (int64_t pair = 0, before = 0, next = 1; next < job->span_count; pair++) {
    int64_t end = before + counted_elements(job, pair);
    for (; next * job->span_length < end; next++)
      job->spans[next] = (Span){.pair = pair, .first = next * job->span_length - before};
    before = end;
  }
}

static bool run(SpRuntime *rt, Job job, SpPairs *pairs, Total *result) {
  job.isa = rt->isa;
  job.pairs = pairs;
  if (!check_pairs(rt, &job, pairs)) return false;
  job.span_length = sp_span_length(job.elements);
  job.span_count = sp_span_count(job.elements);
  job.spans = sp_alloc(rt, job.span_count, sizeof *job.spans);
  if (!job.spans) return false;
  cut_spans(&job);
  int64_t operands = job.measure == NORM ? 1 : 2;
  SpCrew crew = {.units = job.span_count,
                 .cost = operands * job.elements * (int64_t)sizeof(float),
                 .cells = operands * sp_buffer_cells(job.elements)};
  bool done = sp_share_work(rt, crew, measure_span, &job);
  if (done) {
    sp_parallel(rt, 1, 0, merge_spans, &job);
    *result = job.spans[0].total;
  }
  sp_free(rt, job.spans);
  return done;
}

bool sp_total_norm(SpRuntime *rt, SpPairs *pairs, double *result) {
  Total total;
  if (!run(rt, (Job){.measure = NORM, .floats_only = true}, pairs, &total)) return false;
  *result = total.value.real;
  return true;
}

bool sp_total_dot(SpRuntime *rt, SpPairs *pairs, double *result) {
  Total total;
  if (!run(rt, (Job){.measure = FLOAT_DOT, .floats_only = true}, pairs, &total)) return false;
  *result = total.value.real;
  return true;
}

bool sp_dot(SpRuntime *rt, SpTensor *a, SpTensor *b, SpScalar *result) {
  bool floating = sp_is_float(a->dtype) || sp_is_float(b->dtype);
  SpPairs pair = {.a = &a, .b = &b, .count = 1};
  Total total;
  if (!run(rt, (Job){.measure = floating ? FLOAT_DOT : INTEGER_DOT}, &pair, &total)) return false;
  *result = floating ? sp_real(total.value.real) : sp_integer(total.value.integer);
  return true;
}

bool sp_compare(SpRuntime *rt, SpPairs *pairs, SpTolerance tolerance, bool any_converting,
                SpDifference *result) {
  Job job = {.measure = COMPARE, .any_converting = any_converting, .tolerance = tolerance};
  Total total;
  if (!run(rt, job, pairs, &total)) return false;
  *result = (SpDifference){.count = total.extra.integer, .largest = total.value.real};
  return true;
}
