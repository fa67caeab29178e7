/* Calling a compiled function's Lua to learn its graph. */
#include "bind/graph/attempt.h"
#include "bind/graph/compiled.h"
#include "graph/fit.h"
#include "graph/fuse.h"
#include "graph/trace.h"
#include "tensor/copy/copy.h"
#include "tensor/overlap.h"

typedef struct {
  SpbAttempt attempt;
  const SpbInvocation *call;
  SpbCachedTrace *trace; /* a reference to the latest outcome */
  SpPassing passings[];  /* for each of the call's tensors */
} Attempt;

static void release_values(SpRuntime *rt, const SpbValues *values) {
  for (const SpbValue *value = values->items; values->count && value < values->items + values->count;
       value++) {
    if (spb_is_container(value->kind)) sp_state_release(rt, value->state);
    if (value->kind == SPB_STRING) sp_free(rt, (void *)value->string.bytes);
  }
  sp_free(rt, values->items);
  sp_free(rt, values->ties);
}

void spb_release_trace(SpRuntime *rt, void *object) {
  SpbCachedTrace *trace = object;
  if (!trace || --trace->references > 0) return;
  release_values(rt, &trace->arguments);
  release_values(rt, &trace->results);
  sp_graph_free(rt, trace->graph);
  sp_graph_free(rt, trace->spare_plan);
  for (int i = 0; i < SPB_MAX_PLANS; i++) sp_graph_free(rt, trace->plans[i]);
  sp_free(rt, trace);
}

/* Appends a copy of a value whose tensors come next, and makes room for their ties. */
static void keep_value(lua_State *L, SpbCachedTrace *trace, SpbValues *values, SpbValue value) {
  SpRuntime *rt = spb_runtime(L);
  int64_t before = rt->heap.used;
  SpbValue *items = sp_grow(rt, values->items, values->count + 1, sizeof *items);
  spb_check_ok(L, items != NULL);
  values->items = items;
  int64_t *ties = sp_grow(rt, values->ties, value.end, sizeof *ties);
  spb_check_ok(L, ties != NULL);
  values->ties = ties;
  if (spb_is_container(value.kind)) spb_check_ok(L, (value.state = sp_meta_state(rt, value.state)) != NULL);
  if (value.kind == SPB_STRING) {
    char *bytes = sp_alloc(rt, (int64_t)value.string.length, 1);
    spb_check_ok(L, bytes != NULL);
    value.string.bytes = memcpy(bytes, value.string.bytes, value.string.length);
  }
  trace->bytes += rt->heap.used - before;
  values->tensor_count = value.end;
  items[values->count++] = value;
}

/* Tied tensors share a stand-in. */
static SpTensor **make_stand_ins(lua_State *L, const Attempt *attempt) {
  SpRuntime *rt = spb_runtime(L);
  const SpbInvocation *call = attempt->call;
  SpState *all = spb_pin_state(L, sp_state_like(rt, &(SpState){.count = call->arguments.tensor_count}));
  for (int64_t i = 0; i < all->count; i++) {
    spb_check_ok(L, sp_check_usable(rt, call->tensors[i]));
    spb_check_ok(L,
                 (all->tensors[i] = sp_trace_argument(rt, call->tensors[i], attempt->passings[i])) != NULL);
    SpTensor *first = sp_tensor_retain(all->tensors[call->arguments.ties[i]]);
    sp_tensor_release(rt, all->tensors[i]);
    all->tensors[i] = first;
  }
  return all->tensors;
}

static void push_argument(lua_State *L, const SpbValue *value, SpTensor *const *stand_ins, bool plain) {
  SpRuntime *rt = spb_runtime(L);
  if (spb_is_container(value->kind)) {
    SpState *state = spb_pin_state(L, sp_state_like(rt, value->state));
    for (int64_t i = 0; i < state->count; i++) state->tensors[i] = sp_tensor_retain(stand_ins[i]);
    spb_push_state(L, value->kind, state);
  } else if (value->first == value->end) {
    spb_push_constant(L, value);
  } else if (plain) {
    spb_push_scalar(L, value->number);
  } else if (value->kind == SPB_RNG) {
    SpbBox *generator = spb_new_box(L, SPB_RNG, spb_release_tensor);
    generator->object = sp_tensor_retain(*stand_ins);
  } else {
    if (value->kind == SPB_NUMBER) rt->tracer->number(*stand_ins);
    spb_push_tensor(L, *stand_ins)->recording = 0; /* the handle stands for the caller's */
  }
}

static void take_result(lua_State *L, int index, SpbCachedTrace *trace) {
  SpRuntime *rt = spb_runtime(L);
  SpbValues *results = &trace->results;
  SpbValue value = {.kind = spb_kind_of(L, index), .first = results->tensor_count};
  SpTensor *lone = spb_test_tensor(L, index);
  if (value.kind == SPB_NUMBER)
    lone = spb_pin_tensor(L, sp_clone(rt, spb_number_as_tensor(L, spb_check_scalar(L, index))));
  if (lone && lone->is_number) value.kind = SPB_NUMBER;
  if (spb_is_container(value.kind)) value.state = spb_check_container(L, index);
  if (value.kind == SPB_STRING) value.string = spb_check_string(L, index, "a string");
  int64_t count = spb_is_container(value.kind) ? value.state->count : lone != NULL;
  SpTensor *const *tensors = spb_is_container(value.kind) ? value.state->tensors : &lone;
  value.end = value.first + count;
  keep_value(L, trace, results, value);
  int64_t *ties = results->ties + value.first;
  spb_check_ok(L, sp_find_ties(rt, tensors, count, ties));
  for (int64_t i = 0; i < count; i++)
    spb_check_ok(L,
                 sp_trace_result(rt, ties[i] == i ? sp_tensor_retain(tensors[i]) : sp_clone(rt, tensors[i])));
}

