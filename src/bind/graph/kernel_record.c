/* Runs a kernel's function on stand-ins for its arguments, to record a variant. */
#include "bind/graph/attempt.h"
#include "bind/graph/kernel.h"

/* A kernel that has come to have more starts afresh. */
#define MAX_VARIANTS 256

typedef struct {
  SpbAttempt attempt;
  const SpArgument *arguments;
  SpVariant *variant; /* its own, until the kernel takes it */
} Attempt;

void spb_release_kernel(SpRuntime *rt, void *kernel) { sp_kernel_release(rt, kernel); }

/* A call that is under way keeps the variants that it has, so they go by a new kernel taking the box. */
SpKernel *spb_check_kernel(lua_State *L, int index) {
  SpRuntime *rt = spb_runtime(L);
  spb_check(L, index, SPB_KERNEL);
  spb_watch_callee(L, index);
  SpKernel *kernel = spb_unbox(L, index, SPB_KERNEL);
  if (spb_has_changed(L, index)) kernel->variant_count = MAX_VARIANTS;
  if (kernel->variant_count >= MAX_VARIANTS) {
    SpKernel *fresh = sp_kernel_new(rt, kernel->may_compare);
    spb_check_ok(L, fresh != NULL);
    sp_kernel_release(rt, kernel);
    ((SpbBox *)lua_touserdata(L, index))->object = kernel = fresh;
  }
  kernel->references++;
  return spb_pin(L, kernel, spb_release_kernel);
}

static void push_arguments(lua_State *L, const Attempt *attempt, SpRecording *recording) {
  const SpSignature *signature = &attempt->variant->signature;
  luaL_checkstack(L, signature->count + LUA_MINSTACK, NULL);
  for (int i = 0; i < signature->count; i++) {
    if (attempt->attempt.plain >> i & 1) {
      spb_push_scalar(L, attempt->arguments[i].number);
      continue;
    }
    SpbHandle *handle = spb_push_handle(L, spb_module(L));
    handle->recording = recording->serial;
    handle->node = sp_node_parameter(spb_runtime(L), recording, i, signature->types[i].dtype,
                                     signature->types[i].category);
    spb_check_ok(L, handle->node != NULL);
  }
}

static SpNode *check_result(lua_State *L, int index, const SpRecording *recording) {
  SpRuntime *rt = spb_runtime(L);
  if (spb_is_number(L, index)) return spb_pin_node(L, sp_node_number(rt, spb_check_scalar(L, index)));
  if (!spb_test(L, index, SPB_TENSOR)) spb_expected(L, index, "the kernel's function to return tensors");
  const SpbHandle *handle = spb_check_handle(L, index);
  spb_check_ok(L, handle->recording == recording->serial || spb_captured_tensor(rt));
  return spb_pin_node(L, sp_node_retain(handle->node));
}

static int run_attempt(lua_State *L) {
  Attempt *attempt = lua_touserdata(L, 1);
  SpRecording *recording = spb_begin_recording(L, true);
  int base = lua_gettop(L);
  spb_push_boxed_function(L, 2);
  push_arguments(L, attempt, recording);
  lua_call(L, lua_gettop(L) - base - 1, LUA_MULTRET);
  int count = lua_gettop(L) - base;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (count < 1 || count > SP_MAX_OUTPUTS)
    spb_fail(L, "expected the kernel's function to return from 1 to %d tensors, got %d", SP_MAX_OUTPUTS,
             count);
  SpNode *results[SP_MAX_OUTPUTS];
  for (int i = 0; i < count; i++) results[i] = check_result(L, base + 1 + i, recording);
  spb_check_ok(L, sp_lower_variant(spb_runtime(L), attempt->variant, results, count));
  const SpVariant *variant = attempt->variant;
  attempt->attempt.dropped = variant->unread & attempt->attempt.numbers & ~attempt->attempt.plain;
  for (int i = 0; i < variant->ir.count; i++)
    spb_add_to_outline(&attempt->attempt, variant->ir.instructions[i].op);
  for (int i = 0; i < variant->ir.inputs; i++)
    spb_add_to_outline(&attempt->attempt, variant->input_sources[i]);
  for (int i = 0; i < variant->ir.numbers; i++)
    spb_add_to_outline(&attempt->attempt, variant->number_sources[i] < 0 ? variant->numbers[i].integer : 0);
  return 0;
}

static void release_attempt(SpRuntime *rt, void *attempt) {
  sp_free(rt, ((Attempt *)attempt)->variant);
  sp_free(rt, attempt);
}

static Attempt *new_attempt(lua_State *L, const SpKernel *kernel, const SpSignature *signature,
                            const SpArgument *arguments) {
  Attempt *attempt = spb_pin(L, sp_alloc_zeroed(spb_runtime(L), 1, sizeof *attempt), release_attempt);
  *attempt = (Attempt){{.run = run_attempt}, arguments, sp_alloc(spb_runtime(L), 1, sizeof(SpVariant))};
  spb_check_ok(L, attempt->variant != NULL);
  attempt->variant->signature = *signature;
  for (int i = 0; kernel->may_compare && i < signature->count; i++) {
    if (signature->types[i].category != SP_LUA_NUMBER || sp_is_traced_number(arguments[i].number)) continue;
    attempt->variant->values[i] = arguments[i].number;
    attempt->attempt.numbers |= (uint64_t)1 << i;
    attempt->attempt.sentinels |= (uint64_t)sp_is_sentinel(arguments[i].number) << i;
  }
  return attempt;
}

SpVariant *spb_variant(lua_State *L, int index, SpKernel *kernel, const SpSignature *signature,
                       const SpArgument *arguments, bool may_fail) {
  SpVariant *variant = sp_kernel_find(kernel, signature, arguments);
  if (variant) return variant;
  int64_t mark = spb_module(L)->pin_count;
  Attempt *attempt = new_attempt(L, kernel, signature, arguments);
  int status = spb_attempt(L, index, &attempt->attempt);
  if (status == 0) {
    variant = attempt->variant;
    attempt->variant = NULL;
    variant->by_value = attempt->attempt.plain | attempt->attempt.sentinels;
    sp_kernel_add(kernel, variant);
  } else {
    if (!may_fail || spb_ran_out(L, status)) lua_error(L);
    lua_pop(L, 1);
  }
  spb_unpin(spb_module(L), mark);
  return variant;
}
