/* Matrix products, and the operators that sp.nn is built on. */
#include "ops/matmul/matmul.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/attention/attention.h"
#include "ops/convolution/pool.h"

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

static SpTensor *optional_tensor(lua_State *L, int index) {
  return lua_isnoneornil(L, index) ? NULL : spb_check_tensor(L, index);
}

/* (a, b, bias) */
static int matmul_with_bias(lua_State *L) {
  SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2), *bias = optional_tensor(L, 3);
  return spb_return_tensor(L, sp_matmul(spb_runtime(L), a, b, bias));
}

/* A table of the attributes by their names, and then the result's height and width. */
static SpConvolution check_convolution(lua_State *L, int index) {
  SpConvolution options = {0};
  if (!lua_istable(L, index)) spb_expected(L, index, "a table");
  for (const SpAttribute *attribute = sp_convolution_attributes; attribute->name; attribute++) {
    if (!spb_get_option(L, index, attribute->name)) lua_pushnil(L);
    *(int64_t *)((char *)&options + attribute->offset) = spb_check_integer(L, -1, attribute->name);
    lua_pop(L, 1);
  }
  for (int d = 0; d < 2; d++) options.size[d] = spb_check_integer(L, index + 1 + d, "a size");
  return options;
}

/* (images, filters, bias, attributes, height, width) */
static int convolve(lua_State *L) {
  SpTensor *images = spb_check_tensor(L, 1), *filters = spb_check_tensor(L, 2), *bias = optional_tensor(L, 3);
  SpConvolution options = check_convolution(L, 4);
  return spb_return_tensor(L, sp_convolve(spb_runtime(L), images, filters, bias, &options));
}

/* (outputs, filters, bias, attributes, height, width) */
static int convolve_transposed(lua_State *L) {
  SpTensor *outputs = spb_check_tensor(L, 1), *filters = spb_check_tensor(L, 2),
           *bias = optional_tensor(L, 3);
  SpConvolution options = check_convolution(L, 4);
  return spb_return_tensor(L, sp_convolve_transposed(spb_runtime(L), outputs, filters, bias, &options));
}

/* (images, outputs, attributes, height, width) */
static int filter_gradient(lua_State *L) {
  SpTensor *images = spb_check_tensor(L, 1), *outputs = spb_check_tensor(L, 2);
  SpConvolution options = check_convolution(L, 3);
  return spb_return_tensor(L, sp_filter_gradient(spb_runtime(L), images, outputs, &options));
}

/* (planes, lowest, attributes, height, width, a window's height, its width) */
static int max_pool(lua_State *L) {
  SpTensor *planes = spb_check_tensor(L, 1), *lowest = spb_check_tensor(L, 2);
  SpPooling options = {.windows = check_convolution(L, 3)};
  for (int d = 0; d < 2; d++) options.taps[d] = spb_check_integer(L, 6 + d, "a size");
  return spb_return_tensor(L, sp_max_pool(spb_runtime(L), planes, lowest, &options));
}

static SpAttention check_attention(lua_State *L, SpTensor **inputs) {
  for (int i = 0; i < SP_ATTENTION_INPUTS; i++)
    inputs[i] = i < SP_MASK ? spb_check_tensor(L, i + 1) : optional_tensor(L, i + 1);
  return (SpAttention){.scale = spb_check_number(L, 6, "a scale"), .causal = lua_toboolean(L, 7)};
}

static void release_results(SpRuntime *rt, void *results) {
  for (int i = 0; i < SP_MAX_RESULTS; i++) sp_tensor_release(rt, ((SpTensor **)results)[i]);
}

/* Places for an operator's results, which are released when the call ends. */
static SpTensor **pin_results(lua_State *L) {
  return spb_pin(L, spb_scratch(L, SP_MAX_RESULTS, sizeof(SpTensor *)), release_results);
}

static int return_tensors(lua_State *L, SpTensor **tensors, int count) {
  for (int i = 0; i < count; i++) spb_push_tensor(L, tensors[i]);
  return count;
}

/* (q, k, v, mask, length, scale, causal) */
static int attend(lua_State *L) {
  SpTensor *inputs[SP_ATTENTION_INPUTS], **results = pin_results(L);
  SpAttention options = check_attention(L, inputs);
  spb_check_ok(L, sp_attend(spb_runtime(L), inputs, &options, results));
  return return_tensors(L, results, 2);
}

/* The same, and then the outputs' gradient, both of attend's results, and whether the mask needs a gradient.
 */
static int attend_backward(lua_State *L) {
  SpTensor *inputs[SP_ATTENTION_GRADIENT_INPUTS], **results = pin_results(L);
  SpAttention options = check_attention(L, inputs);
  for (int i = SP_ATTENTION_INPUTS; i < SP_ATTENTION_GRADIENT_INPUTS; i++)
    inputs[i] = spb_check_tensor(L, i + 3);
  options.mask_gradient = lua_toboolean(L, 11);
  spb_check_ok(L, sp_attention_gradient(spb_runtime(L), inputs, &options, results));
  return return_tensors(L, results, 4);
}

void spb_open_matmul(lua_State *L) {
  static const SpbFunction functions[] = {{"matmul", matmul}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"matmul", matmul}, {"matmul_", matmul_into}, {NULL, NULL}};
  static const SpbFunction internals[] = {
      {"matmulWithBias", matmul_with_bias},
      {"convolve", convolve},
      {"convolveTransposed", convolve_transposed},
      {"filterGradient", filter_gradient},
      {"maxPool", max_pool},
      {"attend", attend},
      {"attendBackward", attend_backward},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_functions(L, SPB_PRIVATE, internals);
  spb_add_methods(L, SPB_TENSOR, methods);
}
