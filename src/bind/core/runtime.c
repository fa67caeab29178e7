/* sp.config, threads, memory and devices. */
#include "bind/core/args.h"
#include "bind/core/submodules.h"

#include <inttypes.h>
#include <math.h>

static void set_integer(lua_State *L, const char *key, int64_t value) {
  lua_pushinteger(L, (lua_Integer)value);
  lua_setfield(L, -2, key);
}

static void set_boolean(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

/* Whether a macro is defined, as -D defines it. */
#define AS_TEXT(macro) #macro
#define BUILT_WITH(macro) (AS_TEXT(macro)[0] == '1')

static int config(lua_State *L) {
  const SpRuntime *rt = spb_runtime(L);
  lua_newtable(L);
  lua_pushliteral(L, SP_VERSION);
  lua_setfield(L, -2, "version");
  lua_pushstring(L, sp_isa_name(rt->isa));
  lua_setfield(L, -2, "isa");
  set_boolean(L, "openmp", sp_has_openmp());
  set_integer(L, "threads", rt->threads);
  lua_newtable(L);
  set_boolean(L, "jansson", BUILT_WITH(SP_HAVE_JANSSON));
  set_boolean(L, "minizip", BUILT_WITH(SP_HAVE_MINIZIP));
  set_boolean(L, "sleef", BUILT_WITH(SP_HAVE_SLEEF));
  set_boolean(L, "pcre2", BUILT_WITH(SP_HAVE_PCRE2));
  set_boolean(L, "dlpack", BUILT_WITH(SP_HAVE_DLPACK));
  lua_setfield(L, -2, "features");
  return 1;
}

static int set_threads(lua_State *L) {
  spb_check_max_arguments(L, 1);
  int64_t threads = spb_check_integer(L, 1, "a number of threads");
  if (threads < 1 || threads > SP_MAX_THREADS)
    spb_fail(L, "expected from 1 to %d threads, got %" PRId64, SP_MAX_THREADS, threads);
  spb_runtime(L)->threads = (int)threads;
  return 0;
}

static int memory(lua_State *L) {
  const SpHeap *heap = &spb_runtime(L)->heap;
  int64_t live = heap->live, used = heap->used, cached = heap->cached, peak = heap->peak, limit = heap->limit;
  lua_createtable(L, 0, 5);
  set_integer(L, "live", live);
  set_integer(L, "used", used);
  set_integer(L, "cached", cached);
  set_integer(L, "peak", peak);
  if (limit != SP_NO_LIMIT) set_integer(L, "limit", limit);
  return 1;
}

static int set_memory_limit(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpRuntime *rt = spb_runtime(L);
  int64_t limit = rt->heap.host_limit;
  if (!lua_isnoneornil(L, 1)) {
    bool boundless = lua_type(L, 1) == LUA_TNUMBER && lua_tonumber(L, 1) >= 0x1p63;
    limit = boundless ? SP_NO_LIMIT : spb_check_integer(L, 1, "nil or a number of bytes");
  }
  if (limit < 0) spb_expected(L, 1, "a number of bytes that is not negative");
  if (limit > rt->heap.host_limit)
    spb_fail(L, "the host has capped memory at %" PRId64 " bytes", rt->heap.host_limit);
  rt->heap.limit = limit;
  if (rt->heap.cached > limit - rt->heap.used) sp_drop_cache(rt);
  return 0;
}

static int set_time_limit(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpRuntime *rt = spb_runtime(L);
  double seconds = lua_isnoneornil(L, 1) ? INFINITY : spb_check_number(L, 1, "nil or a number of seconds");
  if (!(seconds > 0)) spb_expected(L, 1, "a number of seconds above 0");
  sp_set_interrupts(rt, seconds, rt->interrupts.check, rt->interrupts.host);
  return 0;
}

/* On Ctrl-C, the standalone interpreter sets a hook that raises at the next instruction. The call that stops
 * raises in its place, since a second error would break off the cleaning up after the first. */
static bool take_ctrl_c_hook(void *L) {
  const int mask = LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT;
  bool pressed = (lua_gethookmask(L) & mask) == mask && lua_gethookcount(L) == 1;
  if (pressed) lua_sethook(L, NULL, 0, 0);
  return pressed;
}

/* For the command: has that hook stop our work too. */
static int stop_on_ctrl_c(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  bool is_main_thread = lua_pushthread(L);
  if (is_main_thread && !rt->interrupts.check)
    sp_set_interrupts(rt, rt->interrupts.limit, take_ctrl_c_hook, L);
  return 0;
}

static int set_auto_collect(lua_State *L) {
  spb_check_max_arguments(L, 1);
  spb_module(L)->collector.manual = !spb_check_boolean(L, 1, "true or false");
  return 0;
}

static int devices(lua_State *L) {
  int count = 1;
  const SpDevice *newest = spb_runtime(L)->devices;
  for (const SpDevice *device = newest; device; device = device->next) count++;
  lua_createtable(L, count, 0);
  lua_pushliteral(L, "cpu");
  lua_rawseti(L, -2, 1);
  for (const SpDevice *device = newest; device; device = device->next) {
    lua_pushstring(L, device->name);
    lua_rawseti(L, -2, count--);
  }
  return 1;
}

void spb_open_runtime(lua_State *L) {
  static const SpbFunction functions[] = {
      {"config", config},
      {"setThreads", set_threads},
      {"memory", memory},
      {"setMemoryLimit", set_memory_limit},
      {"setTimeLimit", set_time_limit},
      {"devices", devices},
      {"setAutoCollect", set_auto_collect},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_functions(L, SPB_PRIVATE, (const SpbFunction[]){{"stopOnCtrlC", stop_on_ctrl_c}, {NULL, NULL}});
}
