/* sp.load, sp.decode and sp.inspect return a table of metadata after their State or Layout. Lua passes it on
 * wherever such a call comes last, as in sp.diff(sp.load(a), sp.load(b)). So we remember these tables, and
 * pass over them before a call reads its arguments. */
#ifndef SP_BIND_CORE_METADATA_H
#define SP_BIND_CORE_METADATA_H

#include "bind/core/call.h"

/* Remembers the table on top of the stack, without keeping it alive. */
void spb_mark_metadata(lua_State *L);

/* Takes out of the arguments each remembered table that follows a State or Layout as the last argument, or as
 * the last item of a list, which is replaced by a copy. A function that wants a load's metadata must take it
 * in another place, as Optimizer:load does. */
void spb_drop_metadata(lua_State *L);

#endif
