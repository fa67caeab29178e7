/* A host for Microsoft's ABI, which uses the module that MinGW built through its table of calls. It has no C
 * runtime, so it declares the few calls of lauxlib.h that it needs, and leaves printing and exiting to Lua.
 */
#include <statepack.h>

lua_State *luaL_newstate(void);
int luaL_loadstring(lua_State *L, const char *code);
void luaL_openlibs(lua_State *L);

int _fltused; /* NOLINT(bugprone-reserved-identifier): the compiler asks for it in any program with floats */

static void run(lua_State *L, const char *code) {
  luaL_loadstring(
      L, "local ok, message = pcall(assert(load(...))) if not ok then print(message) os.exit(1) end");
  lua_pushstring(L, code);
  lua_call(L, 1, 0);
}

#define CHECK(condition) ((condition) ? (void)0 : run(L, "error [==[" #condition "]==]"))

static void count_release(void *count) { ++*(int *)count; }
static bool is_third_time(void *count) { return ++*(int *)count == 3; }

void start(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  run(L, "sp = require 'statepack'");
  const StatepackApi *api = statepack_api(L);
  CHECK(api);

  static float values[] = {1, 2, 3};
  static const int64_t shape[] = {3};
  static const StatepackView lent = {values, "f32", 1, shape, NULL, false};
  int releases = 0, asked = 0;
  CHECK(api->lend(L, &lent, count_release, &releases));
  lua_setglobal(L, "x");
  run(L, "sp.compile(function(t) t:mul_(sp.ones{300, 300}:matmul(sp.ones{300, 300}):mean()) end)(x) "
         "state = sp.decode(sp.State{w = x}:encode{format = 'pytorch'})");
  CHECK(values[2] == 900);

  lua_getglobal(L, "state");
  const StatepackHold *hold = api->retain(L, -1);
  const StatepackEntry *entry = api->find(hold, "w");
  CHECK(entry && entry->view.shape[0] == 3 && ((float *)entry->view.data)[1] == 600);
  api->release(hold);

  CHECK(api->set_interrupt(L, is_third_time, &asked));
  run(L, "local ok, message = pcall(sp.ones{2}.std, sp.ones{2}:expand{2^35, 2}) assert(message:find "
         "'interrupted')");
  CHECK(api->revoke(L, values, sizeof values) && releases == 1);
  run(L, "assert(not pcall(x.sum, x)) print('a host for MSVC ran statepack on ' .. (jit and jit.version or "
         "_VERSION)) os.exit(0)");
}
