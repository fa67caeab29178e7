/* Each line gets one uniform f64, and the result is where the running sum of its softmax passes that. */
#include "base/runtime.h"
#include "kernel/fold.h"
#include "ops/random/random.h"
#include "ops/reduce/lines.h"
#include "ops/reduce/normalize.h"
#include "ops/reduce/reduce.h"

#include <inttypes.h>

/* An element takes about as long as moving this many bytes. */
#define ELEMENT_COST 48

enum { GENERATOR, LOGITS };

/* Scratch memory holds a cell for each line: its uniform value, and then its result. Then each worker has a
 * tile of probabilities, and a buffer for the logits. */
typedef struct {
  SpDtype working;
  SpNormalizer how;
  SpNormalizeLoops softmax;
  SpParallelLoop loop;
  int64_t cells_bytes, tile_bytes;
  SpLines logits;
} CategoricalPlan;

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  const SpTensor *logits = call->inputs[LOGITS];
  if (!sp_check_computes(rt, logits->dtype) || !sp_check_repeats(rt, logits)) return false;
  if (logits->rank == 0 || logits->shape[logits->rank - 1] == 0)
    return sp_fail(rt, "expected at least one logit along the last dimension, got shape %s",
                   sp_shape_of(logits).text);
  sp_reduced_type(results, SP_I64, logits, (SpDimensions)1 << (logits->rank - 1));
  return true;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const SpTensor *logits = call->inputs[LOGITS];
  if (logits->count == 0) return true;
  CategoricalPlan *p = sp_new_plan(rt, call, sizeof *p);
  if (!p) return false;
  p->working = sp_normalizing_type(logits->dtype);
  sp_input_lines(&p->logits, rt->isa, logits, logits->rank - 1, p->working);
  p->softmax = sp_normalizer(&p->how, rt->isa, p->working, SP_SOFTMAX, p->logits.length);
  int64_t tile = sp_lines_per_tile(&p->logits), elements = tile * p->logits.length;
  p->cells_bytes = sp_padded(p->logits.count * (int64_t)sizeof(double));
  p->tile_bytes = sp_padded(elements * sp_dtype_size(p->working));
  p->loop = (SpParallelLoop){.count = p->logits.count,
                             .cost = logits->count * ELEMENT_COST,
                             .grain = tile,
                             .scratch_bytes = p->tile_bytes + sp_lines_buffer_bytes(&p->logits, elements)};
  call->scratch_bytes = p->cells_bytes + sp_plan_loop(rt, &p->loop);
  return true;
}

SP_SPECIALISED double probability(SpDtype type, const void *line, int64_t i) {
  return type == SP_F64 ? ((const double *)line)[i] : ((const float *)line)[i];
}

/* The probabilities add up to 1 only roughly, so `fraction` is taken of their sum. It stays below that sum,
 * so a probability of 0 is never drawn. Returns 0 if they are NaN. */
SP_SPECIALISED int64_t pick(SpDtype type, const void *line, int64_t length, double fraction) {
  double total = 0, sum = 0;
  for (int64_t i = 0; i < length; i++) total += probability(type, line, i);
  int64_t passed = 0;
  for (int64_t i = 0; i < length; i++) passed += (sum += probability(type, line, i)) <= fraction * total;
  return total > 0 ? passed + 1 : 0;
}

static void pick_lines(void *context, int64_t first_line, int64_t end_line, void *scratch) {
  const SpCall *call = context;
  const CategoricalPlan *p = call->plan;
  SpCell *cells = (SpCell *)call->scratch;
  int64_t length = p->logits.length;
  for (int64_t first = first_line; first < end_line; first += p->loop.grain) {
    int64_t lines = sp_min(end_line - first, p->loop.grain);
    const void *logits = sp_read_lines(&p->logits, call->inputs[LOGITS], first * length, lines * length,
                                       (char *)scratch + p->tile_bytes);
    p->softmax.rows(&p->how, scratch, logits, lines);
    for (int64_t j = 0; j < lines; j++) {
      const char *line = (char *)scratch + j * length * sp_dtype_size(p->working);
      double fraction = cells[first + j].real;
      cells[first + j].integer =
          p->working == SP_F64 ? pick(SP_F64, line, length, fraction) : pick(SP_F32, line, length, fraction);
    }
  }
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const CategoricalPlan *p = call->plan;
  if (!p) return true;
  SpRng *rng = sp_rng_of(call->inputs[GENERATOR]);
  const SpCell *cells = (SpCell *)call->scratch;
  int64_t count = p->logits.count;
  SpSampler fractions = {.kind = SP_UNIFORM, .dtype = SP_F64, .scale = 1, .max = 1};
  if (!sp_ran_before(rt))
    SP_KERNELS(rt->isa, sp_random_kernels)->draw(&fractions, *rng, call->scratch, count);
  if (!sp_parallel_for(rt, &p->loop, call->scratch + p->cells_bytes, pick_lines, (void *)call)) return false;
  for (int64_t j = 0; j < count; j++)
    if (cells[j].integer == 0)
      return sp_fail(
          rt, "row %" PRId64 " of the logits has no probabilities: it holds NaN or inf, or only -inf", j + 1);
  memcpy(sp_data(call->results[0]), cells, (size_t)count * sizeof *cells);
  sp_rng_skip(rng, (uint64_t)sp_ceil_div(count, sp_values_in_block(SP_F64)));
  return true;
}

SpTensor *sp_draw_categorical(SpRuntime *rt, SpTensor *generator, SpTensor *logits) {
  static const SpOperator categorical = {.name = "categorical",
                                         .result_count = 1,
                                         .infer = infer,
                                         .plan = plan,
                                         .run = run,
                                         .can_fail = true,
                                         .updates_first_input = true};
  return sp_apply(rt, &categorical, NULL, (SpTensor *[]){[GENERATOR] = generator, [LOGITS] = logits}, 2);
}
