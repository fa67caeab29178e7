/* Dot products, closeness, the norm of a container, and the measurements behind summary and diff. */
#include "ops/reduce/measure.h"
#include "bind/container/container.h"
#include "bind/core/submodules.h"
#include "ops/reduce/statistics.h"
#include "tensor/overlap.h"
#include "tensor/view.h"

#define SUMMARY_BINS 12

static int tensor_dot(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  spb_check_ok(L, sp_check_shape(spb_runtime(L), b, a->rank, a->shape));
  return spb_return_item(L, sp_dot(spb_runtime(L), a, b));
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
  spb_check_max_arguments(L, index);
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
    spb_check_ok(L, sp_broadcast_shape(rt, &shape, a->rank, a->shape) &&
                        sp_broadcast_shape(rt, &shape, b->rank, b->shape));
    a = spb_pin_tensor(L, sp_expand(rt, a, shape.rank, shape.sizes));
    b = spb_pin_tensor(L, sp_expand(rt, b, shape.rank, shape.sizes));
  }
  return spb_return_item(L, sp_all_close(rt, &(SpPairs){.a = &a, .b = &b, .count = 1}, tolerance));
}

static int return_measure(lua_State *L, const SpState *state, const SpPairs *pairs, SpTensor *result) {
  if (!result && pairs->culprit >= 0) spb_raise_at(L, state, pairs->culprit);
  return spb_return_item(L, result);
}

static int container_norm(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpState *state = spb_check_container(L, 1);
  SpPairs pairs = {.a = state->tensors, .count = state->count};
  return return_measure(L, state, &pairs, sp_total_norm(spb_runtime(L), &pairs));
}

/* (container) -> its norm, with tied entries counted once. */
static int internal_untied_norm(lua_State *L) {
  SpState *state = spb_check_container(L, 1);
  int64_t *ties = spb_scratch(L, state->count, sizeof *ties);
  SpTensor **distinct = spb_scratch(L, state->count, sizeof(SpTensor *));
  spb_check_ok(L, sp_find_ties(spb_runtime(L), state->tensors, state->count, ties));
  SpPairs pairs = {.a = distinct};
  for (int64_t i = 0; i < state->count; i++)
    if (ties[i] == i) distinct[pairs.count++] = state->tensors[i];
  return spb_return_item(L, sp_total_norm(spb_runtime(L), &pairs));
}

static int container_dot(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpState *state = spb_check_container(L, 1);
  SpPairs pairs = {.a = state->tensors, .b = spb_check_matching(L, 2, state)->tensors, .count = state->count};
  return return_measure(L, state, &pairs, sp_total_dot(spb_runtime(L), &pairs));
}

static int container_all_close(lua_State *L) {
  SpState *state = spb_check_container(L, 1);
  SpPairs pairs = {.a = state->tensors, .b = spb_check_matching(L, 2, state)->tensors, .count = state->count};
  SpTolerance tolerance = opt_tolerance(L, 3, usual_tolerance);
  return return_measure(L, state, &pairs, sp_all_close(spb_runtime(L), &pairs, tolerance));
}

/* (a, b, tolerance) -> how many values are not close, and the largest difference. A NaN matches a NaN.
 * Returns nothing for a type whose values cannot be read. */
static int internal_compare(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  SpTolerance tolerance = opt_tolerance(L, 3, (SpTolerance){.nans_match = true});
  if (sp_kind(a->dtype) == SP_OPAQUE || sp_kind(b->dtype) == SP_OPAQUE) return 0;
  spb_check_ok(L, sp_check_shape(rt, b, a->rank, a->shape));
  const SpDifference *difference =
      (SpDifference *)spb_values(L, spb_pin_tensor(L, sp_compare(rt, a, b, tolerance)));
  spb_push_scalar(L, sp_integer(difference->count));
  lua_pushnumber(L, difference->largest);
  return 2;
}

static void set_field(lua_State *L, const char *key, SpScalar value) {
  spb_push_scalar(L, value);
  lua_setfield(L, -2, key);
}

/* (tensor) -> a table with its `bytes` and, if its values can be read, `nans` and `infinities`. If any is
 * finite, it also has their `min`, `mean` and `max`, and a histogram's `bins`. */
static int internal_statistics(lua_State *L) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  lua_newtable(L);
  set_field(L, "bytes", sp_integer(sp_byte_count(tensor)));
  if (sp_kind(tensor->dtype) == SP_OPAQUE) return 1;
  const SpStatistics *statistics =
      (SpStatistics *)spb_values(L, spb_pin_tensor(L, sp_statistics(spb_runtime(L), tensor)));
  set_field(L, "nans", sp_integer(statistics->nans));
  set_field(L, "infinities", sp_integer(statistics->infinities));
  if (statistics->finite == 0) return 1;
  set_field(L, "min", sp_real(statistics->min));
  set_field(L, "mean", sp_real(statistics->mean));
  set_field(L, "max", sp_real(statistics->max));
  SpTensor *bins = sp_histogram(spb_runtime(L), tensor, SUMMARY_BINS, statistics->min, statistics->max);
  spb_push_integers(L, SUMMARY_BINS, (const int64_t *)spb_values(L, spb_pin_tensor(L, bins)));
  lua_setfield(L, -2, "bins");
  return 1;
}

static const SpbFunction tensor_methods[] = {
    {"dot", tensor_dot}, {"allClose", tensor_all_close}, {NULL, NULL}};

static const SpbFunction container_methods[] = {
    {"norm", container_norm}, {"dot", container_dot}, {"allClose", container_all_close}, {NULL, NULL}};

static const SpbFunction internal_functions[] = {{"compare", internal_compare},
                                                 {"statistics", internal_statistics},
                                                 {"untiedNorm", internal_untied_norm},
                                                 {NULL, NULL}};

void spb_open_measure(lua_State *L) {
  spb_add_methods(L, SPB_TENSOR, tensor_methods);
  spb_add_container_methods(L, container_methods);
  spb_add_functions(L, SPB_PRIVATE, internal_functions);
}
