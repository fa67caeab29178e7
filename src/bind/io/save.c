/* encode, and what lua/statepack/model/write.lua saves with: a whole container, or a writer of single
 * entries. */
#include "bind/container/container.h"
#include "bind/core/submodules.h"
#include "bind/io/metadata.h"
#include "bind/io/reader.h"
#include "format/gguf/llama.h"
#include "format/quantize.h"
#include "format/writer.h"

#include <math.h>

static void free_writer(SpRuntime *rt, void *writer) { sp_writer_free(rt, writer); }

static void free_options(SpRuntime *rt, void *options) {
  sp_metadata_clear(rt, &((SpWriteOptions *)options)->metadata);
  sp_free(rt, options);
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

/* Pushes the option quantize, or nil, and returns its index. */
static int check_quantize(lua_State *L, int options) {
  if (!spb_get_option(L, options, "quantize"))
    lua_pushnil(L);
  else if (lua_type(L, -1) != LUA_TFUNCTION)
    spb_check_ok(L, sp_quantization_named(
                        spb_runtime(L), spb_check_string(L, -1, "a type's name or a function for quantize")));
  return lua_gettop(L);
}

/* The blocks that the value at `quantize` gives a pinned tensor, or NULL. A handle on the tensor and its key
 * are on top of the stack, and stay there. */
static const SpBlockType *choose_blocks(lua_State *L, int quantize, const SpTensor *tensor) {
  SpRuntime *rt = spb_runtime(L);
  if (lua_isnil(L, quantize)) return NULL;
  if (lua_type(L, quantize) != LUA_TFUNCTION) {
    const SpBlockType *type = sp_quantization_named(rt, spb_check_string(L, quantize, "a type's name"));
    spb_check_ok(L, type);
    bool suits = sp_is_float(tensor->dtype) && tensor->rank >= 2 &&
                 sp_has_whole_blocks(type, tensor->rank, tensor->shape);
    return suits ? type : NULL;
  }
  int key = lua_gettop(L);
  lua_pushvalue(L, quantize);
  lua_pushvalue(L, key - 1);
  lua_pushvalue(L, key);
  spb_callback(L, 2, 1);
  const SpBlockType *type = NULL;
  if (lua_type(L, -1) == LUA_TSTRING)
    type = sp_quantization_named(rt, spb_check_string(L, -1, "a type's name"));
  else if (lua_toboolean(L, -1))
    sp_fail(rt, "expected quantize to return a type's name, false or nil, got %s", spb_describe(L, -1).text);
  spb_check_ok(L, type || !lua_toboolean(L, -1) || sp_context(rt, "entry %s", spb_describe(L, key).text));
  lua_pop(L, 1);
  return type;
}

/* A string field of the table on top of the stack, which keeps it alive; or NULL bytes. */
static SpString opt_field(lua_State *L, const char *key) {
  if (!spb_get_option(L, -1, key)) return (SpString){NULL, 0};
  SpString string = spb_check_string(L, -1, "a string");
  lua_pop(L, 1);
  return string;
}

/* Each in the list at `index` has a `path`, and an `original` to copy, a `text`, or `remove`. The result is
 * pinned, and ends with a file that has no path. */
static const SpSideFile *check_side_files(lua_State *L, int index) {
  int64_t count = spb_check_list(L, index, "a list of files");
  SpSideFile *files = spb_scratch(L, count + 1, sizeof *files);
  for (int i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, index, i + 1);
    files[i] = (SpSideFile){opt_field(L, "path"), opt_field(L, "original"), opt_field(L, "text"), false};
    files[i].removes = spb_get_option(L, -1, "remove");
    lua_pop(L, files[i].removes);
    if (!files[i].path.bytes) spb_expected(L, -1, "a file with a path");
  }
  return files;
}

static bool add_side_files(SpRuntime *rt, SpWriter *writer, const SpSideFile *files) {
  while (files->path.bytes && sp_writer_add_file(rt, writer, files)) files++;
  return !files->path.bytes;
}

