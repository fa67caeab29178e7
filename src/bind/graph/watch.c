#include "bind/graph/watch.h"
#include "bind/graph/leftovers.h"

/* Fields of the table that a box holds, after its function. Both are nil until it is traced.
 *   UPVALUES  a list of triples: a function, the number of an upvalue, and its value. Each function that has
 *             been looked at is a key too.
 *   HANDLES   from each captured handle to another that points where it did, or to true while it is traced.
 *             In place of the table, true says that the traces are good for no other call. */
enum { UPVALUES = 2, HANDLES };

/* Bounds on the search for stand-ins that a function has left behind, in fields and in steps from an upvalue.
 */
#define MAX_SEARCHED 4096
#define MAX_SEARCH_DEPTH 3

static void push_field(lua_State *L, int box, int field) {
  spb_get_held(L, box);
  lua_rawgeti(L, -1, field);
  lua_remove(L, -2);
}

/* Pops the value. */
static void set_field(lua_State *L, int box, int field) {
  spb_get_held(L, box);
  lua_insert(L, -2);
  lua_rawseti(L, -2, field);
  lua_pop(L, 1);
}

/* Of the top two. To ==, 1 is 1.0 and 0 is -0, and a NaN is not itself. */
static bool are_identical(lua_State *L) {
  SpScalar a, b;
  if (!spb_to_lua_number(L, -1, &a) || !spb_to_lua_number(L, -2, &b)) return lua_rawequal(L, -1, -2);
  return a.kind == b.kind && a.integer == b.integer;
}

/* A walk through the upvalues that differ from the list. Between steps the stack has the list, and then the
 * function, the value now, and the value listed. The walk ends with the stack as it was. */
typedef struct {
  int list, length, place, upvalue;
  const char *name;
} Walk;

/* A value may be nil, so the list keeps its length at 0. */
static int listed_length(lua_State *L, int list) {
  if (!lua_istable(L, list)) return 0;
  lua_rawgeti(L, list, 0);
  int length = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return length;
}

static Walk start_walk(lua_State *L, int box) {
  push_field(L, box, UPVALUES);
  return (Walk){.list = lua_gettop(L), .length = listed_length(L, -1), .place = -2};
}

static bool next_changed(lua_State *L, Walk *walk) {
  while ((walk->place += 3) < walk->length) {
    lua_settop(L, walk->list);
    lua_rawgeti(L, walk->list, walk->place + 1);
    walk->upvalue = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    lua_rawgeti(L, walk->list, walk->place);
    walk->name = lua_getupvalue(L, -1, walk->upvalue);
    lua_rawgeti(L, walk->list, walk->place + 2);
    if (!are_identical(L)) return true;
  }
  lua_settop(L, walk->list - 1);
  return false;
}

/* A handle that has been freed does not count: the trace keeps its tensor. */
static bool any_handle_moved(lua_State *L, int box) {
  push_field(L, box, HANDLES);
  if (!lua_istable(L, -1)) return lua_toboolean(L, -1);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    const SpbHandle *handle = lua_touserdata(L, -2), *before = lua_touserdata(L, -1);
    if (before && handle->tensor && handle->tensor != before->tensor) return true;
  }
  return false;
}

bool spb_has_changed(lua_State *L, int box) {
  int top = lua_gettop(L);
  Walk walk = start_walk(L, box);
  bool changed = next_changed(L, &walk) || any_handle_moved(L, box);
  lua_settop(L, top);
  if (changed) spb_forget_watch(L, box);
  return changed;
}

void spb_forget_watch(lua_State *L, int box) {
  for (int field = UPVALUES; field <= HANDLES; field++) {
    lua_pushnil(L);
    set_field(L, box, field);
  }
}

/* Pops a value. If it is or holds a function that the list has not met, adds that to the `count` pending. */
static void meet(lua_State *L, int list, int pending, int *count) {
  int value = lua_gettop(L);
  SpbType type = spb_type_of(L, value);
  if (type == SPB_KERNEL || type == SPB_COMPILED) spb_push_boxed_function(L, value);
  if (lua_isfunction(L, -1)) {
    lua_pushvalue(L, -1);
    lua_rawget(L, list);
    if (lua_isnil(L, -1)) {
      lua_pushvalue(L, -2);
      lua_rawseti(L, pending, ++*count);
      lua_pop(L, 1);
      lua_pushboolean(L, true);
      lua_rawset(L, list);
    }
  }
  lua_settop(L, value - 1);
}

/* The stack has a function, and the value of this upvalue of it. */
static void add_triple(lua_State *L, int list, int upvalue) {
  int length = listed_length(L, list);
  lua_pushvalue(L, -2);
  lua_rawseti(L, list, length + 1);
  lua_pushinteger(L, upvalue);
  lua_rawseti(L, list, length + 2);
  lua_pushvalue(L, -1);
  lua_rawseti(L, list, length + 3);
  lua_pushinteger(L, length + 3);
  lua_rawseti(L, list, 0);
}

/* Lists the upvalues of each function of the script's that the box's leads to. Ours are only passed through:
 * what they keep in upvalues does not change what they compute. */
