/* PyTorch's files: a pickle that describes tensors, and the storages that they view. Since version 1.6
 * both are members of a zip archive; before it, five pickles were followed by the storages. */
#include "format/blob.h"
#include "format/format.h"
#include "format/torch_objects.h"
#include "io/zip.h"

#include <inttypes.h>

#define PICKLE_NAME "data.pkl"
#define LEGACY_MAGIC "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19"
#define FRAME_SIZE 9 /* protocol 4 puts this much more before the magic number */
#define COUNT_SIZE 8 /* before each storage of a legacy file */

typedef struct {
  SpRuntime *rt;
  SpPickles pickles;
  SpPyValue *root;
  int64_t count;
  SpNames *keys;
  SpTorchStorage *storages;
  SpStorage **hollows;
} Archive;

static bool list_storages(Archive *a) {
  a->keys = sp_names_new(a->rt);
  if (!a->keys) return false;
  for (const SpPyValue *value = a->pickles.newest; value; value = value->older) {
    SpTorchStorage storage;
    if (value->kind != SP_PY_PERSISTENT) continue;
    if (!sp_torch_storage(a->rt, value, &storage)) return false;
    if (sp_names_find(a->keys, storage.key) >= 0) continue;
    SpTorchStorage *storages = sp_grow(a->rt, a->storages, a->count + 1, sizeof storage);
    if (!storages) return false;
    a->storages = storages;
    if (!sp_names_add(a->rt, a->keys, storage.key)) return false;
    storages[a->count++] = storage;
  }
  a->hollows = sp_alloc_zeroed(a->rt, a->count, sizeof(SpStorage *));
  return a->hollows;
}

static int64_t byte_count(const SpTorchStorage *storage) {
  return storage->count * sp_dtype_size(storage->dtype);
}

/* The member FOLDER/SUBFOLDER/NAME. Sets `*member` to NULL if there is none. */
static bool find_member(SpRuntime *rt, const SpZip *zip, SpString folder, const char *subfolder,
                        SpString name, const SpZipMember **member) {
  SpText path = {.rt = rt};
  sp_append(&path, folder);
  sp_append(&path, sp_string(subfolder));
  sp_append(&path, name);
  int64_t found = path.failed ? -1 : sp_names_find(zip->names, (SpString){path.bytes, path.length});
  *member = found < 0 ? NULL : &zip->members[found];
  sp_free(rt, path.bytes);
  return !path.failed;
}

static bool read_zipped_pickle(Archive *a, SpBlob blob) {
  blob.has_checksum = blob.checksum != 0; /* PyTorch can be told to leave checksums out */
  char *bytes = sp_check_header_size(a->rt, "a pickle", (uint64_t)blob.size)
                    ? sp_read_blob(a->rt, &blob, blob.size)
                    : NULL;
  SpSource *source = bytes ? sp_source_over(a->rt, (SpString){bytes, (size_t)blob.size}) : NULL;
  if (source) a->root = sp_unpickle(a->rt, &(SpScanner){.source = source}, sp_torch_tag, &a->pickles);
  sp_source_release(a->rt, source);
  sp_free(a->rt, bytes);
  return a->root;
}

static bool check_byte_order(SpRuntime *rt, const SpZip *zip, SpString folder) {
  const SpZipMember *order = NULL;
  return find_member(rt, zip, folder, "", sp_string("byteorder"), &order) &&
         (!order || order->size != (int64_t)strlen("big") ||
          sp_fail(rt,
                  "PyTorch saved this on a big-endian machine; load and save it again with PyTorch here"));
}

static bool locate_zipped_storages(Archive *a, const SpZip *zip, SpString folder) {
  for (int64_t i = 0; i < a->count; i++) {
    const SpZipMember *member = NULL;
    SpString key = a->storages[i].key;
    if (!find_member(a->rt, zip, folder, "data/", key, &member)) return false;
    if (!member || member->size < byte_count(&a->storages[i]))
      return sp_fail(a->rt, "corrupt: storage %s is %s", sp_quote(key).text,
                     member ? "too short" : "missing");
    SpBlob blob = sp_member_blob(zip, member - zip->members);
    blob.has_checksum = blob.deflated && blob.checksum != 0; /* as in PyTorch, stored values go unchecked */
    a->hollows[i] = sp_unloaded_storage(a->rt, &blob);
    if (!a->hollows[i]) return false;
  }
  return true;
}

static int64_t find_pickle(const SpZip *zip) {
  for (int64_t i = 0; i < zip->count; i++)
    if (strcmp(sp_base_name(sp_name_at(zip->names, i).bytes), PICKLE_NAME) == 0) return i;
  return -1;
}