/* The result is pinned, and its strings stay on the stack. `fallback` is the index of metadata to keep if the
 * options have none and the format can, or 0. */
static SpWriteOptions *check_options(lua_State *L, int index, int fallback) {
  SpWriteOptions *options = spb_pin(L, sp_alloc_zeroed(spb_runtime(L), 1, sizeof *options), free_options);
  if (spb_get_option(L, index, "format")) options->format = spb_check_string(L, -1, "a format's name");
  if (spb_get_option(L, index, "maxShardSize")) options->shard_size = check_shard_size(L, -1);
  options->metadata_optional = !spb_get_option(L, index, "metadata");
  if (!options->metadata_optional)
    spb_check_metadata(L, lua_gettop(L), &options->metadata);
  else if (fallback)
    spb_check_metadata(L, fallback, &options->metadata);
  if (spb_get_option(L, index, "metadataTypes")) {
    spb_check_metadata_types(L, lua_gettop(L), &options->metadata);
    options->gguf_option = "metadataTypes";
  }
  options->quantizes = !lua_isnil(L, check_quantize(L, index));
  options->spares = lua_type(L, -1) == LUA_TSTRING;
  if (options->quantizes) options->gguf_option = "quantize";
  return options;
}

/* The arguments of writeContainer and openWriter. */
enum { ENTRIES = 1, OPTIONS, PATH, FOLDER_PLAN, FALLBACK_METADATA, GROWS };

static SpWriteOptions *check_destination(lua_State *L) {
  lua_settop(L, GROWS);
  SpWriteOptions *options =
      check_options(L, OPTIONS, lua_isnil(L, FALLBACK_METADATA) ? 0 : FALLBACK_METADATA);
  options->path = spb_check_string(L, PATH, "a path");
  options->folder = !lua_isnil(L, FOLDER_PLAN);
  options->variant = spb_get_option(L, FOLDER_PLAN, "variant");
  options->grows = lua_toboolean(L, GROWS);
  return options;
}

/* Every callback runs before anything is written, so none can change what the writer relies on.
 * The writer is finished, and is the caller's. */
static SpWriter *write_container(lua_State *L, const SpWriteOptions *options) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *state = spb_check_container(L, ENTRIES);
  const SpBlockType **blocks = spb_scratch(L, state->count, sizeof(SpBlockType *));
  int quantize = check_quantize(L, OPTIONS);
  for (int64_t i = 0; !lua_isnil(L, quantize) && i < state->count; i++, lua_pop(L, 2)) {
    spb_push_tensor(L, state->tensors[i]);
    spb_push_key(L, state, i);
    blocks[i] = choose_blocks(L, quantize, state->tensors[i]);
  }
  SpWriter *writer = sp_writer_new(rt, state, true, options);
  bool written = writer;
  for (int64_t i = 0; written && i < state->count; i++) {
    sp_writer_quantize(writer, blocks[i]);
    written = sp_check_usable(rt, state->tensors[i]) && sp_writer_put(rt, writer, state->tensors[i]);
  }
  if (written && sp_writer_finish(rt, writer)) return writer;
  sp_writer_free(rt, writer);
  spb_raise(L);
}

/* (container, options, path, a folder's plan or nil) -> a writer that has all its entries */
static int write_whole(lua_State *L) {
  lua_settop(L, FOLDER_PLAN);
  const SpWriteOptions *options = check_destination(L);
  SpbBox *box = spb_new_box(L, SPB_WRITER, free_writer);
  int index = lua_gettop(L);
  box->object = write_container(L, options);
  lua_settop(L, index);
  return 1;
}

static int encode(lua_State *L) {
  spb_check_max_arguments(L, OPTIONS);
  lua_settop(L, OPTIONS);
  spb_check_options(L, OPTIONS,
                    (const char *const[]){"metadata", "format", "quantize", "metadataTypes", NULL});
  SpString bytes = sp_writer_bytes(spb_pin(L, write_container(L, check_options(L, OPTIONS, 0)), free_writer));
  lua_pushlstring(L, bytes.bytes, bytes.length);
  return 1;
}

