#include "bind/graph/kernel.h"
#include "bind/core/submodules.h"
#include "bind/graph/leftovers.h"
#include "bind/graph/watch.h"

static int new_kernel(lua_State *L) {
  spb_check_function(L, 1);
  spb_check_max_arguments(L, 1);
  SpbBox *box = spb_new_function_box(L, SPB_KERNEL, spb_release_kernel, 1);
  box->object = sp_kernel_new(spb_runtime(L), spb_is_script_function(L, 1));
  spb_check_ok(L, box->object != NULL);
  return 1;
}

static bool any_is_recorded(lua_State *L) {
  const SpRecording *recording = spb_runtime(L)->recording;
  for (int i = 2; recording && recording->is_kernel && i <= lua_gettop(L); i++) {
    const SpbHandle *handle = spb_test(L, i, SPB_TENSOR);
    if (handle && handle->recording == recording->serial) return true;
  }
  return false;
}

static int call(lua_State *L) {
  spb_check(L, 1, SPB_KERNEL);
  if (!any_is_recorded(L)) return spb_call_kernel(L);
  /* Within another kernel, this one becomes part of it. */
  spb_watch_callee(L, 1);
  spb_push_boxed_function(L, 1);
  lua_replace(L, 1);
  spb_callback(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

void spb_open_kernel(lua_State *L) {
  static const SpbFunction functions[] = {{"kernel", new_kernel}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"into", spb_call_kernel_into}, {NULL, NULL}};
  spb_define_box(L, SPB_KERNEL, "Kernel");
  spb_add_methods(L, SPB_KERNEL, methods);
  spb_push_function(L, "kernel", call);
  spb_set_method(L, SPB_KERNEL, "__call");
  spb_add_functions(L, SPB_PUBLIC, functions);
}
