/* Many containers of one layout as a single container with leading dimensions, and back. */
#include "bind/container/drive.h"
#include "bind/core/submodules.h"
#include "ops/join/join.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdio.h>

#define LEADING 1
#define MEMBERS 2
#define LAYOUT 3

/* In the order of the reference, if there is one yet. */
static SpState *read_member(lua_State *L, int64_t index, const SpState *reference) {
  SpRuntime *rt = spb_runtime(L);
  bool computed = lua_isfunction(L, MEMBERS);
  int64_t mark = spb_module(L)->pin_count;
  if (computed) {
    lua_pushvalue(L, MEMBERS);
    lua_pushinteger(L, index + 1);
    spb_callback(L, 1, 1);
  } else {
    lua_rawgeti(L, MEMBERS, index + 1);
  }
  if (!spb_is_container(spb_type_of(L, -1))) {
    SpPhrase what;
    snprintf(what.text, sizeof what.text, "a State or TensorPack as member %" PRId64, index + 1);
    spb_expected(L, -1, what.text);
  }
  SpState *member = spb_check_container(L, -1);
  lua_pop(L, 1);
  if (reference) {
    member = sp_state_match(rt, reference, member);
    spb_check_ok(L, member || sp_context(rt, "member %" PRId64, index + 1));
    spb_pin_state(L, member);
  }
  if (!computed) return member;
  /* A function may hand back the same container each time, with new values in it. */
  SpState *copy = sp_state_retain(spb_drive_over(L, (SpDriver){.step = sp_keep_entry}, member, NULL));
  spb_unpin(spb_module(L), mark);
  return spb_pin_state(L, copy);
}

static SpTensor *stack_entry(SpRuntime *rt, const SpShape *leading, const SpTensor *reference,
                             SpTensor *const *pieces, int64_t count) {
  int64_t shape[2 * SP_MAX_RANK];
  int rank = leading->rank + reference->rank;
  for (int d = 0; d < rank; d++)
    shape[d] = d < leading->rank ? leading->sizes[d] : reference->shape[d - leading->rank];
  if (count == 0)
    return sp_tensor_new(rt, reference->dtype == SP_ANY_DTYPE ? SP_F32 : reference->dtype, rank, shape);
  SpTensor *flat = sp_join_flat(rt, pieces, count), *stacked = flat ? sp_view(rt, flat, rank, shape) : NULL;
  sp_tensor_release(rt, flat);
  return stacked;
}

static int64_t count_members(lua_State *L, const SpShape *leading) {
  int64_t count = 0;
  spb_check_ok(L, sp_count_elements(spb_runtime(L), leading->rank, leading->sizes, &count));
  if (lua_isfunction(L, MEMBERS)) return count;
  int64_t given = spb_check_list(L, MEMBERS, "a list of containers or a function");
  if (given != count)
    spb_fail(L, "expected %" PRId64 " members for leading shape %s, got %" PRId64, count,
             sp_shape_text(leading->rank, leading->sizes).text, given);
  return count;
}

static int stack_leading(lua_State *L, SpbType type) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_max_arguments(L, LAYOUT);
  SpShape leading;
  spb_check_shape(L, LEADING, &leading);
  int64_t count = count_members(L, &leading);
  const SpState *reference = lua_isnoneornil(L, LAYOUT) ? NULL : spb_check_layout(L, LAYOUT);

  SpState **members = spb_scratch(L, count, sizeof(SpState *));
  for (int64_t m = 0; m < count; m++) {
    members[m] = read_member(L, m, reference);
    /* A layout without names leaves it to the first member to give them. */
    if (m == 0 && !(reference && reference->names)) reference = members[m];
  }
  if (!reference) spb_fail(L, "there are no members, so give their layout as the third argument");

  SpState *result = spb_pin_state(L, sp_state_like(rt, reference));
  SpTensor **pieces = spb_scratch(L, count, sizeof(SpTensor *));
  for (int64_t i = 0; i < reference->count; i++) {
    for (int64_t m = 0; m < count; m++) pieces[m] = members[m]->tensors[i];
    result->tensors[i] = stack_entry(rt, &leading, reference->tensors[i], pieces, count);
    if (!result->tensors[i]) spb_raise_at(L, reference, i);
  }
  return spb_push_state(L, type, result);
}

static int stack_states(lua_State *L) { return stack_leading(L, SPB_STATE); }
static int stack_packs(lua_State *L) { return stack_leading(L, SPB_PACK); }

static SpTensor *select_entry(SpRuntime *rt, const SpTensor *tensor, int64_t dimension, int64_t position) {
  int64_t d = dimension < 0 ? dimension + tensor->rank : dimension - 1;
  if (d < 0 || d >= tensor->rank) {
    sp_fail(rt, "dimension %" PRId64 " is out of range for shape %s", dimension, sp_shape_of(tensor).text);
    return NULL;
  }
  int64_t i = position < 0 ? position + tensor->shape[d] : position - 1;
  if (i >= 0 && i < tensor->shape[d]) return sp_select(rt, tensor, (int)d, i);
  sp_fail(rt, "index %" PRId64 " is out of range for dimension %" PRId64 " of shape %s", position, d + 1,
          sp_shape_of(tensor).text);
  return NULL;
}

static int select_member(lua_State *L) {
  spb_check_max_arguments(L, 3);
  const SpState *state = spb_check_container(L, 1);
  int64_t dimension = spb_check_integer(L, 2, "a dimension"), position = spb_check_integer(L, 3, "an index");
  SpState *result = spb_pin_state(L, sp_state_like(spb_runtime(L), state));
  for (int64_t i = 0; i < state->count; i++)
    if (!(result->tensors[i] = select_entry(spb_runtime(L), state->tensors[i], dimension, position)))
      spb_raise_at(L, state, i);
  return spb_push_state(L, spb_type_of(L, 1), result);
}

static void add_constructor(lua_State *L, const char *table, lua_CFunction run) {
  lua_getfield(L, SPB_PUBLIC, table);
  spb_push_function(L, "stackLeading", run);
  lua_setfield(L, -2, "stackLeading");
  lua_pop(L, 1);
}

void spb_open_population(lua_State *L) {
  static const SpbFunction methods[] = {{"select", select_member}, {NULL, NULL}};
  spb_add_container_methods(L, methods);
  add_constructor(L, "State", stack_states);
  add_constructor(L, "TensorPack", stack_packs);
}
