/* The differences between Lua 5.4, Lua 5.5 and LuaJIT. Code elsewhere is written for 5.4, but does not
 * rely on what lua_rawgeti, lua_rawget and lua_getfield return. */
#ifndef SP_BIND_CORE_COMPAT_H
#define SP_BIND_CORE_COMPAT_H

#include <lauxlib.h>
#include <lua.h>

#ifdef SP_LUA_BRIDGE
#include SP_LUA_BRIDGE /* see tools/cmake/bridge.cmake */
#endif

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#if LUA_VERSION_NUM >= 504

#define spb_is_supported_lua(L) true

#define spb_new_userdata(L, size) lua_newuserdatauv(L, size, 0)

/* A userdata that keeps one value alive, which on LuaJIT must be a table. */
#define spb_new_holder(L, size) lua_newuserdatauv(L, size, 1)
#define spb_set_held(L, index) lua_setiuservalue(L, index, 1)
#define spb_get_held(L, index) lua_getiuservalue(L, index, 1)

/* Calls a C function on a pointer, and never raises. A failure leaves its error on the stack. */
static inline bool spb_protect(lua_State *L, lua_CFunction function, void *pointer) {
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, pointer);
  return lua_pcall(L, 1, 0, 0) == LUA_OK;
}

/* Whether the value counts as an integer in arithmetic, and which. */
static inline bool spb_is_integer(lua_State *L, int index, int64_t *value) {
  if (!lua_isinteger(L, index)) return false;
  *value = lua_tointeger(L, index);
  return true;
}

static inline bool spb_holds_integer(int64_t value) {
  (void)value;
  return true;
}

#else

#if LUA_VERSION_NUM != 501
#error "statepack needs Lua 5.4, Lua 5.5 or LuaJIT 2.1 (with LuaRocks, give --lua-version 5.4)"
#endif

/* LuaJIT presents itself as Lua 5.1, and Neovim's package managers build for it with Lua 5.1's own headers.
 * So we use only what those declare, and this one option of later versions, which Lua 5.1 itself refuses. */
#ifndef LUA_GCISRUNNING
#define LUA_GCISRUNNING 9
#endif
#define spb_is_supported_lua(L) (lua_gc(L, LUA_GCISRUNNING, 0) >= 0)

#define spb_new_userdata(L, size) lua_newuserdata(L, size)
#define spb_new_holder(L, size) lua_newuserdata(L, size)
#define spb_set_held(L, index) lua_setfenv(L, index)
#define spb_get_held(L, index) lua_getfenv(L, index)
#define lua_rawlen(L, index) lua_objlen(L, index)

#define spb_protect(L, function, pointer) (lua_cpcall(L, function, pointer) == 0)
#define luaL_getsubtable(L, index, key) luaL_findtable(L, index, key, 0)

static inline int lua_absindex(lua_State *L, int index) {
  return index > 0 || index <= LUA_REGISTRYINDEX ? index : lua_gettop(L) + index + 1;
}

/* LuaJIT has only doubles, so an integral one stands for an integer. Negative zero stays a float. */
static inline bool spb_is_integer(lua_State *L, int index, int64_t *value) {
  if (lua_type(L, index) != LUA_TNUMBER) return false;
  double number = lua_tonumber(L, index);
  if (!(number >= -0x1p63 && number < 0x1p63)) return false;
  *value = (int64_t)number;
  return (double)*value == number && (*value != 0 || !__builtin_signbit(number));
}

static inline bool spb_holds_integer(int64_t value) {
  return (double)value < 0x1p63 && (int64_t)(double)value == value;
}

#endif

/* False unless a finalizer is running. Before Lua 5.4.4, a stopped collector looks the same. */
#if LUA_VERSION_NUM >= 505 || (defined(LUA_VERSION_RELEASE_NUM) && LUA_VERSION_RELEASE_NUM >= 50404)
#define spb_may_be_finalizing(L) (lua_gc(L, LUA_GCISRUNNING, 0) < 0)
#else
#define spb_may_be_finalizing(L) (lua_gc(L, LUA_GCISRUNNING, 0) == 0)
#endif

#if LUA_VERSION_NUM >= 505
#define spb_step_collector(L) lua_gc(L, LUA_GCSTEP, (size_t)0)
#else
#define spb_step_collector(L) lua_gc(L, LUA_GCSTEP, 0)
#endif

/* The type of LuaJIT's cdata, which no header names. No value of another Lua has it. */
#define SPB_TCDATA 10

/* Pushes a cdata value as tostring shows it: "5LL", "5ULL" or "cdata<void *>: 0x1000". LuaJIT's C API has no
 * other way to learn what it holds. This allocates, so finalizers may run. */
static inline const char *spb_push_cdata_text(lua_State *L, int index) {
  if (lua_type(L, index) != SPB_TCDATA || !luaL_callmeta(L, index, "__tostring")) lua_pushnil(L);
  return lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "";
}

#endif
