/* Reductions of tensors and containers, and the measurements behind summary and diff. */
#include "ops/reduce.h"
#include "bind/areas.h"
#include "bind/container.h"
#include "ops/kth.h"
#include "ops/measure.h"
#include "ops/survey.h"
#include "tensor/view.h"

/* One dimension, or a list of them. */
static SpDimensions check_dimensions(lua_State *L, int index, const SpTensor *tensor) {
  if (!lua_istable(L, index)) return (SpDimensions)1 << spb_check_dimension(L, index, tensor);
  SpDimensions set = 0;
  int64_t count = spb_check_list(L, index, "a dimension or a list of them");
  if (count == 0) spb_fail(L, "expected at least one dimension, got an empty list");
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, index, i + 1);
    int d = spb_check_dimension(L, -1, tensor);
    if (set >> d & 1) spb_fail(L, "dimension %d is given twice", d + 1);
    set |= (SpDimensions)1 << d;
    lua_pop(L, 1);
  }
  return set;
}

static int reduce(lua_State *L, SpReduction op) {
  spb_check_at_most(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  if (!lua_isnoneornil(L, 2)) {
    if ((op == SP_MIN || op == SP_MAX) && spb_test(L, 2, SPB_TENSOR))
      spb_fail(L, "expected a dimension, got a Tensor; minimum and maximum compare two tensors");
    return spb_return_tensor(L, sp_reduce(spb_runtime(L), op, tensor, check_dimensions(L, 2, tensor)));
  }
  SpScalar result;
  spb_must(L, sp_reduce_whole(spb_runtime(L), op, tensor, &result));
  spb_push_scalar(L, result);
  return 1;
}

static int tensor_sum(lua_State *L) { return reduce(L, SP_SUM); }
static int tensor_prod(lua_State *L) { return reduce(L, SP_PROD); }
static int tensor_mean(lua_State *L) { return reduce(L, SP_MEAN); }
static int tensor_std(lua_State *L) { return reduce(L, SP_STD); }
static int tensor_norm(lua_State *L) { return reduce(L, SP_NORM); }
static int tensor_min(lua_State *L) { return reduce(L, SP_MIN); }
static int tensor_max(lua_State *L) { return reduce(L, SP_MAX); }
static int tensor_argmin(lua_State *L) { return reduce(L, SP_ARGMIN); }
static int tensor_argmax(lua_State *L) { return reduce(L, SP_ARGMAX); }
static int tensor_any(lua_State *L) { return reduce(L, SP_ANY); }
static int tensor_all(lua_State *L) { return reduce(L, SP_ALL); }

static int tensor_argmax_into(lua_State *L) {
  spb_check_at_most(L, 3);
  SpTensor *out = spb_check_tensor(L, 1), *tensor = spb_check_tensor(L, 2);
  spb_must(L, sp_argmax_into(spb_runtime(L), out, tensor, spb_check_dimension(L, 3, tensor)));
  lua_settop(L, 1);
  return 1;
}

static int tensor_kth_value(lua_State *L) {
  spb_check_at_most(L, 3);
  SpTensor *tensor = spb_check_tensor(L, 1);
  int64_t k = spb_check_integer(L, 2, "an integer k");
  if (!lua_isnoneornil(L, 3))
    return spb_return_tensor(L, sp_kth_along(spb_runtime(L), tensor, k, spb_check_dimension(L, 3, tensor)));
  SpScalar result;
  spb_must(L, sp_kth_whole(spb_runtime(L), tensor, k, &result));
  spb_push_scalar(L, result);
  return 1;
}

static int tensor_dot(lua_State *L) {
  spb_check_at_most(L, 2);
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  SpScalar result;
  spb_must(L, sp_check_shape(spb_runtime(L), b, a->rank, a->shape) && sp_dot(spb_runtime(L), a, b, &result));
  spb_push_scalar(L, result);
  return 1;
}

static double opt_bound(lua_State *L, int options, const char *key, double fallback) {
  if (!spb_get_option(L, options, key)) return fallback;
  if (lua_type(L, -1) != LUA_TNUMBER || !(lua_tonumber(L, -1) >= 0)) {
    const char *what = lua_pushfstring(L, "a number of at least 0 for %s", key);
    spb_expected(L, lua_gettop(L) - 1, what);
  }
  double bound = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return bound;
}

static SpTolerance opt_tolerance(lua_State *L, int index, SpTolerance tolerance) {
  spb_check_at_most(L, index);
  lua_settop(L, index);
  spb_check_options(L, index, (const char *const[]){"atol", "rtol", NULL});
  tolerance.absolute = opt_bound(L, index, "atol", tolerance.absolute);
  tolerance.relative = opt_bound(L, index, "rtol", tolerance.relative);
  return tolerance;
}

static const SpTolerance usual_tolerance = {.absolute = 1e-8, .relative = 1e-5};

static int tensor_all_close(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  SpTolerance tolerance = opt_tolerance(L, 3, usual_tolerance);
  if (!sp_same_shape(a, b)) {
    SpShape shape = {0};
    spb_must(L, sp_broadcast_shape(rt, &shape, a->rank, a->shape) &&
                    sp_broadcast_shape(rt, &shape, b->rank, b->shape));
    a = spb_pin_tensor(L, sp_expand(rt, a, shape.rank, shape.sizes));
    b = spb_pin_tensor(L, sp_expand(rt, b, shape.rank, shape.sizes));
  }
  SpDifference difference;
  spb_must(L, sp_compare(rt, &(SpPairs){.a = &a, .b = &b, .count = 1}, tolerance, false, &difference));
  lua_pushboolean(L, difference.count == 0);
  return 1;
}

static void must_measure(lua_State *L, const SpState *state, const SpPairs *pairs, bool succeeded) {
  if (!succeeded && pairs->culprit >= 0) spb_raise_at(L, state, pairs->culprit);
  spb_must(L, succeeded);
}

static int container_norm(lua_State *L) {
  spb_check_at_most(L, 1);
  SpState *state = spb_check_container(L, 1);
  SpPairs pairs = {.a = state->tensors, .count = state->count};
  double norm = 0;
  must_measure(L, state, &pairs, sp_total_norm(spb_runtime(L), &pairs, &norm));
  lua_pushnumber(L, norm);
  return 1;
}

static int container_dot(lua_State *L) {
  spb_check_at_most(L, 2);
  SpState *state = spb_check_container(L, 1);
  SpPairs pairs = {.a = state->tensors, .b = spb_check_matching(L, 2, state)->tensors, .count = state->count};
  double dot = 0;
  must_measure(L, state, &pairs, sp_total_dot(spb_runtime(L), &pairs, &dot));
  lua_pushnumber(L, dot);
  return 1;
}

static int container_all_close(lua_State *L) {
  SpState *state = spb_check_container(L, 1);
  SpPairs pairs = {.a = state->tensors, .b = spb_check_matching(L, 2, state)->tensors, .count = state->count};
  SpTolerance tolerance = opt_tolerance(L, 3, usual_tolerance);
  SpDifference difference = {0};
  must_measure(L, state, &pairs, sp_compare(spb_runtime(L), &pairs, tolerance, false, &difference));
  lua_pushboolean(L, difference.count == 0);
  return 1;
}

/* (a, b, tolerance) -> how many values are not close, and the largest difference. A NaN matches a NaN.
 * Returns nothing for a type whose values cannot be read. */
static int internal_compare(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  SpTolerance tolerance = opt_tolerance(L, 3, (SpTolerance){.nans_match = true});
  if (sp_kind(a->dtype) == SP_OPAQUE) return 0;
  SpDifference difference = {0};
  spb_must(L, sp_check_shape(rt, b, a->rank, a->shape) &&
                  sp_compare(rt, &(SpPairs){.a = &a, .b = &b, .count = 1}, tolerance, true, &difference));
  spb_push_scalar(L, sp_integer(difference.count));
  lua_pushnumber(L, difference.largest);
  return 2;
}

static void set_field(lua_State *L, const char *key, SpScalar value) {
  spb_push_scalar(L, value);
  lua_setfield(L, -2, key);
}

/* (tensor) -> a table with its `bytes` and, if its values can be read, the fields of an SpSurvey. */
static int internal_survey(lua_State *L) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  lua_newtable(L);
  set_field(L, "bytes", sp_integer(sp_byte_count(tensor)));
  if (sp_kind(tensor->dtype) == SP_OPAQUE) return 1;
  SpSurvey survey;
  spb_must(L, sp_survey(spb_runtime(L), tensor, &survey));
  set_field(L, "nans", sp_integer(survey.nans));
  set_field(L, "infinities", sp_integer(survey.infinities));
  if (survey.finite == 0) return 1;
  set_field(L, "least", sp_real(survey.least));
  set_field(L, "mean", sp_real(survey.mean));
  set_field(L, "most", sp_real(survey.most));
  spb_push_integers(L, SP_SURVEY_BINS, survey.bins);
  lua_setfield(L, -2, "bins");
  return 1;
}

