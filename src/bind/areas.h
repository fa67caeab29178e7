/* The parts of the binding, in the order in which they open. Each is a file of the same name that
 * defines spb_open_NAME: see types.h for what that finds on the stack. */
#ifndef SP_BIND_AREAS_H
#define SP_BIND_AREAS_H

#include "bind/call.h"

/* clang-format off */
#define SPB_AREAS(X) \
  X(internal) \
  X(runtime) \
  X(tensor) \
  X(tensor_make) \
  X(tensor_elements) \
  X(tensor_views) \
  X(storage) \
  X(elementwise) \
  X(container) \
  X(layout) \
  X(pack) \
  X(state) \
  X(partition) \
  X(container_math) \
  X(kernel) \
  X(map) \
  X(host) \
  X(join) \
  X(population) \
  X(vector) \
  X(matmul) \
  X(random) \
  X(reduce) \
  X(measure) \
  X(load) \
  X(save) \
  X(stream) \
  X(json) \
  X(rearrange) \
  X(sheet) /* last */ \
  /* end of the list */
/* clang-format on */

#define SPB_DECLARE_AREA(name) void spb_open_##name(lua_State *L);
SPB_AREAS(SPB_DECLARE_AREA)

#endif
