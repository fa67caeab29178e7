/* sp.compile, and calls of what it returns: each finds or makes the plan for its arguments, and runs it. */
#include "bind/graph/compiled.h"
#include "bind/container/container.h"
#include "bind/core/recording.h"
#include "bind/core/submodules.h"
#include "graph/plan.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/rules.h"
#include "tensor/overlap.h"

#include <inttypes.h>

#define COMPILED 1 /* its place on the stack */

/* One call. All that it points to is pinned. */
typedef struct {
  SpbCompiled *compiled;
  SpbValues arguments;
  SpTensor **tensors; /* of all the arguments, in order. A number has one, and so has a generator. */
  SpbCachedTrace *trace;
  SpGraph *plan;
} Invocation;

static void release_compiled(SpRuntime *rt, void *object) {
  SpbCompiled *compiled = object;
  if (--compiled->references > 0) return;
  for (int i = 0; i < SPB_MAX_TRACES; i++) spb_release_trace(rt, compiled->traces[i]);
  sp_storage_release(rt, compiled->arena.storage);
  sp_free(rt, compiled);
}

static int compile(lua_State *L) {
  spb_check_function(L, 1);
  spb_check_max_arguments(L, 1);
  SpbBox *box = spb_new_function_box(L, SPB_COMPILED, release_compiled, 1);
  SpbCompiled *compiled = box->object = sp_alloc_zeroed(spb_runtime(L), 1, sizeof *compiled);
  spb_check_ok(L, compiled != NULL);
  compiled->references = 1;
  return 1;
}

static SpTensor *number_as_tensor(lua_State *L, int index) {
  SpScalar number = spb_check_scalar(L, index);
  SpDtype dtype = number.kind == SP_FLOATING ? SP_F64 : SP_I64;
  SpTensor *tensor = spb_pin_tensor(L, sp_tensor_new(spb_runtime(L), dtype, 0, NULL));
  memcpy(sp_data(tensor), &number.integer, sizeof number.integer);
  return tensor;
}

static int64_t *find_ties(lua_State *L, const SpState *state) {
  int64_t *ties = spb_scratch(L, state->count, sizeof *ties);
  spb_check_ok(L, sp_find_ties(spb_runtime(L), state->tensors, state->count, ties));
  return ties;
}

/* Returns the argument's one tensor, unless it is nil or a container. */
static SpTensor *read_argument(lua_State *L, int index, SpbValues *arguments) {
  int i = arguments->count++;
  int kind = lua_isnil(L, index)       ? SPB_NIL
             : spb_is_number(L, index) ? SPB_NUMBER
                                       : (int)spb_type_of(L, index);
  arguments->kinds[i] = (uint8_t)kind;
  arguments->states[i] = spb_is_container(kind) ? spb_check_container(L, index) : NULL;
  arguments->ties[i] = arguments->states[i] ? find_ties(L, arguments->states[i]) : NULL;
  if (kind == SPB_TENSOR) return spb_check_tensor(L, index);
  if (kind == SPB_NUMBER) return number_as_tensor(L, index);
  if (kind == SPB_RNG) return spb_pin_tensor(L, sp_tensor_retain(spb_unbox(L, index, SPB_RNG)));
  if (!arguments->states[i] && !lua_isnil(L, index))
    spb_fail(L,
             "argument %d: expected a Tensor, a container, an Rng or a number, got %s; make anything else an "
             "upvalue",
             i + 1, spb_describe(L, index).text);
  return NULL;
}

static void read_arguments(lua_State *L, int first, Invocation *call) {
  int count = lua_gettop(L) - first + 1;
  if (count > SPB_MAX_VALUES) spb_fail(L, "%d arguments are past the limit of %d", count, SPB_MAX_VALUES);
  SpTensor *lone[SPB_MAX_VALUES];
  SpState *const *states = call->arguments.states;
  int64_t total = 0;
  call->arguments.count = 0;
  for (int i = 0; i < count; i++) {
    lone[i] = read_argument(L, first + i, &call->arguments);
    total += states[i] ? states[i]->count : 1;
  }
  SpTensor **next = call->tensors = spb_pin(L, sp_alloc(spb_runtime(L), total, sizeof(SpTensor *)), sp_free);
  for (int i = 0; i < count; i++) {
    if (lone[i]) *next++ = lone[i];
    for (int64_t k = 0; states[i] && k < states[i]->count; k++) *next++ = states[i]->tensors[k];
  }
}

static bool same_names(const SpState *a, const SpState *b) {
  if (a->count != b->count || !a->names != !b->names) return false;
  for (int64_t i = 0; a->names != b->names && i < a->count; i++)
    if (!sp_same_string(sp_entry_name(a, i), sp_entry_name(b, i))) return false;
  return true;
}