/* (name) -> the name with its control characters escaped. */
static int internal_escape(lua_State *L) {
  SpText *text = spb_new_text(L);
  sp_append_escaped(text, spb_check_string(L, 1, "a name"));
  spb_push_text(L, text);
  return 1;
}

static const SpbFunction tensor_methods[] = {
    {"sum", tensor_sum},
    {"prod", tensor_prod},
    {"mean", tensor_mean},
    {"std", tensor_std},
    {"norm", tensor_norm},
    {"min", tensor_min},
    {"max", tensor_max},
    {"argmin", tensor_argmin},
    {"argmax", tensor_argmax},
    {"any", tensor_any},
    {"all", tensor_all},
    {"argmax_", tensor_argmax_into},
    {"kthValue", tensor_kth_value},
    {"dot", tensor_dot},
    {"allClose", tensor_all_close},
    {NULL, NULL},
};

static const SpbFunction container_methods[] = {
    {"norm", container_norm}, {"dot", container_dot}, {"allClose", container_all_close}, {NULL, NULL}};

static const SpbFunction internal_functions[] = {
    {"compare", internal_compare}, {"survey", internal_survey}, {"escape", internal_escape}, {NULL, NULL}};

void spb_open_reduce(lua_State *L) {
  spb_add_methods(L, SPB_TENSOR, tensor_methods);
  spb_add_container_methods(L, container_methods);
  spb_add_functions(L, SPB_PRIVATE, internal_functions);
}
