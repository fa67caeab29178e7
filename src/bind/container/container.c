/* What State and TensorPack have in common, apart from arithmetic and mapping. */
#include "bind/container/container.h"
#include "bind/container/layout.h"
#include "bind/core/submodules.h"
#include "state/digest.h"
#include "tensor/equal.h"

#include <inttypes.h>
#include <stdio.h>

int64_t spb_check_boundary(lua_State *L, int index, const SpState *state) {
  bool is_length = lua_type(L, index) == LUA_TNUMBER;
  const SpState *layout = is_length ? NULL : spb_check_layout(L, index);
  int64_t length = layout ? layout->count : spb_check_integer(L, index, "a length");
  if (length < 0 || length > state->count)
    spb_fail(L, "expected a left side of 0 to %" PRId64 " entries, got %" PRId64, state->count, length);
  if (layout) spb_conform(L, layout, spb_slice(L, state, 0, length));
  return length;
}

void spb_add_container_methods(lua_State *L, const SpbFunction *methods) {
  spb_add_methods(L, SPB_STATE, methods);
  spb_add_methods(L, SPB_PACK, methods);
}

/* The receiver, unpinned, with no look at its entries: for calls that touch one of them at most. */
static SpState *peek_receiver(lua_State *L) {
  return spb_contents(L, lua_touserdata(L, 1), spb_check_container_type(L, 1));
}

static int push_entry(lua_State *L, const SpState *state, int64_t index) {
  if (!sp_check_usable(spb_runtime(L), state->tensors[index])) spb_raise_at(L, state, index);
  return spb_return_tensor(L, sp_tensor_retain(state->tensors[index]));
}

static int get(lua_State *L) {
  spb_check_max_arguments(L, 2);
  const SpState *state = peek_receiver(L);
  return push_entry(L, state, spb_check_entry(L, 2, state));
}

static int index_container(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) return spb_index_method(L);
  spb_open_module(L);
  int64_t position = spb_check_integer(L, 2, "a method's name or a position");
  SpbHandle *handle = spb_push_handle(L, spb_module(L));
  const SpState *state = peek_receiver(L);
  if (position == 0 || position > state->count || position < -state->count) return 0;
  handle->tensor = sp_tensor_retain(state->tensors[position > 0 ? position - 1 : state->count + position]);
  return 1;
}

static int refuse_assignment(lua_State *L) {
  spb_fail(L, "containers are immutable; set and push return new ones");
}

static int length(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)peek_receiver(L)->count);
  return 1;
}

/* The iterator keeps a container of its own, which the script cannot free. */
#define ITERATED lua_upvalueindex(3)
#define VISITED lua_upvalueindex(4)

static int next_entry(lua_State *L) {
  spb_open_module(L);
  int64_t index = lua_tointeger(L, VISITED);
  if (index >= ((SpState *)spb_unbox(L, ITERATED, SPB_STATE))->count) return 0;
  SpbHandle *handle = spb_push_handle(L, spb_module(L));
  const SpState *state = spb_unbox(L, ITERATED, SPB_STATE);
  handle->tensor = sp_tensor_retain(state->tensors[index]);
  spb_push_key(L, state, index);
  lua_insert(L, -2);
  lua_pushinteger(L, (lua_Integer)index + 1);
  lua_replace(L, VISITED);
  return 2;
}

static int entries(lua_State *L) {
  SpState *state = spb_check_container(L, 1);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushliteral(L, "entries");
  spb_push_state(L, SPB_STATE, state);
  lua_pushinteger(L, 0);
  lua_pushcclosure(L, next_entry, 4);
  return 1;
}

bool spb_states_equal(lua_State *L, const SpState *a, const SpState *b) {
  for (int64_t i = 0; i < sp_min(a->count, b->count); i++)
    if (!sp_check_comparable(spb_runtime(L), a->tensors[i], b->tensors[i])) spb_raise_at(L, a, i);
  return sp_states_equal(spb_runtime(L), a, b);
}

