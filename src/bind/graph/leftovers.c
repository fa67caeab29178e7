#include "bind/graph/leftovers.h"
#include "bind/core/states.h"

#define MAX_FIELDS 256

static bool has_expired(const SpTensor *tensor, uint64_t since) {
  return tensor && tensor->storage->expired && tensor->storage->epoch > since;
}

bool spb_is_stand_in(lua_State *L, int index, uint64_t since) {
  SpbType type = spb_type_of(L, index);
  if (type == SPB_TENSOR) {
    const SpbHandle *handle = lua_touserdata(L, index);
    const SpNode *node = handle->node;
    if (node && !node->value) return node->expired && handle->recording > since;
    return has_expired(node ? node->value : handle->tensor, since);
  }
  if (type != SPB_RNG && !spb_is_container(type)) return false;
  const void *object = ((SpbBox *)lua_touserdata(L, index))->object;
  if (type == SPB_RNG) return has_expired(object, since);
  const SpState *state = object;
  for (int64_t i = 0; state && i < state->count; i++)
    if (has_expired(state->tensors[i], since)) return true;
  return false;
}

bool spb_is_script_function(lua_State *L, int index) {
  lua_Debug about;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">S", &about);
  return strcmp(about.what, "C") != 0 && !spb_is_library(spb_module(L), about.source);
}

/* Replaces the key on top by the next field's, and pushes its value. A function's fields are its upvalues. */
static bool next_field(lua_State *L, int holder, int seen) {
  return lua_istable(L, holder) ? lua_next(L, holder) : lua_getupvalue(L, holder, seen + 1) != NULL;
}

bool spb_holds_stand_in(lua_State *L, int depth, int *budget, uint64_t since) {
  int holder = lua_gettop(L);
  if (!lua_istable(L, holder) && !(lua_isfunction(L, holder) && spb_is_script_function(L, holder)))
    return false;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  bool found = false;
  lua_pushnil(L);
  for (int seen = 0; !found && seen < MAX_FIELDS && --*budget > 0 && next_field(L, holder, seen); seen++) {
    found = spb_is_stand_in(L, -1, since) || (depth > 1 && spb_holds_stand_in(L, depth - 1, budget, since));
    lua_pop(L, 1);
  }
  lua_settop(L, holder);
  return found;
}
