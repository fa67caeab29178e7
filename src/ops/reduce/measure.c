/* The tensors are laid end to end and cut into spans, so a span may hold part of one, or hundreds. */
#include "ops/reduce/measure.h"

#include "base/runtime.h"
#include "ops/operator.h"
#include "ops/reduce/partial.h"

typedef enum { NORM, FLOAT_DOT, INTEGER_DOT, ALL_CLOSE, COMPARE } Measure;

/* The inputs are each pair's first tensor, and then, but for a norm, each pair's second. */
typedef struct {
  Measure measure;
  bool floats_only; /* pairs whose first tensor is not floating are passed over */
  SpTolerance tolerance;
  int64_t pairs, elements;
} Attributes;

static const SpAttribute described[] = {{"floatsOnly", SP_FLAG_ATTRIBUTE, offsetof(Attributes, floats_only)},
                                        {0}};

typedef struct {
  SpCell value, extra; /* a partial norm, a sum, or an SpDifference's largest and count */
} Total;

typedef struct {
  SpIsa isa;
  SpReducer wide_norm; /* of f64 values, whose squares may need scaling */
  SpParallelLoop spans;
  int64_t span_length;
  int64_t buffer_bytes, totals_bytes; /* for one operand of a worker, and for every span's Total */
  struct {
    int64_t pair, first;
  } starts[]; /* of each span */
} MeasurePlan;

static int64_t counted_elements(const Attributes *attributes, const SpTensor *first) {
  return attributes->floats_only && !sp_is_float(first->dtype) ? 0 : first->count;
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  (void)rt;
  Measure measure = ((const Attributes *)call->attributes)->measure;
  results->dtype = measure <= FLOAT_DOT ? SP_F64 : measure == ALL_CLOSE ? SP_BOOL : SP_I64;
  results->shape.rank = measure == COMPARE;
  results->shape.sizes[0] = sizeof(SpDifference) / sizeof(int64_t);
  return true;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const Attributes *a = call->attributes;
  int64_t count = sp_span_count(a->elements), operands = a->measure == NORM ? 1 : 2;
  MeasurePlan *p = sp_new_plan(rt, call, sizeof *p + (size_t)count * sizeof *p->starts);
  if (!p) return false;
  p->isa = rt->isa;
  sp_init_reducer(&p->wide_norm, rt->isa, SP_NORM, SP_F64);
  p->span_length = sp_span_length(a->elements);
  for (int64_t pair = 0, before = 0, next = 1; next < count; pair++) {
    int64_t end = before + counted_elements(a, call->inputs[pair]);
    for (; next * p->span_length < end; next++) {
      p->starts[next].pair = pair;
      p->starts[next].first = next * p->span_length - before;
    }
    before = end;
  }
  /* Room to gather and to convert, for any type. */
  p->buffer_bytes = 2 * sp_padded(sp_min(a->elements, SP_BLOCK) * (int64_t)sizeof(SpCell));
  p->totals_bytes = sp_padded(count * (int64_t)sizeof(Total));
  p->spans = (SpParallelLoop){.count = count,
                              .cost = operands * a->elements * (int64_t)sizeof(float),
                              .scratch_bytes = operands * p->buffer_bytes};
  call->scratch_bytes = p->totals_bytes + sp_plan_loop(rt, &p->spans);
  return true;
}

static inline void add_total(const SpCall *call, Total *total, Total next) {
  switch (((const Attributes *)call->attributes)->measure) {
  case NORM:
    sp_merge_partials(&((const MeasurePlan *)call->plan)->wide_norm,
                      (SpPartials){&total->value, &total->extra}, (SpPartials){&next.value, &next.extra}, 1,
                      0, 0);
    break;
  case FLOAT_DOT: total->value.real += next.value.real; break;
  case INTEGER_DOT:
    total->value.integer = (int64_t)((uint64_t)total->value.integer + (uint64_t)next.value.integer);
    break;
  default:
    /* Distances are not negative, so their bits sort as they do, with NaN last. */
    total->value.integer = sp_max(total->value.integer, next.value.integer);
    total->extra.integer += next.extra.integer;
  }
}

/* A type that this measure has loops for, and that holds the values of both, as far as any does. */
static SpDtype working_type(SpIsa isa, Measure measure, SpDtype a, SpDtype b) {
  if (a >= SP_COMPUTING_DTYPES || b >= SP_COMPUTING_DTYPES || sp_is_float(a) != sp_is_float(b)) return SP_F64;
  return measure >= ALL_CLOSE ? sp_widened_type(sp_promote(a, b)) : sp_arithmetic_type(isa, sp_promote(a, b));
}

