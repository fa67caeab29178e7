/* sp.load, sp.decode and sp.inspect, and the reader that lua/statepack/files.lua takes single entries from.
 */
#include "bind/container/container.h"
#include "bind/core/submodules.h"
#include "bind/io/metadata.h"
#include "bind/io/reader.h"
#include "format/open.h"
#include "kernel/blocks.h"
#include "tensor/copy/copy.h"
#include "tensor/overlap.h"

/* Inspecting notes the kind of an entry that cannot be read under its name and this. */
#define UNREADABLE_SUFFIX ".unreadable"

#define CAST_CHECK "statepack.castCheck" /* in the registry */

static void free_catalog(SpRuntime *rt, void *catalog) { sp_catalog_free(rt, catalog); }

static SpCatalog *open_path(lua_State *L, int index) {
  return spb_pin(L, sp_open_checkpoint(spb_runtime(L), spb_check_string(L, index, "a path")), free_catalog);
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

/* The entries that the value at `only` accepts, pinned. */
static SpState *choose_entries(lua_State *L, SpState *entries, int only) {
  SpRuntime *rt = spb_runtime(L);
  if (lua_isnil(L, only)) return entries;
  SpState *wanted = spb_pin_state(L, sp_state_new(rt));
  for (int64_t i = 0; i < entries->count; i++)
    if (is_wanted(L, only, entries, i)) spb_check_ok(L, sp_state_extend(rt, wanted, entries, i, 1));
  return wanted;
}

static SpReadOptions check_read_options(lua_State *L, int index) {
  SpReadOptions options = {0};
  options.mapped = spb_get_option(L, index, "mmap") && spb_check_boolean(L, -1, "true or false for mmap");
  options.casts = spb_get_option(L, index, "dtype");
  if (options.casts) options.dtype = spb_check_dtype(L, lua_gettop(L));
  if (options.casts && !sp_is_float(options.dtype)) spb_expected(L, -1, "a floating type for dtype");
  return options;
}

/* (function) */
static int set_cast_check(lua_State *L) {
  lua_settop(L, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, CAST_CHECK);
  return 0;
}

/* The entries to read, pinned. 8-bit floats may mean nothing without their scales, so before any is cast, the
 * Lua layer gets a look at the whole: see quantized.checkCast. `path` may be NULL. */
static SpState *choose_to_read(lua_State *L, const SpCatalog *catalog, int only, const SpReadOptions *options,
                               const char *path) {
  SpState *wanted = choose_entries(L, catalog->entries, only);
  bool is_narrow = false;
  for (int64_t i = 0; options->casts && i < wanted->count; i++)
    is_narrow |= sp_is_float(wanted->tensors[i]->dtype) && sp_dtype_size(wanted->tensors[i]->dtype) == 1;
  if (!is_narrow) return wanted;
  lua_getfield(L, LUA_REGISTRYINDEX, CAST_CHECK);
  spb_push_state(L, SPB_LAYOUT, spb_pin_state(L, sp_meta_state(spb_runtime(L), catalog->entries)));
  lua_pushstring(L, path);
  spb_callback(L, 2, 0);
  return wanted;
}

static int push_checkpoint(lua_State *L, SpState *state, const SpCatalog *catalog) {
  spb_push_state(L, SPB_STATE, spb_pin_state(L, state));
  spb_push_metadata(L, &catalog->metadata);
  return 2;
}

static int load(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_max_arguments(L, 2);
  lua_settop(L, 2);
  spb_check_options(L, 2, (const char *const[]){"only", "mmap", "dtype", NULL});
  SpReadOptions options = check_read_options(L, 2);
  int only = check_only(L, 2);
  spb_collect_if_due(L);
  /* Of many shards only some stay open, so a save may replace the others before they are read. */
  for (int64_t attempt = 1, mark = spb_module(L)->pin_count;; attempt++, spb_unpin(spb_module(L), mark)) {
    const SpCatalog *catalog = open_path(L, 1);
    SpState *state =
        sp_read_entries(rt, choose_to_read(L, catalog, only, &options, lua_tostring(L, 1)), &options);
    if (state || attempt == SP_MAX_LOAD_ATTEMPTS || !sp_files_have_changed(catalog->entries))
      return push_checkpoint(L, state, catalog);
  }
}

/* The string or u8 tensor that is argument 1. `*tensor` is NULL for a string. */
static SpString check_bytes(lua_State *L, const SpTensor **tensor) {
  SpTensor *given = spb_test_tensor(L, 1);
  if (!given) return spb_check_string(L, 1, "a string of bytes, or a u8 Tensor");
  if (given->dtype != SP_U8)
    spb_fail(L, "expected a Tensor of u8, got one of %s", sp_dtype_name(given->dtype));
  *tensor = spb_pin_tensor(L, sp_contiguous(spb_runtime(L), given));
  return (SpString){spb_values(L, *tensor), (size_t)given->count};
}

/* love.filesystem.read returns the length after the bytes, so that may follow them. */
static void pass_over_length(lua_State *L, SpString bytes) {
  if (lua_type(L, 2) != LUA_TNUMBER) return;
  if (lua_tonumber(L, 2) != (lua_Number)bytes.length)
    spb_fail(L, "expected a table of options, or the length %zu, got %s", bytes.length,
             spb_describe(L, 2).text);
  lua_remove(L, 2);
}

static int decode(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_collect_if_due(L);
  const SpTensor *tensor = NULL;
  SpString bytes = check_bytes(L, &tensor);
  pass_over_length(L, bytes);
  spb_check_max_arguments(L, 2);
  lua_settop(L, 2);
  spb_check_options(L, 2, (const char *const[]){"only", "dtype", NULL});
  SpReadOptions options = check_read_options(L, 2);
  options.bytes = tensor;
  int only = check_only(L, 2);
  /* Whenever Lua code may have run, the host may have taken a tensor's memory back. */
  spb_check_ok(L, !tensor || sp_check_usable(rt, tensor));
  const SpCatalog *catalog = spb_pin(L, sp_open_bytes(rt, bytes), free_catalog);
  const SpState *wanted = choose_to_read(L, catalog, only, &options, NULL);
  spb_check_ok(L, !tensor || sp_check_usable(rt, tensor));
  return push_checkpoint(L, sp_read_entries(rt, wanted, &options), catalog);
}

static int inspect(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_max_arguments(L, 1);
  SpCatalog *catalog = open_path(L, 1);
  const SpState *entries = catalog->entries;
  SpState *readable = spb_pin_state(L, sp_state_new(rt));
  SpText *text = spb_new_text(L);
  for (int64_t i = 0; i < entries->count; i++) {
    const char *kind = sp_unreadable_kind(entries->tensors[i]);
    if (!kind) {
      spb_check_ok(L, sp_state_extend(rt, readable, entries, i, 1));
      continue;
    }
    text->length = 0;
    if (entries->names)
      sp_append(text, sp_entry_name(entries, i));
    else
      sp_appendf(text, "%" PRId64, i + 1);
    sp_append(text, sp_string(UNREADABLE_SUFFIX));
    SpString key = {text->bytes, text->length};
    spb_check_ok(L, !text->failed && (sp_metadata_has(&catalog->metadata, key) ||
                                      sp_metadata_add_text(rt, &catalog->metadata, key, sp_string(kind))));
  }
  spb_push_state(L, SPB_LAYOUT, readable);
  spb_push_metadata(L, &catalog->metadata);
  return 2;
}

static void set_text(lua_State *L, const char *key, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, key);
}

