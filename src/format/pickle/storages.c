#include "format/pickle/storages.h"
#include "format/blob.h"
#include "format/pickle/torch.h"

#define COUNT_SIZE 8 /* before each storage of a legacy file */

/* The distinct storages that a pickle refers to. */
typedef struct {
  int64_t count;
  SpNames *keys;
  struct {
    SpTorchStorage reference;
    SpStorage *unloaded; /* once it has been located */
  } * items;
  const SpPyValue *before; /* the newest value that is not of this pickle */
} Storages;

static bool list_storages(SpRuntime *rt, const SpPickles *pickles, Storages *storages) {
  storages->keys = sp_names_new(rt);
  if (!storages->keys) return false;
  for (const SpPyValue *value = pickles->newest; value != storages->before; value = value->older) {
    SpTorchStorage storage;
    if (!sp_is_torch_storage(value)) continue;
    if (!sp_torch_storage(rt, value, &storage)) return false;
    if (sp_names_find(storages->keys, storage.key) >= 0) continue;
    void *items = sp_grow(rt, storages->items, storages->count + 1, sizeof *storages->items);
    if (!items) return false;
    storages->items = items;
    if (!sp_names_add(rt, storages->keys, storage.key)) return false;
    storages->items[storages->count].reference = storage;
    storages->items[storages->count++].unloaded = NULL;
  }
  return true;
}

/* Gives each reference its storage. */
static bool attach_storages(SpRuntime *rt, SpPickles *pickles, const Storages *storages) {
  for (SpPyValue *value = pickles->newest; value != storages->before; value = value->older) {
    SpTorchStorage storage;
    if (!sp_is_torch_storage(value)) continue;
    if (!sp_torch_storage(rt, value, &storage)) return false;
    value->storage = storages->items[sp_names_find(storages->keys, storage.key)].unloaded;
    value->storage->references++;
  }
  return true;
}

static void clear_storages(SpRuntime *rt, Storages *storages) {
  for (int64_t i = 0; i < storages->count; i++) sp_storage_release(rt, storages->items[i].unloaded);
  sp_free(rt, storages->items);
  sp_names_release(rt, storages->keys);
}

/* Each storage, in the order of `keys`, is a count of elements and then the elements. */
static bool locate_legacy_storages(SpRuntime *rt, Storages *storages, SpSource *source, int64_t offset,
                                   const SpPyValue *keys) {
  if (keys->kind != SP_PY_LIST || keys->count != storages->count)
    return sp_fail(rt, "corrupt: the list of storages is wrong");
  int64_t end = offset;
  for (int64_t i = 0; i < storages->count; i++)
    if (!sp_add(end, COUNT_SIZE + storages->items[i].reference.bytes, &end)) end = INT64_MAX;
  if (!sp_source_reaches(rt, source, end)) return false;

  for (int64_t k = 0; k < keys->count; k++) {
    const SpPyValue *key = keys->items[k];
    int64_t i = key->kind == SP_PY_TEXT ? sp_names_find(storages->keys, sp_py_text(key)) : -1;
    if (i < 0 || storages->items[i].unloaded) return sp_fail(rt, "corrupt: the list of storages is wrong");
    const SpTorchStorage *storage = &storages->items[i].reference;
    char count[COUNT_SIZE];
    if (!sp_source_read(rt, source, offset, count, sizeof count)) return false;
    if (sp_little_endian(count, sizeof count) != (uint64_t)storage->count)
      return sp_fail(rt, "corrupt: storage %s has the wrong size", sp_quote(storage->key).text);
    SpBlob blob = sp_plain_blob(source, offset + COUNT_SIZE, storage->bytes);
    if (!(storages->items[i].unloaded = sp_unloaded_storage(rt, &blob))) return false;
    offset = blob.offset + blob.size;
  }
  return true;
}

SpPyValue *sp_unpickle_legacy(SpRuntime *rt, SpSource *source, int64_t offset, SpPickles *pickles) {
  enum { MAGIC, VERSION, MACHINE, CHECKPOINT, KEYS, PARTS };
  Storages storages = {.before = pickles->newest};
  SpPyValue *parts[PARTS];
  for (int i = 0; i < PARTS; i++)
    if (!(parts[i] = sp_unpickle(rt, source, &offset, pickles))) return NULL;
  bool read = list_storages(rt, pickles, &storages) &&
              locate_legacy_storages(rt, &storages, source, offset, parts[KEYS]) &&
              attach_storages(rt, pickles, &storages);
  clear_storages(rt, &storages);
  return read ? parts[CHECKPOINT] : NULL;
}

/* This goes toward older values, so it does not meet those that it adds. */
bool sp_torch_locate_embedded(SpRuntime *rt, SpPickles *pickles) {
  for (SpPyValue *value = pickles->newest; value; value = value->older) {
    if (value->kind != SP_PY_OBJECT || value->tag != SP_PY_EMBEDDED_STORAGE) continue;
    const SpPyValue *file = sp_py_argument(value, 0);
    if (!sp_py_is(file, SP_PY_BYTES)) return sp_fail(rt, "corrupt: a storage in the pickle has no bytes");
    if (!(value->items[SP_PY_STATE] = sp_unpickle_legacy(rt, file->source, file->offset, pickles)))
      return false;
  }
  return true;
}

bool sp_torch_find_member(SpRuntime *rt, const SpTorchArchive *archive, const char *subfolder, SpString name,
                          int64_t *index) {
  SpText path = {.rt = rt};
  sp_append(&path, archive->folder);
  sp_append(&path, sp_string(subfolder));
  sp_append(&path, name);
  *index = path.failed ? -1 : sp_names_find(archive->zip->names, (SpString){path.bytes, path.length});
  sp_free(rt, path.bytes);
  return !path.failed;
}

static bool locate_zipped_storages(SpRuntime *rt, const SpTorchArchive *archive, const char *subfolder,
                                   Storages *storages) {
  for (int64_t i = 0; i < storages->count; i++) {
    const SpTorchStorage *storage = &storages->items[i].reference;
    int64_t member = -1;
    if (!sp_torch_find_member(rt, archive, subfolder, storage->key, &member)) return false;
    if (member < 0 || archive->zip->members[member].size < storage->bytes)
      return sp_fail(rt, "corrupt: storage %s is %s", sp_quote(storage->key).text,
                     member < 0 ? "missing" : "too short");
    SpBlob blob = sp_member_blob(archive->zip, member);
    blob.has_checksum = blob.deflated && blob.checksum != 0; /* as in PyTorch, stored values go unchecked */
    if (!(storages->items[i].unloaded = sp_unloaded_storage(rt, &blob))) return false;
  }
  return true;
}

bool sp_torch_locate_zipped(SpRuntime *rt, const SpTorchArchive *archive, const char *subfolder,
                            SpPickles *pickles) {
  Storages storages = {0};
  bool located = list_storages(rt, pickles, &storages) &&
                 locate_zipped_storages(rt, archive, subfolder, &storages) &&
                 attach_storages(rt, pickles, &storages);
  clear_storages(rt, &storages);
  return located;
}