static bool same_entries(const SpbValues *a, const SpbValues *b, int i) {
  return same_names(a->states[i], b->states[i]) &&
         memcmp(a->ties[i], b->ties[i], (size_t)a->states[i]->count * sizeof *a->ties[i]) == 0;
}

static bool serves(const SpbCachedTrace *trace, const Invocation *call) {
  const SpbValues *traced = &trace->arguments, *given = &call->arguments;
  if (traced->count != given->count) return false;
  for (int i = 0; i < given->count; i++)
    if (traced->kinds[i] != given->kinds[i] || (given->states[i] && !same_entries(traced, given, i)))
      return false;
  return sp_graph_takes(trace->graph, call->tensors);
}

/* Both lists have the most recently used first. */
static SpbCachedTrace *find_trace(lua_State *L, const Invocation *call) {
  SpbCachedTrace **traces = call->compiled->traces;
  int i = 0;
  while (i < SPB_MAX_TRACES - 1 && traces[i] && !serves(traces[i], call)) i++;
  SpbCachedTrace *trace = traces[i];
  if (!trace || (i == SPB_MAX_TRACES - 1 && !serves(trace, call))) {
    spb_check_not_in_kernel(L, "a compiled function's call");
    spb_push_boxed_function(L, COMPILED);
    trace = spb_trace_function(L, &call->arguments, call->tensors);
    spb_release_trace(spb_runtime(L), traces[i]);
  }
  for (; i > 0; i--) traces[i] = traces[i - 1];
  return traces[0] = trace;
}

static SpGraph *find_plan(lua_State *L, const Invocation *call) {
  SpRuntime *rt = spb_runtime(L);
  SpGraph **plans = call->trace->plans;
  int i = 0;
  while (i < SPB_MAX_PLANS - 1 && plans[i] && !sp_plan_takes(rt, plans[i], call->tensors)) i++;
  SpGraph *plan = plans[i];
  if (!plan || (i == SPB_MAX_PLANS - 1 && !sp_plan_takes(rt, plan, call->tensors))) {
    plan = sp_plan_graph(rt, call->trace->graph, call->tensors);
    spb_check_ok(L, plan != NULL);
    sp_graph_free(rt, plans[i]);
  }
  for (; i > 0; i--) plans[i] = plans[i - 1];
  return plans[0] = plan;
}

/* The trace and the plan last until the next Lua allocation, whose finalizers may call the function too. */
static void prepare(lua_State *L, int first, Invocation *call) {
  SpRuntime *rt = spb_runtime(L);
  call->compiled = spb_unbox(L, COMPILED, SPB_COMPILED);
  call->compiled->references++;
  spb_pin(L, call->compiled, release_compiled);
  read_arguments(L, first, call);
  call->trace = find_trace(L, call);
  call->plan = find_plan(L, call);
  /* The function, while it was traced, may have had the host take an argument's memory back. */
  for (int64_t i = 0; rt->revoked_count && i < call->plan->arguments.count; i++)
    spb_check_ok(L, sp_check_usable(rt, call->tensors[i]));
}

/* Within another compiled function, this one becomes part of it. Leaves its results from `first` on. */
static int call_inline(lua_State *L, int first) {
  spb_check(L, COMPILED, SPB_COMPILED);
  spb_push_boxed_function(L, COMPILED);
  lua_insert(L, first);
  lua_call(L, lua_gettop(L) - first, LUA_MULTRET);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  return lua_gettop(L) - first + 1;
}

static int call(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  if (rt->tracer) return call_inline(L, COMPILED + 1);
  spb_collect_if_due(L);
  Invocation call;
  prepare(L, COMPILED + 1, &call);
  SpbValues results = call.trace->results;
  for (int i = 0; i < results.count; i++)
    if (results.states[i]) results.states[i] = spb_pin_state(L, sp_state_like(rt, results.states[i]));
  /* A nameless state owns the new tensors until they are pushed. */
  SpState *all = spb_pin_state(L, sp_state_like(rt, &(SpState){.count = call.plan->results.count}));
  spb_check_ok(L, sp_run_plan(rt, call.plan, &call.compiled->arena, call.tensors, all->tensors));

  /* The ties are the trace's, so they are used before anything is pushed. */
  SpTensor *lone[SPB_MAX_VALUES], *const *next = all->tensors;
  for (int i = 0; i < results.count; i++) {
    SpState *state = results.states[i];
    for (int64_t k = 0; state && k < state->count; k++) state->tensors[k] = sp_tensor_retain(*next++);
    if (state) spb_tie_entries(rt, state, results.ties[i]);
    lone[i] = state ? NULL : *next++;
  }
  luaL_checkstack(L, results.count + LUA_MINSTACK, NULL);
  for (int i = 0; i < results.count; i++) {
    if (lone[i])
      spb_push_tensor(L, lone[i]);
    else
      spb_push_state(L, results.kinds[i], results.states[i]);
  }
  return results.count;
}

