/* States as arguments and results. State, TensorPack and Layout are each a box around an SpState. */
#ifndef SP_BIND_CORE_STATES_H
#define SP_BIND_CORE_STATES_H

#include "bind/core/args.h"
#include "state/state.h"

static inline bool spb_is_container(SpbType type) { return type == SPB_STATE || type == SPB_PACK; }

/* The type of the value at `index`. Raises unless it is a State or a TensorPack. */
SpbType spb_check_container_type(lua_State *L, int index);

/* The State or TensorPack at `index`, pinned, with every entry usable. */
SpState *spb_check_container(lua_State *L, int index);
SpState *spb_test_container(lua_State *L, int index); /* NULL for any other value */

/* The same, if it is of this one type. */
SpState *spb_check_container_as(lua_State *L, int index, SpbType type);

/* The SpbRelease of a state, and spb_pin with it. */
void spb_release_state(SpRuntime *rt, void *state);
SpState *spb_pin_state(lua_State *L, SpState *state);

/* Pushes a State, TensorPack or Layout of a pinned state, and returns 1.
 * A pack leaves out the names, and a layout the values. */
int spb_push_state(lua_State *L, SpbType type, SpState *state);

/* Raises the runtime's message, as being about this entry. */
_Noreturn void spb_raise_at(lua_State *L, const SpState *state, int64_t index);

#endif
