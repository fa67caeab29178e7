/* Layouts, and what containers do with them. */
#ifndef SP_BIND_CONTAINER_LAYOUT_H
#define SP_BIND_CONTAINER_LAYOUT_H

#include "bind/container/container.h"

/* The state in the layout's order, pinned. Raises unless it has the layout's shapes, and the types and
 * names that both give. */
SpState *spb_conform(lua_State *L, const SpState *layout, SpState *state);

/* The constructors zeros(layout [, dtype]) and full(layout, value [, dtype]) of a container type. */
int spb_push_zeros(lua_State *L, SpbType type);
int spb_push_full(lua_State *L, SpbType type);

/* Appends "State, 2 entries" and a line for each. */
void spb_print_state(lua_State *L, SpText *text, SpbType type, const SpState *state, int indent);

/* The __tostring of a box around a state. */
int spb_print_box(lua_State *L, SpbType type);

#endif
