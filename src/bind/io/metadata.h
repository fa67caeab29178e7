/* A checkpoint's metadata as a Lua table, and back.
 *
 * Lua's numbers do not say whether a file had them as u32 or f32. So the types of a table that was pushed are
 * remembered by its identity, for as long as it lives, and saving that table uses them again. */
#ifndef SP_BIND_IO_METADATA_H
#define SP_BIND_IO_METADATA_H

#include "bind/core/args.h"
#include "format/metadata.h"

void spb_push_metadata(lua_State *L, const SpMetadata *metadata);

/* Adds the pairs of the table at `index`, which counts from the bottom, to pinned metadata. */
void spb_check_metadata(lua_State *L, int index, SpMetadata *metadata);

/* Gives its values the types that the table at `index` names. */
void spb_check_metadata_types(lua_State *L, int index, SpMetadata *metadata);

#endif
