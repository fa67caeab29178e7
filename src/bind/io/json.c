/* JSON to Lua's values and back: sp.readJson, and what lua/statepack/json.lua stands on. */
#include "io/json.h"
#include "bind/core/args.h"
#include "bind/core/submodules.h"
#include "io/limits.h"
#include "io/utf8.h"

#ifdef SP_HAVE_JANSSON

static void free_json(SpRuntime *rt, void *json) {
  sp_json_clear(rt, json);
  sp_free(rt, json);
}

static SpJson *new_json(lua_State *L) {
  return spb_pin(L, sp_alloc_zeroed(spb_runtime(L), 1, sizeof(SpJson)), free_json);
}

/* Reading */

static void push_value(lua_State *L, json_t *value, int order);

static void push_object(lua_State *L, json_t *object, int order) {
  const char *key = NULL;
  json_t *item = NULL;
  lua_newtable(L);
  json_object_foreach(object, key, item) {
    push_value(L, item, order);
    lua_setfield(L, -2, key);
  }
  if (!order) return;
  int count = 0;
  lua_pushvalue(L, -1);
  lua_newtable(L);
  json_object_foreach(object, key, item) {
    lua_pushstring(L, key);
    lua_rawseti(L, -2, ++count);
  }
  lua_rawset(L, order);
}

/* Unless `order` is 0, the table there gets the list of each object's keys. The parser has limited the depth.
 */
static void push_value(lua_State *L, json_t *value, int order) {
  luaL_checkstack(L, 5, NULL);
  json_t *item = NULL;
  size_t i = 0;
  SpScalar scalar;
  if (sp_json_scalar(value, &scalar)) {
    bool rounded = scalar.kind == SP_INTEGER && !spb_holds_integer(scalar.integer);
    spb_push_scalar(L, rounded ? sp_real((double)scalar.integer) : scalar);
  } else if (json_is_object(value)) {
    push_object(L, value, order);
  } else if (json_is_array(value)) {
    lua_newtable(L);
    json_array_foreach(value, i, item) {
      push_value(L, item, order);
      lua_rawseti(L, -2, (int)i + 1);
    }
  } else if (json_is_string(value)) {
    lua_pushlstring(L, json_string_value(value), json_string_length(value));
  } else {
    lua_pushnil(L);
  }
}

/* Pushes the text's table, and with `ordered` the table from each object to the list of its keys. `path` is
 * for messages, and may be NULL. */
static void push_json(lua_State *L, SpString text, const char *path, bool ordered) {
  SpRuntime *rt = spb_runtime(L);
  SpJson *json = new_json(L);
  spb_check_ok(L, sp_json_parse(rt, text, SP_JSON_PYTHON, path ? "the file" : "the text", json) ||
                      (path && sp_path_context(rt, path)));
  if (ordered) lua_newtable(L);
  push_value(L, json->root, ordered ? lua_gettop(L) : 0);
  if (ordered) lua_insert(L, -2);
}

/* (path) -> table. For the library: also the keys of each object in order, and the text; or nil for no file.
 */
static int read_file(lua_State *L, bool for_library) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_max_arguments(L, 1);
  SpString path = spb_check_string(L, 1, "a path");
  SpFileKind kind = SP_ABSENT;
  spb_check_ok(L, sp_check_path(rt, path) &&
                      (sp_look_up(rt, path.bytes, &kind) || sp_path_context(rt, path.bytes)));
  if (for_library && kind == SP_ABSENT) return lua_pushnil(L), 1;

  SpSource *source = sp_source_open(rt, path.bytes);
  int64_t size = source ? source->size : 0;
  char *text = source && sp_check_max_header(rt, "the file", (uint64_t)size)
                   ? sp_source_copy(rt, source, 0, size)
                   : NULL;
  sp_source_release(rt, source);
  if (!text) sp_path_context(rt, path.bytes);
  push_json(L, (SpString){spb_pin(L, text, sp_free), (size_t)size}, path.bytes, for_library);
  if (for_library) lua_pushlstring(L, text, (size_t)size);
  return for_library ? 3 : 1;
}

static int read_json(lua_State *L) { return read_file(L, false); }
static int read_json_in_order(lua_State *L) { return read_file(L, true); }

/* (text) -> table, the keys of each object in order */
static int parse_json(lua_State *L) {
  push_json(L, spb_check_string(L, 1, "a JSON text"), NULL, true);
  return 2;
}

/* Writing */

#define ANY_TABLE "a list, or a table with strings as keys, for JSON"

static const char *check_key(lua_State *L, int index) {
  SpString key = spb_check_string(L, index, ANY_TABLE);
  spb_check_ok(L, sp_check_stored_name(spb_runtime(L), key));
  return key.bytes;
}