static void list_upvalues(lua_State *L, int list, int box) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  int pending = lua_gettop(L), count = 0;
  lua_pushvalue(L, box);
  meet(L, list, pending, &count);
  while (count > 0) {
    lua_rawgeti(L, pending, count--);
    bool listed = spb_is_script_function(L, -1);
    for (int upvalue = 1; lua_getupvalue(L, -1, upvalue); upvalue++) {
      if (listed) add_triple(L, list, upvalue);
      meet(L, list, pending, &count);
    }
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

static void push_open_table(lua_State *L, int box, int field) {
  push_field(L, box, field);
  if (lua_istable(L, -1)) return;
  lua_pop(L, 1);
  lua_newtable(L);
  if (field ==
      HANDLES) { /* A handle that the script has dropped cannot move, and must not keep its memory. */
    lua_createtable(L, 0, 1);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
  }
  lua_pushvalue(L, -1);
  set_field(L, box, field);
}

static void push_upvalues_key(lua_State *L) { lua_pushlightuserdata(L, &spb_runtime(L)->recording); }

/* Exchanges the value at `index` with the one that the registry has at the key on top, which is popped. */
static void exchange(lua_State *L, int index) {
  lua_pushvalue(L, -1);
  lua_rawget(L, LUA_REGISTRYINDEX);
  lua_insert(L, -2);
  lua_pushvalue(L, index);
  lua_rawset(L, LUA_REGISTRYINDEX);
  lua_replace(L, index);
}

static void exchange_open_tables(lua_State *L, int first) {
  push_upvalues_key(L);
  exchange(L, first);
  spb_push_captured_key(L);
  exchange(L, first + 1);
}

int spb_call_watched(lua_State *L, int box, int arguments, bool as_they_are) {
  int first = lua_gettop(L) - arguments;
  if (!as_they_are) spb_put_back_upvalues(L, box);
  for (int field = HANDLES; field >= UPVALUES; field--) {
    push_open_table(L, box, field);
    lua_insert(L, first);
  }
  list_upvalues(L, first, box);
  exchange_open_tables(L, first);
  int status = lua_pcall(L, arguments, 0, 0);
  exchange_open_tables(L, first);
  lua_remove(L, first);
  lua_remove(L, first);
  return status;
}

void spb_watch_callee(lua_State *L, int box) {
  if (!spb_runtime(L)->tracer && !spb_runtime(L)->open_kernels) return;
  push_upvalues_key(L);
  lua_rawget(L, LUA_REGISTRYINDEX);
  if (lua_istable(L, -1)) list_upvalues(L, lua_gettop(L), box);
  lua_pop(L, 1);
}

SpbAssigned spb_check_assigned(lua_State *L, int box) {
  SpbAssigned assigned = SPB_ASSIGNED_NOTHING;
  for (Walk walk = start_walk(L, box); next_changed(L, &walk);) {
    if (spb_is_stand_in(L, -2, 0)) {
      spb_put_back_upvalues(L, box);
      spb_fail(
          L,
          "the function leaves what it has made in the upvalue %s, which would happen only once; make that "
          "beforehand and write to it with copy_, fill_ or add_, or return it",
          sp_quote(sp_string(walk.name)).text);
    }
    bool numbers = lua_type(L, -1) == LUA_TNUMBER && lua_type(L, -2) == LUA_TNUMBER;
    assigned = numbers && assigned != SPB_ASSIGNED_OTHERS ? SPB_ASSIGNED_NUMBERS : SPB_ASSIGNED_OTHERS;
  }
  return assigned;
}

void spb_put_back_upvalues(lua_State *L, int box) {
  for (Walk walk = start_walk(L, box); next_changed(L, &walk);) lua_setupvalue(L, -3, walk.upvalue);
}

void spb_replace_assigned(lua_State *L, int box) {
  int value = lua_gettop(L);
  for (Walk walk = start_walk(L, box); next_changed(L, &walk);) {
    lua_pushvalue(L, value);
    lua_setupvalue(L, -4, walk.upvalue);
  }
  lua_pop(L, 1);
}

bool spb_all_assigned_are(lua_State *L, int box, int index) {
  bool all = true;
  for (Walk walk = start_walk(L, box); next_changed(L, &walk);) all &= lua_rawequal(L, -2, index);
  return all;
}

/* The nearest places come first, since a trace in the middle of a frame has time for only so many. */
static bool left_stand_in_in_table(lua_State *L, int box, uint64_t since) {
  bool found = false;
  Walk walk = start_walk(L, box);
  for (int depth = 1, budget = MAX_SEARCHED; depth <= MAX_SEARCH_DEPTH; depth++) {
    for (int place = 3; !found && place <= walk.length; place += 3) {
      lua_rawgeti(L, walk.list, place);
      found = spb_holds_stand_in(L, depth, &budget, since);
      lua_pop(L, 1);
    }
  }
  lua_pop(L, 1);
  return found;
}

void spb_finish_watch(lua_State *L, int box, bool accept_assigned, uint64_t since) {
  /* As after `self.h = self.h + x`. The next call must run the function, which raises if it uses that. */
  if (left_stand_in_in_table(L, box, since)) {
    lua_pushboolean(L, true);
    set_field(L, box, HANDLES);
  }
  if (accept_assigned) {
    for (Walk walk = start_walk(L, box); next_changed(L, &walk);) {
      lua_pop(L, 1);
      lua_rawseti(L, walk.list, walk.place + 2);
    }
  }
  push_field(L, box, HANDLES);
  if (lua_istable(L, -1)) {
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
      if (!lua_isboolean(L, -1)) continue;
      lua_pushvalue(L, -2);
      SpbHandle *before = spb_push_handle(L, spb_module(L));
      SpTensor *tensor = ((SpbHandle *)lua_touserdata(L, -2))->tensor;
      before->tensor = tensor ? sp_tensor_retain(tensor) : NULL;
      lua_rawset(L, -5);
    }
  }
  lua_pop(L, 1);
}
