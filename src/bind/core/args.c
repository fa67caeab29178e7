#include "bind/core/args.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

void spb_check_max_arguments(lua_State *L, int count) {
  for (int index = count + 1; index <= lua_gettop(L); index++)
    if (!lua_isnil(L, index))
      spb_fail(L, "too many arguments: did not expect %s", spb_describe(L, index).text);
}

bool spb_to_integer(lua_State *L, int index, int64_t *value) {
  if (spb_is_integer(L, index, value)) return true;
  if (lua_type(L, index) != LUA_TNUMBER) return false;
  double number = lua_tonumber(L, index);
  if (!(number >= -0x1p63 && number < 0x1p63) || number != floor(number)) return false;
  *value = (int64_t)number;
  return true;
}

int64_t spb_check_integer(lua_State *L, int index, const char *what) {
  int64_t value = 0;
  if (spb_to_integer(L, index, &value)) return value;
  spb_fail(L, "expected %s (an integer), got %s", what, spb_describe(L, index).text);
}

/* Reads LuaJIT's int64_t or uint64_t. Sets `*past_i64` if the bits are those of a larger unsigned value. */
static bool to_cdata_integer(lua_State *L, int index, uint64_t *bits, bool *past_i64) {
  if (lua_type(L, index) != SPB_TCDATA) return false;
  const char *text = spb_push_cdata_text(L, index);
  char *suffix = NULL;
  *bits = strtoull(text, &suffix, 10);
  *past_i64 = *bits > INT64_MAX && *text != '-';
  bool is_integer = suffix != text && (strcmp(suffix, "LL") == 0 || strcmp(suffix, "ULL") == 0);
  lua_pop(L, 1);
  return is_integer;
}

int64_t spb_check_bits(lua_State *L, int index, const char *what) {
  uint64_t bits = 0;
  bool past_i64 = false;
  return to_cdata_integer(L, index, &bits, &past_i64) ? (int64_t)bits : spb_check_integer(L, index, what);
}

bool spb_is_number(lua_State *L, int index) {
  uint64_t bits = 0;
  bool past_i64 = false;
  return lua_type(L, index) == LUA_TNUMBER || to_cdata_integer(L, index, &bits, &past_i64);
}

double spb_check_number(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) == LUA_TNUMBER) return lua_tonumber(L, index);
  if (!spb_is_number(L, index)) spb_expected(L, index, what);
  return sp_as_real(spb_check_scalar(L, index));
}

bool spb_check_boolean(lua_State *L, int index, const char *what) {
  if (!lua_isboolean(L, index)) spb_expected(L, index, what);
  return lua_toboolean(L, index);
}

void spb_check_function(lua_State *L, int index) {
  if (!lua_isfunction(L, index)) spb_expected(L, index, "a function");
}

SpString spb_check_string(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING) spb_expected(L, index, what);
  SpString string;
  string.bytes = lua_tolstring(L, index, &string.length);
  return string;
}

/* A scalar holds a value past the range of i64 as a double, so only if that is exact. */
static bool to_cdata_scalar(lua_State *L, int index, SpScalar *value) {
  uint64_t bits = 0;
  bool past_i64 = false;
  if (!to_cdata_integer(L, index, &bits, &past_i64)) return false;
  *value = past_i64 ? sp_real((double)bits) : sp_integer((int64_t)bits);
  if (past_i64 && (value->real >= 0x1p64 || (uint64_t)value->real != bits))
    spb_fail(L,
             "%" PRIu64 " is past the range of i64, so it can only be stored as an element of a u64 tensor",
             bits);
  return true;
}

bool spb_to_scalar(lua_State *L, int index, SpScalar *value) {
  if (spb_to_lua_number(L, index, value)) return true;
  if (!lua_isboolean(L, index)) return to_cdata_scalar(L, index, value);
  *value = sp_boolean(lua_toboolean(L, index));
  return true;
}

SpScalar spb_check_scalar(lua_State *L, int index) {
  SpScalar value;
  if (!spb_to_scalar(L, index, &value)) spb_expected(L, index, "a number");
  return value;
}

bool spb_to_element(lua_State *L, int index, SpDtype dtype, void *element) {
  uint64_t bits = 0;
  bool past_i64 = false;
  if (dtype == SP_U64 && to_cdata_integer(L, index, &bits, &past_i64) && past_i64) {
    memcpy(element, &bits, sizeof bits);
    return true;
  }
  SpScalar value;
  if (spb_to_scalar(L, index, &value)) return sp_store_element(spb_runtime(L), dtype, element, value);
  return sp_fail(spb_runtime(L), "expected a number, got %s", spb_describe(L, index).text);
}

int64_t spb_check_list(lua_State *L, int index, const char *what) {
  if (!lua_istable(L, index)) spb_expected(L, index, what);
  index = lua_absindex(L, index);
  int64_t length = (int64_t)lua_rawlen(L, index), keys = 0, key = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1), keys++)
    if (!spb_is_integer(L, -2, &key) || key < 1 || key > length)
      spb_fail(L, "expected %s, got a table with the key %s", what, spb_describe(L, -2).text);
  if (keys != length) spb_fail(L, "expected %s, got a list with a nil in it", what);
  return length;
}

int64_t spb_check_index(lua_State *L, int index, int64_t count, const char *what) {
  int64_t position = spb_check_integer(L, index, what);
  if (position >= 1 && position <= count) return position - 1;
  if (position <= -1 && position >= -count) return count + position;
  if (count == 0) spb_fail(L, "expected %s, got %" PRId64 ", but there are none", what, position);
  spb_fail(L, "expected %s from 1 to %" PRId64 " (or -%" PRId64 " to -1), got %" PRId64, what, count, count,
           position);
}

