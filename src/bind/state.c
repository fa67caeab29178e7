/* What only a State has. */
#include "bind/areas.h"
#include "bind/layout.h"

#include <inttypes.h>
#include <stdlib.h>

/* Adds the tensor, or the {name, tensor}, on top of the stack, and pops it. */
static void add_listed_entry(lua_State *L, SpState *state) {
  int entry = lua_gettop(L);
  SpString name = SP_NO_NAME;
  if (lua_istable(L, entry) && lua_rawlen(L, entry) == 2) {
    lua_rawgeti(L, entry, 1);
    lua_rawgeti(L, entry, 2);
    if (lua_type(L, -2) != LUA_TSTRING)
      spb_fail(L, "entry %" PRId64 ": expected a name, got %s", state->count + 1, spb_describe(L, -2).text);
    name = spb_check_string(L, -2, "a name");
  }
  if (!spb_test(L, -1, SPB_TENSOR))
    spb_fail(L, "entry %" PRId64 ": expected a Tensor or {name, Tensor}, got %s", state->count + 1,
             spb_describe(L, -1).text);
  spb_must(L, sp_state_add(spb_runtime(L), state, name, spb_peek_tensor(L, -1)));
  lua_settop(L, entry - 1);
}

typedef struct {
  SpString name;
  SpTensor *tensor;
} Field;

static int by_name(const void *a, const void *b) {
  return sp_natural_order(((const Field *)a)->name, ((const Field *)b)->name);
}

/* Nothing here allocates in Lua, so the table keeps its names and tensors throughout. */
static void add_fields(lua_State *L, int table, SpState *state) {
  int64_t count = 0, filled = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) count++;
  Field *fields = spb_scratch(L, count, sizeof *fields);
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    SpString name = spb_check_string(L, -2, "a list, or names for all keys");
    if (!spb_test(L, -1, SPB_TENSOR))
      spb_fail(L, "entry %s: expected a Tensor, got %s", sp_quote(name).text, spb_describe(L, -1).text);
    fields[filled++] = (Field){name, spb_peek_tensor(L, -1)};
  }
  qsort(fields, (size_t)count, sizeof *fields, by_name);
  for (int64_t i = 0; i < count; i++)
    spb_must(L, sp_state_add(spb_runtime(L), state, fields[i].name, fields[i].tensor));
}

/* Argument 1 is sp.State itself. */
static int from_table(lua_State *L) {
  static const char what[] = "a list of tensors or of {name, tensor}, or tensors by name";
  spb_check_at_most(L, 2);
  if (!lua_istable(L, 2)) spb_expected(L, 2, what);
  SpState *state = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  if (lua_rawlen(L, 2) == 0) {
    add_fields(L, 2, state);
  } else {
    for (int64_t count = spb_check_list(L, 2, what); state->count < count;) {
      lua_rawgeti(L, 2, (int)state->count + 1);
      add_listed_entry(L, state);
    }
  }
  return spb_push_state(L, SPB_STATE, state);
}

static int empty(lua_State *L) {
  spb_check_at_most(L, 0);
  return spb_push_state(L, SPB_STATE, spb_pin_state(L, sp_state_new(spb_runtime(L))));
}

static int zeros(lua_State *L) { return spb_push_zeros(L, SPB_STATE); }
static int full(lua_State *L) { return spb_push_full(L, SPB_STATE); }

static int from_tensor_pack(lua_State *L) {
  spb_check_at_most(L, 2);
  SpState *pack = spb_check_container_as(L, 1, SPB_PACK);
  int64_t count = lua_isnoneornil(L, 2) ? 0 : spb_check_list(L, 2, "a list of names");
  /* No names at all is what `names` gives for an unnamed State. */
  if (count == 0) return spb_push_state(L, SPB_STATE, pack);
  if (count != pack->count) spb_fail(L, "expected %" PRId64 " names, got %" PRId64, pack->count, count);
  SpState *state = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, 2, i + 1);
    spb_must(L, sp_state_add(spb_runtime(L), state, spb_check_string(L, -1, "a name"), pack->tensors[i]));
    lua_pop(L, 1);
  }
  return spb_push_state(L, SPB_STATE, state);
}

static int to_tensor_pack(lua_State *L) {
  return spb_push_state(L, SPB_PACK, spb_check_container_as(L, 1, SPB_STATE));
}

static int set(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_at_most(L, 3);
  const SpState *state = spb_check_container_as(L, 1, SPB_STATE);
  int64_t index = spb_check_entry(L, 2, state);
  SpTensor *old = state->tensors[index], *tensor = spb_check_tensor(L, 3);
  if (!sp_check_shape(rt, tensor, old->rank, old->shape)) spb_raise_at(L, state, index);
  if (tensor->dtype != old->dtype) {
    sp_fail(rt, "expected %s, got %s", sp_dtype_name(old->dtype), sp_dtype_name(tensor->dtype));
    spb_raise_at(L, state, index);
  }
  SpState *changed = spb_pin_state(L, sp_state_renamed(rt, state, state->names));
  changed->tensors[index] = sp_tensor_retain(tensor);
  sp_tensor_release(rt, old);
  return spb_push_state(L, SPB_STATE, changed);
}

static int push(lua_State *L) {
  spb_check_at_most(L, 3);
  const SpState *state = spb_check_container_as(L, 1, SPB_STATE);
  SpTensor *tensor = spb_check_tensor(L, 2);
  SpString name = lua_isnoneornil(L, 3) ? SP_NO_NAME : spb_check_string(L, 3, "a name");
  SpState *longer = spb_slice(L, state, 0, state->count);
  spb_must(L, sp_state_add(spb_runtime(L), longer, name, tensor));
  return spb_push_state(L, SPB_STATE, longer);
}

static int names(lua_State *L) {
  const SpState *state = spb_pin_state(L, sp_state_retain(spb_unbox(L, 1, SPB_STATE)));
  int count = state->names ? (int)state->count : 0;
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    spb_push_key(L, state, i);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static int has(lua_State *L) {
  const SpState *state = spb_unbox(L, 1, SPB_STATE);
  lua_pushboolean(L, sp_state_find(state, spb_check_string(L, 2, "a name")) >= 0);
  return 1;
}

void spb_open_state(lua_State *L) {
  static const SpbFunction constructors[] = {
      {"empty", empty}, {"zeros", zeros}, {"full", full}, {"fromTensorPack", from_tensor_pack}, {NULL, NULL},
  };
  static const SpbFunction methods[] = {
      {"toTensorPack", to_tensor_pack},
      {"set", set},
      {"push", push},
      {"names", names},
      {"has", has},

      {NULL, NULL},
  };
  spb_add_constructors(L, SPB_STATE, from_table, constructors);
  spb_add_methods(L, SPB_STATE, methods);
}
