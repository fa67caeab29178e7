/* Joining tensors, and picking elements out of one. */
#include "ops/join/join.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/elementwise/eager.h"
#include "ops/join/pick.h"
#include "pattern/pack.h"

static SpTensor **check_pieces(lua_State *L, int64_t *count) {
  spb_check_max_arguments(L, 2);
  SpTensor **pieces = spb_check_tensors(L, 1, count);
  if (*count == 0) spb_fail(L, "expected at least one tensor, got an empty list");
  return pieces;
}

static int cat(lua_State *L) {
  int64_t count = 0;
  SpTensor **pieces = check_pieces(L, &count);
  const SpTensor *reference = sp_cat_reference(pieces, count);
  if (reference->rank == 0) spb_fail(L, "tensors of rank 0 have no dimension to join along; use sp.stack");
  int d = lua_isnoneornil(L, 2) ? 0 : spb_check_dimension(L, 2, reference);
  return spb_return_tensor(L, sp_cat(spb_runtime(L), pieces, count, d));
}

static int stack(lua_State *L) {
  int64_t count = 0;
  SpTensor **pieces = check_pieces(L, &count);
  int d = lua_isnoneornil(L, 2) ? 0 : (int)spb_check_index(L, 2, pieces[0]->rank + 1, "a dimension");
  return spb_return_tensor(L, sp_stack(spb_runtime(L), pieces, count, d));
}

static SpPacking check_packing(lua_State *L, int index) {
  SpString text = spb_check_string(L, index, "a pattern");
  SpPattern *pattern = spb_scratch(L, 1, sp_pattern_size(text));
  spb_check_ok(L, sp_parse_pattern(spb_runtime(L), SP_PATTERN_PACK, text, pattern));
  return sp_packing_of(pattern);
}

static int pack(lua_State *L) {
  int64_t count = 0;
  SpTensor **pieces = check_pieces(L, &count);
  SpPacking packing = check_packing(L, 2);
  spb_return_tensor(L, sp_pack(spb_runtime(L), packing, pieces, count));
  lua_createtable(L, (int)count, 0);
  for (int i = 0; i < count; i++) {
    spb_push_integers(L, sp_starred_rank(packing, pieces[i]), pieces[i]->shape + packing.before);
    lua_rawseti(L, -2, i + 1);
  }
  return 2;
}