#define DESTINATIONS 2

static void check_destination_count(lua_State *L, int results) {
  int64_t count =
      lua_istable(L, DESTINATIONS) ? spb_check_list(L, DESTINATIONS, "a list of destinations") : 1;
  if (count != results)
    spb_fail(L, "the function has %d %s, but there is room for %" PRId64, results,
             results == 1 ? "result" : "results", count);
}

/* Writes the tensors of destination i to `next`, in the order of `layout` if that is not NULL. Returns their
 * end. */
static SpTensor **read_destination(lua_State *L, int i, const SpState *layout, SpTensor **next) {
  if (lua_istable(L, DESTINATIONS))
    lua_rawgeti(L, DESTINATIONS, i + 1);
  else
    lua_pushvalue(L, DESTINATIONS);
  if (layout) {
    SpState *state = spb_check_container(L, lua_gettop(L));
    state = spb_pin_state(L, sp_state_match(spb_runtime(L), layout, state));
    for (int64_t k = 0; k < state->count; k++) *next++ = state->tensors[k];
  } else {
    *next++ = spb_check_tensor(L, lua_gettop(L));
  }
  lua_pop(L, 1);
  return next;
}

static _Noreturn void raise_at_destination(lua_State *L, const SpbValues *results, int64_t culprit) {
  for (int i = 0; culprit >= 0; i++) {
    const SpState *layout = results->states[i];
    int64_t count = layout ? layout->count : 1;
    if (culprit < count && layout) sp_entry_context(spb_runtime(L), layout, culprit);
    if (culprit < count) sp_context(spb_runtime(L), "destination %d", i + 1);
    culprit -= count;
  }
  spb_raise(L);
}

static void call_inline_into(lua_State *L) {
  int count = call_inline(L, DESTINATIONS + 1);
  check_destination_count(L, count);
  SpBatch *copies = spb_new_batch(L, true, count);
  for (int i = 0; i < count; i++) {
    const SpState *state = spb_test_container(L, DESTINATIONS + 1 + i);
    SpTensor *lone = state ? NULL : spb_check_tensor(L, DESTINATIONS + 1 + i);
    SpTensor **outs = spb_scratch(L, state ? state->count : 1, sizeof(SpTensor *));
    for (int64_t k = 0, n = read_destination(L, i, state, outs) - outs; k < n; k++) {
      SpTensor *value = state ? state->tensors[k] : lone;
      spb_check_ok(L, sp_check_shape(copies->rt, outs[k], value->rank, value->shape) &&
                          sp_check_storable(copies->rt, value->dtype, outs[k]->dtype) &&
                          sp_batch_add_copy(copies, outs[k], value, k));
    }
  }
  spb_run_batch(L, copies, NULL);
}

static void run_into(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  Invocation call;
  prepare(L, DESTINATIONS + 1, &call);
  const SpbValues *results = &call.trace->results;
  check_destination_count(L, results->count);
  SpTensor **destinations = spb_scratch(L, call.plan->results.count, sizeof(SpTensor *)),
           **next = destinations;
  for (int i = 0; i < results->count; i++) next = read_destination(L, i, results->states[i], next);
  int64_t culprit = -1;
  if (!sp_run_plan_into(rt, call.plan, &call.compiled->arena, call.tensors, destinations, &culprit))
    raise_at_destination(L, results, culprit);
}

static int into(lua_State *L) {
  if (lua_isnoneornil(L, DESTINATIONS)) spb_expected(L, DESTINATIONS, "a destination, or a list of them");
  if (spb_runtime(L)->tracer)
    call_inline_into(L);
  else
    run_into(L);
  lua_settop(L, DESTINATIONS);
  return 1;
}

static int explain(lua_State *L) {
  if (spb_runtime(L)->tracer) spb_fail(L, "there is no plan while a function is traced; ask outside it");
  SpText *text = spb_new_text(L);
  Invocation call;
  prepare(L, COMPILED + 1, &call);
  sp_explain_plan(text, call.plan);
  spb_push_text(L, text);
  return 1;
}

void spb_open_compiled(lua_State *L) {
  static const SpbFunction functions[] = {{"compile", compile}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"into", into}, {"explain", explain}, {NULL, NULL}};
  spb_define_box(L, SPB_COMPILED, "Compiled");
  spb_add_methods(L, SPB_COMPILED, methods);
  spb_push_function(L, "compiled", call);
  spb_set_method(L, SPB_COMPILED, "__call");
  spb_add_functions(L, SPB_PUBLIC, functions);
}
