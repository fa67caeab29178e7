/* How a host's calls reach a Lua state's runtime. */
#include "embed/host.h"

#include <stdio.h>

/* Its address is the registry's key for `perform`, which no other copy of statepack can mistake. */
static const char perform_key;

/* `perform`, its two arguments, and one more while looking. */
#define STACK_SLOTS 4

typedef struct {
  SpbHostWork work;
  void *request;
  bool second_try;
} Call;

static int perform(lua_State *L) {
  const Call *call = lua_touserdata(L, 2);
  lua_pop(L, 1);
  if (call->second_try && !spb_made_room(L)) spb_raise(L);
  return call->work(L, call->request);
}

/* Pushes `perform` and returns its module, or else pushes nothing. Lua allocates nothing for this. */
static SpbModule *push_perform(lua_State *L) {
  if (!lua_checkstack(L, STACK_SLOTS)) return NULL;
  lua_pushlightuserdata(L, (void *)&perform_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  SpbModule *module = NULL;
  if (lua_iscfunction(L, -1) && lua_getupvalue(L, -1, 1)) {
    module = lua_touserdata(L, -1);
    lua_pop(L, 1);
  }
  if (!module || !module->rt) {
    lua_pop(L, 1);
    return NULL;
  }
  module->free_ended_holds(module->host);
  return module;
}

SpbModule *spb_find_module(lua_State *L) {
  SpbModule *module = push_perform(L);
  if (module) lua_pop(L, 1);
  return module;
}

bool spb_host_fail(SpbHost *host, const char *name, const char *reason) {
  snprintf(host->message, sizeof host->message, "%s: %s", name, reason);
  return false;
}

const char *statepack_error(lua_State *L) {
  if (!lua_checkstack(L, STACK_SLOTS)) return "statepack has no room on the Lua stack";
  SpbModule *module = spb_find_module(L);
  return module ? module->host->message
                : "statepack is not loaded in this Lua state, or the state is closing";
}

static bool attempt(lua_State *L, int index, const char *name, Call *call) {
  bool given = index != 0 && lua_type(L, index) != LUA_TNONE;
  if (given) index = lua_absindex(L, index);
  SpbModule *module = push_perform(L);
  if (!module) return false;
  if (given)
    lua_pushvalue(L, index);
  else
    lua_pushnil(L);
  lua_pushlightuserdata(L, call);
  int64_t mark = module->pin_count;
  int status = lua_pcall(L, 2, LUA_MULTRET, 0);
  spb_unpin(module, mark);
  if (status == 0) return true;

  const char *reason = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "a finalizer or hook raised";
  bool ours = *reason == *SPB_ERROR_MARK;
  spb_host_fail(module->host, name, reason + ours);
  lua_pop(L, 1);
  /* As for scripts, garbage must not count against the memory limit. */
  call->second_try = ours && module->rt->error.out_of_memory;
  return false;
}

bool spb_host_call_on(lua_State *L, int index, const char *name, SpbHostWork work, void *request) {
  Call call = {work, request, false};
  return attempt(L, index, name, &call) || (call.second_try && attempt(L, index, name, &call));
}

bool spb_host_call(lua_State *L, const char *name, SpbHostWork work, void *request) {
  return spb_host_call_on(L, 0, name, work, request);
}

void spb_accept_host_calls(lua_State *L) {
  lua_pushlightuserdata(L, (void *)&perform_key);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushcclosure(L, perform, 1);
  lua_rawset(L, LUA_REGISTRYINDEX);
}
