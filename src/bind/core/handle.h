/* The Tensor userdata: a handle on a tensor, or on a recorded value that may become one. */
#ifndef SP_BIND_CORE_HANDLE_H
#define SP_BIND_CORE_HANDLE_H

#include "bind/core/args.h"
#include "expr/node.h"

/* spb_test and spb_new for handles. Inline, since a callback takes several for each entry. */
static inline SpbHandle *spb_test_handle(lua_State *L, SpbModule *module, int index) {
  void *userdata = lua_touserdata(L, index);
  if (!userdata || !lua_getmetatable(L, index)) return NULL;
  const void *address = lua_topointer(L, -1);
  lua_pop(L, 1);
  return address == module->types[SPB_TENSOR].address ? userdata : NULL;
}

/* One that a traced function makes has the trace as its recording, which tells it from those it captures. */
static inline SpbHandle *spb_push_handle(lua_State *L, SpbModule *module) {
  SpbHandle *handle = spb_new_userdata(L, sizeof *handle);
  *handle = (SpbHandle){NULL, NULL, module->rt->tracer ? module->rt->tracer->serial : 0};
  spb_set_type_in(L, module, SPB_TENSOR);
  return handle;
}

/* The tensor at `index`, computed first if it is recorded, usable, and pinned. */
SpTensor *spb_check_tensor(lua_State *L, int index);
SpTensor *spb_test_tensor(lua_State *L, int index); /* NULL for any other value */

/* The same without the pin, for unguarded functions: it is good until the next Lua allocation. */
SpTensor *spb_peek_tensor(lua_State *L, int index);

/* A tensor with the shape of the one at `index`, which is not computed for this. It is not pinned. */
const SpTensor *spb_peek_shape(lua_State *L, int index);

/* The handle at `index`. Raises if it was freed, or its value has expired. */
SpbHandle *spb_check_handle(lua_State *L, int index);

/* The same for a handle that is known to be the one at `index`. Also raises if its memory was revoked. */
void spb_refresh_handle(lua_State *L, int index, SpbHandle *handle);

/* The binding's one way to a tensor's values, to read or to write them. Raises while a function is traced. */
static inline void *spb_values(lua_State *L, const SpTensor *tensor) {
  spb_check_ok(L, sp_check_has_values(spb_runtime(L)));
  return sp_data(tensor);
}

/* Whether it is known where tensors lie in memory. It is not while a function is traced. */
bool spb_has_layout(lua_State *L);

/* Raises unless that is known. For calls that tell or change where a tensor lies. */
void spb_check_has_layout(lua_State *L);

/* While a function is traced, the registry has at this key a table of the handles that it has captured. */
static inline void spb_push_captured_key(lua_State *L) { lua_pushlightuserdata(L, &spb_runtime(L)->tracer); }

/* A number that is only computed with, and so may be one that is known only when a compiled function runs. */
bool spb_is_operand_number(lua_State *L, int index);
SpScalar spb_check_operand_number(lua_State *L, int index);

/* spb_to_scalar, which takes such a number too. */
bool spb_to_operand_scalar(lua_State *L, int index, SpScalar *value);

/* The tensors in the list at `index`, all pinned, in scratch memory. */
SpTensor **spb_check_tensors(lua_State *L, int index, int64_t *count);

/* The SpbRelease of a tensor, and spb_pin with it. */
void spb_release_tensor(SpRuntime *rt, void *tensor);
SpTensor *spb_pin_tensor(lua_State *L, SpTensor *tensor);

/* Pushes a new handle with a reference of its own to a pinned tensor. */
SpbHandle *spb_push_tensor(lua_State *L, SpTensor *tensor);

/* Pins and pushes a core function's result, and returns 1. */
int spb_return_tensor(lua_State *L, SpTensor *tensor);

/* The same for the rank-0 result of a whole reduction, which Lua gets as a number or a boolean. */
int spb_return_item(lua_State *L, SpTensor *tensor);

/* Points argument 1, which has been checked, at a core function's result, and returns it to Lua. */
int spb_rebind_receiver(lua_State *L, SpTensor *tensor);

/* Drops what the handle holds. */
static inline void spb_clear_handle(SpRuntime *rt, SpbHandle *handle) {
  SpbHandle held = *handle;
  *handle = (SpbHandle){NULL, NULL, 0};
  sp_node_release(rt, held.node);
  sp_tensor_release(rt, held.tensor);
}

/* Exchanges a node that has been computed for its tensor, and drops one that has expired. */
static inline void spb_update_handle(SpRuntime *rt, SpbHandle *handle) {
  SpNode *node = handle->node;
  if (!node || !(node->value || node->expired)) return;
  handle->tensor = node->value ? sp_tensor_retain(node->value) : NULL;
  handle->node = NULL;
  sp_node_release(rt, node);
}

#endif
