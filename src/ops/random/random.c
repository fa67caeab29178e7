#include "ops/random/random.h"
#include "base/fenv.h"
#include "base/runtime.h"
#include "ops/operator.h"
#include "tensor/copy/copy.h"

#include <float.h>
#include <math.h>

#define BLOCK_COST 128 /* bytes that move in the time that a block's values take */

SpTensor *sp_new_generator(SpRuntime *rt, int64_t seed) {
  void *state = NULL;
  SpTensor *generator = sp_literal_new(rt, SP_U32, 1, &(int64_t){sizeof(SpRng) / sizeof(uint32_t)}, &state);
  if (generator) *(SpRng *)state = (SpRng){.key = {(uint32_t)seed, (uint32_t)((uint64_t)seed >> 32)}};
  return generator;
}

static uint64_t next_bits(const SpRuntime *rt, SpRng *rng) {
  uint32_t words[4];
  SP_KERNELS(rt->isa, sp_random_kernels)->block(rng, words);
  sp_rng_skip(rng, 1);
  return (uint64_t)words[1] << 32 | words[0];
}

double sp_random_fraction(const SpRuntime *rt, SpRng *rng) {
  return (double)(next_bits(rt, rng) >> 11) * 0x1p-53;
}

int64_t sp_random_integer(const SpRuntime *rt, SpRng *rng, int64_t min, int64_t max) {
  uint64_t span = (uint64_t)max - (uint64_t)min;
  uint64_t mask = span ? UINT64_MAX >> __builtin_clzll(span) : 0, offset = 0;
  do offset = next_bits(rt, rng) & mask;
  while (offset > span);
  return (int64_t)((uint64_t)min + offset);
}

static SpPhrase number(double value) { return sp_number_text(value, 14); }

bool sp_check_distribution(SpRuntime *rt, const SpDistribution *distribution) {
  double first = distribution->first, second = distribution->second;
  switch (distribution->kind) {
  case SP_UNIFORM:
    return (isfinite(first) && isfinite(second) && first <= second) ||
           sp_fail(rt, "expected finite bounds, the lower one first, got %s and %s", number(first).text,
                   number(second).text);
  case SP_NORMAL:
    return (isfinite(first) && isfinite(second) && second >= 0) ||
           sp_fail(rt, "expected a finite mean and a finite standard deviation of at least 0, got %s and %s",
                   number(first).text, number(second).text);
  default:
    return (first >= 0 && first <= 1) ||
           sp_fail(rt, "expected a probability from 0 to 1, got %s", number(first).text);
  }
}

/* One value of a floating type. */
typedef union {
  uint16_t half;
  uint32_t single;
  uint64_t wide;
} Code;

static Code encode(SpRuntime *rt, SpDtype dtype, double value) {
  Code code = {.wide = 0};
  sp_store_element(rt, dtype, &code, sp_real(value));
  return code;
}

static double nearest(SpRuntime *rt, SpDtype dtype, double value) {
  Code code = encode(rt, dtype, value);
  return sp_load_element(dtype, &code).real;
}

/* The type's next value above one of its own. Codes count away from zero on both sides. */
static double successor(SpRuntime *rt, SpDtype dtype, double value) {
  Code code = encode(rt, dtype, value == 0 ? 0 : value);
  int step = value < 0 ? -1 : 1;
  switch (sp_dtype_size(dtype)) {
  case 2: code.half = (uint16_t)(code.half + step); break;
  case 4: code.single += (uint32_t)step; break;
  default: code.wide += (uint64_t)step;
  }
  return sp_load_element(dtype, &code).real;
}

bool sp_check_draws(SpRuntime *rt, const SpDistribution *distribution, SpDtype dtype) {
  if (distribution->kind == SP_BERNOULLI) return true;
  if (!sp_is_float(dtype)) return sp_fail(rt, "expected a floating type, got %s", sp_dtype_name(dtype));
  if (!sp_check_computes(rt, dtype)) return false;
  double first = distribution->first, second = distribution->second;
  double width = distribution->kind == SP_UNIFORM ? second - first : 0;
  return (isfinite(nearest(rt, dtype, first)) && isfinite(nearest(rt, dtype, second)) &&
          width <= (dtype == SP_F64 ? DBL_MAX : FLT_MAX)) ||
         sp_fail(rt, "%s and %s are past the range of %s", number(first).text, number(second).text,
                 sp_dtype_name(dtype));
}

/* Rounding would take some uniform values to the upper bound, or below the lower. */
static void keep_within(SpRuntime *rt, SpSampler *sampler, double low, double high) {
  SpDtype dtype = sampler->dtype;
  double min = nearest(rt, dtype, low), max = nearest(rt, dtype, high);
  sampler->min = min < low ? successor(rt, dtype, min) : min;
  sampler->max = max >= high ? -successor(rt, dtype, -max) : max;
  if (sampler->min > sampler->max) sampler->min = sampler->max = min;
}

static void init_sampler(SpRuntime *rt, SpSampler *sampler, const SpDistribution *from, SpDtype dtype) {
  SpFloatMode host = sp_enter_ieee();
  *sampler = (SpSampler){.kind = from->kind, .dtype = dtype, .shift = from->first, .scale = from->second};
  if (from->kind == SP_BERNOULLI) sampler->scale = from->first;
  if (from->kind == SP_UNIFORM) {
    sampler->scale = from->second - from->first;
    keep_within(rt, sampler, from->first, from->second);
  }
  sp_leave_ieee(host);
}

