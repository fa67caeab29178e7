/* Tensors from Lua tables. */
#ifndef SP_BIND_TENSOR_NESTED_H
#define SP_BIND_TENSOR_NESTED_H

#include "bind/core/handle.h"

/* The shape of the number or nested lists at `index`, going by their first elements.
 * Returns the Lua type of the first value inside. */
int spb_nested_shape(lua_State *L, int index, SpShape *shape);

/* Reads them into a new, pinned tensor of `shape`. They must be nested as `nesting` is, which has as
 * many elements. */
SpTensor *spb_read_nested(lua_State *L, int index, const SpShape *nesting, SpDtype dtype, int rank,
                          const int64_t *shape);

#endif
