/* What only a State has. */
#include "bind/container/layout.h"
#include "bind/core/submodules.h"

#include <inttypes.h>

/* Argument 1 is sp.State itself. */
static int construct(lua_State *L) {
  spb_check_max_arguments(L, 2);
  return spb_push_state(L, SPB_STATE, spb_check_entries(L, 2));
}

static int empty(lua_State *L) {
  spb_check_max_arguments(L, 0);
  return spb_push_state(L, SPB_STATE, spb_pin_state(L, sp_state_new(spb_runtime(L))));
}

static int zeros(lua_State *L) { return spb_push_zeros(L, SPB_STATE); }
static int full(lua_State *L) { return spb_push_full(L, SPB_STATE); }

static int from_tensor_pack(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpState *pack = spb_check_container_as(L, 1, SPB_PACK);
  int64_t count = lua_isnoneornil(L, 2) ? 0 : spb_check_list(L, 2, "a list of names");
  /* No names at all is what `names` gives for an unnamed State. */
  if (count == 0) return spb_push_state(L, SPB_STATE, pack);
  if (count != pack->count) spb_fail(L, "expected %" PRId64 " names, got %" PRId64, pack->count, count);
  SpState *state = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, 2, i + 1);
    spb_check_ok(L, sp_state_add(spb_runtime(L), state, spb_check_string(L, -1, "a name"), pack->tensors[i]));
    lua_pop(L, 1);
  }
  return spb_push_state(L, SPB_STATE, state);
}

static int to_tensor_pack(lua_State *L) {
  return spb_push_state(L, SPB_PACK, spb_check_container_as(L, 1, SPB_STATE));
}

static int set(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_max_arguments(L, 3);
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

/* Points an entry of an unshared state at a tensor of the same type and shape. */
static void replace_entry(lua_State *L, SpState *state, int64_t index, SpTensor *tensor) {
  SpTensor *old = state->tensors[index];
  if (tensor->dtype != old->dtype || !sp_same_shape(tensor, old)) {
    sp_fail(spb_runtime(L), "expected %s %s, got %s %s", sp_dtype_name(old->dtype), sp_shape_of(old).text,
            sp_dtype_name(tensor->dtype), sp_shape_of(tensor).text);
    spb_raise_at(L, state, index);
  }
  state->tensors[index] = sp_tensor_retain(tensor);
  sp_tensor_release(spb_runtime(L), old);
}

static int update(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *state = spb_check_container_as(L, 1, SPB_STATE), *other = spb_check_entries(L, 2);
  bool by_name = other->names && (state->names || state->count == 0);
  if (!by_name && other->count != 0 && other->count != state->count)
    spb_fail(L, "without names, expected all %" PRId64 " entries, got %" PRId64, state->count, other->count);
  SpState *changed = spb_pin_state(L, sp_state_renamed(rt, state, state->names));
  for (int64_t i = 0; i < other->count; i++) {
    int64_t index = by_name ? sp_state_find(state, sp_entry_name(other, i)) : i;
    if (index < 0) {
      sp_fail(rt, "there is no entry of that name to replace; push or append adds one");
      spb_raise_at(L, other, i);
    }
    replace_entry(L, changed, index, other->tensors[i]);
  }
  return spb_push_state(L, SPB_STATE, changed);
}

static int push(lua_State *L) {
  spb_check_max_arguments(L, 3);
  const SpState *state = spb_check_container_as(L, 1, SPB_STATE);
  SpTensor *tensor = spb_check_tensor(L, 2);
  SpString name = lua_isnoneornil(L, 3) ? SP_NO_NAME : spb_check_string(L, 3, "a name");
  SpState *longer = spb_pin_state(L, sp_state_copy(spb_runtime(L), state));
  spb_check_ok(L, sp_state_add(spb_runtime(L), longer, name, tensor));
  return spb_push_state(L, SPB_STATE, longer);
}

static int names(lua_State *L) {
  return spb_push_names(L, spb_pin_state(L, sp_state_retain(spb_unbox(L, 1, SPB_STATE))));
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
      {"update", update},
      {"push", push},
      {"names", names},
      {"has", has},
      {NULL, NULL},
  };
  spb_add_constructors(L, SPB_STATE, construct, constructors);
  spb_add_methods(L, SPB_STATE, methods);
}
