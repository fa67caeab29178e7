#include "format/catalog.h"

static void release_blob(SpRuntime *rt, SpStorage *unloaded) {
  sp_source_release(rt, sp_blob_of(unloaded)->source);
  sp_free(rt, unloaded->owner);
}

SpStorage *sp_unloaded_storage(SpRuntime *rt, const SpBlob *blob) {
  int64_t end = 0;
  if (!sp_source_reaches(rt, blob->source, sp_add(blob->offset, blob->stored_size, &end) ? end : INT64_MAX))
    return NULL;
  SpBlob *copy = sp_alloc(rt, 1, sizeof *copy);
  SpStorage *unloaded =
      copy ? sp_storage_wrap(rt, NULL, blob->size - blob->skipped, release_blob, copy) : NULL;
  if (!unloaded) {
    sp_free(rt, copy);
    return NULL;
  }
  *copy = *blob;
  blob->source->references++;
  return unloaded;
}

SpCatalog *sp_catalog_new(SpRuntime *rt) {
  SpCatalog *catalog = sp_alloc_zeroed(rt, 1, sizeof *catalog);
  if (!catalog) return NULL;
  catalog->entries = sp_state_new(rt);
  if (catalog->entries) return catalog;
  sp_free(rt, catalog);
  return NULL;
}

void sp_catalog_free(SpRuntime *rt, SpCatalog *catalog) {
  if (!catalog) return;
  sp_state_release(rt, catalog->entries);
  sp_metadata_clear(rt, &catalog->metadata);
  sp_free(rt, catalog);
}

bool sp_catalog_add_view(SpRuntime *rt, SpCatalog *catalog, SpString name, SpStorage *unloaded, SpDtype dtype,
                         const SpGeometry *geometry) {
  if (!sp_check_max_entries(rt, catalog->entries->count + 1)) return false;
  SpTensor *tensor = sp_tensor_over(rt, unloaded, dtype, geometry);
  bool added = tensor && sp_state_add(rt, catalog->entries, name, tensor);
  sp_tensor_release(rt, tensor);
  return added;
}

bool sp_catalog_add(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob, SpDtype dtype,
                    const SpGeometry *geometry) {
  SpStorage *unloaded = sp_unloaded_storage(rt, blob);
  bool added = unloaded && sp_catalog_add_view(rt, catalog, name, unloaded, dtype, geometry);
  sp_storage_release(rt, unloaded);
  return added;
}

/* One byte stands for all of its elements, and the kind's text follows the blob. */
bool sp_catalog_add_unreadable(SpRuntime *rt, SpCatalog *catalog, SpString name, const char *kind, int rank,
                               const int64_t *shape) {
  if (!sp_check_rank(rt, rank)) return false;
  SpGeometry geometry = {.rank = rank};
  for (int d = 0; d < rank; d++) geometry.shape[d] = shape[d];
  SpBlob *blob = sp_alloc(rt, 1, sizeof *blob + strlen(kind) + 1);
  SpStorage *unloaded = blob ? sp_storage_wrap(rt, NULL, 1, release_blob, blob) : NULL;
  if (!unloaded) {
    sp_free(rt, blob);
    return false;
  }
  *blob = (SpBlob){.unreadable = memcpy(blob + 1, kind, strlen(kind) + 1)};
  bool added = sp_catalog_add_view(rt, catalog, name, unloaded, SP_U8, &geometry);
  sp_storage_release(rt, unloaded);
  return added;
}

bool sp_check_readable(SpRuntime *rt, const SpState *entries) {
  for (int64_t i = 0; i < entries->count; i++) {
    const char *kind = sp_unreadable_kind(entries->tensors[i]);
    if (!kind) continue;
    return sp_fail(rt, "entry %s is %s, which statepack cannot read; the option only can leave it out",
                   entries->names ? sp_quote(sp_entry_name(entries, i)).text : "without a name", kind);
  }
  return true;
}

int64_t sp_reach(const SpTensor *tensor) {
  return (tensor->offset + sp_span(tensor)) * sp_dtype_size(tensor->dtype);
}
