#include "ops/reduce/reduce.h"

#include "ops/reduce/strategy.h"
#include "tensor/iterator.h"

#include <inttypes.h>

typedef struct {
  SpReduction op;
  SpDtype result_type;
  SpDimensions reduced;
} Attributes;

static const SpAttribute described[] = {
    {"dimensions", SP_DIMENSIONS_ATTRIBUTE, offsetof(Attributes, reduced)}, {0}};

void sp_reduced_type(SpResultType *result, SpDtype dtype, const SpTensor *tensor, SpDimensions reduced) {
  result->dtype = dtype;
  result->shape.rank = 0;
  for (int d = 0; d < tensor->rank; d++)
    if (!(reduced >> d & 1)) result->shape.sizes[result->shape.rank++] = tensor->shape[d];
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  const Attributes *a = call->attributes;
  const SpTensor *tensor = call->inputs[0];
  if (!sp_check_computes(rt, tensor->dtype) || !sp_check_repeats(rt, tensor)) return false;
  bool needs_value = a->op >= SP_MIN && a->op <= SP_ARGMAX;
  for (int d = 0; needs_value && d < tensor->rank; d++)
    if (a->reduced >> d & 1 && tensor->shape[d] == 0)
      return sp_fail(rt, "expected at least one value, but dimension %d of %s is empty", d + 1,
                     sp_shape_of(tensor).text);
  sp_reduced_type(results, a->result_type, tensor, a->reduced);
  return true;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const Attributes *a = call->attributes;
  return sp_plan_reduction(rt, call, a->op, a->reduced);
}

#define REDUCTION(its_name)                                                                                  \
  {                                                                                                          \
    .name = (its_name), .attribute_bytes = sizeof(Attributes), .described = described, .result_count = 1,    \
    .infer = infer, .plan = plan, .run = sp_run_reduction                                                    \
  }

/* They differ only in the names that a compiled function's listing shows. */
static const SpOperator operators[] = {
    [SP_SUM] = REDUCTION("sum"),       [SP_PROD] = REDUCTION("prod"), [SP_MEAN] = REDUCTION("mean"),
    [SP_STD] = REDUCTION("std"),       [SP_VAR] = REDUCTION("var"),   [SP_NORM] = REDUCTION("norm"),
    [SP_MIN] = REDUCTION("min"),       [SP_MAX] = REDUCTION("max"),   [SP_ARGMIN] = REDUCTION("argmin"),
    [SP_ARGMAX] = REDUCTION("argmax"), [SP_ANY] = REDUCTION("any"),   [SP_ALL] = REDUCTION("all"),
};

static SpDtype result_type(SpReduction op, SpDtype dtype) {
  if (op == SP_ANY || op == SP_ALL) return SP_BOOL;
  if (op == SP_MIN || op == SP_MAX) return dtype;
  if (sp_is_statistic(op) && !sp_is_float(dtype)) return SP_F32;
  return op == SP_ARGMIN || op == SP_ARGMAX || !sp_is_float(dtype) ? SP_I64 : dtype;
}

static SpTensor *apply(SpRuntime *rt, Attributes attributes, const SpTensor *tensor) {
  return sp_apply(rt, &operators[attributes.op], &attributes, (SpTensor *const *)&tensor, 1);
}

SpTensor *sp_reduce(SpRuntime *rt, SpReduction op, const SpTensor *tensor, SpDimensions reduced) {
  return apply(rt, (Attributes){op, result_type(op, tensor->dtype), reduced}, tensor);
}

SpTensor *sp_reduce_whole(SpRuntime *rt, SpReduction op, const SpTensor *tensor) {
  return apply(rt, (Attributes){op, sp_item_type(result_type(op, tensor->dtype)), SP_ALL_DIMENSIONS}, tensor);
}

/* The type holds every integer from 1 to this. */
static int64_t last_position(SpDtype dtype) {
  switch (dtype) {
  case SP_F64: return (int64_t)1 << 53;
  case SP_F32: return 1 << 24;
  case SP_F16: return 1 << 11;
  case SP_BF16: return 1 << 8;
  case SP_BOOL: return 0;
  default: return sp_dtypes[dtype].max;
  }
}

bool sp_argmax_into(SpRuntime *rt, SpTensor *out, SpTensor *tensor, int d) {
  if (!sp_check_computes(rt, out->dtype)) return false;
  if (tensor->shape[d] > last_position(out->dtype))
    return sp_fail(rt, "destination: %s cannot hold every index up to %" PRId64, sp_dtype_name(out->dtype),
                   tensor->shape[d]);
  Attributes attributes = {SP_ARGMAX, out->dtype, (SpDimensions)1 << d};
  return sp_apply_into(rt, &operators[SP_ARGMAX], &attributes, &tensor, 1, out);
}
