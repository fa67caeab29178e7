#include "ops/reduce/statistics.h"

#include "ops/reduce/crew.h"
#include "ops/reduce/partial.h"

#include <math.h>

/* Surveying an element takes about as long as moving this many bytes. */
#define ELEMENT_COST 16

typedef struct {
  SpReader reader;
  SpRoute route;
  const char *data;
  int64_t span_length, span_count;
  SpSurvey *spans; /* in which `mean` is a sum */
  SpSurvey *whole;
} Job;

static double extreme(const SpFoldLoops *loops, SpFold fold, const double *values, int64_t count) {
  SpCell cell = loops->line(fold, values, count, 0);
  loops->from_keys(fold, &cell, 1);
  return cell.real;
}

static void add_range(SpSurvey *survey, int64_t finite, double least, double sum, double most) {
  if (finite == 0) return;
  if (survey->finite == 0 || least < survey->least) survey->least = least;
  if (survey->finite == 0 || most > survey->most) survey->most = most;
  survey->finite += finite;
  survey->mean += sum;
}

static int64_t keep_finite(SpSurvey *survey, const double *values, int64_t count, double *kept) {
  int64_t finite = 0;
  for (int64_t i = 0; i < count; i++) {
    if (isfinite(values[i]))
      kept[finite++] = values[i];
    else if (isnan(values[i]))
      survey->nans++;
    else
      survey->infinities++;
  }
  return finite;
}

static void find_range(void *context, int64_t span, SpCell *scratch) {
  const Job *job = context;
  const SpFoldLoops *loops = job->reader.loops;
  int64_t end = sp_min((span + 1) * job->span_length, job->route.count);
  SpSurvey survey = {0};
  for (int64_t first = span * job->span_length; first < end; first += SP_BLOCK) {
    int64_t count = sp_min(end - first, SP_BLOCK);
    const double *values = sp_read_route(&job->reader, &job->route, job->data, first, count, scratch);
    double sum = loops->line(SP_FOLD_SUM, values, count, 0).real;
    if (!isfinite(sum)) {
      count = keep_finite(&survey, values, count, &scratch->real);
      values = &scratch->real;
      sum = loops->line(SP_FOLD_SUM, values, count, 0).real;
    }
    add_range(&survey, count, extreme(loops, SP_FOLD_MIN, values, count), sum,
              extreme(loops, SP_FOLD_GREATEST, values, count));
  }
  job->spans[span] = survey;
}

/* A task, so that it runs in the IEEE mode. */
static void merge_ranges(void *context, int64_t unused) {
  (void)unused;
  const Job *job = context;
  for (const SpSurvey *span = job->spans; span < job->spans + job->span_count; span++) {
    add_range(job->whole, span->finite, span->least, span->mean, span->most);
    job->whole->nans += span->nans;
    job->whole->infinities += span->infinities;
  }
  if (job->whole->finite > 0) job->whole->mean /= (double)job->whole->finite;
}

static void fill_bins(void *context, int64_t span, SpCell *scratch) {
  const Job *job = context;
  /* Halved, so that the range cannot overflow. Equal values get NaN for a place, and the last bin. */
  double origin = job->whole->least / 2, scale = SP_SURVEY_BINS / (job->whole->most / 2 - origin);
  int64_t end = sp_min((span + 1) * job->span_length, job->route.count);

  /* Neighbours mostly share a bin, and would wait for each other in a single table. */
  enum { TABLES = 4 };
  int64_t bins[TABLES][SP_SURVEY_BINS] = {0};
  for (int64_t first = span * job->span_length; first < end; first += SP_BLOCK) {
    int64_t count = sp_min(end - first, SP_BLOCK);
    const double *values = sp_read_route(&job->reader, &job->route, job->data, first, count, scratch);
    for (int64_t i = 0; i < count; i++) {
      if (!isfinite(values[i])) continue;
      double place = (values[i] / 2 - origin) * scale;
      bins[i % TABLES][place < SP_SURVEY_BINS ? (int)place : SP_SURVEY_BINS - 1]++;
    }
  }
  for (int table = 0; table < TABLES; table++)
    for (int bin = 0; bin < SP_SURVEY_BINS; bin++) job->spans[span].bins[bin] += bins[table][bin];
}

bool sp_survey(SpRuntime *rt, const SpTensor *tensor, SpSurvey *survey) {
  if (!sp_check_converts(rt, tensor->dtype) || !sp_check_repeats(rt, tensor)) return false;
  *survey = (SpSurvey){0};
  Job job = {.reader = sp_reader(rt->isa, tensor->dtype, SP_F64),
             .data = sp_data(tensor),
             .span_length = sp_span_length(tensor->count),
             .span_count = sp_span_count(tensor->count),
             .whole = survey};
  sp_route_tensor(&job.route, tensor);
  SpCrew crew = {
      .units = job.span_count, .cost = tensor->count * ELEMENT_COST, .cells = sp_buffer_cells(tensor->count)};
  job.spans = sp_alloc(rt, job.span_count, sizeof *job.spans);
  bool ready = job.spans && sp_hire(rt, &crew);
  if (ready) {
    sp_employ(rt, &crew, find_range, &job);
    sp_parallel(rt, 1, 0, merge_ranges, &job);
    sp_employ(rt, &crew, fill_bins, &job);
    for (int64_t span = 0; span < job.span_count; span++)
      for (int bin = 0; bin < SP_SURVEY_BINS; bin++) survey->bins[bin] += job.spans[span].bins[bin];
  }
  sp_free(rt, crew.scratch);
  sp_free(rt, job.spans);
  return ready;
}
