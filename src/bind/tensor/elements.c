/* Reading and writing a tensor's elements. Apart from what returns new Lua values, this makes no garbage. */
#include "bind/core/submodules.h"
#include "bind/tensor/nested.h"
#include "expr/evaluate.h"
#include "ops/elementwise/eager.h"
#include "tensor/copy/copy.h"
#include "tensor/view.h"
#include "tensor/write.h"

#include <inttypes.h>

/* Lua's own limit on a list's length. */
#define MAX_IN_TABLE (1 << 30)

static int64_t check_position(lua_State *L, int index, const SpTensor *tensor, int d) {
  return spb_index_along(L, spb_check_integer(L, index, "an index"), tensor, d);
}

/* The element whose `count` indices follow the receiver. */
static int64_t check_offset(lua_State *L, const SpTensor *tensor, int count) {
  if (count != tensor->rank)
    spb_fail(L, "expected %d %s for shape %s, got %d", tensor->rank, tensor->rank == 1 ? "index" : "indices",
             sp_shape_of(tensor).text, count < 0 ? 0 : count);
  int64_t offset = 0;
  for (int d = 0; d < count; d++) offset += check_position(L, 2 + d, tensor, d) * tensor->strides[d];
  return offset;
}

static const char *check_element(lua_State *L, const SpTensor *tensor, int count) {
  return (char *)spb_values(L, tensor) + check_offset(L, tensor, count) * sp_dtype_size(tensor->dtype);
}

static int push_element(lua_State *L, const SpTensor *tensor, const char *element) {
  if (sp_kind(tensor->dtype) == SP_OPAQUE) spb_check_ok(L, sp_check_converts(spb_runtime(L), tensor->dtype));
  spb_push_scalar(L, sp_load_element(tensor->dtype, element));
  return 1;
}

/* The receiver's values. With no guard to try the call again, this makes room for a pending value itself. */
static const SpTensor *peek_receiver(lua_State *L) {
  SpbHandle *handle = spb_check_handle(L, 1);
  if (handle->tensor) return handle->tensor;
  spb_peek_shape(L, 1);
  spb_check_ok(L, sp_evaluate(spb_runtime(L), &handle->node, 1) || spb_made_room(L));
  return spb_peek_tensor(L, 1);
}

static int get(lua_State *L) {
  spb_open_module(L);
  const SpTensor *tensor = peek_receiver(L);
  return push_element(L, tensor, check_element(L, tensor, lua_gettop(L) - 1));
}

/* set_ with a userdata for its value, which may stand for a number that is known only at run time. */
static int fill_element(lua_State *L) {
  const SpTensor *tensor = spb_check_tensor(L, 1);
  SpGeometry one = {.offset = tensor->offset + check_offset(L, tensor, lua_gettop(L) - 2)};
  SpTensor *element = spb_pin_tensor(L, sp_tensor_view(spb_runtime(L), tensor, &one));
  spb_check_ok(L, sp_fill(spb_runtime(L), element, spb_check_operand_number(L, lua_gettop(L))));
  lua_settop(L, 1);
  return 1;
}

static int set(lua_State *L) {
  SpRuntime *rt = spb_open_module(L)->rt;
  if (lua_gettop(L) > 0 && lua_type(L, -1) == LUA_TUSERDATA) {
    spb_push_function(L, "set_", fill_element);
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, 1);
    return 1;
  }
  const SpTensor *tensor = peek_receiver(L);
  int64_t offset = check_offset(L, tensor, lua_gettop(L) - 2);
  uint64_t value = 0;
  spb_check_ok(L, spb_to_element(L, -1, tensor->dtype, &value));
  if (lua_type(L, -1) == SPB_TCDATA) { /* reading that may have run finalizers */
    tensor = peek_receiver(L);
    offset = check_offset(L, tensor, lua_gettop(L) - 2);
  }
  if (!sp_write_element(rt, tensor, offset, &value)) {
    spb_check_ok(L, spb_made_room(L));
    return set(L); /* from the start, since finalizers have run */
  }
  lua_settop(L, 1);
  return 1;
}

