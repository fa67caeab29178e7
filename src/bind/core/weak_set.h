/* A set of Lua values that does not keep them alive. It is a table in the registry, with the values as keys.
 */
#ifndef SP_BIND_CORE_WEAK_SET_H
#define SP_BIND_CORE_WEAK_SET_H

#include "bind/core/compat.h"

/* Adds the value on top of the stack. `*set` is the table's reference, or 0 until it is first needed. */
void spb_add_to_weak_set(lua_State *L, int *set);

#endif
