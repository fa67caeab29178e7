#include "bind/core/recording.h"
#include "bind/graph/compiled.h"
#include "bind/graph/watch.h"
#include "graph/trace.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/rules.h"
#include "tensor/overlap.h"

/* What sp_own_result needs. */
typedef struct {
  int64_t mark;
  uint64_t epoch;
  bool gives_numbers;
} Returning;

/* Tied entries stay tied. */
static void push_own_container(lua_State *L, int index, const Returning *returning) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *state = spb_check_container(L, index);
  SpState *own = spb_pin_state(L, sp_state_like(rt, state));
  int64_t *ties = spb_scratch(L, state->count, sizeof *ties);
  spb_check_ok(L, sp_find_ties(rt, state->tensors, state->count, ties));
  for (int64_t i = 0; i < state->count; i++) {
    own->tensors[i] = ties[i] < i ? sp_tensor_retain(own->tensors[ties[i]])
                                  : sp_own_result(rt, state->tensors[i], returning->mark, returning->epoch);
    spb_check_ok(L, own->tensors[i] != NULL);
  }
  spb_push_state(L, spb_type_of(L, index), own);
}

static void push_own_tensor(lua_State *L, SpTensor *tensor, const Returning *returning) {
  SpRuntime *rt = spb_runtime(L);
  SpTensor *own = spb_pin_tensor(L, sp_own_result(rt, tensor, returning->mark, returning->epoch));
  if (tensor->is_number && returning->gives_numbers) {
    rt->tracer->number(own);
    sp_buffer_of(own)->is_wanted = true;
  }
  spb_push_tensor(L, own);
}

static void own_result(lua_State *L, int index, const Returning *returning) {
  int kind = spb_kind_of(L, index);
  if (spb_is_container(kind))
    push_own_container(L, index, returning);
  else if (kind == SPB_TENSOR)
    push_own_tensor(L, spb_check_tensor(L, index), returning);
  else if (kind == SPB_NUMBER && !returning->gives_numbers)
    push_own_tensor(L, spb_number_as_tensor(L, spb_check_scalar(L, index)), returning);
  else if (kind < SPB_NIL)
    spb_expected(L, index, "the function to return tensors, containers, numbers, booleans or strings");
  else
    return;
  lua_replace(L, index);
}

int spb_call_for_results(lua_State *L, int count, bool gives_numbers) {
  SpRuntime *rt = spb_runtime(L);
  Returning returning = {sp_open_trace(rt)->graph->buffers.count, ++rt->last_epoch, gives_numbers};
  int base = lua_gettop(L) - count - 1;
  lua_call(L, count, LUA_MULTRET);
  count = lua_gettop(L) - base;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (count > SPB_MAX_VALUES) spb_fail(L, "%d results are past the limit of %d", count, SPB_MAX_VALUES);
  for (int i = 1; i <= count; i++) own_result(L, base + i, &returning);
  return count;
}

/* Leaves the results from `first` on. */
static int call_from(lua_State *L, int first) {
  spb_check_not_in_kernel(L, "a compiled function's call");
  bool gives_numbers = ((SpbCompiled *)spb_unbox(L, SPB_COMPILED_AT, SPB_COMPILED))->gives_numbers;
  spb_watch_callee(L, SPB_COMPILED_AT);
  spb_push_boxed_function(L, SPB_COMPILED_AT);
  lua_insert(L, first);
  return spb_call_for_results(L, lua_gettop(L) - first, gives_numbers);
}

int spb_call_nested(lua_State *L) { return call_from(L, SPB_COMPILED_AT + 1); }

void spb_call_nested_into(lua_State *L) {
  int first = SPB_DESTINATIONS_AT + 1;
  for (int i = first + call_from(L, first) - 1; i >= first; i--)
    if (spb_kind_of(L, i) >= SPB_NIL) lua_remove(L, i);
  int count = lua_gettop(L) - first + 1;
  spb_check_destination_count(L, count);
  SpBatch *copies = spb_new_batch(L, true, count);
  for (int i = 0; i < count; i++) {
    const SpState *state = spb_test_container(L, first + i);
    SpTensor *lone = state ? NULL : spb_check_tensor(L, first + i);
    SpTensor **outs = spb_scratch(L, state ? state->count : 1, sizeof(SpTensor *));
    for (int64_t k = 0, n = spb_read_destination(L, i, state, outs) - outs; k < n; k++) {
      SpTensor *value = state ? state->tensors[k] : lone;
      spb_check_ok(L, sp_check_shape(copies->rt, outs[k], value->rank, value->shape) &&
                          sp_check_storable(copies->rt, value->dtype, outs[k]->dtype) &&
                          sp_batch_add_copy(copies, outs[k], value, k));
    }
  }
  spb_run_batch(L, copies, NULL);
}