static void check_numbers(lua_State *L, Attempt *attempt, SpGraph *graph) {
  bool drops_reduction = sp_find_dropped_numbers(graph);
  const SpbValues *arguments = &attempt->call->arguments;
  for (int i = 0; i < arguments->count; i++)
    if ((attempt->attempt.numbers & ~attempt->attempt.plain) >> i & 1)
      attempt->attempt.dropped |= (uint64_t)sp_outside_buffer(graph, arguments->items[i].first)->dropped << i;
  if (drops_reduction && !attempt->attempt.dropped)
    spb_fail(
        L, "the function neither computes with nor returns a whole reduction, whose value Lua cannot compare "
           "or test while it is traced; write sp.where(x:sum():eq(0), a, b) in place of a branch");
}

static void outline_steps(SpbAttempt *attempt, const SpGraph *graph) {
  for (int64_t i = 0; i < graph->steps.count; i++) {
    const SpGraphStep *step = sp_step_at(graph, i);
    spb_add_to_outline(attempt, (int64_t)(uintptr_t)step->op);
    for (int k = 0; !step->op && k < sp_ir_length(step); k++)
      spb_add_to_outline(attempt, ((const SpIrInstruction *)step->attributes)[k].op);
    for (int64_t k = 0; k < step->number_count; k++) spb_add_to_outline(attempt, step->numbers[k].integer);
    for (int64_t k = 0; k < sp_operand_total(step); k++)
      if (step->tensors[k])
        spb_add_to_outline(attempt,
                           sp_buffer_of(step->tensors[k])->number * 1000003 + step->tensors[k]->offset);
  }
}

static void end_trace(SpRuntime *rt, void *open) { sp_end_trace(rt, open); }

static void end_pause(SpRuntime *rt, void *collector) {
  (void)rt;
  ((SpbCollector *)collector)->pauses--;
}

static int run_attempt(lua_State *L) {
  SpbModule *module = spb_module(L);
  SpRuntime *rt = module->rt;
  Attempt *attempt = lua_touserdata(L, 1);
  const SpbValues *arguments = &attempt->call->arguments;
  spb_release_trace(rt, attempt->trace);
  SpbCachedTrace *trace = attempt->trace = sp_alloc_zeroed(rt, 1, sizeof *trace);
  spb_check_ok(L, trace != NULL);
  trace->references = 1;

  int64_t mark = module->pin_count;
  /* A trace may come in the middle of a frame. And a call that was tried again would add some steps twice. */
  module->collector.pauses++;
  spb_pin(L, &module->collector, end_pause);
  SpTrace *open = spb_pin(L, sp_begin_trace(rt), end_trace);
  SpTensor **stand_ins = make_stand_ins(L, attempt);
  luaL_checkstack(L, arguments->count + LUA_MINSTACK, NULL);
  spb_push_boxed_function(L, 2);
  for (int i = 0; i < arguments->count; i++)
    push_argument(L, &arguments->items[i], stand_ins + arguments->items[i].first,
                  attempt->attempt.plain >> i & 1);
  int count = spb_call_for_results(L, arguments->count, attempt->call->compiled->gives_numbers);
  for (int i = lua_gettop(L) - count + 1; i <= lua_gettop(L); i++) take_result(L, i, trace);
  check_numbers(L, attempt, open->graph);
  if (attempt->attempt.dropped) return 0;
  outline_steps(&attempt->attempt, open->graph);
  bool loses_write = sp_writes_to_view_copy(open->graph);
  spb_check_ok(L, (trace->graph = sp_take_graph(rt, open)) != NULL);
  spb_unpin(module, mark);

  bool fits = false;
  spb_check_ok(L, sp_fuse(rt, trace->graph) &&
                      sp_check_fit(rt, trace->graph, attempt->call->tensors, attempt->passings, &fits));
  attempt->attempt.again = !fits;
  /* Only a trace that fits has seen the strides that the direct call would. */
  if (fits && loses_write)
    spb_fail(L,
             "the function writes through a view that no strides can give; write to the tensor in the shape "
             "that it has, or use reshape and write to that copy");
  return 0;
}

static void release_attempt(SpRuntime *rt, void *attempt) {
  spb_release_trace(rt, ((Attempt *)attempt)->trace);
  sp_free(rt, attempt);
}

SpbCachedTrace *spb_trace_function(lua_State *L, const SpbInvocation *call) {
  const SpbValues *arguments = &call->arguments;
  size_t bytes = sizeof(Attempt) + (size_t)arguments->tensor_count * sizeof(SpPassing);
  Attempt *attempt = spb_pin(L, sp_alloc_zeroed(spb_runtime(L), 1, bytes), release_attempt);
  attempt->attempt.run = run_attempt;
  attempt->call = call;
  for (int i = 0; i < arguments->count; i++) {
    if (arguments->items[i].kind != SPB_NUMBER) continue;
    attempt->attempt.numbers |= (uint64_t)1 << i;
    attempt->attempt.sentinels |= (uint64_t)sp_is_sentinel(arguments->items[i].number) << i;
  }
  if (spb_attempt(L, SPB_COMPILED_AT, &attempt->attempt) != 0) lua_error(L);

  SpbCachedTrace *trace = attempt->trace;
  if (!trace->graph) spb_fail(L, "the function did something else each time that it was traced");
  trace->by_value = attempt->attempt.plain | attempt->attempt.sentinels;
  trace->bytes += sp_graph_bytes(trace->graph);
  for (int i = 0; i < arguments->count; i++) keep_value(L, trace, &trace->arguments, arguments->items[i]);
  for (int64_t i = 0; i < arguments->tensor_count; i++) trace->arguments.ties[i] = arguments->ties[i];
  return trace;
}
