/* The open trace, as lua/statepack/ sees it. */
#include "bind/core/handle.h"
#include "bind/core/submodules.h"

static int is_tracing(lua_State *L) {
  lua_pushboolean(L, spb_open_module(L)->rt->tracer != NULL);
  return 1;
}

static int is_run_time_number(lua_State *L) {
  const SpbHandle *handle = spb_test_handle(L, spb_open_module(L), 1);
  lua_pushboolean(L, handle && spb_is_operand_number(L, 1));
  return 1;
}

static void resume_trace(SpRuntime *rt, void *tracer) { rt->tracer = tracer; }

/* (f, ...) -> f's results, computed at once as if no function were traced. It must be given no stand-in. */
static int untraced(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  if (rt->tracer) spb_pin(L, rt->tracer, resume_trace);
  rt->tracer = NULL;
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

static int detach(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpRuntime *rt = spb_runtime(L);
  SpTensor *tensor = spb_check_tensor(L, 1);
  SpGeometry geometry;
  sp_geometry_of(tensor, &geometry);
  SpTensor *view = spb_pin_tensor(L, sp_tensor_view(rt, tensor, &geometry));
  view->alias = rt->tracer ? (uint32_t)(++rt->last_epoch % UINT32_MAX) + 1 : 0;
  view->is_number = tensor->is_number;
  spb_push_tensor(L, view);
  return 1;
}

void spb_open_tape(lua_State *L) {
  static const SpbFunction functions[] = {{"untraced", untraced}, {NULL, NULL}};
  spb_add_functions(L, SPB_PRIVATE, functions);
  spb_add_methods(L, SPB_TENSOR, (const SpbFunction[]){{"detach", detach}, {NULL, NULL}});
  spb_push_unguarded(L, "isTracing", is_tracing);
  lua_setfield(L, SPB_PRIVATE, "isTracing");
  spb_push_unguarded(L, "isRunTimeNumber", is_run_time_number);
  lua_setfield(L, SPB_PRIVATE, "isRunTimeNumber");
}
