/* Opens and closes statepack.core, which returns {public = ..., internal = ...} to lua/statepack/. */
#include "bind/core/submodules.h"
#include "embed/host.h"
#include "ops/elementwise/program.h"

#include <string.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

/* Where the registry keeps the loaded module, so that a Lua state has one runtime however often it requires
 * us. */
#define LOADED "statepack.core " SP_VERSION

/* The module is older than every userdata that it makes, so it is finalized after them all. */
static int close_module(lua_State *L) {
  SpbModule *module = lua_touserdata(L, 1);
  SpRuntime *rt = module->rt;
  if (!rt) return 0;
  spb_unpin(module, 0);
  spb_finalize_late_objects(L, module);
  module->rt = NULL;
  sp_free(rt, module->pins);
  sp_forget_programs(rt);
  spb_close_host(module->host);
  return 0;
}

static int open_submodules(lua_State *L) {
  lua_newtable(L);
  lua_newtable(L);
#define OPEN_SUBMODULE(name) spb_open_##name(L);
  SPB_SUBMODULES(OPEN_SUBMODULE)
  lua_createtable(L, 0, 2);
  lua_pushvalue(L, SPB_PUBLIC);
  lua_setfield(L, -2, "public");
  lua_pushvalue(L, SPB_PRIVATE);
  lua_setfield(L, -2, "internal");
  return 1;
}

EXPORTED int luaopen_statepack_core(lua_State *L);

int luaopen_statepack_core(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, LOADED);
  if (lua_istable(L, -1)) return 1;

  if (!spb_is_supported_lua(L)) return luaL_error(L, "statepack needs Lua 5.4, Lua 5.5 or LuaJIT 2.1");

  SpbModule *module = memset(spb_new_userdata(L, sizeof *module), 0, sizeof *module);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_module);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  module->host = spb_new_host();
  if (!module->host) return luaL_error(L, "not enough memory to open statepack");
  module->rt = module->host->rt;
  module->free_ended_holds = spb_free_ended_holds;

  lua_pushcclosure(L, open_submodules, 1);
  lua_call(L, 0, 1);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, LOADED);
  return 1;
}
