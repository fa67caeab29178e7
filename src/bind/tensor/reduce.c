/* Reductions of a tensor, and the other calls that work along a dimension: sorts, sums and softmax. */
#include "ops/reduce/reduce.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/order/kth.h"
#include "ops/order/sort.h"
#include "ops/reduce/cumsum.h"
#include "ops/reduce/normalize.h"
#include "ops/reduce/statistics.h"
#include "tensor/view.h"

#include <math.h>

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

static bool opt_flag(lua_State *L, int options, const char *key, bool fallback) {
  if (!spb_get_option(L, options, key)) return fallback;
  if (!lua_isboolean(L, -1)) spb_expected(L, -2, lua_pushfstring(L, "true or false for %s", key));
  bool flag = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return flag;
}

/* Checks the options that follow the dimension, which is the argument before `index`. */
static bool keeps_dimensions(lua_State *L, int index) {
  spb_check_max_arguments(L, index);
  if (lua_isnoneornil(L, index)) return false;
  if (lua_isnil(L, index - 1)) spb_expected(L, index - 1, "a dimension before the options");
  spb_check_options(L, index, (const char *const[]){"keepDim", NULL});
  return opt_flag(L, index, "keepDim", false);
}

static int return_reduced(lua_State *L, SpTensor *result, const SpTensor *input, SpDimensions reduced,
                          bool keep) {
  if (!keep) return spb_return_tensor(L, result);
  int64_t shape[SP_MAX_RANK];
  for (int d = 0; d < input->rank; d++) shape[d] = reduced >> d & 1 ? 1 : input->shape[d];
  return spb_return_tensor(L, sp_view(spb_runtime(L), spb_pin_tensor(L, result), input->rank, shape));
}

static int reduce(lua_State *L, SpReduction op) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  bool keep = keeps_dimensions(L, 3);
  if (lua_isnoneornil(L, 2)) return spb_return_item(L, sp_reduce_whole(spb_runtime(L), op, tensor));
  if ((op == SP_MIN || op == SP_MAX) && spb_test(L, 2, SPB_TENSOR))
    spb_fail(L, "expected a dimension, got a Tensor; minimum and maximum compare two tensors");
  SpDimensions reduced = check_dimensions(L, 2, tensor);
  return return_reduced(L, sp_reduce(spb_runtime(L), op, tensor, reduced), tensor, reduced, keep);
}

static int tensor_sum(lua_State *L) { return reduce(L, SP_SUM); }
static int tensor_prod(lua_State *L) { return reduce(L, SP_PROD); }
static int tensor_mean(lua_State *L) { return reduce(L, SP_MEAN); }
static int tensor_std(lua_State *L) { return reduce(L, SP_STD); }
static int tensor_var(lua_State *L) { return reduce(L, SP_VAR); }
static int tensor_norm(lua_State *L) { return reduce(L, SP_NORM); }
static int tensor_min(lua_State *L) { return reduce(L, SP_MIN); }
static int tensor_max(lua_State *L) { return reduce(L, SP_MAX); }
static int tensor_argmin(lua_State *L) { return reduce(L, SP_ARGMIN); }
static int tensor_argmax(lua_State *L) { return reduce(L, SP_ARGMAX); }
static int tensor_any(lua_State *L) { return reduce(L, SP_ANY); }
static int tensor_all(lua_State *L) { return reduce(L, SP_ALL); }

static int tensor_argmax_into(lua_State *L) {
  spb_check_max_arguments(L, 3);
  SpTensor *out = spb_check_tensor(L, 1), *tensor = spb_check_tensor(L, 2);
  spb_check_ok(L, sp_argmax_into(spb_runtime(L), out, tensor, spb_check_dimension(L, 3, tensor)));
  lua_settop(L, 1);
  return 1;
}

static int tensor_kth_value(lua_State *L) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  int64_t k = spb_check_integer(L, 2, "a number k");
  bool keep = keeps_dimensions(L, 4);
  if (lua_isnoneornil(L, 3)) return spb_return_item(L, sp_kth_whole(spb_runtime(L), tensor, k));
  int d = spb_check_dimension(L, 3, tensor);
  return return_reduced(L, sp_kth_along(spb_runtime(L), tensor, k, d), tensor, (SpDimensions)1 << d, keep);
}

/* The last argument: options with this one key. */
static bool opt_direction(lua_State *L, int index, const char *key, bool fallback) {
  spb_check_max_arguments(L, index);
  spb_check_options(L, index, (const char *const[]){key, NULL});
  return opt_flag(L, index, key, fallback);
}