/* (layout, options, path, a folder's plan or nil, fallback metadata, whether the layout grows) -> writer */
static int open_writer(lua_State *L) {
  const SpWriteOptions *options = check_destination(L);
  const SpState *layout = spb_check_layout(L, ENTRIES);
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

/* (writer, the option quantize, tensor, key) */
static int write_entry(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  lua_settop(L, 4);
  SpTensor *tensor = spb_check_tensor(L, 3);
  const SpBlockType *blocks = choose_blocks(L, 2, tensor);
  SpString name = lua_type(L, 4) == LUA_TSTRING ? spb_check_string(L, 4, "a name") : SP_NO_NAME;
  SpWriter *writer = spb_unbox(L, 1, SPB_WRITER);
  sp_writer_quantize(writer, blocks);
  return end_step(L, sp_check_usable(rt, tensor) && sp_writer_declare(rt, writer, name, tensor) &&
                         sp_writer_put(rt, writer, tensor));
}

/* (writer, reader, the entry's position there, key) */
static int copy_entry(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpString name = lua_type(L, 4) == LUA_TSTRING ? spb_check_string(L, 4, "a name") : SP_NO_NAME;
  const SpState *entries = ((SpbReader *)spb_unbox(L, 2, SPB_READER))->entries;
  const SpTensor *entry = entries->tensors[spb_check_index(L, 3, entries->count, "an entry's position")];
  SpWriter *writer = spb_unbox(L, 1, SPB_WRITER);
  return end_step(L, sp_writer_declare(rt, writer, name, entry) && sp_writer_copy(rt, writer, entry));
}

/* (name, layout, the entry's position there) -> whether llama-quantize would leave it as it is */
static int is_spared(lua_State *L) {
  SpString name = spb_check_string(L, 1, "a name");
  const SpState *layout = spb_check_layout(L, 2);
  lua_pushboolean(
      L, sp_llama_spares(name, layout->tensors[spb_check_index(L, 3, layout->count, "an entry's position")]));
  return 1;
}

/* (writer, a list of files) */
static int add_files(lua_State *L) {
  const SpSideFile *files = check_side_files(L, 2);
  return end_step(L, add_side_files(spb_runtime(L), spb_unbox(L, 1, SPB_WRITER), files));
}

/* The arguments are writers. They are closed if the step fails, or if it is their last. */
static int step_writers(lua_State *L, bool (*step)(SpRuntime *, SpWriter *const *, int), bool last) {
  SpRuntime *rt = spb_runtime(L);
  int count = lua_gettop(L);
  SpWriter **writers = spb_scratch(L, count, sizeof(SpWriter *));
  for (int i = 0; i < count; i++) writers[i] = spb_unbox(L, i + 1, SPB_WRITER);
  bool succeeded = step(rt, writers, count);
  /* From the last, since an earlier one may have made the folders that it lies in. */
  for (int i = count; i > 0 && (last || !succeeded); i--) spb_empty_box(rt, spb_check(L, i, SPB_WRITER));
  return end_step(L, succeeded);
}

static int seal_writers(lua_State *L) { return step_writers(L, sp_writers_seal, false); }
static int publish_writers(lua_State *L) { return step_writers(L, sp_writers_publish, true); }

void spb_open_save(lua_State *L) {
  static const SpbFunction methods[] = {{"encode", encode}, {NULL, NULL}};
  static const SpbFunction writer[] = {
      {"writeContainer", write_whole}, {"openWriter", open_writer},
      {"writeEntry", write_entry},     {"copyEntry", copy_entry},
      {"isSpared", is_spared},         {"addFiles", add_files},
      {"sealWriters", seal_writers},   {"publishWriters", publish_writers},

      {"closeWriter", close_writer},   {NULL, NULL},
  };
  spb_define_box(L, SPB_WRITER, "Writer");
  spb_add_container_methods(L, methods);
  spb_add_functions(L, SPB_PRIVATE, writer);
}
