/* Joining tensors, and picking slices out of one. */
#include "ops/join/join.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/join/take.h"

#include <inttypes.h>

static SpTensor **check_pieces(lua_State *L, int64_t *count) {
  spb_check_max_arguments(L, 2);
  SpTensor **pieces = spb_check_tensors(L, 1, count);
  if (*count == 0) spb_fail(L, "expected at least one tensor, got an empty list");
  return pieces;
}

static int cat(lua_State *L) {
  int64_t count = 0;
  SpTensor **pieces = check_pieces(L, &count);
  const SpTensor *model = sp_cat_model(pieces, count);
  if (model->rank == 0) spb_fail(L, "tensors of rank 0 have no dimension to join along; use sp.stack");
  int d = lua_isnoneornil(L, 2) ? 0 : spb_check_dimension(L, 2, model);
  return spb_return_tensor(L, sp_cat(spb_runtime(L), pieces, count, d));
}

static int stack(lua_State *L) {
  int64_t count = 0;
  SpTensor **pieces = check_pieces(L, &count);
  int d = lua_isnoneornil(L, 2) ? 0 : (int)spb_check_index(L, 2, pieces[0]->rank + 1, "a dimension");
  return spb_return_tensor(L, sp_stack(spb_runtime(L), pieces, count, d));
}

static int flip(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  return spb_return_tensor(L, sp_flip(spb_runtime(L), tensor, spb_check_dimension(L, 2, tensor)));
}

static int64_t *indices_of_list(lua_State *L, int index, int64_t count) {
  int64_t *indices = spb_scratch(L, count, sizeof *indices);
  for (int64_t i = 0; i < count; i++) {
    lua_rawgeti(L, index, i + 1);
    indices[i] = spb_check_integer(L, -1, "an index");
    lua_pop(L, 1);
  }
  return indices;
}

static int64_t *indices_of_tensor(lua_State *L, const SpTensor *tensor) {
  if (sp_kind(tensor->dtype) != SP_INTEGER)
    spb_fail(L, "expected indices of an integer type, got %s", sp_dtype_name(tensor->dtype));
  int64_t *indices = spb_scratch(L, tensor->count, sizeof *indices);
  SpCursor cursor;
  sp_cursor_start(&cursor, tensor);
  for (int64_t i = 0; i < tensor->count; i++) {
    SpScalar value = sp_load_element(tensor->dtype, sp_cursor_next(&cursor));
    spb_check_ok(L, sp_store_element(spb_runtime(L), SP_I64, indices + i, value));
  }
  return indices;
}

static int take(lua_State *L) {
  spb_check_max_arguments(L, 3);
  SpTensor *tensor = spb_check_tensor(L, 1);
  int d = spb_check_dimension(L, 2, tensor);
  const SpTensor *given = spb_test(L, 3, SPB_TENSOR) ? spb_check_tensor(L, 3) : NULL;
  int64_t count = given ? given->count : spb_check_list(L, 3, "a list or tensor of indices");
  int64_t *indices = given ? indices_of_tensor(L, given) : indices_of_list(L, 3, count);
  for (int64_t i = 0; i < count; i++) indices[i] = spb_index_along(L, indices[i], tensor, d);
  return spb_return_tensor(
      L, sp_take(spb_runtime(L), tensor, d, indices, given ? given->rank : 1, given ? given->shape : &count));
}

void spb_open_join(lua_State *L) {
  static const SpbFunction functions[] = {{"cat", cat}, {"stack", stack}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"flip", flip}, {"take", take}, {NULL, NULL}};
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_methods(L, SPB_TENSOR, methods);
}
