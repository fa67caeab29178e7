#include "format/index.h"
#include "io/json.h"
#include "io/limits.h"

char *sp_index_path(SpRuntime *rt, const char *path, bool variant) {
  const char *extension = sp_extension(path), *dot = extension;
  while (dot > sp_base_name(path) && *--dot != '.') continue;
  if (!variant || dot == extension || *dot != '.') return sp_path(rt, "%s" SP_INDEX_SUFFIX, path);
  return sp_path(rt, "%.*s%s.index%.*s.json", (int)(dot - path), path, extension, (int)(extension - dot),
                 dot);
}

bool sp_is_index_name(const char *name) {
  return sp_ends_with(sp_string(name), ".json") && strstr(name, ".index.");
}

int sp_shard_stem_length(const char *name) {
  for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-')) {
    const char *rest = dash, *mark = "-#-of-#";
    for (size_t length = 0; *mark; mark++, rest += length) {
      length = *mark == '#' ? strspn(rest, "0123456789") : *rest == *mark;
      if (length == 0) break;
    }
    if (!*mark && (!*rest || *rest == '.')) return (int)(dash - name);
  }
  return -1;
}

static bool recognise(SpString head) {
  size_t i = 0;
  while (i < head.length && head.bytes[i] && strchr(" \t\r\n", head.bytes[i])) i++;
  return i < head.length && head.bytes[i] == '{' && !memchr(head.bytes, 0, head.length);
}

#ifndef SP_HAVE_JANSSON

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  (void)source, (void)catalog;
  return sp_fail_missing(rt, "shard index", SP_NEEDS_JANSSON);
}

SpNames *sp_index_files(SpRuntime *rt, const char *path, int64_t *count) {
  (void)path, (void)count;
  parse(rt, NULL, NULL);
  return NULL;
}

bool sp_index_write(SpRuntime *rt, SpSink *sink, const SpState *layout, int64_t count, const int64_t *ends,
                    char *const *files) {
  (void)sink, (void)layout, (void)count, (void)ends, (void)files;
  return parse(rt, NULL, NULL);
}

#else

typedef struct {
  SpJson json;
  json_t *weight_map;
  SpNames *files;
  int64_t file_count;
} Index;

static SpString file_of(const json_t *value) {
  SpString file = sp_json_string(value);
  while (sp_starts_with(file, "./")) file = (SpString){file.bytes + 2, file.length - 2};
  return file;
}

static bool read_index(SpRuntime *rt, const SpSource *source, Index *index) {
  if (!sp_json_read(rt, source, 0, (uint64_t)source->size, "the shard index", &index->json)) return false;
  index->weight_map = json_object_get(index->json.root, "weight_map");
  if (!json_is_object(index->weight_map))
    return sp_fail(rt, "this is JSON, but not a shard index: it has no \"weight_map\" object");
  index->files = sp_names_new(rt);
  if (!index->files) return false;
  const char *name = NULL;
  json_t *value = NULL;
  json_object_foreach(index->weight_map, name, value) {
    if (!json_is_string(value))
      return sp_fail(rt, "entry %s: expected a file's name", sp_quote(sp_string(name)).text);
    SpString file = file_of(value);
    if (sp_names_find(index->files, file) >= 0) continue;
    if (!sp_stays_in_folder(file))
      return sp_fail(rt, "shard %s is not a plain path inside the index's folder", sp_quote(file).text);
    if (++index->file_count > SP_MAX_SHARDS)
      return sp_fail(rt, "the shards are past the limit of %d", SP_MAX_SHARDS);
    if (!sp_names_add(rt, index->files, file)) return false;
  }
  return true;
}

static void clear_index(SpRuntime *rt, Index *index) {
  sp_json_clear(rt, &index->json);
  sp_names_release(rt, index->files);
}

SpNames *sp_index_files(SpRuntime *rt, const char *path, int64_t *count) {
  Index index = {0};
  SpSource *source = sp_source_open(rt, path);
  SpNames *files = source && read_index(rt, source, &index) ? sp_names_retain(index.files) : NULL;
  *count = index.file_count;
  clear_index(rt, &index);
  sp_source_release(rt, source);
  return files;
}

