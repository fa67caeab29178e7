/* The differences between Lua 5.4, Lua 5.5 and LuaJIT. Code elsewhere is written for 5.4, but does not
 * rely on what lua_rawgeti, lua_rawget and lua_getfield return. */
#ifndef SP_BIND_CORE_COMPAT_H
#define SP_BIND_CORE_COMPAT_H

#include <lauxlib.h>
#include <lua.h>

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#if LUA_VERSION_NUM >= 504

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

/* LuaJIT 2.1 presents itself as Lua 5.1, but has this option of later versions. */
#if LUA_VERSION_NUM != 501 || !defined(LUA_GCISRUNNING)
#error "statepack needs Lua 5.4, Lua 5.5 or LuaJIT 2.1 (with LuaRocks, give --lua-version 5.4)"
#endif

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

/* Has the collector go on as if Lua had allocated so many bytes. Only Lua 5.4's step means just that. */
static inline void spb_add_debt(lua_State *L, int64_t bytes) {
  if (LUA_VERSION_NUM == 504) lua_gc(L, LUA_GCSTEP, (int)(bytes >> 10));
}

#endif
