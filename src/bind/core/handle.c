#include "bind/core/handle.h"
#include "bind/core/states.h"
#include "expr/evaluate.h"
#include "ops/elementwise/eager.h"

/* A function that is traced within a callback may capture one of its pending values, which is no part of it.
 */
static void compute_captured(lua_State *L, SpRuntime *rt, SpbHandle *handle) {
  SpTracer *tracer = rt->tracer;
  if (!tracer || !sp_is_pending(handle->node) || sp_find_recording(rt, handle->recording)) return;
  rt->tracer = NULL;
  bool ok = sp_evaluate(rt, &handle->node, 1);
  rt->tracer = tracer;
  spb_check_ok(L, ok);
}

/* Whether a function is being traced that got this handle as an argument, or from outside. */
static bool is_foreign(const SpRuntime *rt, const SpbHandle *handle) {
  return rt->tracer ? handle->recording < rt->tracer->serial : rt->open_kernels && handle->tensor;
}

/* Setting a field runs no finalizer. */
static void note_captured(lua_State *L, int index) {
  index = lua_absindex(L, index);
  luaL_checkstack(L, 3, NULL);
  spb_push_captured_key(L);
  lua_rawget(L, LUA_REGISTRYINDEX);
  if (lua_istable(L, -1)) {
    lua_pushvalue(L, index);
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
  }
  lua_pop(L, 1);
}

void spb_refresh_handle(lua_State *L, int index, SpbHandle *handle) {
  SpRuntime *rt = spb_runtime(L);
  if (handle->node) {
    compute_captured(L, rt, handle);
    spb_update_handle(rt, handle);
  }
  if (!handle->tensor && !handle->node)
    spb_fail(L, handle->recording
                    ? "this value was recorded in a callback and expired with it; clone() it in the callback "
                      "to keep it"
                    : "this Tensor has been freed");
  if (!handle->tensor) return;
  spb_check_ok(L, sp_check_usable(rt, handle->tensor));
  if (is_foreign(rt, handle) && !handle->tensor->storage->stand_in) note_captured(L, index);
}

bool spb_has_layout(lua_State *L) { return !spb_runtime(L)->tracer; }

void spb_check_has_layout(lua_State *L) {
  if (!spb_has_layout(L))
    spb_fail(L,
             "a compiled function serves any strides, so it cannot ask how tensors lie in memory; use shape, "
             "reshape and contiguous");
}

SpbHandle *spb_check_handle(lua_State *L, int index) {
  SpbHandle *handle = spb_check(L, index, SPB_TENSOR);
  spb_refresh_handle(L, index, handle);
  return handle;
}

const SpTensor *spb_peek_shape(lua_State *L, int index) {
  const SpbHandle *handle = spb_check_handle(L, index);
  const SpTensor *shape = handle->tensor ? handle->tensor : handle->node->source.tensor;
  if (!shape)
    spb_fail(
        L,
        "a kernel's arguments have no shape or values while it is traced: use only elementwise operations, "
        "and sp.where in place of a branch");
  return shape;
}

static SpTensor *tensor_of(lua_State *L, int index, SpbHandle *handle) {
  spb_refresh_handle(L, index, handle);
  if (handle->tensor) return handle->tensor;
  spb_peek_shape(L, index);
  spb_check_ok(L, sp_evaluate(spb_runtime(L), &handle->node, 1));
  spb_refresh_handle(L, index, handle);
  return handle->tensor;
}

SpTensor *spb_peek_tensor(lua_State *L, int index) {
  return tensor_of(L, index, spb_check(L, index, SPB_TENSOR));
}

void spb_release_tensor(SpRuntime *rt, void *tensor) { sp_tensor_release(rt, tensor); }

SpTensor *spb_pin_tensor(lua_State *L, SpTensor *tensor) { return spb_pin(L, tensor, spb_release_tensor); }

SpTensor *spb_check_tensor(lua_State *L, int index) {
  SpTensor *tensor = spb_test_tensor(L, index);
  if (!tensor) spb_expected(L, index, "a Tensor");
  return tensor;
}

