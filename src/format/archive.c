#include "format/archive.h"
#include "format/blob.h"
#include "format/find.h"
#include "format/npy.h"
#include "format/pickle/tree.h"
#include "format/settings.h"
#include "io/limits.h"

#define ARRAY_SUFFIX ".npy"

/* macOS adds a file "._NAME" for each file that it zips. */
static bool is_hidden(const char *member) { return sp_starts_with(sp_string(sp_base_name(member)), "._"); }

static bool is_checkpoint(const char *member) {
  return sp_has_checkpoint_extension(member) && !sp_ends_with(sp_string(member), ARRAY_SUFFIX) &&
         !is_hidden(member);
}

static SpString stem_of(const char *member, bool with_folder) {
  const char *start = with_folder ? member : sp_base_name(member);
  return (SpString){start, (size_t)(sp_extension(member) - start)};
}

/* Checkpoints go by their stems alone, unless two have the same. */
static bool stems_repeat(SpRuntime *rt, const SpZip *zip, bool *repeat) {
  SpNames *stems = sp_names_new(rt);
  bool listed = stems;
  for (int64_t i = 0; listed && !*repeat && i < zip->count; i++) {
    const char *member = sp_name_at(zip->names, i).bytes;
    if (!is_checkpoint(member)) continue;
    *repeat = sp_names_find(stems, stem_of(member, false)) >= 0;
    listed = *repeat || sp_names_add(rt, stems, stem_of(member, false));
  }
  sp_names_release(rt, stems);
  return listed;
}

/* STEM.NAME, or the stem alone for an entry without a name. */
static SpString prefixed(SpText *room, SpString stem, SpString name) {
  room->length = 0;
  sp_append(room, stem);
  if (name.bytes) {
    sp_append(room, sp_string("."));
    sp_append(room, name);
  }
  return (SpString){room->bytes, room->length};
}

/* Leaves `inner` with the new keys. */
static bool add_prefixed(SpRuntime *rt, SpCatalog *catalog, SpString stem, SpCatalog *inner) {
  SpText room = {.rt = rt};
  SpNames *keys = sp_names_new(rt);
  int64_t count = inner->entries->count + inner->metadata.count;
  bool added = keys && sp_check_max_entries(rt, catalog->entries->count + inner->entries->count) &&
               sp_check_flat_size(rt, 0, count * (int64_t)stem.length);
  for (int64_t i = 0; added && i < inner->entries->count; i++) {
    SpString name = prefixed(&room, stem, sp_entry_name(inner->entries, i));
    added = !room.failed && sp_state_add(rt, catalog->entries, name, inner->entries->tensors[i]);
  }
  for (int64_t i = 0; added && i < inner->metadata.count; i++) {
    SpString key = prefixed(&room, stem, sp_name_at(inner->metadata.keys, i));
    added = !room.failed && sp_names_add(rt, keys, key);
  }
  sp_free(rt, room.bytes);
  sp_names_release(rt, inner->metadata.keys);
  inner->metadata.keys = keys;
  return added && sp_metadata_merge(rt, &catalog->metadata, &inner->metadata);
}

/* A part serves only for parsing. So the values that were found in it are then located in the archive itself,
 * where they can be mapped and streamed like any others. */
static void relocate(SpRuntime *rt, const SpState *entries, SpSource *part, SpSource *whole) {
  for (int64_t i = 0; i < entries->count; i++) {
    SpBlob *blob = entries->tensors[i]->storage->owner;
    if (blob->source != part) continue;
    blob->source = whole;
    blob->offset += part->start;
    whole->references++;
    sp_source_release(rt, part);
  }
}

static SpSource *open_member(SpRuntime *rt, const SpBlob *blob) {
  SpSource *source = blob->deflated ? sp_source_adopt(rt, sp_read_blob(rt, blob, blob->size), blob->size)
                                    : sp_source_part(rt, blob->source, blob->offset, blob->size);
  if (source) source->in_archive = true;
  return source;
}

