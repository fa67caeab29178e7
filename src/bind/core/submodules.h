/* The parts of the binding, in the order in which they open. Each is a file of the same name that
 * defines spb_open_NAME: see types.h for what that finds on the stack. */
#ifndef SP_BIND_CORE_SUBMODULES_H
#define SP_BIND_CORE_SUBMODULES_H

#include "bind/core/call.h"

/* clang-format off */
#define SPB_SUBMODULES(X) \
  X(internal) \
  X(runtime) \
  X(tensor) \
  X(constructors) \
  X(elements) \
  X(views) \
  X(storage) \
  X(elementwise) \
  X(container) \
  X(layout) \
  X(pack) \
  X(state) \
  X(partition) \
  X(arithmetic) \
  X(kernel) \
  X(map) \
  X(compiled) \
  X(tape) \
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
  X(regex) \
  X(stream) \
  X(json) \
  X(system) \
  X(onnx) \
  X(rearrange) \
  /* end of the list */
/* clang-format on */

#define SPB_DECLARE_SUBMODULE(name) void spb_open_##name(lua_State *L);
SPB_SUBMODULES(SPB_DECLARE_SUBMODULE)

#endif
