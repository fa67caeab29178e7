#include "bind/core/metadata.h"
#include "bind/core/weak_set.h"

void spb_mark_metadata(lua_State *L) { spb_add_to_weak_set(L, &spb_module(L)->metadata); }

/* Whether the value at `first` and the next are what a load returns. Asking for both keeps
 * state:save(path, metadata) an error, which would otherwise lose the metadata in silence. */
static bool is_loaded_pair(lua_State *L, int first) {
  if (!lua_istable(L, first + 1) || !lua_getmetatable(L, first)) return false;
  const SpbModule *module = spb_module(L);
  const void *type = lua_topointer(L, -1);
  lua_pop(L, 1);
  if (type != module->types[SPB_STATE].address && type != module->types[SPB_LAYOUT].address) return false;
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->metadata);
  lua_pushvalue(L, first + 1);
  lua_rawget(L, -2);
  bool marked = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return marked;
}

static void drop_last_item(lua_State *L, int list) {
  int length = (int)lua_rawlen(L, list);
  if (length < 2) return;
  lua_rawgeti(L, list, length - 1);
  lua_rawgeti(L, list, length);
  bool loaded = is_loaded_pair(L, lua_gettop(L) - 1);
  lua_pop(L, 2);
  if (!loaded) return;
  lua_createtable(L, length, 0);
  for (lua_pushnil(L); lua_next(L, list);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -4);
  }
  lua_pushnil(L);
  lua_rawseti(L, -2, length);
  lua_replace(L, list);
}

void spb_drop_metadata(lua_State *L) {
  int count = lua_gettop(L);
  if (count >= 2 && is_loaded_pair(L, count - 1)) lua_settop(L, --count);
  for (int i = 1; i <= count; i++)
    if (lua_istable(L, i)) drop_last_item(L, i);
}
