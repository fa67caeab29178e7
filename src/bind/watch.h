/* Proves that a call of a callback depended on nothing but the types of its tensors, and changed nothing.
 * Another call on the same types would then record the same graph, and no script can tell if it is left out.
 *
 * The proof has three parts. The function has no parameter for the key. All that it can reach through its
 * upvalues is afterwards as it was before. And a call hook saw it call only blind functions: those of ours
 * that see no tensor's shape or values, and have no effect. */
#ifndef SP_BIND_WATCH_H
#define SP_BIND_WATCH_H

#include "bind/call.h"

/* Whether the function at `index` can see no more than so many arguments, and nobody else has a hook on it.
 */
bool spb_can_watch(lua_State *L, int index, int arguments);

/* spb_callback with one result, which is true if the proof holds. It gives up on a function that can reach
 * more than `most_values`. */
bool spb_watch_callback(lua_State *L, int arguments, int most_values);

/* spb_push_unguarded for a blind function. */
void spb_push_blind(lua_State *L, const char *name, lua_CFunction run);

/* For a function that is blind only with some arguments, when it has others. */
void spb_end_watch(lua_State *L);

#endif
