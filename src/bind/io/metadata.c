#include "bind/io/metadata.h"
#include "bind/core/metadata.h"

/* In the registry: a weak table from each metadata table that has types, to a table of their names. */
#define TYPES "statepack.metadataTypes"

static void push_remembered_types(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, TYPES);
  if (lua_istable(L, -1)) return;
  lua_pop(L, 1);
  lua_newtable(L);
  lua_newtable(L);
  lua_pushliteral(L, "k");
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, TYPES);
}

/* To Lua */

static bool is_rounded(SpScalar scalar) {
  return scalar.kind == SP_INTEGER && !spb_holds_integer(scalar.integer);
}

static void push_value(lua_State *L, const SpMetaValue *value) {
  luaL_checkstack(L, 2, NULL);
  if (value->text) {
    lua_pushlstring(L, value->text, value->length);
  } else if (value->items) {
    lua_createtable(L, (int)value->count, 0);
    for (int i = 0; i < value->count; i++) {
      push_value(L, &value->items[i]);
      lua_rawseti(L, -2, i + 1);
    }
  } else {
    spb_push_scalar(L, is_rounded(value->scalar) ? sp_real((double)value->scalar.integer) : value->scalar);
  }
}

static void push_key(lua_State *L, const SpMetadata *metadata, int64_t index) {
  SpString key = sp_name_at(metadata->keys, index);
  lua_pushlstring(L, key.bytes, key.length);
}

/* For the table on top of the stack. */
static void remember_types(lua_State *L, const SpMetadata *metadata) {
  int table = lua_gettop(L);
  for (int64_t i = 0; i < metadata->count; i++) {
    if (metadata->values[i].dtype == SP_ANY_DTYPE) continue;
    if (lua_gettop(L) == table) {
      push_remembered_types(L);
      lua_pushvalue(L, table);
      lua_newtable(L);
    }
    push_key(L, metadata, i);
    lua_pushstring(L, sp_dtype_name(metadata->values[i].dtype));
    lua_rawset(L, -3);
  }
  if (lua_gettop(L) > table) lua_rawset(L, -3);
  lua_settop(L, table);
}

void spb_push_metadata(lua_State *L, const SpMetadata *metadata) {
  luaL_checkstack(L, 8, NULL);
  lua_createtable(L, 0, (int)metadata->count);
  for (int64_t i = 0; i < metadata->count; i++) {
    push_key(L, metadata, i);
    push_value(L, &metadata->values[i]);
    lua_rawset(L, -3);
    if (!is_rounded(metadata->values[i].scalar)) continue;
    push_key(L, metadata, i);
    lua_pushliteral(L, SP_DIGITS_SUFFIX);
    lua_concat(L, 2);
    lua_pushstring(L, sp_exact_text(metadata->values[i].scalar).text);
    lua_rawset(L, -3);
  }
  remember_types(L, metadata);
  spb_mark_metadata(L);
}

/* From Lua */

static bool is_list(lua_State *L, uint64_t length) {
  uint64_t count = 0;
  int64_t key = 0;
  bool in_range = true;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1), count++)
    in_range &= spb_is_integer(L, -2, &key) && key >= 1 && (uint64_t)key <= length;
  return in_range && count == length;
}

/* Reads the value on top of the stack. `*total` counts the items of all lists. */
static bool take_value(lua_State *L, SpMetaValue *value, int depth, int64_t *total) {
  SpRuntime *rt = spb_runtime(L);
  luaL_checkstack(L, 4, NULL);
  if (lua_type(L, -1) == LUA_TSTRING) return sp_meta_set_text(rt, value, spb_check_string(L, -1, "a string"));
  if (spb_to_scalar(L, -1, &value->scalar)) return true;
  if (!lua_istable(L, -1) || !is_list(L, lua_rawlen(L, -1)))
    return sp_fail(rt, "expected a string, number, boolean or list, got %s", spb_describe(L, -1).text);
  uint64_t count = lua_rawlen(L, -1);
  if (!sp_check_metadata_list(rt, depth, count, total) || !sp_meta_set_list(rt, value, (int64_t)count))
    return false;
  for (int i = 0; i < value->count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, -1, i + 1);
    if (!take_value(L, &value->items[i], depth + 1, total)) return false;
  }
  return true;
}

/* The first text or scalar in a value, or NULL. */
static const SpMetaValue *first_leaf(const SpMetaValue *value) {
  while (value->items && value->count > 0) value = value->items;
  return value->items ? NULL : value;
}

/* A type that is remembered does not hold for a key that has been given another kind of value since. */
static void recall_types(lua_State *L, int table, SpMetadata *metadata) {
  push_remembered_types(L);
  lua_pushvalue(L, table);
  lua_rawget(L, -2);
  for (lua_pushnil(L); lua_istable(L, -2) && lua_next(L, -2); lua_pop(L, 1)) {
    SpMetaValue *value = sp_metadata_get(metadata, spb_check_string(L, -2, "a key"));
    const SpMetaValue *leaf = value ? first_leaf(value) : NULL;
    SpDtype dtype = spb_check_dtype(L, lua_gettop(L));
    bool same_kind = !leaf || (!leaf->text && (leaf->scalar.kind == SP_BOOLEAN) == (dtype == SP_BOOL));
    if (value && same_kind) value->dtype = dtype;
  }
}

void spb_check_metadata(lua_State *L, int index, SpMetadata *metadata) {
  SpRuntime *rt = spb_runtime(L);
  if (!lua_istable(L, index)) spb_expected(L, index, "a table for metadata");
  luaL_checkstack(L, 8, NULL);
  int top = lua_gettop(L);
  int64_t total = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    SpString key = spb_check_string(L, -2, "a string as a key of metadata");
    spb_check_ok(L, (sp_check_metadata_list(rt, 0, 1, &total) &&
                     sp_metadata_add(rt, metadata, key, (SpMetaValue){.dtype = SP_ANY_DTYPE}) &&
                     take_value(L, &metadata->values[metadata->count - 1], 0, &total)) ||
                        sp_context(rt, "metadata %s", sp_quote(key).text));
  }
  recall_types(L, index, metadata);
  lua_settop(L, top);
}

void spb_check_metadata_types(lua_State *L, int index, SpMetadata *metadata) {
  if (!lua_istable(L, index)) spb_expected(L, index, "a table for metadataTypes");
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    SpString key = spb_check_string(L, -2, "a string as a key of metadataTypes");
    SpMetaValue *value = sp_metadata_get(metadata, key);
    if (!value) spb_fail(L, "metadataTypes has the key %s, which the metadata lacks", sp_quote(key).text);
    bool is_string =
        sp_same_string(spb_check_string(L, -1, "a type's name in metadataTypes"), sp_string("string"));
    const SpMetaValue *leaf = first_leaf(value);
    if (is_string && leaf && !leaf->text)
      spb_fail(L, "metadata %s: its type is string, but its value is not", sp_quote(key).text);
    value->dtype = is_string ? SP_ANY_DTYPE : spb_check_dtype(L, lua_gettop(L));
  }
}
