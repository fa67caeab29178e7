/* Reductions of a tensor, whole or along a dimension. */
#include "ops/reduce/reduce.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/order/kth.h"
#include "ops/reduce/normalize.h"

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
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  if (!lua_isnoneornil(L, 2)) {
    if ((op == SP_MIN || op == SP_MAX) && spb_test(L, 2, SPB_TENSOR))
      spb_fail(L, "expected a dimension, got a Tensor; minimum and maximum compare two tensors");
    return spb_return_tensor(L, sp_reduce(spb_runtime(L), op, tensor, check_dimensions(L, 2, tensor)));
  }
  SpScalar result;
  spb_check_ok(L, sp_reduce_whole(spb_runtime(L), op, tensor, &result));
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
  spb_check_max_arguments(L, 3);
  SpTensor *out = spb_check_tensor(L, 1), *tensor = spb_check_tensor(L, 2);
  spb_check_ok(L, sp_argmax_into(spb_runtime(L), out, tensor, spb_check_dimension(L, 3, tensor)));
  lua_settop(L, 1);
  return 1;
}

static int tensor_kth_value(lua_State *L) {
  spb_check_max_arguments(L, 3);
  SpTensor *tensor = spb_check_tensor(L, 1);
  int64_t k = spb_check_integer(L, 2, "an integer k");
  if (!lua_isnoneornil(L, 3))
    return spb_return_tensor(L, sp_kth_along(spb_runtime(L), tensor, k, spb_check_dimension(L, 3, tensor)));
  SpScalar result;
  spb_check_ok(L, sp_kth_whole(spb_runtime(L), tensor, k, &result));
  spb_push_scalar(L, result);
  return 1;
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
    {"norm", tensor_norm},
    {"min", tensor_min},
    {"max", tensor_max},
    {"argmin", tensor_argmin},
    {"argmax", tensor_argmax},
    {"any", tensor_any},
    {"all", tensor_all},
    {"argmax_", tensor_argmax_into},
    {"kthValue", tensor_kth_value},
    {"softmax", tensor_softmax},
    {"logSoftmax", tensor_log_softmax},

    {NULL, NULL},
};

static const SpbFunction internal_functions[] = {{"normalize", internal_normalize}, {NULL, NULL}};

void spb_open_reduce(lua_State *L) {
  spb_add_methods(L, SPB_TENSOR, tensor_methods);
  spb_add_functions(L, SPB_PRIVATE, internal_functions);
}
