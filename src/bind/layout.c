#include "bind/layout.h"
#include "bind/areas.h"
#include "bind/recording.h"
#include "fuse/eager.h"

#include <inttypes.h>

/* Reads the shape, or the {name, shape [, dtype]}, on top of the stack. */
static void add_described_entry(lua_State *L, SpState *layout) {
  static const char what[] = "a shape or {name, shape [, dtype]} for each entry";
  SpRuntime *rt = spb_runtime(L);
  int entry = lua_gettop(L);
  int64_t fields = spb_check_list(L, entry, what);
  for (int i = 1; i <= 3; i++) lua_rawgeti(L, entry, i);
  bool named = lua_type(L, entry + 1) == LUA_TSTRING;
  if (named && fields > 3) spb_fail(L, "expected %s, got a list of %" PRId64, what, fields);
  SpShape shape;
  spb_check_shape(L, named ? entry + 2 : entry, &shape);
  SpDtype dtype = named ? spb_opt_dtype(L, entry + 3, SP_ANY_DTYPE) : SP_ANY_DTYPE;
  SpString name = named ? spb_check_string(L, entry + 1, "a name") : SP_NO_NAME;
  SpTensor *outline = sp_tensor_outline(rt, dtype, shape.rank, shape.sizes);
  bool added = outline && sp_state_add(rt, layout, name, outline);
  sp_tensor_release(rt, outline);
  spb_must(L, added);
  lua_settop(L, entry - 1);
}

SpState *spb_check_layout(lua_State *L, int index) {
  SpbType type = spb_type_of(L, index);
  if (type == SPB_LAYOUT || spb_is_container(type))
    return spb_pin_state(L, sp_state_retain(spb_unbox(L, index, type)));
  int64_t count = spb_check_list(L, index, "a layout (a Layout, a container or a list of shapes)");
  SpState *layout = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, index, i + 1);
    add_described_entry(L, layout);
  }
  return layout;
}

SpState *spb_conform(lua_State *L, const SpState *layout, SpState *state) {
  SpRuntime *rt = spb_runtime(L);
  SpState *matched = spb_pin_state(L, sp_state_match(rt, layout, state));
  for (int64_t i = 0; i < layout->count; i++) {
    SpDtype expected = layout->tensors[i]->dtype, got = matched->tensors[i]->dtype;
    if (expected == SP_ANY_DTYPE || expected == got) continue;
    sp_fail(rt, "expected %s, got %s", sp_dtype_name(expected), sp_dtype_name(got));
    spb_raise_at(L, matched->names ? matched : layout, i);
  }
  return matched;
}

static int push_filled(lua_State *L, SpbType type, SpScalar value, int dtype_index) {
  spb_check_at_most(L, dtype_index);
  const SpState *layout = spb_check_layout(L, 1);
  SpDtype given = spb_opt_dtype(L, dtype_index, SP_ANY_DTYPE);
  SpState *state = spb_pin_state(L, sp_state_like(spb_runtime(L), layout));
  SpBatch *batch = spb_new_batch(L, false);
  for (int64_t i = 0; i < layout->count; i++) {
    const SpTensor *outline = layout->tensors[i];
    SpDtype dtype = given != SP_ANY_DTYPE ? given : outline->dtype != SP_ANY_DTYPE ? outline->dtype : SP_F32;
    state->tensors[i] = sp_tensor_new(spb_runtime(L), dtype, outline->rank, outline->shape);
    if (!state->tensors[i] || !sp_batch_add_fill(batch, state->tensors[i], value, i))
      spb_raise_at(L, layout, i);
  }
  spb_run_batch(L, batch, layout);
  return spb_push_state(L, type, state);
}

int spb_push_zeros(lua_State *L, SpbType type) { return push_filled(L, type, sp_integer(0), 2); }

int spb_push_full(lua_State *L, SpbType type) { return push_filled(L, type, spb_check_scalar(L, 2), 3); }

void spb_print_state(lua_State *L, SpText *text, SpbType type, const SpState *state, int indent) {
  sp_appendf(text, "%s, %" PRId64 " %s", spb_module(L)->types[type].name, state->count,
             state->count == 1 ? "entry" : "entries");
  sp_print_entries(text, state, indent);
}

int spb_print_box(lua_State *L, SpbType type) {
  SpText *text = spb_new_text(L);
  const SpState *state = ((SpbBox *)spb_check(L, 1, type))->object;
  if (state)
    spb_print_state(L, text, type, state, 2);
  else
    sp_appendf(text, "%s (freed)", spb_module(L)->types[type].name);
  spb_push_text(L, text);
  return 1;
}

static int new_layout(lua_State *L) {
  spb_check_at_most(L, 1);
  return spb_push_state(L, SPB_LAYOUT, spb_check_layout(L, 1));
}

static int length(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)((SpState *)spb_unbox(L, 1, SPB_LAYOUT))->count);
  return 1;
}

static int get(lua_State *L) {
  spb_check(L, 1, SPB_LAYOUT);
  const SpState *layout = spb_check_layout(L, 1);
  int64_t index = spb_check_entry(L, 2, layout);
  const SpTensor *outline = layout->tensors[index];
  spb_push_integers(L, outline->rank, outline->shape);
  lua_pushstring(L, outline->dtype == SP_ANY_DTYPE ? NULL : sp_dtype_name(outline->dtype));
  if (!layout->names) return 2;
  spb_push_key(L, layout, index);
  return 3;
}

static int equal(lua_State *L) {
  bool both = spb_test(L, 1, SPB_LAYOUT) && spb_test(L, 2, SPB_LAYOUT);
  lua_pushboolean(L, both && sp_states_equal(spb_check_layout(L, 1), spb_check_layout(L, 2)));
  return 1;
}

static int to_string(lua_State *L) { return spb_print_box(L, SPB_LAYOUT); }

void spb_open_layout(lua_State *L) {
  static const SpbFunction functions[] = {{"Layout", new_layout}, {NULL, NULL}};
  static const SpbFunction methods[] = {
      {"__len", length}, {"get", get}, {"__eq", equal}, {"__tostring", to_string}, {NULL, NULL}};
  spb_define_box(L, SPB_LAYOUT, "Layout");
  spb_add_methods(L, SPB_LAYOUT, methods);
  spb_add_functions(L, SPB_PUBLIC, functions);
}
