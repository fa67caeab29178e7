/* Proves that a call of a callback depended on nothing but the types of its tensors, and changed nothing.
 * Another call on the same types would then record the same graph, and no script can tell if it is left out.
 *
 * The proof has three parts. The function has no parameter for the key. All that it can reach through its
 * upvalues is afterwards as it was before. And a call hook saw it call only blind functions: those of ours
 * that see no tensor's shape or values, and have no effect. */
#ifndef SP_BIND_CORE_WATCH_H
#define SP_BIND_CORE_WATCH_H

#include "bind/core/call.h"

typedef struct {
  int function, arguments; /* its place on the stack, and how many arguments it can see */
  int first, count;        /* of the values on the stack that it could reach at the start */
} SpbWatch;

/* Pushes what the function can reach, which must stay until the last watched call. Is false, and pushes
 * nothing, if that is more than `most_values`, or if no call of this function could be proved. */
bool spb_begin_watch(lua_State *L, SpbWatch *watch, int function, int arguments, int most_values);

/* spb_callback on the function and those arguments, with one result. Is true if the proof holds. */
bool spb_watch_callback(lua_State *L, const SpbWatch *watch);

/* spb_push_unguarded for a blind function. */
void spb_push_blind(lua_State *L, const char *name, lua_CFunction run);

/* Ends any proof that is under way: for a function that is blind only with other arguments than it has. */
void spb_unhook(lua_State *L);

#endif
