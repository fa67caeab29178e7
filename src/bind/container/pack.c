/* What only a TensorPack has. */
#include "bind/container/layout.h"
#include "bind/core/submodules.h"

static SpState *check_nonempty_pack(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpState *pack = spb_check_container_as(L, 1, SPB_PACK);
  if (pack->count == 0) spb_fail(L, "the pack is empty");
  return pack;
}

static SpState *pack_of(lua_State *L, SpTensor *const *tensors, int64_t count) {
  SpState *pack = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  for (int64_t i = 0; i < count; i++)
    spb_check_ok(L, sp_state_add(spb_runtime(L), pack, SP_NO_NAME, tensors[i]));
  return pack;
}

/* Argument 1 is sp.TensorPack itself. */
static int from_list(lua_State *L) {
  spb_check_max_arguments(L, 2);
  int64_t count = 0;
  SpTensor **tensors = spb_check_tensors(L, 2, &count);
  return spb_push_state(L, SPB_PACK, pack_of(L, tensors, count));
}

static int from_arguments(lua_State *L, int count) {
  SpTensor *tensors[2] = {0};
  for (int i = 0; i < count; i++) tensors[i] = spb_check_tensor(L, i + 1);
  spb_check_max_arguments(L, count);
  return spb_push_state(L, SPB_PACK, pack_of(L, tensors, count));
}

static int empty(lua_State *L) { return from_arguments(L, 0); }
static int singleton(lua_State *L) { return from_arguments(L, 1); }
static int pair(lua_State *L) { return from_arguments(L, 2); }
static int zeros(lua_State *L) { return spb_push_zeros(L, SPB_PACK); }
static int full(lua_State *L) { return spb_push_full(L, SPB_PACK); }

static int cons(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *first = spb_check_tensor(L, 1);
  const SpState *rest = spb_check_container_as(L, 2, SPB_PACK);
  SpState *pack = pack_of(L, &first, 1);
  spb_check_ok(L, sp_state_extend(spb_runtime(L), pack, rest, 0, rest->count));
  return spb_push_state(L, SPB_PACK, pack);
}

static int head(lua_State *L) {
  spb_push_tensor(L, check_nonempty_pack(L)->tensors[0]);
  return 1;
}

static int tail(lua_State *L) {
  const SpState *pack = check_nonempty_pack(L);
  return spb_push_state(L, SPB_PACK, spb_slice(L, pack, 1, pack->count - 1));
}

static int snoc(lua_State *L) {
  spb_check_max_arguments(L, 2);
  const SpState *pack = spb_check_container_as(L, 1, SPB_PACK);
  SpState *longer = spb_pin_state(L, sp_state_copy(spb_runtime(L), pack));
  spb_check_ok(L, sp_state_add(spb_runtime(L), longer, SP_NO_NAME, spb_check_tensor(L, 2)));
  return spb_push_state(L, SPB_PACK, longer);
}

static int unsnoc(lua_State *L) {
  const SpState *pack = check_nonempty_pack(L);
  spb_push_state(L, SPB_PACK, spb_slice(L, pack, 0, pack->count - 1));
  spb_push_tensor(L, pack->tensors[pack->count - 1]);
  return 2;
}

static int split(lua_State *L) {
  spb_check_max_arguments(L, 2);
  const SpState *pack = spb_check_container_as(L, 1, SPB_PACK);
  int64_t boundary = spb_check_boundary(L, 2, pack);
  spb_push_state(L, SPB_PACK, spb_slice(L, pack, 0, boundary));
  spb_push_state(L, SPB_PACK, spb_slice(L, pack, boundary, pack->count - boundary));
  return 2;
}

void spb_open_pack(lua_State *L) {
  static const SpbFunction constructors[] = {
      {"empty", empty}, {"singleton", singleton}, {"pair", pair}, {"cons", cons}, {"zeros", zeros},
      {"zero", zeros},  {"full", full},           {"fill", full}, {NULL, NULL},
  };
  static const SpbFunction methods[] = {
      {"head", head}, {"tail", tail}, {"snoc", snoc}, {"unsnoc", unsnoc}, {"split", split}, {NULL, NULL},
  };
  spb_add_constructors(L, SPB_PACK, from_list, constructors);
  spb_add_methods(L, SPB_PACK, methods);
}
