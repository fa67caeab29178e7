/* Running a kernel's or a compiled function's Lua until it gives a trace that can be trusted.
 *
 * A number argument is best a stand-in, since one trace then serves every value. But Lua cannot tell a
 * stand-in that it is compared, and it cannot be a size. So the function is attempted with stand-ins, and
 * again with the numbers themselves where those went unused, or it failed. */
#ifndef SP_BIND_GRAPH_ATTEMPT_H
#define SP_BIND_GRAPH_ATTEMPT_H

#include "bind/graph/watch.h"

/* The masks have a bit for each argument. */
typedef struct {
  /* Traces once, and keeps the outcome in place of the last one. Its arguments are this struct and the box.
   * It may raise, and all that it pins is released when it ends. */
  lua_CFunction run;
  uint64_t numbers, sentinels;

  uint64_t plain;   /* for `run`: the numbers to pass as themselves */
  uint64_t dropped; /* from `run`: the others that led nowhere */
  bool again;       /* from `run`: it has learnt something, and wants another go */
  uint64_t outline; /* from `run`: a hash of the operations and constants that it recorded */
  bool compares;    /* the function has been seen to compare two of its numbers with == */
} SpbAttempt;

/* Returns LUA_OK, which is 0, if the last run's outcome is good for the values of the numbers in `plain` and
 * in `sentinels`. Otherwise leaves an error on the stack. */
int spb_attempt(lua_State *L, int box, SpbAttempt *attempt);

static inline void spb_add_to_outline(SpbAttempt *attempt, int64_t value) {
  attempt->outline = (attempt->outline ^ attempt->outline >> 29 ^ (uint64_t)value) * 0x9E3779B97F4A7C15 + 1;
}

/* Whether a failure says nothing about the function or its arguments. */
static inline bool spb_ran_out(lua_State *L, int status) {
  return status != LUA_ERRRUN || spb_runtime(L)->error.out_of_memory;
}

#endif
