/* Runs a kernel's function on stand-ins for its arguments, to record a variant. */
#include "bind/graph/kernel.h"

void spb_release_kernel(SpRuntime *rt, void *kernel) { sp_kernel_release(rt, kernel); }

SpKernel *spb_check_kernel(lua_State *L, int index) {
  SpKernel *kernel = spb_unbox(L, index, SPB_KERNEL);
  kernel->references++;
  return spb_pin(L, kernel, spb_release_kernel);
}

/* Pushes the function, and a stand-in for each argument. */
static SpRecording *begin_variant(lua_State *L, int index, const SpSignature *signature) {
  luaL_checkstack(L, signature->count + LUA_MINSTACK, NULL);
  SpRecording *recording = spb_begin_recording(L, true);
  spb_push_boxed_function(L, index);
  for (int i = 0; i < signature->count; i++) {
    SpbHandle *handle = spb_new(L, SPB_TENSOR, sizeof *handle);
    handle->recording = recording->serial;
    handle->node = sp_node_parameter(spb_runtime(L), recording, i, signature->types[i].dtype,
                                     signature->types[i].category);
    spb_check_ok(L, handle->node != NULL);
  }
  return recording;
}

static SpNode *check_result(lua_State *L, int index, const SpRecording *recording) {
  SpRuntime *rt = spb_runtime(L);
  if (spb_is_number(L, index)) return spb_pin_node(L, sp_node_number(rt, spb_check_scalar(L, index)));
  if (!spb_test(L, index, SPB_TENSOR)) spb_expected(L, index, "the kernel's function to return tensors");
  const SpbHandle *handle = spb_check_handle(L, index);
  spb_check_ok(L, handle->recording == recording->serial || spb_captured_tensor(rt));
  return spb_pin_node(L, sp_node_retain(handle->node));
}

/* The function's results are above `base` on the stack. */
static SpVariant *finish_variant(lua_State *L, int base, SpKernel *kernel, const SpSignature *signature,
                                 const SpRecording *recording) {
  int count = lua_gettop(L) - base;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (count < 1 || count > SP_MAX_OUTPUTS)
    spb_fail(L, "expected the kernel's function to return from 1 to %d tensors, got %d", SP_MAX_OUTPUTS,
             count);
  SpNode *results[SP_MAX_OUTPUTS];
  for (int i = 0; i < count; i++) results[i] = check_result(L, base + 1 + i, recording);
  SpVariant *variant = sp_kernel_add(spb_runtime(L), kernel, signature, results, count);
  spb_check_ok(L, variant != NULL);
  return variant;
}

static SpVariant *find_or_record(lua_State *L, int index, SpKernel *kernel, const SpSignature *signature,
                                 bool may_fail) {
  SpVariant *variant = sp_kernel_find(kernel, signature);
  if (variant) return variant;
  SpbModule *module = spb_module(L);
  int64_t mark = module->pin_count;
  int base = lua_gettop(L);
  const SpRecording *recording = begin_variant(L, index, signature);
  /* Not counted as a callback: a kernel's function has no effects, so its call may be tried again. */
  module->rt->error.out_of_memory = false;
  int status = lua_pcall(L, signature->count, LUA_MULTRET, 0);
  /* A lack of memory says nothing about the types, so it must not pass for a refusal of them. */
  if (status == 0)
    variant = finish_variant(L, base, kernel, signature, recording);
  else if (!may_fail || status == LUA_ERRMEM || module->rt->error.out_of_memory)
    lua_error(L);
  lua_settop(L, base);
  spb_unpin(module, mark);
  return variant;
}

SpVariant *spb_variant(lua_State *L, int index, SpKernel *kernel, const SpSignature *signature) {
  return find_or_record(L, index, kernel, signature, false);
}

SpVariant *spb_try_variant(lua_State *L, int index, SpKernel *kernel, const SpSignature *signature) {
  return find_or_record(L, index, kernel, signature, true);
}
