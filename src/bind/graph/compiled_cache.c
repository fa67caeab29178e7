#include "bind/core/recording.h"
#include "bind/graph/compiled.h"
#include "bind/graph/watch.h"
#include "graph/fit.h"
#include "graph/plan.h"

static void drop_traces(SpRuntime *rt, SpList *traces, int64_t kept) {
  while (traces->count > kept) spb_release_trace(rt, traces->items[--traces->count]);
}

void spb_clear_compiled(SpRuntime *rt, SpbCompiled *compiled) {
  drop_traces(rt, &compiled->traces, 0);
  sp_storage_release(rt, compiled->arena.storage);
  sp_storage_release(rt, compiled->spare_arena.storage);
  compiled->arena.storage = compiled->spare_arena.storage = NULL;
}

void spb_release_compiled(SpRuntime *rt, void *object) {
  SpbCompiled *compiled = object;
  if (--compiled->references > 0) return;
  spb_clear_compiled(rt, compiled);
  sp_free(rt, compiled->traces.items);
  sp_free(rt, compiled);
}

static bool same_names(const SpState *a, const SpState *b) {
  if (!a->names != !b->names) return false;
  for (int64_t i = 0; a->names != b->names && i < a->count; i++)
    if (!sp_same_string(sp_entry_name(a, i), sp_entry_name(b, i))) return false;
  return true;
}

static bool serves_value(const SpbValue *traced, const SpbValue *given, bool by_value) {
  if (traced->kind != given->kind || traced->end != given->end) return false;
  if (given->kind == SPB_NUMBER)
    return by_value ? traced->number.integer == given->number.integer : !sp_is_sentinel(given->number);
  if (given->kind == SPB_STRING) return sp_same_string(traced->string, given->string);
  return !spb_is_container(given->kind) || same_names(traced->state, given->state);
}

static bool serves(lua_State *L, const SpbCachedTrace *trace, const SpbInvocation *call) {
  const SpbValues *traced = &trace->arguments, *given = &call->arguments;
  if (traced->count != given->count) return false;
  for (int i = 0; i < given->count; i++)
    if (!serves_value(&traced->items[i], &given->items[i], trace->by_value >> i & 1)) return false;
  for (int64_t i = 0; i < given->tensor_count; i++)
    if (traced->ties[i] != given->ties[i]) return false;
  bool fits = sp_graph_takes(trace->graph, call->tensors);
  spb_check_ok(L, !fits || sp_check_fit(spb_runtime(L), trace->graph, call->tensors, NULL, &fits));
  return fits;
}

static uint64_t hash_arguments(const SpbInvocation *call) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < call->arguments.tensor_count; i++) {
    hash = hash * 1000003 + call->tensors[i]->dtype;
    for (int d = 0; d < call->tensors[i]->rank; d++)
      hash = hash * 1000003 + (uint64_t)call->tensors[i]->shape[d];
  }
  return hash;
}

static void move_to_front(SpList *list, int64_t index) {
  void *item = list->items[index];
  memmove(list->items + 1, list->items, (size_t)index * sizeof *list->items);
  list->items[0] = item;
}

static SpbCachedTrace *pin_trace(lua_State *L, SpbCachedTrace *trace) {
  trace->references++;
  return spb_pin(L, trace, spb_release_trace);
}

static SpbCachedTrace *find_trace(lua_State *L, const SpbInvocation *call) {
  SpList *traces = &call->compiled->traces;
  if (traces->count > 0 && serves(L, traces->items[0], call)) return pin_trace(L, traces->items[0]);
  uint64_t hash = hash_arguments(call);
  for (int64_t i = 1; i < traces->count; i++) {
    SpbCachedTrace *trace = traces->items[i];
    if (trace->hash != hash || !serves(L, trace, call)) continue;
    move_to_front(traces, i);
    return pin_trace(L, trace);
  }
  SpbCachedTrace *trace = spb_trace_function(L, call);
  trace->hash = hash;
  spb_check_ok(L, sp_list_add(spb_runtime(L), traces, trace));
  trace->references++;
  move_to_front(traces, traces->count - 1);
  return trace;
}

/* The latest trace stays, however large it is. */
static void keep_within_bound(SpRuntime *rt, SpList *traces) {
  int64_t kept = 0;
  for (int64_t bytes = 0; kept < traces->count; kept++) {
    const SpbCachedTrace *trace = traces->items[kept];
    bytes += trace->bytes;
    if (kept > 0 && bytes > SPB_MAX_TRACE_BYTES) break;
  }
  drop_traces(rt, traces, kept);
}

/* The plans have the most recently used first too. */
static SpGraph *find_plan(lua_State *L, const SpbInvocation *call) {
  SpRuntime *rt = spb_runtime(L);
  SpGraph **plans = call->trace->plans;
  int i = 0;
  while (i < SPB_MAX_PLANS - 1 && plans[i] && !sp_plan_takes(rt, plans[i], call->tensors)) i++;
  if (!plans[i] || (i == SPB_MAX_PLANS - 1 && !sp_plan_takes(rt, plans[i], call->tensors))) {
    int64_t before = rt->heap.used;
    SpGraph *plan = sp_plan_graph(rt, call->trace->graph, call->tensors);
    spb_check_ok(L, plan != NULL);
    sp_graph_free(rt, plans[i]);
    call->trace->bytes += rt->heap.used - before;
    plans[i] = plan;
    keep_within_bound(rt, &call->compiled->traces);
  }
  SpGraph *plan = plans[i];
  for (; i > 0; i--) plans[i] = plans[i - 1];
  return plans[0] = plan;
}

void spb_prepare_call(lua_State *L, int first, SpbInvocation *call, bool wants_plan) {
  spb_check_not_in_kernel(L, "a compiled function's call");
  call->compiled = spb_unbox(L, SPB_COMPILED_AT, SPB_COMPILED);
  call->compiled->references++;
  spb_pin(L, call->compiled, spb_release_compiled);
  spb_read_arguments(L, first, call);
  if (spb_has_changed(L, SPB_COMPILED_AT)) drop_traces(spb_runtime(L), &call->compiled->traces, 0);
  int64_t before = spb_runtime(L)->heap.used;
  call->trace = find_trace(L, call);
  call->plan = wants_plan ? find_plan(L, call) : NULL;
  if (!wants_plan) keep_within_bound(spb_runtime(L), &call->compiled->traces);
  /* Traces are no garbage, so they must not bring a collection nearer. */
  SpbCollector *collector = &spb_module(L)->collector;
  int64_t kept = sp_max(spb_runtime(L)->heap.used - before, 0);
  collector->latest += kept;
  collector->low += kept;
}