static int item(lua_State *L) {
  const SpTensor *tensor = spb_check_tensor(L, 1);
  if (tensor->count != 1) spb_fail(L, "expected one element, got shape %s", sp_shape_of(tensor).text);
  return push_element(L, tensor, spb_values(L, tensor));
}

static bool is_within(const SpTensor *tensor, int64_t position) {
  return tensor->rank > 0 && position != 0 && position <= tensor->shape[0] && position >= -tensor->shape[0];
}

static int index_tensor(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) return spb_index_method(L);
  SpRuntime *rt = spb_open_module(L)->rt;
  int64_t position = spb_check_integer(L, 2, "a method's name or an index");
  const SpTensor *tensor = peek_receiver(L);
  if (!is_within(tensor, position)) return 0;
  if (tensor->rank == 1) return push_element(L, tensor, check_element(L, tensor, 1));

  /* Making the handle may run a finalizer, so the receiver is looked at again. */
  SpbHandle *row = spb_push_handle(L, spb_module(L));
  tensor = spb_peek_tensor(L, 1);
  if (!is_within(tensor, position)) return 0;
  row->tensor = sp_select(rt, tensor, 0, check_position(L, 2, tensor, 0));
  spb_check_ok(L, row->tensor != NULL);
  return 1;
}

/* A table is nested as the tensor is, or is one flat list of all its values. */
static SpTensor *check_source(lua_State *L, int index, const SpTensor *to) {
  if (spb_test(L, index, SPB_TENSOR)) return spb_check_tensor(L, index);
  if (!lua_istable(L, index)) spb_expected(L, index, "a Tensor or a table of numbers");
  SpShape nesting;
  spb_nested_shape(L, index, &nesting);
  if (nesting.rank != 1 || nesting.sizes[0] != to->count) {
    if (nesting.rank == 1 && to->count > 0)
      spb_fail(L, "expected %" PRId64 " values for shape %s, got %" PRId64, to->count, sp_shape_of(to).text,
               nesting.sizes[0]);
    nesting.rank = to->rank;
    for (int d = 0; d < to->rank; d++) nesting.sizes[d] = to->shape[d];
  }
  return spb_read_nested(L, index, &nesting, to->dtype, to->rank, to->shape);
}

static int assign_row(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  const SpTensor *tensor = spb_check_tensor(L, 1);
  if (tensor->rank == 0) spb_fail(L, "a tensor of rank 0 has no indices; use set_ or fill_");
  int64_t position = check_position(L, 2, tensor, 0);
  if (tensor->rank == 1 && !lua_istable(L, 3) && lua_type(L, 3) != LUA_TUSERDATA) {
    uint64_t bits = 0;
    spb_check_ok(L, spb_to_element(L, 3, tensor->dtype, &bits) &&
                        sp_write_element(rt, tensor, position * tensor->strides[0], &bits));
    return 0;
  }
  SpScalar value;
  bool is_scalar = spb_to_operand_scalar(L, 3, &value);
  SpTensor *row = spb_pin_tensor(L, sp_select(rt, tensor, 0, position));
  spb_check_ok(L, is_scalar ? sp_fill(rt, row, value) : sp_assign(rt, row, check_source(L, 3, row)));
  return 0;
}

static int fill(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  spb_check_ok(L, sp_fill(spb_runtime(L), tensor, spb_check_operand_number(L, 2)));
  lua_settop(L, 1);
  return 1;
}

static int copy(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  spb_check_ok(L, sp_assign(spb_runtime(L), tensor, check_source(L, 2, tensor)));
  lua_settop(L, 1);
  return 1;
}

