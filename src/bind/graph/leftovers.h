/* Finding the stand-ins that a traced function has left behind. `since` is an epoch of the runtime, and those
 * from traces that had ended by then do not count. */
#ifndef SP_BIND_GRAPH_LEFTOVERS_H
#define SP_BIND_GRAPH_LEFTOVERS_H

#include "bind/core/handle.h"

/* Whether the value at `index` is one, or a container or generator of them. */
bool spb_is_stand_in(lua_State *L, int index, uint64_t since);

/* Whether the function at `index` is a script's, and neither ours nor one in C. */
bool spb_is_script_function(lua_State *L, int index);

/* Whether the value on top leads to one, through at most `depth` tables and functions of the script's. Those
 * may be huge, so only the first fields of each are looked at, and each look is taken off `*budget`. */
bool spb_holds_stand_in(lua_State *L, int depth, int *budget, uint64_t since);

#endif
