#include "bind/core/metadata.h"

void spb_mark_metadata(lua_State *L) {
  SpbModule *module = spb_module(L);
  if (!module->metadata) {
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
    module->metadata = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->metadata);
  lua_pushvalue(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

/* Pops two values, and says whether they are what a load returns. Asking for both keeps
 * state:save(path, metadata) an error, which would otherwise lose the metadata in silence. */
static bool pop_loaded_pair(lua_State *L) {
  const SpbModule *module = spb_module(L);
  int first = lua_gettop(L) - 1;
  const void *type = lua_getmetatable(L, first) ? lua_topointer(L, -1) : NULL;
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->metadata);
  lua_pushvalue(L, first + 1);
  lua_rawget(L, -2);
  bool marked = lua_toboolean(L, -1);
  lua_settop(L, first - 1);
  return marked && (type == module->types[SPB_STATE].address || type == module->types[SPB_LAYOUT].address);
}

static bool drop_last_item(lua_State *L, int list) {
  int length = lua_istable(L, list) ? (int)lua_rawlen(L, list) : 0;
  if (length < 2) return false;
  lua_rawgeti(L, list, length - 1);
  lua_rawgeti(L, list, length);
  if (!pop_loaded_pair(L)) return false;
  lua_createtable(L, length, 0);
  for (lua_pushnil(L); lua_next(L, list);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -4);
  }
  lua_pushnil(L);
  lua_rawseti(L, -2, length);
  lua_replace(L, list);
  return true;
}

static bool drop_last_argument(lua_State *L, int *count) {
  if (*count < 2) return false;
  lua_pushvalue(L, *count - 1);
  lua_pushvalue(L, *count);
  if (!pop_loaded_pair(L)) return false;
  lua_remove(L, (*count)--);
  return true;
}

bool spb_drop_metadata(lua_State *L, int *count) {
  if (!spb_module(L)->metadata) return false;
  luaL_checkstack(L, 8, NULL);
  bool dropped = drop_last_argument(L, count);
  for (int i = 1; i <= *count; i++) dropped |= drop_last_item(L, i);
  return dropped;
}
