#include "bind/graph/leftovers.h"
#include "bind/core/states.h"

#define OUTER_FIELDS 128
#define INNER_FIELDS 16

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

static bool search(lua_State *L, int fields, uint64_t since) {
  if (!lua_istable(L, -1)) return false;
  int table = lua_gettop(L);
  bool found = false;
  lua_pushnil(L);
  for (int seen = 0; !found && seen < fields && lua_next(L, table); seen++) {
    found = spb_is_stand_in(L, -1, since) || (fields == OUTER_FIELDS && search(L, INNER_FIELDS, since));
    lua_pop(L, 1);
  }
  lua_settop(L, table);
  return found;
}

bool spb_holds_stand_in(lua_State *L, uint64_t since) { return search(L, OUTER_FIELDS, since); }