static bool read_zipped(Archive *a, const SpZip *zip, int64_t pickle) {
  SpString folder = sp_name_at(zip->names, pickle);
  folder.length = (size_t)sp_folder_length(folder.bytes);
  return check_byte_order(a->rt, zip, folder) && read_zipped_pickle(a, sp_member_blob(zip, pickle)) &&
         list_storages(a) && locate_zipped_storages(a, zip, folder);
}

/* Each storage, in the order of `keys`, is a count of elements and then the elements. */
static bool locate_legacy_storages(Archive *a, SpSource *source, int64_t offset, const SpPyValue *keys) {
  if (keys->kind != SP_PY_LIST || keys->count != a->count)
    return sp_fail(a->rt, "corrupt: the list of storages is wrong");
  int64_t end = offset;
  for (int64_t i = 0; i < a->count; i++)
    if (!sp_add(end, COUNT_SIZE + byte_count(&a->storages[i]), &end)) end = INT64_MAX;
  if (!sp_source_reaches(a->rt, source, end)) return false;

  for (int32_t k = 0; k < keys->count; k++) {
    int64_t i = keys->items[k]->kind == SP_PY_TEXT ? sp_names_find(a->keys, sp_py_text(keys->items[k])) : -1;
    char count[COUNT_SIZE];
    if (i < 0 || a->hollows[i]) return sp_fail(a->rt, "corrupt: the list of storages is wrong");
    if (!sp_source_read(a->rt, source, offset, count, sizeof count)) return false;
    if (sp_little_endian(count, sizeof count) != (uint64_t)a->storages[i].count)
      return sp_fail(a->rt, "corrupt: storage %s has the wrong size", sp_quote(a->storages[i].key).text);
    SpBlob blob = sp_plain_blob(source, offset + COUNT_SIZE, byte_count(&a->storages[i]));
    a->hollows[i] = sp_unloaded_storage(a->rt, &blob);
    if (!a->hollows[i]) return false;
    offset = blob.offset + blob.size;
  }
  return true;
}

static bool read_legacy(Archive *a, SpSource *source) {
  char head[2 + FRAME_SIZE + sizeof LEGACY_MAGIC] = {0};
  if (!sp_source_read(a->rt, source, 0, head, sp_min(source->size, sizeof head))) return false;
  if (memcmp(head + 2 + (head[1] >= 4 ? FRAME_SIZE : 0), LEGACY_MAGIC, strlen(LEGACY_MAGIC)) != 0)
    return sp_fail(a->rt,
                   "this is a plain Python pickle, not a PyTorch file; save its tensors with torch.save");

  /* The magic number, a version, facts about the machine, the checkpoint, and its storages' keys. */
  SpPyValue *pickles[5];
  SpScanner scanner = {.source = source};
  for (size_t i = 0; i < SP_COUNT_OF(pickles); i++) {
    pickles[i] = sp_unpickle(a->rt, &scanner, sp_torch_tag, &a->pickles);
    if (!pickles[i]) return false;
  }
  a->root = pickles[3];
  return list_storages(a) && locate_legacy_storages(a, source, scanner.position, pickles[4]);
}

static bool is_pickle(SpString head) {
  return head.length >= 2 && (unsigned char)head.bytes[0] == 0x80 && head.bytes[1] >= 2 && head.bytes[1] <= 5;
}

static bool recognise(SpString head) { return sp_is_zip(head) || is_pickle(head); }

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  char head[2];
  if (!sp_source_read(rt, source, 0, head, sizeof head)) return false;
  bool legacy = is_pickle((SpString){head, sizeof head});
  SpZip zip = {0};
  Archive a = {.rt = rt};
  bool parsed = legacy || sp_zip_read(rt, source, &zip);
  int64_t pickle = parsed ? find_pickle(&zip) : -1;
  if (parsed && !legacy && pickle < 0)
    parsed = sp_npz.parse(rt, source, catalog);
  else if (parsed)
    parsed = (legacy ? read_legacy(&a, source) : read_zipped(&a, &zip, pickle)) &&
             sp_torch_flatten(rt, a.root, a.keys, a.hollows, catalog);

  for (int64_t i = 0; a.hollows && i < a.count; i++) sp_storage_release(rt, a.hollows[i]);
  sp_free(rt, a.hollows);
  sp_free(rt, a.storages);
  sp_names_release(rt, a.keys);
  sp_pickles_clear(rt, &a.pickles);
  sp_zip_clear(rt, &zip);
  return parsed;
}

const SpFormat sp_pytorch = {"pytorch", ".pt .pth .bin .ckpt ", NULL, recognise, parse, NULL};