/* Puts the value on top of the stack where sp_json_put would, and pops it. An empty table is a list. */
static void take_value(lua_State *L, SpJson *json, json_t *parent, const char *key, int depth) {
  SpRuntime *rt = spb_runtime(L);
  luaL_checkstack(L, 4, NULL);
  int table = lua_gettop(L);
  SpScalar scalar;
  if (lua_type(L, -1) == LUA_TSTRING) {
    SpString text = spb_check_string(L, -1, "a string");
    spb_check_ok(L, sp_check_utf8(rt, text) &&
                        sp_json_put(rt, json, parent, key, json_stringn(text.bytes, text.length)));
  } else if (spb_to_scalar(L, -1, &scalar)) {
    spb_check_ok(L, sp_json_put(rt, json, parent, key, sp_json_from_scalar(scalar)));
  } else {
    if (!lua_istable(L, -1)) spb_expected(L, -1, "a string, number, boolean or table for JSON");
    if (depth == SP_MAX_NESTING)
      spb_fail(L, "the table contains itself, or nests past the limit of %d levels", SP_MAX_NESTING);
    lua_pushnil(L);
    bool is_object = lua_rawlen(L, table) == 0 && lua_next(L, table);
    int64_t count = is_object ? 0 : spb_check_list(L, table, ANY_TABLE);
    json_t *own = is_object ? json_object() : json_array();
    spb_check_ok(L, sp_json_put(rt, json, parent, key, own));
    for (bool more = is_object; more; more = lua_next(L, table))
      take_value(L, json, own, check_key(L, -2), depth + 1);
    for (int i = 1; i <= count; i++) {
      lua_rawgeti(L, table, i);
      take_value(L, json, own, NULL, depth + 1);
    }
  }
  lua_settop(L, table - 1);
}

static int push_text(lua_State *L, const SpJson *json, size_t flags) {
  SpText *text = spb_new_text(L);
  spb_check_ok(L, sp_json_dump(text, json->root, flags));
  lua_pushlstring(L, text->bytes, text->length);
  return 1;
}

/* (value) -> one line of text, with sorted keys */
static int encode_json(lua_State *L) {
  lua_settop(L, 1);
  SpJson *json = new_json(L);
  take_value(L, json, NULL, NULL, 0);
  return push_text(L, json, JSON_SORT_KEYS);
}

static SpJson *check_verbatim(lua_State *L, int index) {
  SpJson *json = new_json(L);
  SpString text = spb_check_string(L, index, "a JSON text");
  spb_check_ok(L, sp_json_parse(spb_runtime(L), text, SP_JSON_VERBATIM, "the text", json));
  return json;
}

/* (an object's text, key, a value's text or nil) -> indented text: see json.override */
static int set_in_json(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpJson *json = check_verbatim(L, 1);
  json_t *object = json->root;
  if (!json_is_object(object)) spb_fail(L, "the configuration is not a JSON object");
  char *key = spb_pin(L, sp_path(rt, "%s", check_key(L, 2)), sp_free);
  for (char *dot = key; !json_object_get(object, key) && (dot = strchr(dot, '.')); dot++) {
    *dot = '\0';
    json_t *inner = json_object_get(object, key);
    *dot = '.';
    if (!json_is_object(inner)) continue;
    object = inner;
    key = dot + 1;
  }
  if (lua_isnoneornil(L, 3))
    json_object_del(object, key);
  else
    spb_check_ok(L, sp_json_put(rt, json, object, key, json_incref(check_verbatim(L, 3)->root)));
  return push_text(L, json, JSON_INDENT(2));
}

#define IF_BUILT(function) function

#else

static int refuse(lua_State *L) {
  sp_fail_missing(spb_runtime(L), "JSON", SP_NEEDS_JANSSON);
  spb_raise(L);
}

/* A folder that has no configuration needs no library. */
static int read_json_in_order(lua_State *L) {
  SpString path = spb_check_string(L, 1, "a path");
  SpFileKind kind = SP_ABSENT;
  spb_check_ok(L, sp_check_path(spb_runtime(L), path) && sp_look_up(spb_runtime(L), path.bytes, &kind));
  return kind == SP_ABSENT ? (lua_pushnil(L), 1) : refuse(L);
}

#define IF_BUILT(function) refuse

#endif

void spb_open_json(lua_State *L) {
  static const SpbFunction functions[] = {
      {"readJson", read_json_in_order},
      {"parseJson", IF_BUILT(parse_json)},
      {"encodeJson", IF_BUILT(encode_json)},
      {"setInJson", IF_BUILT(set_in_json)},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PUBLIC, (const SpbFunction[]){{"readJson", IF_BUILT(read_json)}, {NULL, NULL}});
  spb_add_functions(L, SPB_PRIVATE, functions);
}