static void release_pair(SpRuntime *rt, void *pair) {
  for (int i = 0; i < 2; i++) sp_tensor_release(rt, ((SpTensor **)pair)[i]);
}

static int return_top(lua_State *L, SpTensor *tensor, int64_t k, int d, bool descending) {
  SpTensor **results = spb_pin(L, spb_scratch(L, 2, sizeof(SpTensor *)), release_pair);
  spb_check_ok(L, sp_top_k(spb_runtime(L), tensor, k, d, descending, results));
  spb_push_tensor(L, results[0]);
  spb_push_tensor(L, results[1]);
  return 2;
}

static int tensor_sort(lua_State *L) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  int d = spb_check_dimension(L, 2, tensor);
  return return_top(L, tensor, tensor->shape[d], d, opt_direction(L, 3, "descending", false));
}

static int tensor_topk(lua_State *L) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  int64_t k = spb_check_integer(L, 2, "a number k");
  int d = spb_check_dimension(L, 3, tensor);
  return return_top(L, tensor, k, d, opt_direction(L, 4, "largest", true));
}

static int tensor_argsort(lua_State *L) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  int d = spb_check_dimension(L, 2, tensor);
  return spb_return_tensor(L,
                           sp_argsort(spb_runtime(L), tensor, d, opt_direction(L, 3, "descending", false)));
}

static int tensor_cumsum(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  return spb_return_tensor(L, sp_cumsum(spb_runtime(L), tensor, spb_check_dimension(L, 2, tensor)));
}

/* NaN if the option is not given. */
static double opt_bound(lua_State *L, int options, const char *key) {
  if (!spb_get_option(L, options, key)) return NAN;
  if (lua_type(L, -1) != LUA_TNUMBER || !isfinite(lua_tonumber(L, -1)))
    spb_expected(L, -2, lua_pushfstring(L, "a finite number for %s", key));
  double bound = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return bound;
}

static int tensor_histogram(lua_State *L) {
  spb_check_max_arguments(L, 3);
  SpTensor *tensor = spb_check_tensor(L, 1);
  int64_t bins = spb_check_integer(L, 2, "a number of bins");
  spb_check_options(L, 3, (const char *const[]){"min", "max", NULL});
  lua_settop(L, 3);
  double min = opt_bound(L, 3, "min"), max = opt_bound(L, 3, "max");
  return spb_return_tensor(L, sp_histogram(spb_runtime(L), tensor, bins, min, max));
}

static int softmax(lua_State *L, bool logarithm) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  return spb_return_tensor(L,
                           sp_softmax(spb_runtime(L), tensor, spb_check_dimension(L, 2, tensor), logarithm));
}

static int tensor_softmax(lua_State *L) { return softmax(L, false); }
static int tensor_log_softmax(lua_State *L) { return softmax(L, true); }

/* (tensor, eps, centered) -> a layer norm or an RMS norm of the last dimension, without weight or bias. */
static int internal_normalize(lua_State *L) {
  SpTensor *tensor = spb_check_tensor(L, 1);
  double epsilon = spb_check_number(L, 2, "a number for eps");
  return spb_return_tensor(L, sp_normalize(spb_runtime(L), tensor, epsilon, lua_toboolean(L, 3)));
}

static const SpbFunction tensor_methods[] = {
    {"sum", tensor_sum},
    {"prod", tensor_prod},
    {"mean", tensor_mean},
    {"std", tensor_std},
    {"var", tensor_var},
    {"norm", tensor_norm},
    {"min", tensor_min},
    {"max", tensor_max},
    {"argmin", tensor_argmin},
    {"argmax", tensor_argmax},
    {"any", tensor_any},
    {"all", tensor_all},
    {"argmax_", tensor_argmax_into},
    {"kthValue", tensor_kth_value},
    {"sort", tensor_sort},
    {"argsort", tensor_argsort},
    {"topk", tensor_topk},
    {"cumsum", tensor_cumsum},
    {"histogram", tensor_histogram},
    {"softmax", tensor_softmax},
    {"logSoftmax", tensor_log_softmax},

    {NULL, NULL},
};

static const SpbFunction internal_functions[] = {{"normalize", internal_normalize}, {NULL, NULL}};

void spb_open_reduce(lua_State *L) {
  spb_add_methods(L, SPB_TENSOR, tensor_methods);
  spb_add_functions(L, SPB_PRIVATE, internal_functions);
}
