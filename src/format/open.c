#include "format/open.h"
#include "format/format.h"
#include "format/index.h"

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

static SpCatalog *open_source(SpRuntime *rt, SpSource *source, bool *replaced) {
  const SpFormat *format = sp_recognise(rt, source);
  SpCatalog *catalog = format ? sp_parse(rt, format, source) : NULL;
  /* A save replaces or removes the index before it touches any shard that this names. So if the index is
   * still in place now that all have been opened, they belong together. */
  bool whole = format != &sp_shard_index || !source->path ||
               (sp_source_is_replaced(rt, source, replaced) && !*replaced);
  if (catalog && whole && (!catalog->unnamed || drop_positional_names(rt, catalog))) return catalog;
  sp_catalog_free(rt, catalog);
  return NULL;
}

SpCatalog *sp_open_bytes(SpRuntime *rt, SpString bytes) {
  bool replaced = false;
  SpSource *source = sp_source_over(rt, bytes);
  SpCatalog *catalog = source ? open_source(rt, source, &replaced) : NULL;
  sp_source_release(rt, source);
  return catalog;
}

SpCatalog *sp_open_checkpoint(SpRuntime *rt, SpString path) {
  for (int attempt = 1;; attempt++) {
    char *file = sp_find_checkpoint(rt, path);
    if (!file) return NULL;
    SpSource *source = sp_source_open(rt, file);
    /* A file that was there a moment ago has given way to shards, or an index to a single file. */
    bool replaced = !source && rt->error.from_system;
    SpCatalog *catalog = source ? open_source(rt, source, &replaced) : NULL;
    bool again = replaced && attempt < SP_MAX_LOAD_ATTEMPTS;
    if (source && replaced) sp_fail(rt, "the files keep changing: another process is saving to this path");
    if (!catalog) sp_path_context(rt, file);
    sp_source_release(rt, source);
    sp_free(rt, file);
    if (!again) return catalog;
  }
}

bool sp_files_have_changed(const SpState *entries) {
  for (int64_t i = 0; i < entries->count; i++) {
    const SpSource *source = sp_blob_of(entries->tensors[i]->storage)->source;
    if (source && source->changed) return true;
  }
  return false;
}