int spb_check_dimension(lua_State *L, int index, const SpTensor *tensor) {
  int64_t d = spb_check_integer(L, index, "a dimension");
  if (d == 0 || d > tensor->rank || d < -tensor->rank)
    spb_fail(L, "dimension %" PRId64 " is out of range for shape %s%s", d, sp_shape_of(tensor).text,
             d == 0 ? " (dimensions start at 1)" : "");
  return (int)(d > 0 ? d - 1 : tensor->rank + d);
}

SpDtype spb_check_dtype(lua_State *L, int index) {
  static const char what[] = "an element type such as \"f32\", \"bf16\" or \"i64\"";
  SpDtype dtype = sp_dtype_named(spb_check_string(L, index, what));
  if (dtype == SP_ANY_DTYPE) spb_expected(L, index, what);
  return dtype;
}

SpDtype spb_opt_dtype(lua_State *L, int index, SpDtype fallback) {
  return lua_isnoneornil(L, index) ? fallback : spb_check_dtype(L, index);
}

const SpDevice *spb_check_device(lua_State *L, int index) {
  const SpDevice *device = NULL;
  SpString name = spb_check_string(L, index, "a device's name");
  if (strlen(name.bytes) != name.length) spb_expected(L, index, "a device's name");
  spb_check_ok(L, sp_find_device(spb_runtime(L), name.bytes, &device));
  return device;
}

void spb_gather_numbers(lua_State *L, int index) {
  int count = 0;
  while (index + count <= lua_gettop(L) && lua_type(L, index + count) == LUA_TNUMBER) count++;
  if (count == 0) return;
  if (count > SP_MAX_RANK) spb_fail(L, "rank %d is past the limit of %d", count, SP_MAX_RANK);
  lua_createtable(L, count, 0);
  for (int i = 1; i <= count; i++) {
    lua_pushvalue(L, index);
    lua_rawseti(L, -2, i);
    lua_remove(L, index);
  }
  lua_insert(L, index);
}

void spb_check_integers(lua_State *L, int index, const char *what, SpShape *list) {
  if (spb_to_integer(L, index, &list->sizes[0])) {
    list->rank = 1;
    return;
  }
  int64_t length = spb_check_list(L, index, what);
  if (length > SP_MAX_RANK) spb_fail(L, "rank %" PRId64 " is past the limit of %d", length, SP_MAX_RANK);
  list->rank = (int)length;
  for (int d = 0; d < list->rank; d++) {
    lua_rawgeti(L, index, d + 1);
    if (!spb_to_integer(L, -1, &list->sizes[d]))
      spb_fail(L, "expected %s, got %s in place %d of it", what, spb_describe(L, -1).text, d + 1);
    lua_pop(L, 1);
  }
}

void spb_check_shape(lua_State *L, int index, SpShape *shape) {
  int64_t count = 0;
  spb_check_integers(L, index, "a shape (a list of integers)", shape);
  spb_check_ok(L, sp_count_elements(spb_runtime(L), shape->rank, shape->sizes, &count));
}

static _Noreturn void unknown_option(lua_State *L, int key, const char *const *keys) {
  SpText *known = spb_new_text(L);
  sp_append(known, sp_string(*keys ? "" : "none"));
  for (int i = 0; keys[i]; i++) sp_appendf(known, "%s%s", i ? ", " : "", keys[i]);
  spb_check_ok(L, !known->failed);
  spb_fail(L, "unknown option %s; the options are %s", spb_describe(L, key).text, known->bytes);
}

void spb_check_options(lua_State *L, int index, const char *const *keys) {
  if (lua_isnoneornil(L, index)) return;
  if (!lua_istable(L, index)) spb_expected(L, index, "a table of options");
  index = lua_absindex(L, index);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    const char *const *key = keys;
    while (*key &&
           !(lua_type(L, -2) == LUA_TSTRING && sp_same_string(spb_check_string(L, -2, ""), sp_string(*key))))
      key++;
    if (!*key) unknown_option(L, -2, keys);
  }
}

bool spb_get_option(lua_State *L, int index, const char *key) {
  if (!lua_istable(L, index)) return false;
  index = lua_absindex(L, index);
  lua_pushstring(L, key);
  lua_rawget(L, index);
  if (!lua_isnil(L, -1)) return true;
  lua_pop(L, 1);
  return false;
}

void spb_push_scalar(lua_State *L, SpScalar value) {
  if (value.kind == SP_FLOATING)
    lua_pushnumber(L, value.real);
  else if (value.kind == SP_BOOLEAN)
    lua_pushboolean(L, (int)value.integer);
  else if (spb_holds_integer(value.integer))
    lua_pushinteger(L, (lua_Integer)value.integer);
  else
    spb_fail(L, "this Lua's numbers cannot hold the integer %" PRId64, value.integer);
}

void spb_push_integers(lua_State *L, int count, const int64_t *values) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushinteger(L, (lua_Integer)values[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

static void release_text(SpRuntime *rt, void *text) {
  sp_free(rt, ((SpText *)text)->bytes);
  sp_free(rt, text);
}

SpText *spb_new_text(lua_State *L) {
  SpText *text = spb_pin(L, sp_alloc_zeroed(spb_runtime(L), 1, sizeof *text), release_text);
  text->rt = spb_runtime(L);
  return text;
}

void spb_push_text(lua_State *L, const SpText *text) {
  spb_check_ok(L, !text->failed);
  lua_pushlstring(L, text->bytes ? text->bytes : "", text->length);
}
