#include "bind/core/watch.h"
#include "bind/core/args.h"

#define MAX_TABLES 32

/* Its address is the upvalue that a blind function has after those of an unguarded one. */
static const char blind_mark;
#define MARK_UPVALUE 3

void spb_push_blind(lua_State *L, const char *name, lua_CFunction run) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushstring(L, name);
  lua_pushlightuserdata(L, (void *)&blind_mark);
  lua_pushcclosure(L, run, MARK_UPVALUE);
}

/* The hook goes before any other function runs, so only a call that kept to blind ones still has it. */
static void on_call(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "f", frame);
  if (!lua_getupvalue(L, -1, MARK_UPVALUE) || lua_touserdata(L, -1) != &blind_mark) spb_unhook(L);
}

/* The first call is the callback's own. Inside a finalizer no hook runs, and this one stays. */
static void on_entry(lua_State *L, lua_Debug *frame) {
  (void)frame;
  lua_sethook(L, on_call, LUA_MASKCALL, 0);
}

void spb_unhook(lua_State *L) {
  lua_Hook hook = lua_gethook(L);
  if (hook == on_entry || hook == on_call) lua_sethook(L, NULL, 0, 0);
}

static void release_watch(SpRuntime *rt, void *L) {
  (void)rt;
  spb_unhook(L);
}

static bool has_room(lua_State *L, int most_top) { return lua_gettop(L) < most_top && lua_checkstack(L, 4); }

/* Pushes a table's metatable or nil, its keys and values, and nil. */
static bool push_contents(lua_State *L, int table, int most_top) {
  if (!has_room(L, most_top)) return false;
  if (!lua_getmetatable(L, table)) lua_pushnil(L);
  for (lua_pushnil(L); lua_next(L, table); lua_pushvalue(L, -2))
    if (!has_room(L, most_top)) return false;
  lua_pushnil(L);
  return true;
}

/* Pushes every value that the function can reach without a call. Fails if there are too many, or if one is a
 * userdata, which may be a tensor that would pass for an argument, or a coroutine. */
static bool push_reach(lua_State *L, int function, int most_values) {
  int first = lua_gettop(L) + 1, most_top = first + most_values, table_count = 0;
  const void *tables[MAX_TABLES];
  for (int n = 1;; n++) {
    if (!has_room(L, most_top)) return false;
    if (!lua_getupvalue(L, function, n)) break;
  }
  for (int at = first; at <= lua_gettop(L); at++) {
    int type = lua_type(L, at), seen = 0;
    if (type == LUA_TUSERDATA || type == LUA_TLIGHTUSERDATA || type == LUA_TTHREAD) return false;
    if (type != LUA_TTABLE) continue;
    const void *table = lua_topointer(L, at);
    while (seen < table_count && tables[seen] != table) seen++;
    if (seen < table_count) continue;
    if (table_count == MAX_TABLES || !push_contents(L, at, most_top)) return false;
    tables[table_count++] = table;
  }
  return true;
}

/* Stricter than ==, for which 1 is 1.0 and 0.0 is -0.0. */
static bool are_identical(lua_State *L, int a, int b) {
  SpScalar first, second;
  if (!spb_to_scalar(L, a, &first)) return lua_rawequal(L, a, b);
  return spb_to_scalar(L, b, &second) && first.kind == second.kind && first.integer == second.integer;
}

static bool has_same_reach(lua_State *L, const SpbWatch *watch) {
  int top = lua_gettop(L);
  bool same = push_reach(L, watch->function, watch->count + 1) && lua_gettop(L) - top == watch->count;
  for (int i = 0; same && i < watch->count; i++) same = are_identical(L, watch->first + i, top + 1 + i);
  lua_settop(L, top);
  return same;
}

/* Whether the metatable of strings, on top of the stack, gives a script no way to a table. */
static bool leads_to_no_table(lua_State *L) {
  int metatable = lua_gettop(L);
  lua_pushliteral(L, "__newindex");
  lua_rawget(L, metatable);
  lua_pushliteral(L, "__index");
  lua_rawget(L, metatable);
  if (!lua_isnil(L, -2) || !lua_istable(L, -1) || lua_getmetatable(L, -1)) return false;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    if (lua_type(L, -1) != LUA_TFUNCTION) return false;
  return true;
}

/* Any function can reach the metatables of the values that it can write down. */
static bool are_literals_plain(lua_State *L, int function) {
  int top = lua_gettop(L);
  lua_pushnil(L);
  lua_pushboolean(L, false);
  lua_pushinteger(L, 0);
  lua_pushliteral(L, "");
  bool plain = !lua_getmetatable(L, top + 1) && !lua_getmetatable(L, top + 2) &&
               !lua_getmetatable(L, top + 3) && !lua_getmetatable(L, function) &&
               (!lua_getmetatable(L, top + 4) || leads_to_no_table(L));
  lua_settop(L, top);
  return plain;
}

bool spb_begin_watch(lua_State *L, SpbWatch *watch, int function, int arguments, int most_values) {
  int top = lua_gettop(L);
  bool watchable = !lua_gethook(L) && spb_parameter_count(L, function) <= arguments &&
                   push_reach(L, function, most_values) && lua_checkstack(L, arguments + 2 * LUA_MINSTACK) &&
                   are_literals_plain(L, function);
  if (!watchable) lua_settop(L, top);
  *watch = (SpbWatch){function, arguments, top + 1, lua_gettop(L) - top};
  return watchable;
}

bool spb_watch_callback(lua_State *L, const SpbWatch *watch) {
  SpbModule *module = spb_module(L);
  int64_t mark = module->pin_count;
  if (!lua_gethook(L)) { /* a finalizer may have set one */
    spb_pin(L, L, release_watch);
    lua_sethook(L, on_entry, LUA_MASKCALL, 0);
  }
  spb_callback(L, watch->arguments, 1);
  bool kept_blind = lua_gethook(L) == on_call;
  spb_unpin(module, mark);
  return kept_blind && has_same_reach(L, watch);
}
