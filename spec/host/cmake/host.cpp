// Runs a Lua script with statepack linked in. Its further arguments are in the script's `arg`.
#include <statepack.h>

#include <cstdio>

#ifndef STATEPACK_LUA_IS_CXX
extern "C" {
#endif
#include <lauxlib.h>
#include <lualib.h>
#ifndef STATEPACK_LUA_IS_CXX
}
#endif

int main(int count, char **arguments) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  if (count < 2 || !statepack_preload(L)) return 2;
  lua_newtable(L);
  for (int i = 1; i < count; i++) {
    lua_pushstring(L, arguments[i]);
    lua_rawseti(L, -2, i - 1);
  }
  lua_setglobal(L, "arg");
  bool failed = luaL_dofile(L, arguments[1]);
  if (failed) std::fprintf(stderr, "%s\n", lua_tostring(L, -1));
  lua_close(L);
  return failed;
}