static int check_table_length(lua_State *L, int64_t length) {
  if (length > MAX_IN_TABLE)
    spb_fail(L, "%" PRId64 " values are too many for a Lua table: the limit is 2^30", length);
  return (int)length;
}

/* Making a table may run a finalizer, which could have the host take the tensor's memory back. */
static void push_list(lua_State *L, const SpTensor *tensor, int length) {
  lua_createtable(L, length, 0);
  spb_check_ok(L, sp_check_usable(spb_runtime(L), tensor));
}

static void push_nested(lua_State *L, const SpTensor *tensor, int d, SpCursor *cursor) {
  if (d == tensor->rank) {
    push_element(L, tensor, sp_cursor_next(cursor));
    return;
  }
  push_list(L, tensor, (int)tensor->shape[d]);
  for (int i = 0; i < tensor->shape[d]; i++) {
    push_nested(L, tensor, d + 1, cursor);
    lua_rawseti(L, -2, i + 1);
  }
}

static int to_table(lua_State *L) {
  spb_check_max_arguments(L, 1);
  const SpTensor *tensor = spb_check_tensor(L, 1);
  spb_check_ok(L, sp_check_has_values(spb_runtime(L)));
  int64_t items = 1;
  for (int d = 0; d < tensor->rank; d++) items = check_table_length(L, items * tensor->shape[d]);
  luaL_checkstack(L, tensor->rank + 4, NULL);
  SpCursor cursor;
  sp_cursor_start(&cursor, tensor);
  push_nested(L, tensor, 0, &cursor);
  return 1;
}

static int to_list(lua_State *L) {
  spb_check_max_arguments(L, 2);
  const SpTensor *tensor = spb_check_tensor(L, 1);
  int count = check_table_length(L, tensor->count);
  spb_check_ok(L, sp_check_converts(spb_runtime(L), tensor->dtype));
  if (lua_isnoneornil(L, 2))
    push_list(L, tensor, count);
  else if (lua_istable(L, 2))
    lua_settop(L, 2);
  else
    spb_expected(L, 2, "a table to fill");
  const char *values = spb_values(L, tensor);
  SpCursor cursor;
  sp_cursor_start(&cursor, tensor);
  for (int i = 0; i < count; i++) {
    const char *element =
        tensor->contiguous ? values + (int64_t)i * sp_dtype_size(tensor->dtype) : sp_cursor_next(&cursor);
    spb_push_scalar(L, sp_load_element(tensor->dtype, element));
    lua_rawseti(L, -2, i + 1);
  }
  /* What is left of a longer list goes, so that its length is right. */
  for (int64_t length = 0; (length = (int64_t)lua_rawlen(L, -1)) > count;) {
    lua_pushnil(L);
    lua_rawseti(L, -2, (lua_Integer)length);
  }
  return 1;
}

static int to_bytes(lua_State *L) {
  spb_check_max_arguments(L, 1);
  const SpTensor *dense = spb_pin_tensor(L, sp_contiguous(spb_runtime(L), spb_check_tensor(L, 1)));
  /* Some versions of Lua run finalizers before they copy, and one could have the host take its memory back.
   */
  if (dense->storage->lent) dense = spb_pin_tensor(L, sp_clone(spb_runtime(L), dense));
  lua_pushlstring(L, spb_values(L, dense), (size_t)sp_byte_count(dense));
  return 1;
}

void spb_open_elements(lua_State *L) {
  static const SpbFunction unguarded[] = {{"get", get}, {"set_", set}, {NULL, NULL}};
  static const SpbFunction methods[] = {
      {"item", item},        {"__newindex", assign_row}, {"fill_", fill},       {"copy_", copy},
      {"toTable", to_table}, {"toList", to_list},        {"toBytes", to_bytes}, {NULL, NULL},
  };
  spb_add_unguarded_methods(L, SPB_TENSOR, unguarded);
  spb_set_index(L, SPB_TENSOR, index_tensor);
  spb_add_methods(L, SPB_TENSOR, methods);
}
