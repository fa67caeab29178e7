#include "services.h"

#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <statepack.h>
#include <string.h>

int luaopen_statepack_core(lua_State *L);

void push_chunk(lua_State *L, const char *path) {
  static lua_State *compiler;
  if (!compiler) {
    compiler = luaL_newstate();
    luaL_openlibs(compiler);
    (void)luaL_dostring(compiler, "return setmetatable({}, { __index = function(compiled, path)"
                                  "  compiled[path] = string.dump(assert(loadfile(path)))"
                                  "  return compiled[path] end })");
  }
  size_t size = 0;
  lua_settop(compiler, 1);
  lua_getfield(compiler, 1, path);
  const char *code = lua_tolstring(compiler, -1, &size);
  if (luaL_loadbuffer(L, code, size, path)) lua_error(L);
}

static int chunk(lua_State *L) {
  push_chunk(L, luaL_checkstring(L, 1));
  return 1;
}

static int list(lua_State *L) {
  DIR *folder = opendir(luaL_checkstring(L, 1));
  if (!folder) return luaL_error(L, "cannot list the folder");
  lua_newtable(L);
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    if (strspn(entry->d_name, ".") == strlen(entry->d_name)) continue;
    lua_pushstring(L, entry->d_name);
    lua_rawseti(L, -2, ++count);
  }
  closedir(folder);
  return 1;
}

/* Raises the reason if an embedding call has failed, and otherwise returns `results`. */
static int outcome(lua_State *L, bool succeeded, int results) {
  if (succeeded) return results;
  return luaL_error(L, "%s", statepack_error(L));
}

static const float lent[] = {1, 2, 3, 4, 5, 6};

static int lend(lua_State *L) {
  StatepackView view = {(void *)lent, "f32", 2, (const int64_t[]){2, 3}, NULL, true};
  return outcome(L, statepack_lend(L, &view, NULL, NULL), 1);
}

static int revoke(lua_State *L) { return outcome(L, statepack_revoke(L, lent, sizeof lent), 0); }

static int view(lua_State *L) {
  StatepackView seen = {0};
  outcome(L, statepack_view(L, 1, &seen), 0);
  lua_pushnumber(L, *(const float *)seen.data);
  return 1;
}

static int hold(lua_State *L) {
  const StatepackHold *held = statepack_retain(L, 1);
  if (held) lua_pushinteger(L, held->count);
  statepack_release(held);
  return outcome(L, held, 1);
}

static void *allocate(void *user, size_t bytes, size_t alignment) {
  static _Alignas(64) char arena[1 << 16];
  static size_t used;
  (void)user;
  used = used + bytes + alignment > sizeof arena ? 0 : (used + alignment - 1) / alignment * alignment;
  used += bytes;
  return arena + used - bytes;
}

static void release(void *user, void *data, size_t bytes) { (void)user, (void)data, (void)bytes; }

static int add_device(lua_State *L) {
  return outcome(L, statepack_add_device(L, &(StatepackDevice){"arena", allocate, release, NULL}), 0);
}

static void run_in_turn(void *user, int64_t count, StatepackTask task, void *context) {
  (void)user;
  for (int64_t i = 0; i < count; i++) task(context, i);
}

/* Work is cut up as for threads, but its calls come in the same order each time. */
static int use_one_thread(lua_State *L) { return outcome(L, statepack_set_jobs(L, 3, run_in_turn, NULL), 0); }

void push_services(lua_State *L) {
  static const luaL_Reg services[] = {
      {"core", luaopen_statepack_core},
      {"chunk", chunk},
      {"list", list},
      {"lend", lend},
      {"revoke", revoke},
      {"view", view},
      {"hold", hold},
      {"addDevice", add_device},
      {"useOneThread", use_one_thread},
      {NULL, NULL},
  };
  lua_newtable(L);
  luaL_setfuncs(L, services, 0);
}
