#include "ops/reduce/statistics.h"

#include "base/runtime.h"
#include "ops/operator.h"
#include "ops/reduce/partial.h"

#include <inttypes.h>
#include <math.h>

/* A pass over an element takes about as long as moving this many bytes. */
#define ELEMENT_COST 16

/* Neighbouring values often share a bin, and would wait for each other in a single table of counts. So a
 * worker takes turns among several, if they are small. */
#define TABLES 4
#define MAX_BINS_FOR_TABLES 1024

typedef struct {
  int64_t bins; /* 0 for the statistics alone */
  double min, max;
} Attributes;

/* Scratch memory holds each span's statistics. Then each worker has a buffer, bin indices and its tables. */
typedef struct {
  const SpFoldKernels *kernels;
  SpAccess access;
  SpReducer sum, min, max;
  SpParallelLoop spans;
  int64_t span_length, tables;
  int64_t spans_bytes, buffer_bytes, tables_offset;
  SpIterator order;
} StatisticsPlan;

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  int64_t bins = ((const Attributes *)call->attributes)->bins;
  results[0] = (SpResultType){SP_I64, {1, {bins ? bins : (int64_t)(sizeof(SpStatistics) / sizeof(int64_t))}}};
  return sp_check_converts(rt, call->inputs[0]->dtype) && sp_check_repeats(rt, call->inputs[0]);
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const SpTensor *input = call->inputs[0];
  int64_t bins = ((const Attributes *)call->attributes)->bins, block = sp_min(input->count, SP_BLOCK);
  StatisticsPlan *p = sp_new_plan(rt, call, sizeof *p);
  if (!p) return false;
  p->kernels = SP_KERNELS(rt->isa, sp_fold_kernels);
  p->access = sp_reading(rt->isa, input->dtype, SP_F64);
  sp_init_reducer(&p->sum, rt->isa, SP_SUM, SP_F64);
  sp_init_reducer(&p->min, rt->isa, SP_MIN, SP_F64);
  sp_init_reducer(&p->max, rt->isa, SP_MAX, SP_F64);
  sp_iterate_tensor(&p->order, input, SP_ALL_DIMENSIONS);
  if (bins > 0) sp_iterator_sort(&p->order, 0); /* only the mean depends on the order */
  p->span_length = sp_span_length(input->count);
  p->tables = bins <= MAX_BINS_FOR_TABLES ? TABLES : 1;
  p->buffer_bytes = sp_buffer_bytes(&p->access, block);
  p->tables_offset = p->buffer_bytes + sp_padded(block * (int64_t)sizeof(int32_t));
  p->spans = (SpParallelLoop){
      .count = sp_span_count(input->count),
      .cost = input->count > bins ? input->count * ELEMENT_COST : 0, /* a worker must earn its tables */
      .scratch_bytes = p->tables_offset + sp_padded(p->tables * (bins + 1) * (int64_t)sizeof(int64_t))};
  p->spans_bytes = sp_padded(p->spans.count * (int64_t)sizeof(SpStatistics));
  call->scratch_bytes = p->spans_bytes + sp_plan_loop(rt, &p->spans);
  return true;
}

static double reduce_block(const SpReducer *reducer, const double *values, int64_t count) {
  double total = 0;
  sp_reduce_blocks(reducer, (SpBlocks){.values = (const char *)values, .count = 1, .length = count},
                   (SpPartials){&total, NULL});
  return total;
}

/* Until the end, `mean` holds a sum. */
static void merge(SpStatistics *into, SpStatistics next) {
  into->nans += next.nans;
  into->infinities += next.infinities;
  if (next.finite == 0) return;
  if (into->finite == 0 || next.min < into->min) into->min = next.min;
  if (into->finite == 0 || next.max > into->max) into->max = next.max;
  into->finite += next.finite;
  into->mean += next.mean;
}

/* `kept` has room for the values, and may be where they are or before that. */
static SpStatistics describe_block(const StatisticsPlan *p, const double *values, int64_t count,
                                   double *kept) {
  SpStatistics block = {.finite = count, .mean = reduce_block(&p->sum, values, count)};
  if (!isfinite(block.mean)) {
    block.finite = 0;
    for (int64_t i = 0; i < count; i++) {
      if (isfinite(values[i]))
        kept[block.finite++] = values[i];
      else if (isnan(values[i]))
        block.nans++;
      else
        block.infinities++;
    }
    values = kept;
    block.mean = reduce_block(&p->sum, values, block.finite);
  }
  block.min = reduce_block(&p->min, values, block.finite);
  block.max = reduce_block(&p->max, values, block.finite);
  return block;
}

static void describe_spans(void *context, int64_t span, int64_t end_span, void *scratch) {
  const SpCall *call = context;
  const StatisticsPlan *p = call->plan;
  for (; span < end_span; span++) {
    SpStatistics statistics = {0};
    int64_t end = sp_min((span + 1) * p->span_length, p->order.count);
    for (int64_t first = span * p->span_length; first < end; first += SP_BLOCK) {
      int64_t count = sp_min(end - first, SP_BLOCK);
      const double *values = sp_read(&p->access, &p->order, sp_data(call->inputs[0]), first, count, scratch);
      merge(&statistics, describe_block(p, values, count, scratch));
    }
    ((SpStatistics *)call->scratch)[span] = statistics;
  }
}

