#include "ops/random/random.h"
#include "base/fenv.h"
#include "tensor/copy/copy.h"

#include <float.h>
#include <math.h>

#define BLOCK_COST 128 /* bytes that move in the time that a block's values take */

SpRng sp_rng_seeded(int64_t seed) {
  return (SpRng){.key = {(uint32_t)seed, (uint32_t)((uint64_t)seed >> 32)}};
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

int64_t sp_random_integer(const SpRuntime *rt, SpRng *rng, int64_t least, int64_t most) {
  uint64_t span = (uint64_t)most - (uint64_t)least;
  uint64_t mask = span ? UINT64_MAX >> __builtin_clzll(span) : 0, offset = 0;
  do offset = next_bits(rt, rng) & mask;
  while (offset > span);
  return (int64_t)((uint64_t)least + offset);
}

static SpPhrase number(double value) { return sp_number_text(value, 14); }

bool sp_check_distribution(SpRuntime *rt, const SpDistribution *distribution) {
  double first = distribution->first, second = distribution->second;
  switch (distribution->law) {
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
  uint64_t twice;
} Code;

static Code encode(SpRuntime *rt, SpDtype dtype, double value) {
  Code code = {.twice = 0};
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
  default: code.twice += (uint64_t)step;
  }
  return sp_load_element(dtype, &code).real;
}

bool sp_check_draws(SpRuntime *rt, const SpDistribution *distribution, SpDtype dtype) {
  if (distribution->law == SP_BERNOULLI) return true;
  if (!sp_is_float(dtype)) return sp_fail(rt, "expected a floating type, got %s", sp_dtype_name(dtype));
  if (!sp_check_computes(rt, dtype)) return false;
  double first = distribution->first, second = distribution->second;
  double width = distribution->law == SP_UNIFORM ? second - first : 0;
  return (isfinite(nearest(rt, dtype, first)) && isfinite(nearest(rt, dtype, second)) &&
          width <= (dtype == SP_F64 ? DBL_MAX : FLT_MAX)) ||
         sp_fail(rt, "%s and %s are past the range of %s", number(first).text, number(second).text,
                 sp_dtype_name(dtype));
}

/* Rounding would take some uniform values to the upper bound, or below the lower. */
static void keep_within(SpRuntime *rt, SpRecipe *recipe, double low, double high) {
  SpDtype dtype = recipe->dtype;
  double least = nearest(rt, dtype, low), most = nearest(rt, dtype, high);
  recipe->least = least < low ? successor(rt, dtype, least) : least;
  recipe->most = most >= high ? -successor(rt, dtype, -most) : most;
  if (recipe->least > recipe->most) recipe->least = recipe->most = least;
}

static void write_recipe(SpRuntime *rt, SpRecipe *recipe, const SpDistribution *from, SpDtype dtype) {
  SpFloatMode host = sp_enter_ieee();
  *recipe = (SpRecipe){.law = from->law, .dtype = dtype, .shift = from->first, .scale = from->second};
  if (from->law == SP_BERNOULLI) recipe->scale = from->first;
  if (from->law == SP_UNIFORM) {
    recipe->scale = from->second - from->first;
    keep_within(rt, recipe, from->first, from->second);
  }
  sp_leave_ieee(host);
}

typedef struct {
  SpTensor *dense; /* the destination, or what stands in for one with gaps */
  SpRecipe recipe;
  int64_t end; /* the blocks that this tensor and the earlier ones use */
} Draw;

typedef struct {
  const SpRandomKernels *kernels;
  SpRng rng;
  Draw *draws;
  int64_t count, blocks, blocks_per_task;
} Job;

static const Draw *draw_of_block(const Job *job, int64_t block) {
  int64_t low = 0, high = job->count - 1;
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    if (job->draws[middle].end <= block)
      low = middle + 1;
    else
      high = middle;
  }
  return job->draws + low;
}

static void draw_part(void *context, int64_t index) {
  const Job *job = context;
  int64_t block = index * job->blocks_per_task, end = sp_min(block + job->blocks_per_task, job->blocks);
  for (const Draw *draw = draw_of_block(job, block); block < end; block = draw++->end) {
    const SpTensor *dense = draw->dense;
    int64_t begin = draw > job->draws ? draw[-1].end : 0, each = sp_values_in_block(dense->dtype);
    int64_t first = (block - begin) * each, last = sp_min((end - begin) * each, dense->count);
    SpRng rng = job->rng;
    sp_rng_skip(&rng, (uint64_t)block);
    job->kernels->draw(&draw->recipe, rng, sp_data(dense) + first * sp_dtype_size(dense->dtype),
                       last - first);
  }
}

static bool add_draw(SpRuntime *rt, Job *job, const SpDistribution *distribution, SpTensor *tensor) {
  Draw *draw = &job->draws[job->count];
  draw->dense = tensor->contiguous ? sp_tensor_retain(tensor)
                                   : sp_tensor_new(rt, tensor->dtype, tensor->rank, tensor->shape);
  if (!draw->dense) return false;
  if (job->count++ > 0 && draw[-1].recipe.dtype == tensor->dtype)
    draw->recipe = draw[-1].recipe;
  else
    write_recipe(rt, &draw->recipe, distribution, tensor->dtype);
  draw->end = job->blocks += sp_ceil_div(tensor->count, sp_values_in_block(tensor->dtype));
  return true;
}

bool sp_draw(SpRuntime *rt, SpRng *rng, const SpDistribution *distribution, SpTensor *const *tensors,
             int64_t count) {
  Job job = {.kernels = SP_KERNELS(rt->isa, sp_random_kernels),
             .rng = *rng,
             .draws = sp_alloc(rt, count, sizeof(Draw))};
  bool ok = job.draws != NULL;
  for (int64_t i = 0; ok && i < count; i++) ok = add_draw(rt, &job, distribution, tensors[i]);
  if (ok && job.blocks > 0) {
    int64_t cost = job.blocks * BLOCK_COST;
    job.blocks_per_task = sp_ceil_div(job.blocks, sp_task_count(rt, cost));
    sp_parallel(rt, sp_ceil_div(job.blocks, job.blocks_per_task), cost, draw_part, &job);
    sp_rng_skip(rng, (uint64_t)job.blocks);
  }
  for (int64_t i = 0; i < job.count; i++) {
    if (ok && job.draws[i].dense != tensors[i]) sp_copy(rt, tensors[i], job.draws[i].dense);
    sp_tensor_release(rt, job.draws[i].dense);
  }
  sp_free(rt, job.draws);
  return ok;
}
