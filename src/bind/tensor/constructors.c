/* The constructors of tensors. */
#include "bind/core/submodules.h"
#include "bind/tensor/nested.h"
#include "ops/elementwise/eager.h"

#include <inttypes.h>

static int push(lua_State *L, SpTensor *tensor) {
  spb_push_tensor(L, tensor);
  return 1;
}

/* The constructor's last argument, which is at `index`. */
static SpDtype last_dtype(lua_State *L, int index, int first_value_type) {
  spb_check_max_arguments(L, index);
  return spb_opt_dtype(L, index, first_value_type == LUA_TBOOLEAN ? SP_BOOL : SP_F32);
}

/* With any rank if `rank` is -1. */
static int from_nested(lua_State *L, int rank) {
  lua_settop(L, lua_gettop(L) ? lua_gettop(L) : 1);
  SpShape shape;
  SpDtype dtype = last_dtype(L, 2, spb_nested_shape(L, 1, &shape));
  while (shape.rank > 0 && shape.rank < rank && shape.sizes[shape.rank - 1] == 0)
    shape.sizes[shape.rank++] = 0;
  if (rank >= 0 && shape.rank != rank) {
    if (shape.rank == 0) spb_expected(L, 1, "a list");
    spb_fail(L, "expected lists nested %d deep, got shape %s", rank,
             sp_shape_text(shape.rank, shape.sizes).text);
  }
  return push(L, spb_read_nested(L, 1, &shape, dtype, shape.rank, shape.sizes));
}

static int tensor(lua_State *L) { return from_nested(L, -1); }
static int vector(lua_State *L) { return from_nested(L, 1); }
static int matrix(lua_State *L) { return from_nested(L, 2); }
static int cuboid(lua_State *L) { return from_nested(L, 3); }

static int64_t check_counted_shape(lua_State *L, int index, SpShape *shape) {
  int64_t count = 0;
  spb_check_shape(L, index, shape);
  spb_check_ok(L, sp_count_elements(spb_runtime(L), shape->rank, shape->sizes, &count));
  return count;
}

static int from_list(lua_State *L) {
  SpShape shape, given;
  SpShape flat = {1, {check_counted_shape(L, 1, &shape)}};
  if (!lua_istable(L, 2)) spb_expected(L, 2, "a list of numbers");
  SpDtype dtype = last_dtype(L, 3, spb_nested_shape(L, 2, &given));
  if (given.sizes[0] != flat.sizes[0])
    spb_fail(L, "expected %" PRId64 " values for shape %s, got %" PRId64, flat.sizes[0],
             sp_shape_text(shape.rank, shape.sizes).text, given.sizes[0]);
  return push(L, spb_read_nested(L, 2, &flat, dtype, shape.rank, shape.sizes));
}

static int from_bytes(lua_State *L) {
  SpShape shape;
  int64_t count = check_counted_shape(L, 1, &shape);
  SpString bytes = spb_check_string(L, 2, "a string of bytes");
  SpDtype dtype = last_dtype(L, 3, LUA_TNUMBER);
  if ((int64_t)bytes.length != count * sp_dtype_size(dtype))
    spb_fail(L, "expected %" PRId64 " bytes for %s %s, got %" PRId64, count * sp_dtype_size(dtype),
             sp_dtype_name(dtype), sp_shape_text(shape.rank, shape.sizes).text, (int64_t)bytes.length);
  void *values = NULL;
  SpTensor *result = sp_literal_new(spb_runtime(L), dtype, shape.rank, shape.sizes, &values);
  if (result) memcpy(values, bytes.bytes, bytes.length);
  return spb_return_tensor(L, result);
}

static int filled(lua_State *L, const SpShape *shape, SpScalar value, int dtype_index) {
  SpDtype dtype = last_dtype(L, dtype_index, value.kind == SP_BOOLEAN ? LUA_TBOOLEAN : LUA_TNUMBER);
  SpTensor *result = spb_pin_tensor(L, sp_tensor_new(spb_runtime(L), dtype, shape->rank, shape->sizes));
  spb_check_ok(L, sp_fill(spb_runtime(L), result, value));
  return push(L, result);
}

static int filled_shape(lua_State *L, SpScalar value, int dtype_index) {
  SpShape shape;
  spb_check_shape(L, 1, &shape);
  return filled(L, &shape, value, dtype_index);
}

static int filled_sizes(lua_State *L, int64_t value) {
  spb_gather_numbers(L, 1);
  return filled_shape(L, sp_integer(value), 2);
}

static int zeros(lua_State *L) { return filled_sizes(L, 0); }
static int ones(lua_State *L) { return filled_sizes(L, 1); }
static int full(lua_State *L) { return filled_shape(L, spb_check_operand_number(L, 2), 3); }
static int scalar(lua_State *L) { return filled(L, &(SpShape){1, {1}}, spb_check_operand_number(L, 1), 2); }
static int empty(lua_State *L) { return filled(L, &(SpShape){1, {0}}, sp_integer(0), 1); }

static int arange(lua_State *L) {
  int64_t count = spb_check_integer(L, 1, "a count");
  if (count < 0) spb_expected(L, 1, "a count that is not negative");
  SpDtype dtype = last_dtype(L, 2, LUA_TNUMBER);
  return spb_return_tensor(L, sp_arange(spb_runtime(L), count, dtype));
}

static int eye(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  bool square = lua_type(L, 2) != LUA_TNUMBER;
  int64_t rows = spb_check_integer(L, 1, "a number of rows");
  SpShape shape = {2, {rows, square ? rows : spb_check_integer(L, 2, "a number of columns")}};
  filled(L, &shape, sp_integer(0), square ? 2 : 3);
  SpGeometry diagonal = {1, 0, {sp_min(rows, shape.sizes[1])}, {rows > 1 ? shape.sizes[1] + 1 : 1}};
  SpTensor *ones = spb_pin_tensor(L, sp_tensor_view(rt, spb_check_tensor(L, lua_gettop(L)), &diagonal));
  spb_check_ok(L, sp_fill(rt, ones, sp_integer(1)));
  return 1;
}

void spb_open_constructors(lua_State *L) {
  static const SpbFunction functions[] = {
      {"tensor", tensor},
      {"scalar", scalar},
      {"vector", vector},
      {"matrix", matrix},
      {"cuboid", cuboid},
      {"fromList", from_list},
      {"fromBytes", from_bytes},
      {"empty", empty},
      {"zeros", zeros},
      {"ones", ones},
      {"full", full},
      {"arange", arange},
      {"eye", eye},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PUBLIC, functions);
}
