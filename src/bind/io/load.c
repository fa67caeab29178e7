/* sp.load, sp.decode and sp.inspect, and the reader that lua/statepack/files.lua takes single entries from.
 */
#include "bind/container/container.h"
#include "bind/core/submodules.h"
#include "format/open.h"

static void free_catalog(SpRuntime *rt, void *catalog) { sp_catalog_free(rt, catalog); }

static SpCatalog *open_path(lua_State *L, int index) {
  return spb_pin(L, sp_open_checkpoint(spb_runtime(L), spb_check_string(L, index, "a path")), free_catalog);
}

static void push_metadata(lua_State *L, const SpMetadata *metadata) {
  lua_createtable(L, 0, (int)metadata->count);
  for (int64_t i = 0; i < metadata->count; i++) {
    SpString key = sp_name_at(metadata->keys, i);
    const SpMetaValue *value = &metadata->values[i];
    lua_pushlstring(L, key.bytes, key.length);
    if (value->text)
      lua_pushlstring(L, value->text, value->length);
    else if (value->scalar.kind == SP_INTEGER && !spb_holds_integer(value->scalar.integer))
      lua_pushstring(L, sp_exact_text(value->scalar).text); /* a 64-bit seed must not stop a load */
    else
      spb_push_scalar(L, value->scalar);
    lua_rawset(L, -3);
  }
}

/* Whether the pattern or function at `only` wants this entry. */
static bool is_wanted(lua_State *L, int only, const SpState *entries, int64_t index) {
  if (lua_type(L, only) == LUA_TFUNCTION) {
    lua_pushvalue(L, only);
    spb_push_key(L, entries, index);
    spb_callback(L, 1, 1);
  } else {
    if (!entries->names) spb_fail(L, "only: these entries have no names for a pattern to match");
    lua_getfield(L, only, "find");
    spb_push_key(L, entries, index);
    lua_pushvalue(L, only);
    if (lua_pcall(L, 2, 1, 0))
      spb_fail(L, "only: %s", lua_isstring(L, -1) ? lua_tostring(L, -1) : "string.find failed");
  }
  bool wanted = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return wanted;
}

/* Pushes the option `only`, or nil, and returns its index. */
static int check_only(lua_State *L, int options) {
  if (!spb_get_option(L, options, "only"))
    lua_pushnil(L);
  else if (lua_type(L, -1) != LUA_TFUNCTION)
    spb_check_string(L, -1, "a pattern or a function for only");
  return lua_gettop(L);
}

static int push_checkpoint(lua_State *L, const SpCatalog *catalog, int only, bool mapped) {
  SpRuntime *rt = spb_runtime(L);
  SpState *wanted = catalog->entries;
  if (!lua_isnil(L, only)) {
    wanted = spb_pin_state(L, sp_state_new(rt));
    for (int64_t i = 0; i < catalog->entries->count; i++)
      if (is_wanted(L, only, catalog->entries, i))
        spb_check_ok(L, sp_state_extend(rt, wanted, catalog->entries, i, 1));
  }
  spb_push_state(L, SPB_STATE, spb_pin_state(L, sp_read_entries(rt, wanted, mapped)));
  push_metadata(L, &catalog->metadata);
  return 2;
}

static int load(lua_State *L) {
  spb_check_max_arguments(L, 2);
  lua_settop(L, 2);
  spb_check_options(L, 2, (const char *const[]){"only", "mmap", NULL});
  bool mapped = spb_get_option(L, 2, "mmap") && spb_check_boolean(L, -1, "true or false for mmap");
  int only = check_only(L, 2);
  return push_checkpoint(L, open_path(L, 1), only, mapped);
}

static int decode(lua_State *L) {
  spb_check_max_arguments(L, 2);
  lua_settop(L, 2);
  SpString bytes = spb_check_string(L, 1, "a string of bytes");
  spb_check_options(L, 2, (const char *const[]){"only", NULL});
  int only = check_only(L, 2);
  return push_checkpoint(L, spb_pin(L, sp_open_bytes(spb_runtime(L), bytes), free_catalog), only, false);
}

static int push_description(lua_State *L, const SpCatalog *catalog) {
  spb_push_state(L, SPB_LAYOUT, catalog->entries);
  push_metadata(L, &catalog->metadata);
  return 2;
}

static int inspect(lua_State *L) {
  spb_check_max_arguments(L, 1);
  return push_description(L, open_path(L, 1));
}

/* (path) -> reader, layout, metadata */
static int open_reader(lua_State *L) {
  SpString path = spb_check_string(L, 1, "a path");
  SpbBox *box = spb_new_box(L, SPB_READER, free_catalog);
  box->object = sp_open_checkpoint(spb_runtime(L), path);
  spb_check_ok(L, box->object);
  return 1 + push_description(L, box->object);
}

/* (reader, position) -> tensor */
static int read_entry(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  const SpCatalog *catalog = spb_unbox(L, 1, SPB_READER);
  SpState *wanted = spb_pin_state(L, sp_state_new(rt));
  int64_t index = spb_check_index(L, 2, catalog->entries->count, "an entry's position");
  spb_check_ok(L, sp_state_extend(rt, wanted, catalog->entries, index, 1));
  spb_push_tensor(L, spb_pin_state(L, sp_read_entries(rt, wanted, false))->tensors[0]);
  return 1;
}

static int close_reader(lua_State *L) { return spb_free_box(L, SPB_READER); }

void spb_open_load(lua_State *L) {
  static const SpbFunction functions[] = {
      {"load", load}, {"decode", decode}, {"inspect", inspect}, {NULL, NULL}};
  static const SpbFunction reader[] = {
      {"openReader", open_reader},
      {"readEntry", read_entry},
      {"closeReader", close_reader},
      {NULL, NULL},
  };
  spb_define_box(L, SPB_READER, "Reader");
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_functions(L, SPB_PRIVATE, reader);
}
