#include "bind/core/states.h"

#define CONTAINER "a State or a TensorPack"

void spb_release_state(SpRuntime *rt, void *state) { sp_state_release(rt, state); }

SpState *spb_pin_state(lua_State *L, SpState *state) { return spb_pin(L, state, spb_release_state); }

_Noreturn void spb_raise_at(lua_State *L, const SpState *state, int64_t index) {
  sp_entry_context(spb_runtime(L), state, index);
  spb_raise(L);
}

SpbType spb_check_container_type(lua_State *L, int index) {
  SpbType type = spb_type_of(L, index);
  if (!spb_is_container(type)) spb_expected(L, index, CONTAINER);
  return type;
}

SpState *spb_test_container(lua_State *L, int index) {
  SpbType type = spb_type_of(L, index);
  if (!spb_is_container(type)) return NULL;
  SpRuntime *rt = spb_runtime(L);
  SpState *state = spb_contents(L, lua_touserdata(L, index), type);
  for (int64_t i = 0; rt->revoked_count && i < state->count; i++)
    if (!sp_check_usable(rt, state->tensors[i])) spb_raise_at(L, state, i);
  return spb_pin_state(L, sp_state_retain(state));
}

SpState *spb_check_container(lua_State *L, int index) {
  SpState *state = spb_test_container(L, index);
  if (!state) spb_expected(L, index, CONTAINER);
  return state;
}

SpState *spb_check_container_as(lua_State *L, int index, SpbType type) {
  spb_check(L, index, type);
  return spb_check_container(L, index);
}

int spb_push_state(lua_State *L, SpbType type, SpState *state) {
  if (type == SPB_PACK && state->names)
    state = spb_pin_state(L, sp_state_renamed(spb_runtime(L), state, NULL));
  if (type == SPB_LAYOUT) state = spb_pin_state(L, sp_meta_state(spb_runtime(L), state));
  SpbBox *box = spb_new_box(L, type, spb_release_state);
  box->object = sp_state_retain(state);
  return 1;
}
