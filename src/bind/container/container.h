/* What the calls on containers share, beyond bind/core/states.h. */
#ifndef SP_BIND_CONTAINER_CONTAINER_H
#define SP_BIND_CONTAINER_CONTAINER_H

#include "bind/core/handle.h"
#include "bind/core/states.h"

/* The container at `index`, or a table such as sp.State takes; pinned. */
SpState *spb_check_entries(lua_State *L, int index);

/* A named state's entries, sorted by name; pinned. */
SpState *spb_in_natural_order(lua_State *L, const SpState *state);

/* spb_check_entries, matched with `reference`: see sp_state_match. */
SpState *spb_check_matching(lua_State *L, int index, const SpState *reference);

/* A Layout, a container, or a list that describes one; pinned. Only its names, shapes and types count,
 * and a type may be SP_ANY_DTYPE. */
SpState *spb_check_layout(lua_State *L, int index);

/* Pushes an entry's name, or else its position. */
void spb_push_key(lua_State *L, const SpState *state, int64_t index);

/* Each pushes one value and returns 1. The names are none if the pinned state has none. */
int spb_push_names(lua_State *L, const SpState *state);
int spb_push_element_count(lua_State *L, const SpState *state);

/* The index of the entry whose position or name is at `index`. */
int64_t spb_check_entry(lua_State *L, int index, const SpState *state);

/* Where to split: a length, or the layout that the left side must have. */
int64_t spb_check_boundary(lua_State *L, int index, const SpState *state);

/* Entries [first, first + count), pinned. More may be added. */
SpState *spb_slice(lua_State *L, const SpState *state, int64_t first, int64_t count);

/* Gives methods to both State and TensorPack. */
void spb_add_container_methods(lua_State *L, const SpbFunction *methods);

/* Fills sp.State or sp.TensorPack, and has a call of that table run `call`. */
void spb_add_constructors(lua_State *L, SpbType type, lua_CFunction call, const SpbFunction *constructors);

/* sp_states_equal, for pinned states. Raises if their values cannot be compared. */
bool spb_states_equal(lua_State *L, const SpState *a, const SpState *b);

#endif
