#include "format/format.h"

#include <inttypes.h>
#include <stdio.h>

/* Deflate gains at most 1032 to 1, and real views repeat little. */
#define MAX_GROWTH 1100
#define FREE_GROWTH ((int64_t)1 << 30)

static const SpFormat *const formats[] = {
#define SP_FORMAT(variable) &(variable),
#include "format/formats.def"
#undef SP_FORMAT
};

static const SpFormat *if_built(SpRuntime *rt, const SpFormat *format) {
  return !format->missing || sp_fail_missing(rt, format->name, format->missing) ? format : NULL;
}

const SpFormat *sp_recognise(SpRuntime *rt, const SpSource *source) {
  char bytes[SP_HEAD_SIZE];
  SpString head = {bytes, (size_t)sp_min(source->size, sizeof bytes)};
  if (!sp_source_read(rt, source, 0, bytes, (int64_t)head.length)) return NULL;
  for (size_t i = 0; i < SP_COUNT_OF(formats); i++)
    if (formats[i]->recognise && formats[i]->recognise(head)) return if_built(rt, formats[i]);
  sp_diagnose(rt, head);
  return NULL;
}

static bool lists_extension(const char *extensions, const char *path) {
  char word[24];
  if ((size_t)snprintf(word, sizeof word, "%s ", sp_extension(path)) >= sizeof word || word[0] != '.')
    return false;
  for (char *c = word; *c; c++)
    if (*c >= 'A' && *c <= 'Z') *c += 'a' - 'A';
  return strstr(extensions, word);
}

static const SpFormat *refuse_to_write(SpRuntime *rt, const char *what, SpString which) {
  char names[200] = "";
  for (size_t i = 0, length = 0; i < SP_COUNT_OF(formats); i++)
    if (formats[i]->encoder || formats[i]->missing)
      length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", length ? ", " : "",
                                 formats[i]->name);
  sp_fail(rt, "cannot write the %s %s (the formats are %s)", what, sp_quote(which).text, names);
  return NULL;
}

const SpFormat *sp_format_to_write(SpRuntime *rt, SpString name, const char *path) {
  if (!name.bytes && !path) return if_built(rt, &sp_safetensors);
  const SpFormat *format = NULL;
  for (size_t i = 0; i < SP_COUNT_OF(formats); i++)
    if (name.bytes ? sp_same_string(name, sp_string(formats[i]->name))
                   : lists_extension(formats[i]->extensions, path))
      format = formats[i];
  if (format && (format->encoder || format->missing)) return if_built(rt, format);
  if (name.bytes) return refuse_to_write(rt, "format", name);
  if (format || lists_extension(".h5 .hdf5 .keras .msgpack .pkl .zip .gz ", path))
    return refuse_to_write(rt, "extension", sp_string(sp_extension(path)));
  return if_built(rt, &sp_safetensors);
}

/* A small file must not stand for a vast amount of memory or work, whether by compression, by views that
 * repeat elements, or by many names for one tensor. */
static bool check_growth(SpRuntime *rt, const SpState *entries, int64_t file_size) {
  int64_t limit = FREE_GROWTH + MAX_GROWTH * sp_min(file_size, SP_MAX_BYTES), total = 0;
  uint64_t epoch = ++rt->last_epoch;
  for (int64_t i = 0; i < entries->count; i++) {
    SpStorage *unloaded = entries->tensors[i]->storage;
    if (!sp_blob_of(unloaded)->source) continue;
    int64_t unseen = unloaded->epoch == epoch ? 0 : sp_min(unloaded->bytes, limit + 1);
    unloaded->epoch = epoch;
    total += sp_max(sp_byte_count(entries->tensors[i]), unseen);
    if (total > limit)
      return sp_fail(rt, "the entries come to more than %" PRId64 " bytes, the limit for a file of %" PRId64,
                     limit, file_size);
  }
  return true;
}

SpCatalog *sp_parse(SpRuntime *rt, const SpFormat *format, SpSource *source) {
  SpCatalog *catalog = sp_catalog_new(rt);
  if (catalog) catalog->format = format->name;
  if (catalog && format->parse(rt, source, catalog) &&
      (format == &sp_shard_index ||
       check_growth(rt, catalog->entries, source->size + catalog->external_bytes)))
    return catalog;
  sp_catalog_free(rt, catalog);
  return NULL;
}

SpString sp_stored_name(const SpState *layout, int64_t index, SpPhrase *room) {
  if (layout->names) return sp_entry_name(layout, index);
  snprintf(room->text, sizeof room->text, SP_POSITION_PREFIX "%" PRId64, index);
  return sp_string(room->text);
}
