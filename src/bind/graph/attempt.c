#include "bind/graph/attempt.h"

static int run_once(lua_State *L, int box, SpbAttempt *attempt, bool as_they_are) {
  SpbModule *module = spb_module(L);
  int64_t mark = module->pin_count;
  attempt->dropped = attempt->outline = 0;
  attempt->again = module->rt->error.out_of_memory = false;
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushcclosure(L, attempt->run, 1);
  lua_pushlightuserdata(L, attempt);
  lua_pushvalue(L, box);
  int status = spb_call_watched(L, box, 2, as_they_are);
  spb_unpin(module, mark);
  return status;
}

static int run_with(lua_State *L, int box, SpbAttempt *attempt, uint64_t plain) {
  int status = 0;
  attempt->plain = plain;
  do status = run_once(L, box, attempt, false);
  while (status == 0 && attempt->again);
  return status;
}

/* Lua's own errors have no other mark than their words. */
static bool error_says(lua_State *L, const char *words) {
  return lua_type(L, -1) == LUA_TSTRING && strstr(lua_tostring(L, -1), words);
}

/* As in `n:eq(0)`, which is written for a stand-in. */
static bool called_number_method(lua_State *L) {
  return error_says(L, "attempt to index") && error_says(L, "a number value");
}

/* As in `n == m`, which Lua takes to be false, and does not report, if just one of the two is a stand-in. */
static bool compared_stand_ins(lua_State *L) { return error_says(L, "eq: "); }

/* Passes more numbers as themselves, until the function needs no more. */
static int widen(lua_State *L, int box, SpbAttempt *attempt, uint64_t plain) {
  int status = run_with(L, box, attempt, plain);
  while (status == 0 && attempt->dropped)
    status = run_with(L, box, attempt, attempt->plain | attempt->dropped);
  attempt->compares |= status != 0 && compared_stand_ins(L);
  if (status == 0 || spb_ran_out(L, status) || attempt->plain == attempt->numbers || called_number_method(L))
    return status;
  int last = run_with(L, box, attempt, attempt->numbers);
  lua_remove(L, last == 0 || (!spb_ran_out(L, last) && called_number_method(L)) ? -1 : -2);
  return last;
}

/* That may have taken in numbers that were not at fault, each new value of which would need a trace. */
static int narrow(lua_State *L, int box, SpbAttempt *attempt) {
  uint64_t best = attempt->plain, suspects = best & ~attempt->sentinels;
  if (__builtin_popcountll(suspects) < 2) return 0;
  for (uint64_t all = best; suspects && !attempt->compares; suspects &= suspects - 1) {
    int status = run_with(L, box, attempt, best & ~(suspects & -suspects));
    if (status != 0 && spb_ran_out(L, status)) return status;
    if (status == 0 && !attempt->dropped) best = attempt->plain;
    if (status == 0) continue;
    if ((attempt->compares = compared_stand_ins(L))) best = all;
    lua_pop(L, 1);
  }
  return best == attempt->plain ? 0 : run_with(L, box, attempt, best);
}

static int add_to_tally(lua_State *L) {
  int tally = lua_istable(L, 1) ? 1 : 2;
  if (lua_tonumber(L, 3 - tally) != 1) return luaL_error(L, "expected 1");
  lua_settop(L, tally);
  return 1;
}

/* A function that assigns an upvalue must run at every call, but for one that merely counts its own runs.
 * That is one that does the same with a value in the number's place to which it can only add 1, and that
 * leaves this value there. */
static bool runs_with_tally(lua_State *L, int box, SpbAttempt *attempt) {
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, add_to_tally);
  lua_setfield(L, -2, "__add");
  lua_setmetatable(L, -2);
  int tally = lua_gettop(L);
  lua_pushvalue(L, tally);
  spb_replace_assigned(L, box);
  bool counts = run_once(L, box, attempt, true) == 0 && spb_all_assigned_are(L, box, tally);
  lua_settop(L, tally - 1);
  return counts;
}

static void add_advice(lua_State *L) {
  if (!error_says(L, "number expected, got Tensor") && !error_says(L, "number expected, got userdata") &&
      !(error_says(L, "attempt to compare") && error_says(L, "userdata")))
    return;
  lua_pushliteral(L, "; a value that is known only at run time has methods for this, such as s:sqrt(), "
                     "s:minimum(1) and s:lt(1), with sp.where in place of a branch");
  lua_concat(L, 2);
}

int spb_attempt(lua_State *L, int box, SpbAttempt *attempt) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  uint64_t since = spb_runtime(L)->last_epoch;
  int status = widen(L, box, attempt, attempt->sentinels);
  if (status == LUA_ERRRUN && attempt->sentinels && called_number_method(L)) {
    lua_pop(L, 1);
    status = widen(L, box, attempt, 0);
  }
  if (status == 0) status = narrow(L, box, attempt);
  SpbAssigned assigned = status == 0 ? spb_check_assigned(L, box) : SPB_ASSIGNED_NOTHING;
  bool counts = false;
  if (assigned == SPB_ASSIGNED_NUMBERS) {
    counts = runs_with_tally(L, box, attempt);
    uint64_t outline = attempt->outline;
    status = run_with(L, box, attempt, attempt->plain);
    counts &= attempt->outline == outline;
  }
  if (status == 0) {
    spb_module(L)->callback_count += assigned && !counts; /* so the call is not tried again */
    spb_finish_watch(L, box, counts, since);
  } else {
    spb_put_back_upvalues(L, box);
    add_advice(L);
  }
  return status;
}