static bool add_checkpoint(SpRuntime *rt, SpCatalog *catalog, const char *member, SpString stem,
                           const SpBlob *blob) {
  if (blob->source->in_archive) return sp_fail(rt, "archives of checkpoints nest past the limit of 1 level");
  SpSource *source = open_member(rt, blob);
  const SpFormat *format = source ? sp_recognise(rt, source) : NULL;
  bool is_text = format == &sp_shard_index; /* which is how any JSON looks */
  SpCatalog *inner = format && !is_text ? sp_parse(rt, format, source) : NULL;
  if (inner && source->whole) relocate(rt, inner->entries, source, blob->source);
  bool added = inner && add_prefixed(rt, catalog, stem, inner);
  /* Anything may be called .bin. */
  if (source && (is_text || (!format && !rt->error.from_system)) && strcmp(sp_extension(member), ".bin") == 0)
    added = true;
  else if (is_text)
    sp_fail(rt, "this is JSON, not a checkpoint");
  sp_catalog_free(rt, inner);
  sp_source_release(rt, source);
  return added;
}

static bool add_member(SpRuntime *rt, const SpZip *zip, int64_t index, bool with_folder, SpCatalog *catalog) {
  SpString name = sp_name_at(zip->names, index);
  SpBlob blob = sp_member_blob(zip, index);
  if (strcmp(sp_base_name(name.bytes), "archive_format") == 0)
    return sp_fail(rt, "this is a program from torch.export; save its state_dict with torch.save");
  /* NumPy goes by a member's contents. So must we under __MACOSX/, where macOS keeps each file's attributes
   * under a name with that file's suffix. */
  bool has_suffix = sp_ends_with(name, ARRAY_SUFFIX);
  bool is_array = has_suffix && !sp_starts_with(name, "__MACOSX/");
  if (!is_array && !sp_npy_recognise_blob(rt, &blob, &is_array))
    return sp_context(rt, "member %s", sp_quote(name).text);

  if (has_suffix) name.length -= strlen(ARRAY_SUFFIX);
  if (is_array) return sp_npy_add(rt, catalog, name, blob) || sp_context(rt, "entry %s", sp_quote(name).text);
  catalog->nested = true;
  if (sp_same_string(name, sp_string("data")) && !has_suffix && blob.size <= SP_MAX_HEADER)
    return sp_add_settings(rt, catalog, name, &blob) || sp_context(rt, "member %s", sp_quote(name).text);
  return has_suffix || !is_checkpoint(name.bytes) ||
         add_checkpoint(rt, catalog, name.bytes, stem_of(name.bytes, with_folder), &blob) ||
         sp_context(rt, "member %s", sp_quote(name).text);
}

/* Members that overlap could make a small archive stand for endless work. */
static bool check_no_overlap(SpRuntime *rt, const SpZip *zip) {
  int64_t left = zip->source->size;
  for (int64_t i = 0; left >= 0 && i < zip->count; i++) left -= zip->members[i].stored_size;
  return left >= 0 || sp_fail(rt, "corrupt: the zip archive's members overlap");
}

bool sp_archive_add(SpRuntime *rt, const SpZip *zip, SpCatalog *catalog) {
  bool with_folder = false;
  if (!check_no_overlap(rt, zip) || !stems_repeat(rt, zip, &with_folder)) return false;
  /* The members share the limits of one pickle on their names and texts. */
  const SpMetadata *metadata = &catalog->metadata;
  for (int64_t i = 0, keys = 0, names = 0, bytes = 0; i < zip->count; i++) {
    if (!add_member(rt, zip, i, with_folder, catalog)) return false;
    for (; keys < metadata->count; keys++)
      bytes += (int64_t)(sp_name_at(metadata->keys, keys).length + metadata->values[keys].length);
    for (; names < catalog->entries->count; names++)
      bytes += (int64_t)sp_entry_name(catalog->entries, names).length;
    if (!sp_check_flat_size(rt, keys, bytes)) return false;
  }
  catalog->unnamed = sp_zip_has_comment(zip, SP_UNNAMED);
  return catalog->entries->count > 0 || metadata->count > 0 || zip->count == 0 ||
         sp_fail(rt, "this zip archive holds neither .npy arrays nor checkpoints; its first member is %s",
                 sp_quote(sp_name_at(zip->names, 0)).text);
}
