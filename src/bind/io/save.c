/* save and encode, and the writer that lua/statepack/files.lua gives single entries to. */
#include "bind/container/container.h"
#include "bind/core/submodules.h"
#include "format/writer.h"

#include <math.h>

static void free_writer(SpRuntime *rt, void *writer) { sp_writer_free(rt, writer); }

static void free_options(SpRuntime *rt, void *options) {
  sp_metadata_clear(rt, &((SpWriteOptions *)options)->metadata);
  sp_free(rt, options);
}

static void check_metadata(lua_State *L, int index, SpMetadata *metadata) {
  SpRuntime *rt = spb_runtime(L);
  if (!lua_istable(L, index)) spb_expected(L, index, "a table for metadata");
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    SpString key = spb_check_string(L, -2, "a string as a key of metadata");
    SpScalar scalar;
    if (lua_type(L, -1) == LUA_TSTRING)
      spb_check_ok(L, sp_metadata_add_text(rt, metadata, key, spb_check_string(L, -1, "a string")));
    else if (spb_to_scalar(L, -1, &scalar))
      spb_check_ok(L, sp_metadata_add_scalar(rt, metadata, key, scalar));
    else
      spb_fail(L, "metadata %s: expected a string, number or boolean, got %s", sp_quote(key).text,
               spb_describe(L, -1).text);
  }
}

/* As in "500MB", "1.5 GB" or "2GiB". Returns 0 for anything else. */
static double parse_size(SpString text) {
  static const struct {
    const char *name;
    double bytes;
  } units[] = {{"B", 1},     {"KB", 1e3},     {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
               {"TB", 1e12}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  const char *c = text.bytes;
  double digits = 0, divisor = 1;
  for (; *c >= '0' && *c <= '9'; c++) digits = digits * 10 + (*c - '0');
  if (*c == '.')
    for (c++; *c >= '0' && *c <= '9'; c++, divisor *= 10) digits = digits * 10 + (*c - '0');
  c += *c == ' ';
  SpString unit = {c, text.length - (size_t)(c - text.bytes)};
  for (size_t i = 0; i < SP_COUNT_OF(units); i++)
    if (sp_same_string(unit, sp_string(units[i].name))) return digits * units[i].bytes / divisor;
  return 0;
}

static int64_t check_shard_size(lua_State *L, int index) {
  const char *what = "a number of bytes, or a size such as \"5GB\", for maxShardSize";
  double bytes = lua_type(L, index) == LUA_TSTRING ? parse_size(spb_check_string(L, index, what))
                                                   : spb_check_number(L, index, what);
  if (isnan(bytes) || bytes < 1) spb_expected(L, index, what);
  return bytes < 0x1p62 ? (int64_t)bytes : INT64_MAX;
}

/* The result is pinned, and its strings stay on the stack. */
static SpWriteOptions *check_options(lua_State *L, int index, SpString path) {
  SpWriteOptions *options = spb_pin(L, sp_alloc_zeroed(spb_runtime(L), 1, sizeof *options), free_options);
  options->path = path;
  if (spb_get_option(L, index, "format")) options->format = spb_check_string(L, -1, "a format's name");
  if (spb_get_option(L, index, "maxShardSize")) options->shard_size = check_shard_size(L, -1);
  if (spb_get_option(L, index, "metadata")) check_metadata(L, lua_gettop(L), &options->metadata);
  return options;
}

static SpWriter *write_container(lua_State *L, const SpWriteOptions *options) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *state = spb_check_container(L, 1);
  SpWriter *writer = spb_pin(L, sp_writer_new(rt, state, true, options), free_writer);
  for (int64_t i = 0; i < state->count; i++) spb_check_ok(L, sp_writer_put(rt, writer, state->tensors[i]));
  spb_check_ok(L, sp_writer_finish(rt, writer));
  return writer;
}

static int save(lua_State *L) {
  spb_check_max_arguments(L, 3);
  lua_settop(L, 3);
  spb_check_container(L, 1);
  SpString path = spb_check_string(L, 2, "a path");
  spb_check_options(L, 3, (const char *const[]){"metadata", "format", "maxShardSize", NULL});
  write_container(L, check_options(L, 3, path));
  lua_settop(L, 1);
  return 1;
}

static int encode(lua_State *L) {
  spb_check_max_arguments(L, 2);
  lua_settop(L, 2);
  spb_check_options(L, 2, (const char *const[]){"metadata", "format", NULL});
  SpString bytes = sp_writer_bytes(write_container(L, check_options(L, 2, (SpString){NULL, 0})));
  lua_pushlstring(L, bytes.bytes, bytes.length);
  return 1;
}

/* (path, layout, options, metadata to keep if the options have none and the format can) -> writer */
static int open_writer(lua_State *L) {
  lua_settop(L, 4);
  SpWriteOptions *options = check_options(L, 3, spb_check_string(L, 1, "a path to write to"));
  options->metadata_optional = !spb_get_option(L, 3, "metadata");
  if (options->metadata_optional && !lua_isnil(L, 4)) check_metadata(L, 4, &options->metadata);
  const SpState *layout = spb_check_layout(L, 2);
  SpbBox *box = spb_new_box(L, SPB_WRITER, free_writer);
  box->object = sp_writer_new(spb_runtime(L), layout, false, options);
  spb_check_ok(L, box->object);
  return 1;
}

static int close_writer(lua_State *L) { return spb_free_box(L, SPB_WRITER); }

/* A writer that has failed cannot go on, so the guard must not collect garbage and try again. */
static int end_step(lua_State *L, bool succeeded) {
  if (succeeded) return 0;
  close_writer(L);
  spb_runtime(L)->error.out_of_memory = false;
  spb_raise(L);
}

/* (writer, tensor) */
static int write_entry(lua_State *L) {
  const SpTensor *tensor = spb_check_tensor(L, 2);
  return end_step(L, sp_writer_put(spb_runtime(L), spb_unbox(L, 1, SPB_WRITER), tensor));
}

static int finish_writer(lua_State *L) {
  end_step(L, sp_writer_finish(spb_runtime(L), spb_unbox(L, 1, SPB_WRITER)));
  return close_writer(L);
}

void spb_open_save(lua_State *L) {
  static const SpbFunction methods[] = {{"save", save}, {"encode", encode}, {NULL, NULL}};
  static const SpbFunction writer[] = {
      {"openWriter", open_writer},
      {"writeEntry", write_entry},
      {"finishWriter", finish_writer},
      {"closeWriter", close_writer},
      {NULL, NULL},
  };
  spb_define_box(L, SPB_WRITER, "Writer");
  spb_add_container_methods(L, methods);
  spb_add_functions(L, SPB_PRIVATE, writer);
}