static int unpack(lua_State *L) {
  spb_check_max_arguments(L, 3);
  const SpTensor *packed = spb_check_tensor(L, 1);
  int64_t count = spb_check_list(L, 2, "a list of shapes"), position = 0;
  SpPacking packing = check_packing(L, 3);
  SpShape *shapes = spb_scratch(L, count, sizeof *shapes);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, 2, i + 1);
    spb_check_integers(L, lua_gettop(L), "a shape (a list of integers)", &shapes[i]);
    lua_pop(L, 1);
  }
  spb_check_ok(L, sp_resolve_packed_shapes(spb_runtime(L), packing, packed, shapes, count));
  lua_createtable(L, (int)count, 0);
  for (int i = 0; i < count; i++) {
    spb_return_tensor(L, sp_unpack_next(spb_runtime(L), packing, packed, &shapes[i], &position));
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

/* The receiver of a call that takes a dimension, and then at most `arguments` more. */
static SpTensor *receiver_along(lua_State *L, int arguments, int *d) {
  spb_check_max_arguments(L, 2 + arguments);
  SpTensor *tensor = spb_check_tensor(L, 1);
  *d = spb_check_dimension(L, 2, tensor);
  return tensor;
}

/* A pinned tensor of rank 0. */
static SpTensor *constant(lua_State *L, SpDtype dtype, SpScalar value) {
  SpTensor *tensor = spb_pin_tensor(L, sp_tensor_new(spb_runtime(L), dtype, 0, NULL));
  spb_check_ok(L, sp_fill(spb_runtime(L), tensor, value));
  return tensor;
}

static SpPadMode check_pad_mode(lua_State *L, int index) {
  static const char *const names[] = {
      [SP_PAD_REFLECT] = "reflect", [SP_PAD_REPLICATE] = "replicate", [SP_PAD_CIRCULAR] = "circular"};
  if (lua_type(L, index) != LUA_TSTRING) return SP_PAD_VALUE;
  SpString name = spb_check_string(L, index, "a mode");
  for (size_t mode = 0; mode < SP_COUNT_OF(names); mode++)
    if (sp_same_string(name, sp_string(names[mode]))) return (SpPadMode)mode;
  spb_expected(L, index, "a number, \"reflect\", \"replicate\" or \"circular\"");
}

static int pad(lua_State *L) {
  int d = 0;
  const SpTensor *tensor = receiver_along(L, 3, &d);
  SpPadding padding = {.before = spb_check_integer(L, 3, "a number of elements to put before")};
  padding.after = spb_check_integer(L, 4, "a number of elements to put after");
  padding.mode = check_pad_mode(L, 5);
  if (padding.mode == SP_PAD_VALUE)
    padding.value =
        constant(L, tensor->dtype, lua_isnoneornil(L, 5) ? sp_integer(0) : spb_check_operand_number(L, 5));
  return spb_return_tensor(L, sp_pad(spb_runtime(L), tensor, d, &padding));
}

static int flip(lua_State *L) {
  int d = 0;
  SpTensor *tensor = receiver_along(L, 0, &d);
  return spb_return_tensor(L, sp_flip(spb_runtime(L), tensor, d));
}

/* The indices at `index`, as a pinned tensor. A list becomes a vector, and a number has rank 0. */
static SpTensor *check_indices(lua_State *L, int index, const SpTensor *tensor, int d) {
  SpTensor *indices = spb_test_tensor(L, index);
  if (indices && indices->dtype != SP_I64 && spb_is_operand_number(L, index))
    return constant(L, SP_I64, spb_check_operand_number(L, index));
  if (indices) return indices;
  bool is_list = !spb_is_number(L, index);
  int64_t count = is_list ? spb_check_list(L, index, "an index, or a list or tensor of them") : 1;
  void *values = NULL;
  indices = spb_pin_tensor(L, sp_literal_new(spb_runtime(L), SP_I64, is_list, &count, &values));
  for (int64_t i = 0; i < count; i++) {
    if (is_list) lua_rawgeti(L, index, i + 1);
    int64_t position = ((int64_t *)values)[i] = spb_check_integer(L, is_list ? -1 : index, "an index");
    spb_index_along(L, position, tensor, d);
    lua_pop(L, is_list);
  }
  return indices;
}

static int take(lua_State *L) {
  int d = 0;
  SpTensor *tensor = receiver_along(L, 1, &d);
  return spb_return_tensor(L, sp_take(spb_runtime(L), tensor, d, check_indices(L, 3, tensor, d)));
}

/* (table, ids) */
static int take_rows(lua_State *L) {
  SpTensor *table = spb_check_tensor(L, 1);
  if (table->rank == 0) spb_fail(L, "a tensor of rank 0 has no rows");
  return spb_return_tensor(L, sp_take_rows(spb_runtime(L), table, check_indices(L, 2, table, 0)));
}

static int gather(lua_State *L) {
  int d = 0;
  SpTensor *tensor = receiver_along(L, 1, &d);
  return spb_return_tensor(L, sp_gather(spb_runtime(L), tensor, d, check_indices(L, 3, tensor, d)));
}

static int write_at_indices(lua_State *L,
                            bool (*write)(SpRuntime *, SpTensor *, int, SpTensor *, SpTensor *, bool)) {
  int d = 0;
  SpTensor *tensor = receiver_along(L, 3, &d);
  lua_settop(L, 5);
  SpTensor *indices = check_indices(L, 3, tensor, d);
  SpScalar value;
  SpTensor *source =
      spb_to_operand_scalar(L, 4, &value) ? constant(L, tensor->dtype, value) : spb_test_tensor(L, 4);
  if (!source) spb_expected(L, 4, "a Tensor or a number as the source");
  spb_check_options(L, 5, (const char *const[]){"add", NULL});
  bool add = spb_get_option(L, 5, "add") && spb_check_boolean(L, -1, "true or false for add");
  spb_check_ok(L, write(spb_runtime(L), tensor, d, indices, source, add));
  lua_settop(L, 1);
  return 1;
}

static int scatter_in_place(lua_State *L) { return write_at_indices(L, sp_scatter); }
static int put_in_place(lua_State *L) { return write_at_indices(L, sp_put); }

static int masked_select(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1), *mask = spb_check_tensor(L, 2);
  return spb_return_tensor(L, sp_masked_select(spb_runtime(L), tensor, mask));
}

static int triangle(lua_State *L, bool upper) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  int64_t k = lua_isnoneornil(L, 2) ? 0 : spb_check_integer(L, 2, "a diagonal's offset");
  return spb_return_tensor(L, sp_triangle(spb_runtime(L), tensor, upper, k));
}

static int tril(lua_State *L) { return triangle(L, false); }
static int triu(lua_State *L) { return triangle(L, true); }

void spb_open_join(lua_State *L) {
  static const SpbFunction functions[] = {
      {"cat", cat}, {"stack", stack}, {"pack", pack}, {"unpack", unpack}, {NULL, NULL}};
  static const SpbFunction methods[] = {
      {"pad", pad},
      {"flip", flip},
      {"take", take},
      {"put_", put_in_place},
      {"gather", gather},
      {"scatter_", scatter_in_place},
      {"maskedSelect", masked_select},
      {"tril", tril},
      {"triu", triu},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_functions(L, SPB_PRIVATE, (const SpbFunction[]){{"takeRows", take_rows}, {NULL, NULL}});
  spb_add_methods(L, SPB_TENSOR, methods);
}
