/* Loading statepack from the static library. statepack_preload itself is generated, with the Lua files. */
#include "embed/host.h"

int luaopen_statepack_core(lua_State *L);

static int load_script(lua_State *L) {
  const SpbScript *script = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbuffer(L, (const char *)script->text, script->length, script->chunk_name)) return lua_error(L);
  lua_pushstring(L, script->name);
  lua_call(L, 1, 1);
  return 1;
}

/* The package library adopts these two tables of the registry, so it may be opened before or after. */
static int preload(lua_State *L) {
  const SpbScript *scripts = lua_touserdata(L, 1);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, "_PRELOAD");
  for (const SpbScript *script = scripts; script->name; script++) {
    lua_pushlightuserdata(L, (void *)script);
    lua_pushcclosure(L, load_script, 1);
    lua_setfield(L, -2, script->name);
  }
  lua_pushcfunction(L, luaopen_statepack_core);
  lua_setfield(L, -2, "statepack.core");

  luaL_getsubtable(L, LUA_REGISTRYINDEX, "_LOADED");
  lua_getfield(L, -1, "statepack.core");
  if (lua_toboolean(L, -1)) return 0;
  lua_pushcfunction(L, luaopen_statepack_core);
  lua_call(L, 0, 1);
  lua_setfield(L, -3, "statepack.core");
  return 0;
}

bool spb_preload(lua_State *L, const SpbScript *scripts) {
  if (!lua_checkstack(L, 2)) return false;
  if (spb_protect(L, preload, (void *)scripts)) return spb_find_module(L);
  lua_pop(L, 1);
  return false;
}
