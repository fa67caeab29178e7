/* Small JSON files, such as an adapter's settings, as tables for lua/statepack/. */
#include "io/json.h"
#include "bind/core/args.h"
#include "bind/core/submodules.h"
#include "format/format.h"

#ifdef SP_HAVE_JANSSON

static void free_json(SpRuntime *rt, void *json) {
  sp_json_clear(rt, json);
  sp_free(rt, json);
}

/* The parser has limited the depth. */
static void push_value(lua_State *L, json_t *value) {
  luaL_checkstack(L, 3, NULL);
  const char *key = NULL;
  json_t *item = NULL;
  size_t i = 0;
  switch (json_typeof(value)) {
  case JSON_OBJECT:
    lua_newtable(L);
    json_object_foreach(value, key, item) {
      push_value(L, item);
      lua_setfield(L, -2, key);
    }
    break;
  case JSON_ARRAY:
    lua_newtable(L);
    json_array_foreach(value, i, item) {
      push_value(L, item);
      lua_rawseti(L, -2, (int)i + 1);
    }
    break;
  case JSON_STRING: lua_pushlstring(L, json_string_value(value), json_string_length(value)); break;
  case JSON_INTEGER: lua_pushinteger(L, (lua_Integer)json_integer_value(value)); break;
  case JSON_REAL: lua_pushnumber(L, json_real_value(value)); break;
  case JSON_NULL: lua_pushnil(L); break;
  default: lua_pushboolean(L, json_is_true(value));
  }
}

static void push_file(lua_State *L, const char *path) {
  SpRuntime *rt = spb_runtime(L);
  SpJson *json = spb_pin(L, sp_alloc_zeroed(rt, 1, sizeof *json), free_json);
  SpSource *source = sp_source_open(rt, path);

  bool parsed = source && sp_json_read(rt, source, 0, (uint64_t)source->size, "the file", json);
  sp_source_release(rt, source);
  spb_check_ok(L, parsed || sp_path_context(rt, path));
  push_value(L, json->root);
}

#else

static void push_file(lua_State *L, const char *path) {
  (void)path;
  spb_check_ok(L, sp_fail_without(spb_runtime(L), "JSON", SP_NEEDS_JANSSON));
}

#endif

/* (path) -> table, or nil if there is no such file */
static int read_json(lua_State *L) {
  SpString path = spb_check_string(L, 1, "a path");
  SpRuntime *rt = spb_runtime(L);
  SpFileKind kind = SP_ABSENT;
  spb_check_ok(L, sp_check_path(rt, path) &&
                      (sp_look_up(rt, path.bytes, &kind) || sp_path_context(rt, path.bytes)));
  if (kind == SP_ABSENT)
    lua_pushnil(L);
  else
    push_file(L, path.bytes);
  return 1;
}

void spb_open_json(lua_State *L) {
  spb_add_functions(L, SPB_PRIVATE, (const SpbFunction[]){{"readJson", read_json}, {NULL, NULL}});
}