static int equal(lua_State *L) {
  SpbType type = spb_type_of(L, 1);
  lua_pushboolean(L, type == spb_type_of(L, 2) &&
                         spb_states_equal(L, spb_check_container(L, 1), spb_check_container(L, 2)));
  return 1;
}

static int digest(lua_State *L) {
  spb_check_max_arguments(L, 1);
  uint64_t hash = 0;
  spb_check_ok(L, sp_digest(spb_runtime(L), spb_check_container(L, 1), &hash));
  char text[17];
  snprintf(text, sizeof text, "%016" PRIx64, hash);
  lua_pushstring(L, text);
  return 1;
}

static int to_string(lua_State *L) { return spb_print_box(L, spb_check_container_type(L, 1)); }

static int layout(lua_State *L) { return spb_push_state(L, SPB_LAYOUT, spb_check_container(L, 1)); }

static int shapes(lua_State *L) {
  const SpState *state = spb_check_container(L, 1);
  lua_createtable(L, (int)state->count, 0);
  for (int i = 0; i < state->count; i++) {
    spb_push_integers(L, state->tensors[i]->rank, state->tensors[i]->shape);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static int dtype(lua_State *L) {
  const SpState *state = peek_receiver(L);
  int64_t same = 0;
  while (same < state->count && state->tensors[same]->dtype == state->tensors[0]->dtype) same++;
  if (same > 0 && same == state->count)
    lua_pushstring(L, sp_dtype_name(state->tensors[0]->dtype));
  else
    lua_pushnil(L);
  return 1;
}

static int n_element(lua_State *L) { return spb_push_element_count(L, peek_receiver(L)); }

static int append(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpbType type = spb_check_container_type(L, 1);
  const SpState *first = spb_check_container(L, 1), *second = spb_check_entries(L, 2);
  if (type == SPB_PACK) second = spb_pin_state(L, sp_state_renamed(spb_runtime(L), second, NULL));
  SpState *joined = spb_pin_state(L, sp_state_copy(spb_runtime(L), first));
  spb_check_ok(L, sp_state_extend(spb_runtime(L), joined, second, 0, second->count));
  return spb_push_state(L, type, joined);
}

static int cast(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpState *state = spb_check_container(L, 1);
  return spb_push_state(L, spb_type_of(L, 1), spb_conform(L, spb_check_layout(L, 2), state));
}

static int free_container(lua_State *L) { return spb_free_box(L, spb_check_container_type(L, 1)); }

/* Makes sp.State or sp.TensorPack: a table of constructors, which the type's own file makes callable. */
static void define_container(lua_State *L, SpbType type, const char *name) {
  spb_define_box(L, type, name);
  spb_set_index(L, type, index_container);
  lua_newtable(L);
  lua_setfield(L, SPB_PUBLIC, name);
}

void spb_add_constructors(lua_State *L, SpbType type, lua_CFunction call, const SpbFunction *constructors) {
  const char *name = spb_module(L)->types[type].name;
  lua_getfield(L, SPB_PUBLIC, name);
  spb_add_functions(L, -1, constructors);
  lua_createtable(L, 0, 1);
  spb_push_function(L, name, call);
  lua_setfield(L, -2, "__call");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}

void spb_open_container(lua_State *L) {
  static const SpbFunction methods[] = {
      {"get", get},
      {"__newindex", refuse_assignment},
      {"__len", length},
      {"entries", entries},
      {"__pairs", entries},
      {"__eq", equal},
      {"__tostring", to_string},
      {"digest", digest},
      {"layout", layout},
      {"shapes", shapes},
      {"dtype", dtype},
      {"nElement", n_element},
      {"append", append},
      {"cast", cast},
      {"free", free_container},
      {"__close", free_container},
      {NULL, NULL},
  };
  define_container(L, SPB_STATE, "State");
  define_container(L, SPB_PACK, "TensorPack");
  spb_add_container_methods(L, methods);
}
