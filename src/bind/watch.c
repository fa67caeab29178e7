#include "bind/watch.h"
#include "bind/args.h"

#define MOST_TABLES 32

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
  if (!lua_getupvalue(L, -1, MARK_UPVALUE) || lua_touserdata(L, -1) != &blind_mark) spb_end_watch(L);
}

/* The first call is the callback's own. Inside a finalizer no hook runs, and this one stays. */
static void on_entry(lua_State *L, lua_Debug *frame) {
  (void)frame;
  lua_sethook(L, on_call, LUA_MASKCALL, 0);
}

void spb_end_watch(lua_State *L) {
  lua_Hook hook = lua_gethook(L);
  if (hook == on_entry || hook == on_call) lua_sethook(L, NULL, 0, 0);
}

static void release_watch(SpRuntime *rt, void *L) {
  (void)rt;
  spb_end_watch(L);
}

bool spb_can_watch(lua_State *L, int index, int arguments) {
  return !lua_gethook(L) && spb_parameter_count(L, index) <= arguments;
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
 * userdata, which may be a tensor that would pass for an argument. */
static bool push_reach(lua_State *L, int function, int most_values) {
  int first = lua_gettop(L) + 1, most_top = first + most_values, table_count = 0;
  const void *tables[MOST_TABLES];
  for (int n = 1;; n++) {
    if (!has_room(L, most_top)) return false;
    if (!lua_getupvalue(L, function, n)) break;
  }
  for (int at = first; at <= lua_gettop(L); at++) {
    int type = lua_type(L, at), seen = 0;
    if (type == LUA_TUSERDATA) return false;
    if (type != LUA_TTABLE) continue;
    const void *table = lua_topointer(L, at);
    while (seen < table_count && tables[seen] != table) seen++;
    if (seen < table_count) continue;
    if (table_count == MOST_TABLES || !push_contents(L, at, most_top)) return false;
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

/* Whether the `count` values after the function are still its reach. */
static bool has_same_reach(lua_State *L, int function, int count, int most_values) {
  int top = lua_gettop(L);
  bool same = push_reach(L, function, most_values) && lua_gettop(L) - top == count;
  for (int i = 1; same && i <= count; i++) same = are_identical(L, function + i, top + i);
  lua_settop(L, top);
  return same;
}

bool spb_watch_callback(lua_State *L, int arguments, int most_values) {
  SpbModule *module = spb_module(L);
  int top = lua_gettop(L), function = top - arguments;
  lua_pushvalue(L, function);
  if (lua_gethook(L) || !push_reach(L, top + 1, most_values) || !lua_checkstack(L, arguments + 2)) {
    lua_settop(L, top);
    spb_callback(L, arguments, 1);
    return false;
  }
  int reach = lua_gettop(L) - (top + 1);
  for (int i = function; i <= top; i++) lua_pushvalue(L, i);
  int64_t mark = module->pin_count;
  spb_pin(L, L, release_watch);
  lua_sethook(L, on_entry, LUA_MASKCALL, 0);
  spb_callback(L, arguments, 1);
  bool kept_blind = lua_gethook(L) == on_call;
  spb_unpin(module, mark);
  lua_replace(L, function);
  bool proved = kept_blind && has_same_reach(L, top + 1, reach, most_values);
  lua_settop(L, function);
  return proved;
}
