#include "bind/core/weak_set.h"

void spb_add_to_weak_set(lua_State *L, int *set) {
  luaL_checkstack(L, 4, NULL);
  if (!*set) {
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
    if (*set) /* by a finalizer that has just run */
      lua_pop(L, 1);
    else
      *set = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, *set);
  lua_pushvalue(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}