/* (path) -> a record for each entry, metadata, the format's name, whether it is nested: see files.describe */
static int describe_entries(lua_State *L) {
  const SpCatalog *catalog = open_path(L, 1);
  int64_t *first = spb_scratch(L, catalog->entries->count, sizeof *first);
  spb_check_ok(L, sp_find_ties(spb_runtime(L), catalog->entries->tensors, catalog->entries->count, first));
  lua_newtable(L);
  for (int64_t i = 0; i < catalog->entries->count; i++) {
    const SpTensor *entry = catalog->entries->tensors[i];
    const SpBlob *blob = sp_blob_of(entry->storage);
    const char *dtype = blob->unreadable ? NULL : sp_dtype_name(entry->dtype);
    lua_newtable(L);
    spb_push_key(L, catalog->entries, i);
    lua_setfield(L, -2, "name");
    spb_push_integers(L, entry->rank, entry->shape);
    lua_setfield(L, -2, "shape");
    set_text(L, "dtype", dtype);
    set_text(L, "stored", dtype && blob->blocks ? blob->blocks->name : dtype);
    set_text(L, "unreadable", blob->unreadable);
    if (first[i] != i) {
      lua_pushinteger(L, (lua_Integer)first[i] + 1);
      lua_setfield(L, -2, "sameAs");
    }
    lua_rawseti(L, -2, (int)i + 1);
  }
  spb_push_metadata(L, &catalog->metadata);
  lua_pushstring(L, catalog->format);
  lua_pushboolean(L, catalog->nested);
  return 4;
}

