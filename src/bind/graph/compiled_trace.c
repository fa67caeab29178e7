/* Calling a compiled function's Lua, once, to learn its graph. */
#include "bind/graph/compiled.h"
#include "graph/fuse.h"
#include "graph/trace.h"
#include "tensor/overlap.h"

static void release_values(SpRuntime *rt, SpbValues *values) {
  for (int i = 0; i < values->count; i++) {
    sp_state_release(rt, values->states[i]);
    sp_free(rt, values->ties[i]);
  }
}

void spb_release_trace(SpRuntime *rt, SpbCachedTrace *trace) {
  if (!trace) return;
  release_values(rt, &trace->arguments);
  release_values(rt, &trace->results);
  sp_graph_free(rt, trace->graph);
  for (int i = 0; i < SPB_MAX_PLANS; i++) sp_graph_free(rt, trace->plans[i]);
  sp_free(rt, trace);
}

static void release_unfinished(SpRuntime *rt, void *place) {
  spb_release_trace(rt, *(SpbCachedTrace **)place);
  sp_free(rt, place);
}

void spb_tie_entries(SpRuntime *rt, SpState *state, const int64_t *ties) {
  for (int64_t i = 0; i < state->count; i++) {
    SpTensor *first = sp_tensor_retain(state->tensors[ties[i]]);
    sp_tensor_release(rt, state->tensors[i]);
    state->tensors[i] = first;
  }
}

static void end_trace(SpRuntime *rt, void *open) { sp_end_trace(rt, open); }

static void add_value(lua_State *L, SpbValues *values, int kind, const SpState *state) {
  SpState *layout = state ? sp_meta_state(spb_runtime(L), state) : NULL;
  spb_check_ok(L, layout || !state);
  values->kinds[values->count] = (uint8_t)kind;
  values->states[values->count++] = layout;
  if (!state) return;
  int64_t *ties = values->ties[values->count - 1] = sp_alloc(spb_runtime(L), state->count, sizeof *ties);
  spb_check_ok(L, ties && sp_find_ties(spb_runtime(L), state->tensors, state->count, ties));
}

/* Pushes a stand-in for one argument, and returns how many of the tensors were its own. */
static int64_t push_stand_in(lua_State *L, SpTrace *open, int kind, const SpState *state, const int64_t *ties,
                             SpTensor *const *tensors) {
  SpRuntime *rt = spb_runtime(L);
  if (kind == SPB_NIL) {
    lua_pushnil(L);
    return 0;
  }
  if (state) {
    SpState *stand_in = spb_pin_state(L, sp_state_like(rt, state));
    for (int64_t i = 0; i < state->count; i++)
      spb_check_ok(L, (stand_in->tensors[i] = sp_trace_argument(rt, open, tensors[i])) != NULL);
    spb_tie_entries(rt, stand_in, ties);
    spb_push_state(L, kind, stand_in);
    return state->count;
  }
  SpTensor *stand_in = spb_pin_tensor(L, sp_trace_argument(rt, open, *tensors));
  spb_check_ok(L, kind != SPB_NUMBER || sp_trace_number(rt, stand_in));
  if (kind == SPB_RNG) {
    SpbBox *generator = spb_new_box(L, SPB_RNG, spb_release_tensor);
    generator->object = sp_tensor_retain(stand_in);
  } else {
    spb_push_tensor(L, stand_in);
  }
  return 1;
}

static void take_result(lua_State *L, int index, SpTrace *open, SpbValues *results) {
  SpTensor *tensor = spb_test_tensor(L, index);
  const SpState *state = tensor ? NULL : spb_test_container(L, index);
  if (!tensor && !state) spb_expected(L, index, "the function to return tensors or containers");
  add_value(L, results, spb_type_of(L, index), state);
  for (int64_t i = 0; i < (state ? state->count : 1); i++)
    spb_check_ok(L, sp_trace_result(spb_runtime(L), open, state ? state->tensors[i] : tensor));
}

SpbCachedTrace *spb_trace_function(lua_State *L, const SpbValues *arguments, SpTensor *const *tensors) {
  SpbModule *module = spb_module(L);
  SpRuntime *rt = module->rt;
  int64_t mark = module->pin_count;
  SpbCachedTrace **place = spb_pin(L, sp_alloc_zeroed(rt, 1, sizeof(SpbCachedTrace *)), release_unfinished);
  SpbCachedTrace *trace = *place = sp_alloc_zeroed(rt, 1, sizeof *trace);
  spb_check_ok(L, trace != NULL);

  int64_t before_open = module->pin_count;
  int base = lua_gettop(L) - 1;
  luaL_checkstack(L, arguments->count + LUA_MINSTACK, NULL);
  SpTrace *open = spb_pin(L, sp_begin_trace(rt), end_trace);
  for (int i = 0; i < arguments->count; i++) {
    add_value(L, &trace->arguments, arguments->kinds[i], arguments->states[i]);
    tensors += push_stand_in(L, open, arguments->kinds[i], arguments->states[i], arguments->ties[i], tensors);
  }
  /* Not counted as a callback: the function has no effects, so its call may be tried again. */
  lua_call(L, arguments->count, LUA_MULTRET);
  int count = lua_gettop(L) - base;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (count < 1 || count > SPB_MAX_VALUES)
    spb_fail(L, "expected the function to return from 1 to %d values, got %d", SPB_MAX_VALUES, count);
  for (int i = 1; i <= count; i++) take_result(L, base + i, open, &trace->results);
  lua_settop(L, base);
  trace->graph = sp_take_graph(rt, open);
  spb_check_ok(L, trace->graph != NULL);
  spb_unpin(module, before_open);

  spb_check_ok(L, sp_fuse(rt, trace->graph));
  *place = NULL;
  spb_unpin(module, mark);
  return trace;
}
