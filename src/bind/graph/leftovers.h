/* Finding the stand-ins that a traced function has left behind. `since` is an epoch of the runtime, and those
 * from traces that had ended by then do not count. */
#ifndef SP_BIND_GRAPH_LEFTOVERS_H
#define SP_BIND_GRAPH_LEFTOVERS_H

#include "bind/core/handle.h"

/* Whether the value at `index` is one, or a container or generator of them. */
bool spb_is_stand_in(lua_State *L, int index, uint64_t since);

/* Whether the value on top is a table that has one, or a table of its own that does. A script's tables may be
 * huge, so only the first fields of each are looked at. */
bool spb_holds_stand_in(lua_State *L, uint64_t since);

#endif