/* One side of the pair in hand. */
typedef struct {
  SpDtype dtype;
  SpAccess access;
  const SpTensor *tensor;
  char *buffer;
  SpIterator order; /* unless the tensor is contiguous */
} Operand;

typedef struct {
  SpDtype working;
  Total total;
  double narrow_squares; /* of types below f64, which need no scaling */
  Operand a, b;
} SpanState;

/* Neighbouring entries mostly share their types, so what was chosen for those is kept. */
static inline void take_pair(const SpCall *call, SpanState *s, int64_t pair) {
  const Attributes *attributes = call->attributes;
  const SpTensor *a = s->a.tensor = call->inputs[pair];
  const SpTensor *b = s->b.tensor = attributes->measure == NORM ? a : call->inputs[attributes->pairs + pair];
  if (a->dtype != s->a.dtype || b->dtype != s->b.dtype) {
    SpIsa isa = ((const MeasurePlan *)call->plan)->isa;
    s->working = working_type(isa, attributes->measure, s->a.dtype = a->dtype, s->b.dtype = b->dtype);
    s->a.access = sp_reading(isa, a->dtype, s->working);
    s->b.access = sp_reading(isa, b->dtype, s->working);
  }
  if (!a->contiguous) sp_iterate_tensor(&s->a.order, a, SP_ALL_DIMENSIONS);
  if (!b->contiguous) sp_iterate_tensor(&s->b.order, b, SP_ALL_DIMENSIONS);
}

static inline const char *read_block(const Operand *operand, int64_t first, int64_t count) {
  const SpAccess *access = &operand->access;
  const char *data = sp_data(operand->tensor);
  if (!operand->tensor->contiguous)
    return sp_read(access, &operand->order, data, first, count, operand->buffer);
  data += first * access->stored_size;
  SpPatch run = {.rows = 1, .length = count, .stride = 1};
  return access->convert ? sp_read_patch(access, data, run, operand->buffer) : data;
}

static inline void measure_block(const SpCall *call, SpanState *s, int64_t first, int64_t count) {
  const Attributes *attributes = call->attributes;
  const MeasurePlan *p = call->plan;
  const SpFoldKernels *kernels = SP_KERNELS(p->isa, sp_fold_kernels);
  const char *x = read_block(&s->a, first, count);
  const char *y = attributes->measure == NORM ? NULL : read_block(&s->b, first, count);
  Total next = {0};
  if (attributes->measure >= ALL_CLOSE) {
    SpDifference difference = kernels->compare[s->working](x, y, count, attributes->tolerance);
    next = (Total){{.real = difference.largest}, {.integer = difference.count}};
  } else if (attributes->measure == NORM && s->working == SP_F64) {
    sp_reduce_blocks(&p->wide_norm, (SpBlocks){.values = x, .count = 1, .length = count},
                     (SpPartials){&next.value, &next.extra});
  } else {
    kernels->of[s->working].lines(
        &(SpFoldTask){.fold = attributes->measure == NORM ? SP_FOLD_SQUARES : SP_FOLD_DOT,
                      .values = x,
                      .partner = y,
                      .rows = 1,
                      .length = count,
                      .totals = &next.value});
  }
  if (attributes->measure == NORM && s->working != SP_F64)
    s->narrow_squares += next.value.real;
  else
    add_total(call, &s->total, next);
}

static Total measure_span(const SpCall *call, int64_t span, char *scratch) {
  const Attributes *attributes = call->attributes;
  const MeasurePlan *p = call->plan;
  SpanState s;
  s.total = (Total){0};
  s.narrow_squares = 0;
  s.working = s.a.dtype = s.b.dtype = SP_ANY_DTYPE;
  s.a.buffer = scratch;
  s.b.buffer = scratch + p->buffer_bytes;
  int64_t left = sp_min(p->span_length, attributes->elements - span * p->span_length);
  for (int64_t pair = p->starts[span].pair, first = p->starts[span].first; left > 0; pair++, first = 0) {
    int64_t end = sp_min(counted_elements(attributes, call->inputs[pair]), first + left);
    if (end == first) continue;
    left -= end - first;
    take_pair(call, &s, pair);
    for (; first < end; first += SP_BLOCK) measure_block(call, &s, first, sp_min(end - first, SP_BLOCK));
  }
  if (attributes->measure == NORM) add_total(call, &s.total, (Total){.value.real = s.narrow_squares});
  return s.total;
}

