// Another Lua module, in C++, that uses statepack without linking to it.
#include <statepack.h>

#include <lua.hpp>

#include <numeric>
#include <vector>

// plugin.count(n) is a tensor of 1 to n, which owns a vector.
static int count(lua_State *L) {
  const StatepackApi *api = statepack_api(L);
  if (!api) return luaL_error(L, "require statepack first");
  int64_t size = luaL_checkinteger(L, 1);
  auto *values = new std::vector<double>(static_cast<size_t>(size));
  std::iota(values->begin(), values->end(), 1.0);
  StatepackView view = {values->data(), "f64", 1, &size, nullptr, false};
  if (api->lend(
          L, &view, [](void *user) { delete static_cast<std::vector<double> *>(user); }, values))
    return 1;
  delete values;
  return luaL_error(L, "%s", api->error(L));
}

extern "C" int luaopen_plugin(lua_State *L) {
  lua_newtable(L);
  lua_pushcfunction(L, count);
  lua_setfield(L, -2, "count");
  return 1;
}
