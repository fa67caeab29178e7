#include "bind/container/layout.h"
#include "bind/container/drive.h"
#include "bind/core/submodules.h"
#include "ops/elementwise/eager.h"

#include <inttypes.h>

/* (where to put the meta tensor, shape or tensor, dtype or nil) */
static int read_meta_tensor(lua_State *L) {
  SpTensor **meta = lua_touserdata(L, 1);
  const SpTensor *tensor = spb_test(L, 2, SPB_TENSOR) ? spb_check_tensor(L, 2) : NULL;
  SpShape shape = {0};
  if (!tensor) spb_check_shape(L, 2, &shape);
  SpDtype dtype = spb_opt_dtype(L, 3, tensor ? tensor->dtype : SP_ANY_DTYPE);
  *meta = tensor ? sp_meta_tensor(spb_runtime(L), dtype, tensor->rank, tensor->shape)
                 : sp_meta_tensor(spb_runtime(L), dtype, shape.rank, shape.sizes);
  spb_check_ok(L, *meta != NULL);
  return 0;
}

/* Takes a shape or tensor, and a type or nil, off the stack. */
static void add_meta_tensor(lua_State *L, SpState *layout, SpString name) {
  SpRuntime *rt = spb_runtime(L);
  SpTensor *meta = NULL;
  lua_pushlightuserdata(L, &meta);
  lua_insert(L, -3);
  if (!spb_try(L, read_meta_tensor, 3)) {
    if (name.bytes)
      sp_context(rt, "entry %s", sp_quote(name).text);
    else
      sp_context(rt, "entry %" PRId64, layout->count + 1);
    spb_raise(L);
  }
  bool added = sp_state_add(rt, layout, name, meta);
  sp_tensor_release(rt, meta);
  spb_check_ok(L, added);
}

/* Takes a shape, a tensor or {name, shape [, dtype]} off the stack. */
static void add_described_entry(lua_State *L, SpState *layout) {
  int entry = lua_gettop(L);
  const char *what =
      lua_pushfstring(L, "a shape or {name, shape [, dtype]} for entry %d", (int)layout->count + 1);
  int64_t fields = spb_test(L, entry, SPB_TENSOR) ? 0 : spb_check_list(L, entry, what);
  if (fields > 0) lua_rawgeti(L, entry, 1);
  if (fields > 0 && lua_type(L, -1) == LUA_TSTRING) {
    if (fields > 3) spb_fail(L, "expected %s, got a list of %" PRId64, what, fields);
    SpString name = spb_check_string(L, -1, "a name");
    lua_rawgeti(L, entry, 2);
    lua_rawgeti(L, entry, 3);
    add_meta_tensor(L, layout, name);
  } else {
    lua_pushvalue(L, entry);
    lua_pushnil(L);
    add_meta_tensor(L, layout, SP_NO_NAME);
  }
  lua_settop(L, entry - 1);
}

SpState *spb_check_layout(lua_State *L, int index) {
  static const char what[] = "a layout (a Layout, a container, a list of shapes, or shapes by name)";
  SpbType type = spb_type_of(L, index);
  if (type == SPB_LAYOUT || spb_is_container(type))
    return spb_pin_state(L, sp_state_retain(spb_unbox(L, index, type)));
  if (!lua_istable(L, index)) spb_expected(L, index, what);
  index = lua_absindex(L, index);
  SpState *layout = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  if (lua_rawlen(L, index) == 0) {
    for (lua_pushnil(L); lua_next(L, index);) {
      SpString name = spb_check_string(L, -2, "a list, or names for all keys");
      lua_pushnil(L);
      add_meta_tensor(L, layout, name);
    }
    return spb_in_natural_order(L, layout);
  }
  for (int64_t count = spb_check_list(L, index, what); layout->count < count;) {
    lua_rawgeti(L, index, (int)layout->count + 1);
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

typedef struct {
  SpScalar value;
  SpDtype dtype; /* or SP_ANY_DTYPE for the layout's */
} Filling;

static bool fill_entry(SpDriver *driver, int64_t index) {
  const Filling *filling = driver->context;
  SpDtype dtype =
      filling->dtype != SP_ANY_DTYPE ? filling->dtype : driver->operands[0]->tensors[index]->dtype;
  SpTensor *result = sp_entry_result(driver, 0, index, dtype != SP_ANY_DTYPE ? dtype : SP_F32);
  return result && sp_batch_add_fill(driver->batch, result, filling->value, index);
}

static int push_filled(lua_State *L, SpbType type, SpScalar value, int dtype_index) {
  spb_check_max_arguments(L, dtype_index);
  SpState *layout = spb_check_layout(L, 1);
  Filling filling = {value, spb_opt_dtype(L, dtype_index, SP_ANY_DTYPE)};
  return spb_push_state(L, type,
                        spb_drive_over(L, (SpDriver){.step = fill_entry, .context = &filling}, layout, NULL));
}

int spb_push_zeros(lua_State *L, SpbType type) { return push_filled(L, type, sp_integer(0), 2); }

int spb_push_full(lua_State *L, SpbType type) {
  return push_filled(L, type, spb_check_operand_number(L, 2), 3);
}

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
  spb_check_max_arguments(L, 1);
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
  const SpTensor *meta = layout->tensors[index];
  spb_push_integers(L, meta->rank, meta->shape);
  lua_pushstring(L, meta->dtype == SP_ANY_DTYPE ? NULL : sp_dtype_name(meta->dtype));
  if (!layout->names) return 2;
  spb_push_key(L, layout, index);
  return 3;
}

static const SpState *receiver(lua_State *L) {
  spb_check(L, 1, SPB_LAYOUT);
  return spb_check_layout(L, 1);
}

static int names(lua_State *L) { return spb_push_names(L, receiver(L)); }
static int n_element(lua_State *L) { return spb_push_element_count(L, receiver(L)); }

static int equal(lua_State *L) {
  bool both = spb_test(L, 1, SPB_LAYOUT) && spb_test(L, 2, SPB_LAYOUT);
  lua_pushboolean(L, both && sp_states_equal(spb_runtime(L), spb_check_layout(L, 1), spb_check_layout(L, 2)));
  return 1;
}

static int to_string(lua_State *L) { return spb_print_box(L, SPB_LAYOUT); }

void spb_open_layout(lua_State *L) {
  static const SpbFunction functions[] = {{"Layout", new_layout}, {NULL, NULL}};
  static const SpbFunction methods[] = {
      {"__len", length},         {"get", get}, {"names", names}, {"nElement", n_element}, {"__eq", equal},
      {"__tostring", to_string}, {NULL, NULL}};
  spb_define_box(L, SPB_LAYOUT, "Layout");
  spb_add_methods(L, SPB_LAYOUT, methods);
  spb_add_functions(L, SPB_PUBLIC, functions);
}