static void measure_spans(void *context, int64_t span, int64_t end, void *scratch) {
  const SpCall *call = context;
  for (; span < end; span++) ((Total *)call->scratch)[span] = measure_span(call, span, scratch);
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const MeasurePlan *p = call->plan;
  Measure measure = ((const Attributes *)call->attributes)->measure;
  if (!sp_parallel_for(rt, &p->spans, call->scratch + p->totals_bytes, measure_spans, (void *)call))
    return false;
  Total *totals = (Total *)call->scratch;
  for (int64_t span = 1; span < p->spans.count; span++) add_total(call, totals, totals[span]);
  if (measure == NORM) sp_finish_partials(&p->wide_norm, (SpPartials){&totals->value, &totals->extra}, 1, 0);
  char *result = sp_data(call->results[0]);
  if (measure == COMPARE)
    *(SpDifference *)result = (SpDifference){totals->extra.integer, totals->value.real};
  else if (measure == ALL_CLOSE)
    *result = (char)(totals->extra.integer == 0);
  else
    memcpy(result, &totals->value, sizeof totals->value);
  return true;
}

/* This is apart from `infer` so that it can name the pair. It counts the elements, too. */
static bool check_pairs(SpRuntime *rt, Attributes *attributes, SpPairs *pairs) {
  bool (*check_type)(SpRuntime *, SpDtype) =
      attributes->measure == COMPARE ? sp_check_converts : sp_check_computes;
  for (int64_t i = 0; i < pairs->count; i++) {
    const SpTensor *a = pairs->a[i], *b = pairs->b ? pairs->b[i] : a;
    if (attributes->floats_only && !sp_is_float(a->dtype)) continue;
    pairs->culprit = i;
    bool compute = a->dtype < SP_COMPUTING_DTYPES && b->dtype < SP_COMPUTING_DTYPES;
    if (!compute && (!check_type(rt, a->dtype) || !check_type(rt, b->dtype))) return false;
    if (!sp_check_repeats(rt, a)) return false;
    attributes->elements += a->count;
    if (attributes->elements > SP_MAX_ELEMENTS)
      return sp_fail(rt, "too many elements in all: the limit is 2^48");
  }
  pairs->culprit = -1;
  return true;
}

#define MEASURE(its_name)                                                                                    \
  {                                                                                                          \
    .name = (its_name), .attribute_bytes = sizeof(Attributes), .described = described, .result_count = 1,    \
    .infer = infer, .plan = plan, .run = run                                                                 \
  }

static SpTensor *apply(SpRuntime *rt, Attributes attributes, SpPairs *pairs) {
  static const SpOperator norm = MEASURE("totalNorm"), dot = MEASURE("dot"), compare = MEASURE("compare");
  int64_t count = attributes.pairs = pairs->count;
  if (!check_pairs(rt, &attributes, pairs)) return NULL;
  if (attributes.measure == NORM) return sp_apply(rt, &norm, &attributes, pairs->a, count);
  SpTensor **inputs = sp_alloc(rt, 2 * count, sizeof(SpTensor *));
  if (!inputs) return NULL;
  for (int64_t i = 0; i < count; i++) inputs[i] = pairs->a[i], inputs[count + i] = pairs->b[i];
  SpTensor *result =
      sp_apply(rt, attributes.measure >= ALL_CLOSE ? &compare : &dot, &attributes, inputs, 2 * count);
  sp_free(rt, inputs);
  return result;
}

SpTensor *sp_total_norm(SpRuntime *rt, SpPairs *pairs) {
  return apply(rt, (Attributes){.measure = NORM, .floats_only = true}, pairs);
}

SpTensor *sp_total_dot(SpRuntime *rt, SpPairs *pairs) {
  return apply(rt, (Attributes){.measure = FLOAT_DOT, .floats_only = true}, pairs);
}

SpTensor *sp_dot(SpRuntime *rt, SpTensor *a, SpTensor *b) {
  Measure measure = sp_is_float(a->dtype) || sp_is_float(b->dtype) ? FLOAT_DOT : INTEGER_DOT;
  return apply(rt, (Attributes){.measure = measure}, &(SpPairs){.a = &a, .b = &b, .count = 1});
}

SpTensor *sp_all_close(SpRuntime *rt, SpPairs *pairs, SpTolerance tolerance) {
  return apply(rt, (Attributes){.measure = ALL_CLOSE, .tolerance = tolerance}, pairs);
}

SpTensor *sp_compare(SpRuntime *rt, SpTensor *a, SpTensor *b, SpTolerance tolerance) {
  return apply(rt, (Attributes){.measure = COMPARE, .tolerance = tolerance},
               &(SpPairs){.a = &a, .b = &b, .count = 1});
}
