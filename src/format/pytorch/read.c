/* PyTorch's files: a pickle that describes tensors, and the storages that they view. Since version 1.6
 * both are members of a zip archive; before it, five pickles were followed by the storages. */
#include "format/archive.h"
#include "format/blob.h"
#include "format/find.h"
#include "format/pickle/flatten.h"
#include "format/pickle/opcodes.h"
#include "format/pytorch/pytorch.h"
#include "io/limits.h"

#define PICKLE_NAME "data.pkl"
#define LEGACY_MAGIC "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19"
#define LEGACY_MAGIC_TEXT "L119547037146038801333356L\n" /* the same number, in protocol 1 */
#define FRAME_SIZE 9 /* protocol 4 puts this much more before the magic number */

static bool parse_unzipped(SpRuntime *rt, SpSource *source, SpPickles *pickles, SpCatalog *catalog) {
  char head[sizeof LEGACY_MAGIC_TEXT] = {0};
  if (!sp_source_read(rt, source, 0, head, sp_min(source->size, sizeof head))) return false;
  bool legacy = memcmp(head + 2 + (head[1] >= 4 ? FRAME_SIZE : 0), LEGACY_MAGIC, strlen(LEGACY_MAGIC)) == 0 ||
                memcmp(head, LEGACY_MAGIC_TEXT, strlen(LEGACY_MAGIC_TEXT)) == 0;
  SpPyValue *root =
      legacy ? sp_unpickle_legacy(rt, source, 0, pickles) : sp_unpickle(rt, source, &(int64_t){0}, pickles);
  return root && sp_torch_locate_embedded(rt, pickles) &&
         sp_pickle_flatten(rt, pickles, root, SP_NO_NAME, true, catalog) &&
         (legacy || source->in_archive || catalog->entries->count > 0 ||
          sp_fail(rt, "this is a plain Python pickle with no tensors or arrays in it"));
}

static bool check_byte_order(SpRuntime *rt, const SpTorchArchive *archive) {
  int64_t order = -1;
  return sp_torch_find_member(rt, archive, "", sp_string("byteorder"), &order) &&
         (order < 0 || archive->zip->members[order].size != (int64_t)strlen("big") ||
          sp_fail(rt,
                  "PyTorch saved this on a big-endian machine; load and save it again with PyTorch here"));
}

/* Adds what the pickle in one member holds, under `name`. Its storages lie in `subfolder`. */
static bool add_zipped(SpRuntime *rt, const SpTorchArchive *archive, int64_t member, const char *subfolder,
                       SpString name, bool weights, SpCatalog *catalog) {
  SpBlob blob = sp_member_blob(archive->zip, member);
  blob.has_checksum = blob.checksum != 0; /* PyTorch can be told to leave checksums out */
  SpPickles pickles = {0};
  SpPyValue *root = sp_unpickle_blob(rt, &blob, &pickles);
  bool added = root && sp_torch_locate_zipped(rt, archive, subfolder, &pickles) &&
               sp_torch_locate_embedded(rt, &pickles) &&
               sp_torch_script_read_classes(rt, archive, &pickles) &&
               sp_pickle_flatten(rt, &pickles, root, name, weights, catalog);
  sp_pickles_clear(rt, &pickles);
  return added;
}

/* Freezing a TorchScript module turns its weights into constants of its code, and drops its `training`
 * attribute. Otherwise the constants are only noted, like its other tensors outside the state_dict. */
static bool is_frozen(const SpCatalog *catalog) {
  const SpMetadata *metadata = &catalog->metadata;
  return catalog->entries->count == 0 || !metadata->keys ||
         sp_names_find(metadata->keys, sp_string("training")) < 0;
}

static bool parse_zipped(SpRuntime *rt, const SpZip *zip, int64_t pickle, SpCatalog *catalog) {
  const char *path = sp_name_at(zip->names, pickle).bytes;
  SpTorchArchive archive = {zip, {path, (size_t)sp_folder_length(path)}};
  int64_t constants = -1;
  catalog->unnamed = sp_zip_has_comment(zip, SP_UNNAMED);
  return check_byte_order(rt, &archive) &&
         add_zipped(rt, &archive, pickle, "data/", SP_NO_NAME, true, catalog) &&
         sp_torch_find_member(rt, &archive, "", sp_string("constants.pkl"), &constants) &&
         (constants < 0 || add_zipped(rt, &archive, constants, "constants/", sp_string("CONSTANTS"),
                                      is_frozen(catalog), catalog));
}

/* The one nearest the top, since an archive may hold others below its own. */
static int64_t find_pickle(const SpZip *zip) {
  int64_t found = -1;
  bool versioned = false, has_checkpoints = false;
  for (int64_t i = 0; i < zip->count; i++) {
    SpString name = sp_name_at(zip->names, i);
    versioned |= strcmp(sp_base_name(name.bytes), "version") == 0;
    has_checkpoints |= sp_has_checkpoint_extension(name.bytes);
    if (strcmp(sp_base_name(name.bytes), PICKLE_NAME) != 0) continue;
    if (found < 0 || name.length < sp_name_at(zip->names, found).length) found = i;
  }
  return has_checkpoints && !versioned ? -1 : found; /* anything may be called data.pkl */
}

/* Protocol 1 has no mark. But after any open tuples, a checkpoint starts with a dictionary, list or class,
 * which goes to the memo's first place. */
static bool has_protocol_1(SpString head) {
  size_t at = 0;
  while (at < head.length && head.bytes[at] == MARK) at++;
  if (at == head.length || !memchr((char[]){EMPTY_DICT, EMPTY_LIST, GLOBAL}, head.bytes[at], 3)) return false;
  for (int lines = head.bytes[at++] == GLOBAL ? 2 : 0; lines > 0 && at < head.length; at++)
    lines -= head.bytes[at] == '\n';
  return at + 1 < head.length && head.bytes[at] == BINPUT && (unsigned char)head.bytes[at + 1] <= 1;
}

static bool is_pickle(SpString head) {
  return (head.length >= 2 && (unsigned char)head.bytes[0] == PROTO && head.bytes[1] >= 2 &&
          head.bytes[1] <= 5) ||
         sp_starts_with(head, LEGACY_MAGIC_TEXT) || has_protocol_1(head);
}

static bool recognise(SpString head) { return sp_is_zip(head) || is_pickle(head); }

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  char head[4];
  if (!sp_source_read(rt, source, 0, head, sizeof head)) return false;
  if (!sp_is_zip((SpString){head, sizeof head})) {
    SpPickles pickles = {0};
    bool parsed = parse_unzipped(rt, source, &pickles, catalog);
    sp_pickles_clear(rt, &pickles);
    return parsed;
  }
  SpZip zip;
  bool parsed = sp_zip_read(rt, source, &zip);
  int64_t pickle = parsed ? find_pickle(&zip) : -1;
  parsed =
      parsed && (pickle < 0 ? sp_archive_add(rt, &zip, catalog) : parse_zipped(rt, &zip, pickle, catalog));
  sp_zip_clear(rt, &zip);
  return parsed;
}

const SpFormat sp_pytorch = {"pytorch", ".pt .pth .bin .ckpt ", NULL, recognise, parse, &sp_pytorch_encoder};
