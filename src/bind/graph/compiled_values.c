/* Reading and pushing what goes into a compiled function, and what comes out. */
#include "bind/graph/compiled.h"
#include "tensor/overlap.h"

int spb_kind_of(lua_State *L, int index) {
  switch (lua_type(L, index)) {
  case LUA_TNIL: return SPB_NIL;
  case LUA_TBOOLEAN: return lua_toboolean(L, index) ? SPB_TRUE : SPB_FALSE;
  case LUA_TSTRING: return SPB_STRING;
  case LUA_TUSERDATA: return (int)spb_type_of(L, index);
  default: return spb_is_number(L, index) ? SPB_NUMBER : SPB_TYPE_COUNT;
  }
}

void spb_push_constant(lua_State *L, const SpbValue *value) {
  if (value->kind == SPB_NIL)
    lua_pushnil(L);
  else if (value->kind == SPB_STRING)
    lua_pushlstring(L, value->string.bytes, value->string.length);
  else
    lua_pushboolean(L, value->kind == SPB_TRUE);
}

SpTensor *spb_number_as_tensor(lua_State *L, SpScalar number) {
  void *value = NULL;
  SpDtype dtype = number.kind == SP_FLOATING ? SP_F64 : SP_I64;
  SpTensor *tensor = spb_pin_tensor(L, sp_literal_new(spb_runtime(L), dtype, 0, NULL, &value));
  memcpy(value, &number.integer, sizeof number.integer);
  return tensor;
}

/* Returns the argument's one tensor, if it has one and is no container. */
static SpTensor *read_argument(lua_State *L, int index, int position, SpbValue *value) {
  switch (value->kind = spb_kind_of(L, index)) {
  case SPB_TENSOR: return spb_check_tensor(L, index);
  case SPB_RNG: return spb_pin_tensor(L, sp_tensor_retain(spb_unbox(L, index, SPB_RNG)));
  case SPB_NUMBER: return spb_number_as_tensor(L, value->number = spb_check_scalar(L, index));
  case SPB_STATE:
  case SPB_PACK: value->state = spb_check_container(L, index); return NULL;
  case SPB_STRING: value->string = spb_check_string(L, index, "a string"); return NULL;
  case SPB_NIL:
  case SPB_FALSE:
  case SPB_TRUE: return NULL;
  default:
    spb_fail(
        L,
        "argument %d: expected a Tensor, a container, an Rng, a number, a boolean or a string, got %s; make "
        "anything else an upvalue",
        position, spb_describe(L, index).text);
  }
}

void spb_read_arguments(lua_State *L, int first, SpbInvocation *call) {
  int count = lua_gettop(L) - first + 1;
  if (count > SPB_MAX_VALUES) spb_fail(L, "%d arguments are past the limit of %d", count, SPB_MAX_VALUES);
  SpTensor *lone[SPB_MAX_VALUES];
  int64_t total = 0;
  for (int i = 0; i < count; i++) {
    SpbValue *value = &call->items[i];
    lone[i] = read_argument(L, first + i, i + 1, value);
    value->first = total;
    value->end = total += spb_is_container(value->kind) ? value->state->count : lone[i] != NULL;
  }
  int64_t *ties = spb_pin(L, sp_alloc(spb_runtime(L), total, sizeof *ties + sizeof(SpTensor *)), sp_free);
  call->tensors = (SpTensor **)(ties + total);
  call->arguments = (SpbValues){count, total, call->items, ties};
  for (int i = 0; i < count; i++)
    for (int64_t k = call->items[i].first; k < call->items[i].end; k++)
      call->tensors[k] = lone[i] ? lone[i] : call->items[i].state->tensors[k - call->items[i].first];
  spb_check_ok(L, sp_find_ties(spb_runtime(L), call->tensors, total, ties));
}

void spb_check_destination_count(lua_State *L, int results) {
  int64_t count = lua_istable(L, SPB_DESTINATIONS_AT)
                      ? spb_check_list(L, SPB_DESTINATIONS_AT, "a list of destinations")
                      : 1;
  if (count != results)
    spb_fail(L, "the function has %d %s, but there is room for %" PRId64, results,
             results == 1 ? "result" : "results", count);
}

SpTensor **spb_read_destination(lua_State *L, int i, const SpState *layout, SpTensor **next) {
  if (lua_istable(L, SPB_DESTINATIONS_AT))
    lua_rawgeti(L, SPB_DESTINATIONS_AT, i + 1);
  else
    lua_pushvalue(L, SPB_DESTINATIONS_AT);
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

/* A nil, a boolean or a string has none. */
static bool has_destination(const SpbValue *result) {
  return result->kind < SPB_NIL || result->kind == SPB_NUMBER;
}

_Noreturn void spb_raise_at_destination(lua_State *L, const SpbValues *results, int64_t culprit) {
  for (int i = 0, position = 0; culprit >= 0 && i < results->count; i++) {
    const SpbValue *value = &results->items[i];
    position += has_destination(value);
    if (culprit < value->first || culprit >= value->end) continue;
    if (spb_is_container(value->kind)) sp_entry_context(spb_runtime(L), value->state, culprit - value->first);
    sp_context(spb_runtime(L), "destination %d", position);
  }
  spb_raise(L);
}

SpTensor **spb_read_destinations(lua_State *L, const SpbValues *results) {
  int count = 0;
  for (int i = 0; i < results->count; i++) count += has_destination(&results->items[i]);
  spb_check_destination_count(L, count);
  SpTensor **destinations = spb_scratch(L, results->tensor_count, sizeof(SpTensor *));
  for (int i = 0, position = 0; i < results->count; i++) {
    const SpbValue *value = &results->items[i];
    if (has_destination(value))
      spb_read_destination(L, position++, spb_is_container(value->kind) ? value->state : NULL,
                           destinations + value->first);
  }
  return destinations;
}
