/* The host for frame.lua. Run it from the repository's root. */
#include <statepack.h>

#include <lauxlib.h>
#include <lualib.h>

#include <stdio.h>
#include <time.h>

enum { AGENTS = 200, INPUTS = 8 };

static int now(lua_State *L) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  lua_pushnumber(L, (double)time.tv_sec + (double)time.tv_nsec * 1e-9);
  return 1;
}

static void lend(lua_State *L, void *data, const char *dtype, int64_t count) {
  StatepackView view = {.data = data, .dtype = dtype, .rank = 1, .shape = &count};
  if (!statepack_lend(L, &view, NULL, NULL)) luaL_error(L, "%s", statepack_error(L));
}

static int measure(lua_State *L) {
  static float sensors[AGENTS * INPUTS];
  static int64_t actions[AGENTS];
  luaL_openlibs(L);
  if (!statepack_preload(L)) return luaL_error(L, "%s", statepack_error(L));
  if (luaL_dofile(L, "tools/bench/frame.lua")) return lua_error(L);
  lua_getfield(L, -1, "measure");
  lend(L, sensors, "f32", AGENTS * INPUTS);
  lend(L, actions, "i64", AGENTS);
  lua_pushcfunction(L, now);
  lua_call(L, 3, 0);
  return 0;
}

int main(void) {
  lua_State *L = luaL_newstate();
  lua_pushcfunction(L, measure);
  int failed = lua_pcall(L, 0, 0, 0);
  if (failed) fprintf(stderr, "%s\n", lua_tostring(L, -1));
  lua_close(L);
  return failed != 0;
}
