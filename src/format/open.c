#include "format/open.h"
#include "format/format.h"
#include "format/index.h"

/* As Hugging Face's libraries name the weights in a folder, in the order that they prefer. */
static const char *const weight_files[] = {
    "model.safetensors",           "pytorch_model.bin",         "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin",
    "consolidated.safetensors",
};

/* Another program may have reordered such entries, which is undone, or renamed them, which is kept. */
static bool drop_positional_names(SpRuntime *rt, SpCatalog *catalog) {
  SpState *named = catalog->entries, *unnamed = sp_state_new(rt);
  for (int64_t i = 0; unnamed && i < named->count; i++) {
    SpPhrase room;
    int64_t found = sp_state_find(named, sp_stored_name(unnamed, i, &room));
    if (found < 0 || !sp_state_add(rt, unnamed, SP_NO_NAME, named->tensors[found])) {
      sp_state_release(rt, unnamed);
      return found < 0;
    }
  }
  if (!unnamed) return false;
  catalog->entries = unnamed;
  sp_state_release(rt, named);
  return true;
}

/* Takes over `source`, which may be NULL. */
static SpCatalog *open_source(SpRuntime *rt, SpSource *source) {
  const SpFormat *format = source ? sp_recognise(rt, source) : NULL;
  SpCatalog *catalog = format ? sp_parse(rt, format, source) : NULL;
  sp_source_release(rt, source);
  if (!catalog || !catalog->unnamed || drop_positional_names(rt, catalog)) return catalog;
  sp_catalog_free(rt, catalog);
  return NULL;
}

SpCatalog *sp_open_bytes(SpRuntime *rt, SpString bytes) { return open_source(rt, sp_source_over(rt, bytes)); }

bool sp_find_file(SpRuntime *rt, const char *folder, const char *name, char **found) {
  const char *separator = !*folder || !*sp_base_name(folder) ? "" : "/";
  *found = NULL;
  for (int indexed = 0; indexed < 2 && !*found; indexed++) {
    char *path = sp_path(rt, "%s%s%s%s", folder, separator, name, indexed ? SP_INDEX_SUFFIX : "");
    SpFileKind kind = SP_ABSENT;
    bool looked = path && sp_look_up(rt, path, &kind);
    if (kind == SP_ABSENT)
      sp_free(rt, path);
    else
      *found = path;
    if (!looked) return false;
  }
  return true;
}

static bool find_weights(SpRuntime *rt, const char *folder, char **found) {
  for (size_t i = 0; i < SP_COUNT_OF(weight_files) && !*found; i++)
    if (!sp_find_file(rt, folder, weight_files[i], found)) return false;
  return true;
}

/* A model's folder in a Hugging Face cache holds snapshots, and refs/main names the current one. */
static bool find_in_snapshot(SpRuntime *rt, const char *folder, char **found) {
  char *reference = NULL;
  if (!sp_find_file(rt, folder, "refs/main", &reference)) return false;
  if (!reference) return true;
  SpSource *source = sp_source_open(rt, reference);
  char *commit = source ? sp_source_copy(rt, source, 0, sp_min(source->size, 64)) : NULL;
  char *snapshot =
      commit ? sp_path(rt, "%s/snapshots/%.*s", folder, (int)strspn(commit, "0123456789abcdef"), commit)
             : NULL;
  bool searched = snapshot && find_weights(rt, snapshot, found);
  sp_free(rt, snapshot);
  sp_free(rt, commit);
  sp_source_release(rt, source);
  sp_free(rt, reference);
  return searched;
}

static bool find_in_folder(SpRuntime *rt, const char *folder, char **found) {
  return find_weights(rt, folder, found) && (*found || find_in_snapshot(rt, folder, found)) &&
         (*found ||
          sp_fail(rt, "this folder has no model.safetensors, pytorch_model.bin, adapter_model.safetensors "
                      "or index of their shards; give the path of a file"));
}

SpCatalog *sp_open_checkpoint(SpRuntime *rt, SpString path) {
  if (!sp_check_path(rt, path)) return NULL;
  char *found = NULL;
  SpFileKind kind = SP_ABSENT;
  bool searched = sp_look_up(rt, path.bytes, &kind) &&
                  (kind == SP_FOLDER ? find_in_folder(rt, path.bytes, &found)
                                     : kind != SP_ABSENT || sp_find_file(rt, "", path.bytes, &found));
  const char *file = found ? found : path.bytes;
  SpCatalog *catalog = searched ? open_source(rt, sp_source_open(rt, file)) : NULL;
  if (!catalog) sp_path_context(rt, file);
  sp_free(rt, found);
  return catalog;
}