static void free_reader(SpRuntime *rt, void *reader) {
  sp_state_release(rt, ((SpbReader *)reader)->entries);
  sp_free(rt, reader);
}

/* Pushes a table from the key of each quantized entry to the name of its blocks. */
static void push_block_names(lua_State *L, const SpState *entries) {
  lua_newtable(L);
  for (int64_t i = 0; i < entries->count; i++) {
    const SpBlockType *blocks = sp_blob_of(entries->tensors[i]->storage)->blocks;
    if (!blocks) continue;
    spb_push_key(L, entries, i);
    lua_pushstring(L, blocks->name);
    lua_rawset(L, -3);
  }
}

/* (path, options with only and dtype) -> reader, layout, metadata, the blocks of quantized entries
 * With the option `copies`, an entry that cannot be read fails only when it is read. */
static int open_reader(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  lua_settop(L, 2);
  SpReadOptions options = check_read_options(L, 2);
  int only = check_only(L, 2);
  const SpCatalog *catalog = open_path(L, 1);
  SpState *wanted = choose_to_read(L, catalog, only, &options, lua_tostring(L, 1));
  spb_check_ok(L, spb_get_option(L, 2, "copies") || sp_check_readable(rt, wanted) ||
                      sp_path_context(rt, lua_tostring(L, 1)));
  SpState *layout = spb_pin_state(L, sp_meta_state(rt, wanted));
  for (int64_t i = 0; i < layout->count; i++)
    layout->tensors[i]->dtype = sp_dtype_when_read(&options, layout->tensors[i]->dtype);

  SpbBox *box = spb_new_box(L, SPB_READER, free_reader);
  SpbReader *reader = box->object = sp_alloc(rt, 1, sizeof *reader);
  spb_check_ok(L, reader);
  *reader = (SpbReader){sp_state_retain(wanted), options};
  spb_push_state(L, SPB_LAYOUT, layout);
  spb_push_metadata(L, &catalog->metadata);
  push_block_names(L, wanted);
  return 4;
}

/* (reader, position) -> tensor */
static int read_entry(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_collect_if_due(L);
  const SpbReader *reader = spb_unbox(L, 1, SPB_READER);
  SpState *wanted = spb_pin_state(L, sp_state_new(rt));
  int64_t index = spb_check_index(L, 2, reader->entries->count, "an entry's position");
  spb_check_ok(L, sp_state_extend(rt, wanted, reader->entries, index, 1));
  spb_push_tensor(L, spb_pin_state(L, sp_read_entries(rt, wanted, &reader->options))->tensors[0]);
  return 1;
}

static int close_reader(lua_State *L) { return spb_free_box(L, SPB_READER); }

void spb_open_load(lua_State *L) {
  static const SpbFunction functions[] = {
      {"load", load}, {"decode", decode}, {"inspect", inspect}, {NULL, NULL}};
  static const SpbFunction reader[] = {
      {"describeEntries", describe_entries}, {"openReader", open_reader},      {"readEntry", read_entry},
      {"closeReader", close_reader},         {"setCastCheck", set_cast_check}, {NULL, NULL},
  };
  spb_define_box(L, SPB_READER, "Reader");
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_functions(L, SPB_PRIVATE, reader);
}
