/* Matrix products, and the two operators that sp.nn is built on. */
#include "ops/matmul/matmul.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/matmul/convolution.h"

static int matmul(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  return spb_return_tensor(L, sp_matmul(spb_runtime(L), a, b, NULL));
}

static int matmul_into(lua_State *L) {
  spb_check_max_arguments(L, 3);
  SpTensor *out = spb_check_tensor(L, 1), *a = spb_check_tensor(L, 2), *b = spb_check_tensor(L, 3);
  spb_check_ok(L, sp_matmul_into(spb_runtime(L), out, a, b));
  lua_settop(L, 1);
  return 1;
}

static SpTensor *optional_bias(lua_State *L) { return lua_isnoneornil(L, 3) ? NULL : spb_check_tensor(L, 3); }

/* (a, b, bias) */
static int matmul_with_bias(lua_State *L) {
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2), *bias = optional_bias(L);
  return spb_return_tensor(L, sp_matmul(spb_runtime(L), a, b, bias));
}

/* (images, filters, bias, groups, stride, dilation, stride, dilation), with the height's pair first. */
static int convolve(lua_State *L) {
  SpTensor *images = spb_check_tensor(L, 1), *filters = spb_check_tensor(L, 2), *bias = optional_bias(L);
  SpConvolution options = {.groups = spb_check_integer(L, 4, "a number of groups")};
  for (int d = 0; d < 2; d++) {
    options.stride[d] = spb_check_integer(L, 5 + 2 * d, "a stride");
    options.dilation[d] = spb_check_integer(L, 6 + 2 * d, "a dilation");
  }
  return spb_return_tensor(L, sp_convolve(spb_runtime(L), images, filters, bias, &options));
}

void spb_open_matmul(lua_State *L) {
  static const SpbFunction functions[] = {{"matmul", matmul}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"matmul", matmul}, {"matmul_", matmul_into}, {NULL, NULL}};
  static const SpbFunction internals[] = {
      {"matmulWithBias", matmul_with_bias}, {"convolve", convolve}, {NULL, NULL}};
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_functions(L, SPB_PRIVATE, internals);
  spb_add_methods(L, SPB_TENSOR, methods);
}