SpTensor *spb_test_tensor(lua_State *L, int index) {
  SpbModule *module = spb_module(L);
  SpbHandle *handle = spb_test_handle(L, module, index);
  if (!handle) return NULL;
  return spb_pin_in(L, module, sp_tensor_retain(tensor_of(L, index, handle)), spb_release_tensor);
}

static SpTensor *traced_number(lua_State *L, int index) {
  const SpbHandle *handle = spb_runtime(L)->tracer ? spb_test(L, index, SPB_TENSOR) : NULL;
  if (!handle) return NULL;
  bool is_number = handle->tensor
                       ? handle->tensor->is_number
                       : handle->node && handle->node->source.tensor && sp_is_number_node(handle->node);
  return is_number ? spb_check_tensor(L, index) : NULL;
}

bool spb_is_operand_number(lua_State *L, int index) {
  return spb_is_number(L, index) || traced_number(L, index);
}

SpScalar spb_check_operand_number(lua_State *L, int index) {
  SpTensor *traced = traced_number(L, index);
  return traced ? sp_traced_number(traced) : spb_check_scalar(L, index);
}

bool spb_to_operand_scalar(lua_State *L, int index, SpScalar *value) {
  SpTensor *traced = traced_number(L, index);
  if (traced) *value = sp_traced_number(traced);
  return traced || spb_to_scalar(L, index, value);
}

SpTensor **spb_check_tensors(lua_State *L, int index, int64_t *count) {
  index = lua_absindex(L, index);
  const SpState *container = spb_test_container(L, index);
  if (container) {
    *count = container->count;
    return container->tensors;
  }
  *count = spb_check_list(L, index, "a list of tensors");
  SpTensor **tensors = spb_scratch(L, *count, sizeof(SpTensor *));
  for (int i = 0; i < *count; i++) {
    lua_rawgeti(L, index, i + 1);
    tensors[i] = spb_test_tensor(L, -1);
    if (!tensors[i])
      spb_fail(L, "expected a list of tensors, got %s in place %d of it", spb_describe(L, -1).text, i + 1);
    lua_pop(L, 1);
  }
  return tensors;
}

SpbHandle *spb_push_tensor(lua_State *L, SpTensor *tensor) {
  SpbHandle *handle = spb_push_handle(L, spb_module(L));
  handle->tensor = sp_tensor_retain(tensor);
  return handle;
}

int spb_return_tensor(lua_State *L, SpTensor *tensor) {
  SpbModule *module = spb_module(L);
  spb_pin_in(L, module, tensor, spb_release_tensor);
  spb_push_handle(L, module)->tensor = sp_tensor_retain(tensor);
  return 1;
}

int spb_return_item(lua_State *L, SpTensor *tensor) {
  SpRuntime *rt = spb_runtime(L);
  spb_pin_tensor(L, tensor);
  /* A stand-in for a boolean would count as true in a branch. */
  if (!tensor->storage->stand_in || tensor->dtype == SP_BOOL) {
    spb_push_scalar(L, sp_load_element(tensor->dtype, spb_values(L, tensor)));
    return 1;
  }
  SpDtype dtype = sp_is_float(tensor->dtype) ? SP_F64 : SP_I64;
  if (tensor->dtype != dtype) tensor = spb_pin_tensor(L, sp_convert(rt, tensor, dtype));
  rt->tracer->number(tensor);
  spb_push_tensor(L, tensor);
  return 1;
}

int spb_rebind_receiver(lua_State *L, SpTensor *tensor) {
  spb_check_ok(L, tensor != NULL);
  SpbHandle *handle = spb_test(L, 1, SPB_TENSOR);
  if (is_foreign(spb_runtime(L), handle)) {
    sp_tensor_release(spb_runtime(L), tensor);
    spb_fail(L, "an argument or a captured tensor would be pointed elsewhere only once, when the function is "
                "traced; write to it with copy_");
  }
  uint64_t recording = handle->recording;
  spb_clear_handle(spb_runtime(L), handle);
  *handle = (SpbHandle){.tensor = tensor, .recording = recording};
  lua_settop(L, 1);
  return 1;
}
