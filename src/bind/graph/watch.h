/* What the traces of a kernel or a compiled function depend on besides its arguments: the upvalues of the
 * script's functions, and where the handles that it captured point. `box` is the place of its userdata. */
#ifndef SP_BIND_GRAPH_WATCH_H
#define SP_BIND_GRAPH_WATCH_H

#include "bind/core/handle.h"

/* Whether any of that has changed. If so it is forgotten, as the traces must be. This runs no finalizer. */
bool spb_has_changed(lua_State *L, int box);
void spb_forget_watch(lua_State *L, int box);

/* lua_pcall with no results, for a function that traces the box's. The upvalues are first put back as they
 * were before any earlier attempt, unless `as_they_are`. */
int spb_call_watched(lua_State *L, int box, int arguments, bool as_they_are);

/* If a function is being traced, it now depends on the upvalues of this box's function too. */
void spb_watch_callee(lua_State *L, int box);

/* The rest is about the upvalues that the function has assigned itself, in the latest attempt. */
typedef enum { SPB_ASSIGNED_NOTHING, SPB_ASSIGNED_NUMBERS, SPB_ASSIGNED_OTHERS } SpbAssigned;

/* Raises, having put them back, if one holds a stand-in. */
SpbAssigned spb_check_assigned(lua_State *L, int box);
void spb_put_back_upvalues(lua_State *L, int box);

/* Pops a value, and gives it to each of them. */
void spb_replace_assigned(lua_State *L, int box);

/* Whether each of them holds the value at `index`. */
bool spb_all_assigned_are(lua_State *L, int box, int index);

/* After the last attempt. Unless `accept_assigned`, what it assigned counts as a change at the next call.
 * `since` is the runtime's epoch before the first. */
void spb_finish_watch(lua_State *L, int box, bool accept_assigned, uint64_t since);

#endif
