/* Between entries and Lua values: tables that stand for containers, keys, and names. */
#include "bind/container/container.h"
#include "state/nearest.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
  SpString name;
  SpTensor *tensor;
} Field;

static int by_name(const void *a, const void *b) {
  return sp_natural_order(((const Field *)a)->name, ((const Field *)b)->name);
}

SpState *spb_in_natural_order(lua_State *L, const SpState *state) {
  Field *fields = spb_scratch(L, state->count, sizeof *fields);
  for (int64_t i = 0; i < state->count; i++) fields[i] = (Field){sp_entry_name(state, i), state->tensors[i]};
  qsort(fields, (size_t)state->count, sizeof *fields, by_name);
  SpState *sorted = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  for (int64_t i = 0; i < state->count; i++)
    spb_check_ok(L, sp_state_add(spb_runtime(L), sorted, fields[i].name, fields[i].tensor));
  return sorted;
}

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
  spb_check_ok(L, sp_state_add(spb_runtime(L), state, name, spb_peek_tensor(L, -1)));
  lua_settop(L, entry - 1);
}

static void add_fields(lua_State *L, int table, SpState *state) {
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    SpString name = spb_check_string(L, -2, "a list, or names for all keys");
    if (!spb_test(L, -1, SPB_TENSOR))
      spb_fail(L, "entry %s: expected a Tensor, got %s", sp_quote(name).text, spb_describe(L, -1).text);
    spb_check_ok(L, sp_state_add(spb_runtime(L), state, name, spb_peek_tensor(L, -1)));
  }
}

SpState *spb_check_entries(lua_State *L, int index) {
  static const char what[] = "a list of tensors or of {name, tensor}, or tensors by name";
  SpState *container = spb_test_container(L, index);
  if (container) return container;
  if (!lua_istable(L, index)) spb_expected(L, index, "a State, a TensorPack or a table of tensors");
  index = lua_absindex(L, index);
  SpState *state = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  if (lua_rawlen(L, index) == 0) {
    add_fields(L, index, state);
    return spb_in_natural_order(L, state);
  }
  for (int64_t count = spb_check_list(L, index, what); state->count < count;) {
    lua_rawgeti(L, index, (int)state->count + 1);
    add_listed_entry(L, state);
  }
  return state;
}

SpState *spb_check_matching(lua_State *L, int index, const SpState *reference) {
  return spb_pin_state(L, sp_state_match(spb_runtime(L), reference, spb_check_entries(L, index)));
}

void spb_push_key(lua_State *L, const SpState *state, int64_t index) {
  SpString name = sp_entry_name(state, index);
  if (name.bytes)
    lua_pushlstring(L, name.bytes, name.length);
  else
    lua_pushinteger(L, (lua_Integer)index + 1);
}

int spb_push_names(lua_State *L, const SpState *state) {
  int count = state->names ? (int)state->count : 0;
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    spb_push_key(L, state, i);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

int64_t spb_check_entry(lua_State *L, int index, const SpState *state) {
  if (lua_type(L, index) != LUA_TSTRING)
    return spb_check_index(L, index, state->count, "an entry's position");
  SpString name = spb_check_string(L, index, "");
  int64_t found = sp_state_find(state, name);
  if (found >= 0) return found;
  SpNearest nearest = sp_nearest_start(name);
  for (int64_t i = 0; state->names && i < state->count; i++)
    sp_nearest_offer(&nearest, sp_entry_name(state, i));
  if (nearest.found.bytes)
    spb_fail(L, "no entry is named %s; the nearest is %s", sp_quote(name).text, sp_quote(nearest.found).text);
  spb_fail(L, "no entry is named %s%s", sp_quote(name).text,
           state->names || !state->count ? "" : ": these entries have no names");
}

SpState *spb_slice(lua_State *L, const SpState *state, int64_t first, int64_t count) {
  SpState *slice = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  spb_check_ok(L, sp_state_extend(spb_runtime(L), slice, state, first, count));
  return slice;
}

int spb_push_element_count(lua_State *L, const SpState *state) {
  int64_t total = 0;
  for (int64_t i = 0; i < state->count; i++)
    if (!sp_add(total, state->tensors[i]->count, &total)) spb_fail(L, "there are too many elements to count");
  spb_push_scalar(L, sp_integer(total));
  return 1;
}
