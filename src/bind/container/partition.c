/* A State's split, and the Partition that it returns. */
#include "bind/container/layout.h"
#include "bind/core/submodules.h"
#include <inttypes.h>

/* A Partition is a box around the whole State, and remembers the boundary. */
typedef struct {
  SpbBox box;
  int64_t boundary;
} Partition;

static int split(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpState *state = spb_check_container_as(L, 1, SPB_STATE);
  int64_t boundary = spb_check_boundary(L, 2, state);
  Partition *partition = spb_new(L, SPB_PARTITION, sizeof *partition);
  *partition = (Partition){{sp_state_retain(state), spb_release_state}, boundary};
  return 1;
}

static SpState *side_of(lua_State *L, int index, bool left) {
  const SpState *whole = spb_unbox(L, index, SPB_PARTITION);
  int64_t boundary = ((Partition *)lua_touserdata(L, index))->boundary;
  return left ? spb_slice(L, whole, 0, boundary) : spb_slice(L, whole, boundary, whole->count - boundary);
}

static int index_partition(lua_State *L) {
  if (lua_type(L, 2) != LUA_TSTRING) return 0;
  SpString key = spb_check_string(L, 2, "");
  bool left = sp_same_string(key, sp_string("left"));
  return left || sp_same_string(key, sp_string("right")) ? spb_push_state(L, SPB_STATE, side_of(L, 1, left))
                                                         : 0;
}

static bool same_side(lua_State *L, bool left) {
  const SpState *a = side_of(L, 1, left), *b = side_of(L, 2, left);
  return spb_states_equal(L, a, b);
}

static int same_partition(lua_State *L) {
  lua_pushboolean(L, spb_type_of(L, 1) == spb_type_of(L, 2) && same_side(L, true) && same_side(L, false));
  return 1;
}

static int print_partition(lua_State *L) {
  SpText *text = spb_new_text(L);
  sp_appendf(text, "Partition\n  left: ");
  spb_print_state(L, text, SPB_STATE, side_of(L, 1, true), 4);
  sp_appendf(text, "\n  right: ");
  spb_print_state(L, text, SPB_STATE, side_of(L, 1, false), 4);
  spb_push_text(L, text);
  return 1;
}

void spb_open_partition(lua_State *L) {
  static const SpbFunction methods[] = {
      {"__index", index_partition},
      {"__eq", same_partition},
      {"__tostring", print_partition},
      {NULL, NULL},
  };
  static const SpbFunction state_methods[] = {{"split", split}, {NULL, NULL}};
  spb_define_box(L, SPB_PARTITION, "Partition");
  spb_add_methods(L, SPB_PARTITION, methods);
  spb_add_methods(L, SPB_STATE, state_methods);
}
