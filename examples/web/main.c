/* Lends the page's pixels to digits.lua, and calls the function that it returns. */
#include <statepack.h>

#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>

static lua_State *L;
static float image[8 * 8];

float *pixels(void) { return image; }

/* The digit that the pixels show, or -1 after an error. */
int classify(void) {
  lua_pushvalue(L, 1);
  int digit = lua_pcall(L, 0, 1, 0) == LUA_OK ? (int)lua_tointeger(L, -1) : -1;
  if (digit < 0) puts(lua_tostring(L, -1));
  lua_pop(L, 1);
  return digit;
}

int main(void) {
  const int64_t shape[] = {1, 1, 8, 8};
  StatepackView view = {image, "f32", 4, shape, NULL, true};
  L = luaL_newstate();
  luaL_openlibs(L);
  if (!statepack_preload(L) || !statepack_lend(L, &view, NULL, NULL)) return puts(statepack_error(L)), 1;
  lua_setglobal(L, "pixels");
  if (luaL_dofile(L, "digits.lua")) return puts(lua_tostring(L, -1)), 1;
  return 0;
}
