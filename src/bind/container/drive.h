/* The container driver (state/driver.h), for calls from Lua. */
#ifndef SP_BIND_CONTAINER_DRIVE_H
#define SP_BIND_CONTAINER_DRIVE_H

#include "bind/container/container.h"
#include "state/driver.h"

/* Runs the driver, and raises on failure. Unless it works in place, it gets new results, which are pinned. */
void spb_drive(lua_State *L, SpDriver *driver);

/* Runs a driver that has no operands or results yet, on a pinned state and perhaps one that matches it.
 * Returns the one result, which in place is `first`. */
SpState *spb_drive_over(lua_State *L, SpDriver driver, SpState *first, const SpState *second);

/* The same where `first` is argument 1: returns that, or a new container of its kind, to Lua. */
int spb_drive_receiver(lua_State *L, SpDriver driver, SpState *first, const SpState *second);

#endif