static bool describe(SpRuntime *rt, const SpCall *call, SpStatistics *whole) {
  const StatisticsPlan *p = call->plan;
  if (!sp_parallel_for(rt, &p->spans, call->scratch + p->spans_bytes, describe_spans, (void *)call))
    return false;
  *whole = (SpStatistics){0};
  for (int64_t span = 0; span < p->spans.count; span++) merge(whole, ((SpStatistics *)call->scratch)[span]);
  if (whole->finite > 0) whole->mean /= (double)whole->finite;
  return true;
}

static bool run_statistics(SpRuntime *rt, const SpCall *call) {
  return describe(rt, call, (SpStatistics *)sp_data(call->results[0]));
}

/* Histograms */

typedef struct {
  const SpCall *call;
  SpBins bins;
} Binning;

static SpBins choose_bins(const Attributes *a, SpStatistics found) {
  SpBins bins = {.min = isnan(a->min) ? found.min : a->min,
                 .max = isnan(a->max) ? found.max : a->max,
                 .count = (int32_t)a->bins};
  if (bins.min >= bins.max) {
    bins.origin = -1, bins.width = 2; /* with a scale of 0, so that every place is the middle */
  } else {
    bins.scale = isfinite((bins.max - bins.min) * bins.count) ? 1 : 0x1p-64;
    bins.origin = bins.min * bins.scale;
    bins.width = bins.max * bins.scale - bins.origin;
  }
  return bins;
}

static void count_spans(void *context, int64_t span, int64_t end_span, void *scratch) {
  const Binning *binning = context;
  const StatisticsPlan *p = binning->call->plan;
  int32_t *indices = (int32_t *)((char *)scratch + p->buffer_bytes);
  int64_t *counts = (int64_t *)((char *)scratch + p->tables_offset), tables = p->tables;
  int64_t end = sp_min(end_span * p->span_length, p->order.count);
  for (int64_t first = span * p->span_length; first < end; first += SP_BLOCK) {
    int64_t count = sp_min(end - first, SP_BLOCK);
    const double *values =
        sp_read(&p->access, &p->order, sp_data(binning->call->inputs[0]), first, count, scratch);
    p->kernels->find_bins(&binning->bins, values, count, indices);
    for (int64_t i = 0; i < count; i++) counts[indices[i] * tables + (i & (tables - 1))]++;
  }
}

static int64_t *tables_of(const SpCall *call, int worker) {
  const StatisticsPlan *p = call->plan;
  return (int64_t *)(call->scratch + p->spans_bytes + worker * p->spans.scratch_bytes + p->tables_offset);
}

static bool run_histogram(SpRuntime *rt, const SpCall *call) {
  const StatisticsPlan *p = call->plan;
  const Attributes *a = call->attributes;
  SpStatistics found = {0};
  if ((isnan(a->min) || isnan(a->max)) && !describe(rt, call, &found)) return false;
  Binning binning = {call, choose_bins(a, found)};
  for (int worker = 0; worker < p->spans.workers && !sp_ran_before(rt); worker++)
    memset(tables_of(call, worker), 0, (size_t)(p->spans.scratch_bytes - p->tables_offset));
  if (!sp_parallel_for(rt, &p->spans, call->scratch + p->spans_bytes, count_spans, &binning)) return false;
  int64_t *counts = (int64_t *)sp_data(call->results[0]);
  for (int64_t bin = 0; bin < binning.bins.count; bin++) {
    counts[bin] = 0;
    for (int worker = 0; worker < p->spans.workers; worker++)
      for (int64_t table = 0; table < p->tables; table++)
        counts[bin] += tables_of(call, worker)[bin * p->tables + table];
  }
  return true;
}

#define OPERATOR(its_name, its_run)                                                                          \
  {                                                                                                          \
    .name = (its_name), .attribute_bytes = sizeof(Attributes), .result_count = 1, .infer = infer,            \
    .plan = plan, .run = (its_run)                                                                           \
  }

SpTensor *sp_statistics(SpRuntime *rt, SpTensor *tensor) {
  static const SpOperator statistics = OPERATOR("statistics", run_statistics);
  return sp_apply(rt, &statistics, &(Attributes){0}, &tensor, 1);
}

/* The bound as the type would hold it, unless that overflows. Otherwise the values that were clamped to 0.1
 * would lie just past a bound of 0.1, and go uncounted. */
static double round_bound(SpRuntime *rt, SpDtype dtype, double bound) {
  double element = 0;
  if (!sp_is_float(dtype) || !sp_store_element(rt, dtype, &element, sp_real(bound))) return bound;
  double rounded = sp_load_element(dtype, &element).real;
  return isfinite(rounded) ? rounded : bound;
}

SpTensor *sp_histogram(SpRuntime *rt, SpTensor *tensor, int64_t bins, double min, double max) {
  static const SpOperator histogram = OPERATOR("histogram", run_histogram);
  if (bins < 1 || bins > SP_MAX_BINS)
    sp_report(rt, "expected from 1 to %d bins, got %" PRId64, SP_MAX_BINS, bins);
  else if (isgreater(min, max))
    sp_report(rt, "expected min to be at most max, got %s and %s", sp_number_text(min, 14).text,
              sp_number_text(max, 14).text);
  else {
    Attributes attributes = {bins, round_bound(rt, tensor->dtype, min), round_bound(rt, tensor->dtype, max)};
    return sp_apply(rt, &histogram, &attributes, &tensor, 1);
  }
  return NULL;
}