static SpCatalog *open_shard(SpRuntime *rt, const char *index_path, SpString file, bool stays_open) {
  char *path = sp_path(rt, "%.*s%s", sp_folder_length(index_path), index_path, file.bytes);
  if (!path) return NULL;
  SpFileKind kind = SP_ABSENT;
  bool present = sp_look_up(rt, path, &kind) && (kind != SP_ABSENT || sp_fail(rt, "the file is missing"));
  SpSource *source = present ? sp_source_open(rt, path) : NULL;
  const SpFormat *format = source ? sp_recognise(rt, source) : NULL;
  SpCatalog *shard = NULL;
  if (format == &sp_shard_index)
    sp_fail(rt, "this is JSON, not a checkpoint");
  else if (format)
    shard = sp_parse(rt, format, source);
  if (source && !stays_open) sp_source_close(source);
  sp_source_release(rt, source);
  sp_free(rt, path);
  if (!shard) sp_context(rt, "shard %s", sp_quote(file).text);
  return shard;
}

static bool gather(SpRuntime *rt, const Index *index, const char *path, SpCatalog **shards,
                   SpCatalog *catalog) {
  for (int64_t i = 0, total = 0; i < index->file_count; i++) {
    shards[i] = open_shard(rt, path, sp_name_at(index->files, i), i < SP_OPEN_FILES);
    if (!shards[i] || !sp_check_max_entries(rt, total += shards[i]->entries->count) ||
        !sp_metadata_merge(rt, &catalog->metadata, &shards[i]->metadata))
      return false;
    sp_metadata_clear(rt, &shards[i]->metadata);
    catalog->unnamed |= shards[i]->unnamed;
    catalog->nested |= shards[i]->nested;
  }
  const char *name = NULL;
  json_t *file = NULL;
  json_object_foreach(index->weight_map, name, file) {
    const SpState *entries = shards[sp_names_find(index->files, file_of(file))]->entries;
    int64_t found = sp_state_find(entries, sp_string(name));
    if (found < 0)
      return sp_fail(rt, "shard %s lacks the entry %s, which the index says it has",
                     sp_quote(sp_json_string(file)).text, sp_quote(sp_string(name)).text);
    if (!sp_state_extend(rt, catalog->entries, entries, found, 1)) return false;
  }
  return true;
}

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  Index index = {0};
  bool usable = read_index(rt, source, &index) &&
                (source->path || sp_fail(rt, "this is a shard index, which only sp.load can follow"));
  SpCatalog **shards = usable ? sp_alloc_zeroed(rt, index.file_count, sizeof(SpCatalog *)) : NULL;
  bool parsed = shards && gather(rt, &index, source->path, shards, catalog);
  for (int64_t i = 0; shards && i < index.file_count; i++) sp_catalog_free(rt, shards[i]);
  sp_free(rt, shards);
  clear_index(rt, &index);
  return parsed;
}

bool sp_index_write(SpRuntime *rt, SpSink *sink, const SpState *layout, int64_t count, const int64_t *ends,
                    char *const *files) {
  int64_t total = 0;
  for (int64_t i = 0; i < layout->count; i++) total += sp_byte_count(layout->tensors[i]);
  SpText text = {.rt = rt};
  sp_appendf(&text, "{\n  \"metadata\": {\n    \"total_size\": %" PRId64 "\n  },\n  \"weight_map\": {",
             total);
  bool written = true;
  for (int64_t shard = 0, i = 0; shard < count; shard++)
    for (; written && i < ends[shard]; i++) {
      SpPhrase room;
      sp_appendf(&text, "%s\n    ", i ? "," : "");
      written = sp_json_append_key(&text, sp_stored_name(layout, i, &room));
      sp_append(&text, sp_string(": "));
      SpString file = sp_string(sp_base_name(files[shard]));
      written =
          written &&
          (sp_stays_in_folder(file) || sp_fail(rt, "a shard's name cannot have a colon or backslash")) &&
          sp_json_append(&text, file);
    }
  sp_append(&text, sp_string("\n  }\n}\n"));
  written = written && !text.failed && sp_check_max_header(rt, "a shard index", text.length) &&
            sp_sink_write(rt, sink, 0, text.bytes, (int64_t)text.length);
  sp_free(rt, text.bytes);
  return written;
}

#endif

const SpFormat sp_shard_index = {"shard index", ".json ", NULL, recognise, parse, NULL};
