/* sp.compile, and calls of what it returns: each finds or makes the plan for its arguments, and runs it. */
#include "bind/graph/compiled.h"
#include "bind/core/submodules.h"
#include "bind/graph/watch.h"
#include "graph/plan.h"

static int new_compiled(lua_State *L, bool gives_numbers) {
  spb_check_function(L, 1);
  spb_check_max_arguments(L, 1);
  SpbBox *box = spb_new_function_box(L, SPB_COMPILED, spb_release_compiled, 1);
  SpbCompiled *compiled = box->object = sp_alloc(spb_runtime(L), 1, sizeof *compiled);
  spb_check_ok(L, compiled != NULL);
  *compiled = (SpbCompiled){.references = 1, .gives_numbers = gives_numbers};
  return 1;
}

static int compile(lua_State *L) { return new_compiled(L, false); }
static int compile_giving_numbers(lua_State *L) { return new_compiled(L, true); }

static void push_result(lua_State *L, const SpbValue *value, const int64_t *ties, SpTensor *const *tensors) {
  if (spb_is_container(value->kind)) {
    SpState *state = spb_pin_state(L, sp_state_like(spb_runtime(L), value->state));
    for (int64_t i = 0; i < state->count; i++) state->tensors[i] = sp_tensor_retain(tensors[ties[i]]);
    spb_push_state(L, value->kind, state);
  } else if (value->kind == SPB_TENSOR) {
    spb_push_tensor(L, *tensors);
  } else if (value->kind == SPB_NUMBER) {
    spb_return_item(L, sp_tensor_retain(*tensors));
  } else {
    spb_push_constant(L, value);
  }
}

static int call(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  if (rt->tracer) return spb_call_nested(L);
  spb_collect_if_due(L);
  SpbInvocation call;
  spb_prepare_call(L, SPB_COMPILED_AT + 1, &call, true);
  const SpbValues *results = &call.trace->results;
  /* A nameless state owns the new tensors until they are pushed. */
  SpState *all = spb_pin_state(L, sp_state_like(rt, &(SpState){.count = results->tensor_count}));
  spb_check_ok(L, sp_run_plan(rt, call.plan, &call.compiled->arena, call.tensors, all->tensors));
  spb_module(L)->callback_count += call.plan->writes_outside; /* so the call is not tried again */
  luaL_checkstack(L, results->count + LUA_MINSTACK, NULL);
  for (int i = 0; i < results->count; i++) {
    const SpbValue *value = &results->items[i];
    push_result(L, value, results->ties + value->first, all->tensors + value->first);
  }
  return results->count;
}

static void run_into(lua_State *L) {
  SpbInvocation call;
  spb_prepare_call(L, SPB_DESTINATIONS_AT + 1, &call, true);
  SpTensor **destinations = spb_read_destinations(L, &call.trace->results);
  int64_t culprit = -1;
  if (!sp_run_plan_into(spb_runtime(L), call.plan, &call.compiled->arena, call.tensors, destinations,
                        &culprit))
    spb_raise_at_destination(L, &call.trace->results, culprit);
}

static int into(lua_State *L) {
  if (lua_isnoneornil(L, SPB_DESTINATIONS_AT))
    spb_expected(L, SPB_DESTINATIONS_AT, "a destination, or a list of them");
  if (spb_runtime(L)->tracer)
    spb_call_nested_into(L);
  else
    run_into(L);
  lua_settop(L, SPB_DESTINATIONS_AT);
  return 1;
}

static int explain(lua_State *L) {
  if (spb_runtime(L)->tracer) spb_fail(L, "there is no plan while a function is traced; ask outside it");
  SpText *text = spb_new_text(L);
  SpbInvocation call;
  spb_prepare_call(L, SPB_COMPILED_AT + 1, &call, true);
  for (int i = 0; i < call.arguments.count; i++)
    if (call.trace->by_value >> i & 1) sp_appendf(text, "for this value of argument %d only\n", i + 1);
  sp_explain_plan(text, call.plan);
  spb_push_text(L, text);
  return 1;
}

static int free_traces(lua_State *L) {
  spb_clear_compiled(spb_runtime(L), spb_unbox(L, SPB_COMPILED_AT, SPB_COMPILED));
  spb_forget_watch(L, SPB_COMPILED_AT);
  return 0;
}

void spb_open_compiled(lua_State *L) {
  static const SpbFunction functions[] = {{"compile", compile}, {NULL, NULL}};
  static const SpbFunction internal[] = {{"compileGivingNumbers", compile_giving_numbers}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"into", into},        {"start", spb_start_job}, {"explain", explain},
                                        {"free", free_traces}, {"__close", free_traces}, {NULL, NULL}};
  spb_define_job(L);
  spb_define_box(L, SPB_COMPILED, "Compiled");
  spb_add_methods(L, SPB_COMPILED, methods);
  spb_push_function(L, "compiled", call);
  spb_set_method(L, SPB_COMPILED, "__call");
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_functions(L, SPB_PRIVATE, internal);
}
