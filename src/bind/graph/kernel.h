/* The Kernel userdata: a Lua function, and its variants. */
#ifndef SP_BIND_GRAPH_KERNEL_H
#define SP_BIND_GRAPH_KERNEL_H

#include "bind/container/container.h"
#include "bind/core/recording.h"
#include "expr/kernel.h"

/* The variant for these arguments of the kernel at `index`, which is pinned. The function is run if need be,
 * and what it raises is raised, or with `may_fail` gives NULL. */
SpVariant *spb_variant(lua_State *L, int index, SpKernel *kernel, const SpSignature *signature,
                       const SpArgument *arguments, bool may_fail);

/* The kernel at `index`, pinned, and with no variant that is out of date. */
SpKernel *spb_check_kernel(lua_State *L, int index);

void spb_release_kernel(SpRuntime *rt, void *kernel);
/* With a kernel at index 1: kernel(...) and kernel:into(destination, ...). */
int spb_call_kernel(lua_State *L);
int spb_call_kernel_into(lua_State *L);

#endif