/* One tensor's part in a draw. */
typedef struct {
  SpTensor *dense; /* the destination, or what stands in for one with gaps */
  SpSampler sampler;
  int64_t end; /* the blocks that this tensor and the earlier ones use */
} Draw;

typedef struct {
  const SpRandomKernels *kernels;
  SpRng rng;
  const Draw *draws;
  int64_t count;
} DrawList;

static int64_t block_count(const SpTensor *tensor) {
  return sp_ceil_div(tensor->count, sp_values_in_block(tensor->dtype));
}

static const Draw *draw_of_block(const DrawList *list, int64_t block) {
  int64_t low = 0, high = list->count - 1;
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    if (list->draws[middle].end <= block)
      low = middle + 1;
    else
      high = middle;
  }
  return list->draws + low;
}

static void draw_blocks(void *context, int64_t block, int64_t end, void *scratch) {
  (void)scratch;
  const DrawList *list = context;
  for (const Draw *draw = draw_of_block(list, block); block < end; block = draw++->end) {
    const SpTensor *dense = draw->dense;
    int64_t begin = draw > list->draws ? draw[-1].end : 0, each = sp_values_in_block(dense->dtype);
    int64_t first = (block - begin) * each, last = sp_min((end - begin) * each, dense->count);
    SpRng rng = list->rng;
    sp_rng_skip(&rng, (uint64_t)block);
    list->kernels->draw(&draw->sampler, rng, sp_data(dense) + first * sp_dtype_size(dense->dtype),
                        last - first);
  }
}

static bool run_draws(SpRuntime *rt, SpRng *rng, const Draw *draws, int64_t count) {
  DrawList list = {SP_KERNELS(rt->isa, sp_random_kernels), *rng, draws, count};
  int64_t blocks = count > 0 ? draws[count - 1].end : 0;
  if (!sp_parallel_for(rt, &(SpParallelLoop){.count = blocks, .cost = blocks * BLOCK_COST}, NULL, draw_blocks,
                       &list))
    return false;
  sp_rng_skip(rng, (uint64_t)blocks);
  return true;
}

/* The operator, whose one input is the generator. */

typedef struct {
  SpSampler sampler;
  SpShape shape;
} Attributes;

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  (void)rt;
  const Attributes *attributes = call->attributes;
  results[0] = (SpResultType){attributes->sampler.dtype, attributes->shape};
  return true;
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const Attributes *attributes = call->attributes;
  Draw draw = {call->results[0], attributes->sampler, block_count(call->results[0])};
  return run_draws(rt, sp_rng_of(call->inputs[0]), &draw, 1);
}

static const SpOperator draw_operator = {.name = "draw",
                                         .attribute_bytes = sizeof(Attributes),
                                         .result_count = 1,
                                         .infer = infer,
                                         .run = run,
                                         .updates_first_input = true};

SpTensor *sp_draw(SpRuntime *rt, SpTensor *generator, const SpDistribution *distribution, SpDtype dtype,
                  const SpShape *shape) {
  Attributes attributes = {.shape = *shape};
  init_sampler(rt, &attributes.sampler, distribution, dtype);
  return sp_apply(rt, &draw_operator, &attributes, &generator, 1);
}

/* Filling many tensors */

static bool trace_fill(SpRuntime *rt, SpTensor *generator, const SpDistribution *distribution,
                       SpTensor *tensor) {
  Attributes attributes = {.shape.rank = tensor->rank};
  for (int d = 0; d < tensor->rank; d++) attributes.shape.sizes[d] = tensor->shape[d];
  init_sampler(rt, &attributes.sampler, distribution, tensor->dtype);
  return sp_apply_into(rt, &draw_operator, &attributes, &generator, 1, tensor);
}

static bool add_draw(SpRuntime *rt, Draw *draws, int64_t index, const SpDistribution *distribution,
                     SpTensor *tensor) {
  Draw *draw = &draws[index];
  if (index > 0 && draw[-1].sampler.dtype == tensor->dtype)
    draw->sampler = draw[-1].sampler;
  else
    init_sampler(rt, &draw->sampler, distribution, tensor->dtype);
  draw->end = (index > 0 ? draw[-1].end : 0) + block_count(tensor);
  draw->dense = tensor->contiguous ? sp_tensor_retain(tensor)
                                   : sp_tensor_new(rt, tensor->dtype, tensor->rank, tensor->shape);
  return draw->dense != NULL;
}

/* A compiled function records the operator once for each tensor. Otherwise they all share one parallel
 * loop, so that a model of small tensors uses the threads too. */
bool sp_draw_into(SpRuntime *rt, SpTensor *generator, const SpDistribution *distribution,
                  SpTensor *const *tensors, int64_t count) {
  if (rt->tracer) {
    for (int64_t i = 0; i < count; i++)
      if (!trace_fill(rt, generator, distribution, tensors[i])) return false;
    return true;
  }
  Draw *draws = sp_alloc(rt, count, sizeof *draws);
  if (!draws) return false;
  int64_t added = 0;
  while (added < count && add_draw(rt, draws, added, distribution, tensors[added])) added++;
  bool ok = added == count && run_draws(rt, sp_rng_of(generator), draws, count);
  for (int64_t i = 0; i < added; i++) {
    if (ok && draws[i].dense != tensors[i]) ok = sp_copy(rt, tensors[i], draws[i].dense);
    sp_tensor_release(rt, draws[i].dense);
  }
  sp_free(rt, draws);
  return ok;
}
