/* Matrix products. */
#include "ops/matmul/matmul.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"

static int matmul(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  return spb_return_tensor(L, sp_matmul(spb_runtime(L), a, b));
}

static int matmul_into(lua_State *L) {
  spb_check_max_arguments(L, 3);
  SpTensor *out = spb_check_tensor(L, 1), *a = spb_check_tensor(L, 2), *b = spb_check_tensor(L, 3);
  spb_check_ok(L, sp_matmul_into(spb_runtime(L), out, a, b));
  lua_settop(L, 1);
  return 1;
}

void spb_open_matmul(lua_State *L) {
  static const SpbFunction functions[] = {{"matmul", matmul}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"matmul", matmul}, {"matmul_", matmul_into}, {NULL, NULL}};
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_methods(L, SPB_TENSOR, methods);
}
