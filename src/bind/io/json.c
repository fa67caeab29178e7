/* sp.readJson, and what else lua/statepack/ needs to find its way around a model's folder. */
#include "io/json.h"
#include "bind/core/args.h"
#include "bind/core/submodules.h"
#include "format/find.h"
#include "io/limits.h"

static void free_memory(SpRuntime *rt, void *memory) { sp_free(rt, memory); }

#ifdef SP_HAVE_JANSSON

static void free_json(SpRuntime *rt, void *json) {
  sp_json_clear(rt, json);
  sp_free(rt, json);
}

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
  SpJson *json = spb_pin(L, sp_alloc_zeroed(rt, 1, sizeof *json), free_json);
  spb_check_ok(L, sp_json_parse_python(rt, text, path ? "the file" : "the text", json) ||
                      (path && sp_path_context(rt, path)));
  if (ordered) lua_newtable(L);
  push_value(L, json->root, ordered ? lua_gettop(L) : 0);
  if (ordered) lua_insert(L, -2);
}

#else

static void push_json(lua_State *L, SpString text, const char *path, bool ordered) {
  (void)text, (void)path, (void)ordered;
  spb_check_ok(L, sp_fail_missing(spb_runtime(L), "JSON", SP_NEEDS_JANSSON));
}

#endif

static const char *check_path(lua_State *L) {
  SpString path = spb_check_string(L, 1, "a path");
  spb_check_ok(L, sp_check_path(spb_runtime(L), path));
  return path.bytes;
}

static SpFileKind look_up(lua_State *L, const char *path) {
  SpFileKind kind = SP_ABSENT;
  spb_check_ok(L, sp_look_up(spb_runtime(L), path, &kind) || sp_path_context(spb_runtime(L), path));
  return kind;
}

/* The result is pinned. */
static SpString read_text(lua_State *L, const char *path) {
  SpRuntime *rt = spb_runtime(L);
  SpSource *source = sp_source_open(rt, path);
  int64_t size = source ? source->size : 0;
  char *text = source && sp_check_max_header(rt, "the file", (uint64_t)size)
                   ? sp_source_copy(rt, source, 0, size)
                   : NULL;
  sp_source_release(rt, source);
  if (!text) sp_path_context(rt, path);
  return (SpString){spb_pin(L, text, free_memory), (size_t)size};
}

static int read_json(lua_State *L) {
  spb_check_max_arguments(L, 1);
  const char *path = check_path(L);
  push_json(L, read_text(L, path), path, false);
  return 1;
}

/* (path) -> table, the keys of each object in order, text; or nil if there is no such file */
static int read_json_in_order(lua_State *L) {
  const char *path = check_path(L);
  if (look_up(L, path) == SP_ABSENT) {
    lua_pushnil(L);
    return 1;
  }
  SpString text = read_text(L, path);
  push_json(L, text, path, true);
  lua_pushlstring(L, text.bytes, text.length);
  return 3;
}

/* (text) -> table, the keys of each object in order */
static int parse_json(lua_State *L) {
  push_json(L, spb_check_string(L, 1, "a JSON text"), NULL, true);
  return 2;
}

/* (path) -> "file", "folder" or nil */
static int file_kind(lua_State *L) {
  SpFileKind kind = look_up(L, check_path(L));
  lua_pushstring(L, kind == SP_ABSENT ? NULL : kind == SP_FOLDER ? "folder" : "file");
  return 1;
}

static void release_names(SpRuntime *rt, void *names) { sp_names_release(rt, names); }

/* (path) -> the sorted list of its names */
static int list_folder(lua_State *L) {
  const char *path = check_path(L);
  int64_t count = 0;
  SpNames *names = sp_list_folder(spb_runtime(L), path, &count);
  if (!names) sp_path_context(spb_runtime(L), path);
  spb_pin(L, names, release_names);
  lua_newtable(L);
  for (int64_t i = 0; i < count; i++) {
    lua_pushstring(L, sp_name_at(names, i).bytes);
    lua_rawseti(L, -2, (int)i + 1);
  }
  return 1;
}

/* (path) -> the path of the file or index that sp.load would open */
static int find_checkpoint(lua_State *L) {
  SpString path = spb_check_string(L, 1, "a path");
  lua_pushstring(L, spb_pin(L, sp_find_checkpoint(spb_runtime(L), path), free_memory));
  return 1;
}

/* (1 for standard output, or 2 for standard error) -> boolean */
static int is_terminal(lua_State *L) {
  lua_pushboolean(L, sp_sys_is_terminal(spb_check_integer(L, 1, "1 or 2") == 1 ? 1 : 2));
  return 1;
}

void spb_open_json(lua_State *L) {
  static const SpbFunction functions[] = {
      {"readJson", read_json_in_order},
      {"parseJson", parse_json},
      {"fileKind", file_kind},
      {"listFolder", list_folder},
      {"findCheckpoint", find_checkpoint},
      {"isTerminal", is_terminal},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PUBLIC, (const SpbFunction[]){{"readJson", read_json}, {NULL, NULL}});
  spb_add_functions(L, SPB_PRIVATE, functions);
}
