#include "format/catalog.h"

#include <inttypes.h>

static void release_blob(SpRuntime *rt, SpStorage *hollow) {
  sp_source_release(rt, sp_blob_of(hollow)->source);
  sp_free(rt, hollow->owner);
}

SpStorage *sp_unloaded_storage(SpRuntime *rt, const SpBlob *blob) {
  int64_t end = 0;
  if (!sp_source_reaches(rt, blob->source, sp_add(blob->offset, blob->stored_size, &end) ? end : INT64_MAX))
    return NULL;
  SpBlob *copy = sp_alloc(rt, 1, sizeof *copy);
  SpStorage *hollow = copy ? sp_storage_wrap(rt, NULL, blob->size - blob->skipped, release_blob, copy) : NULL;
  if (!hollow) {
    sp_free(rt, copy);
    return NULL;
  }
  *copy = *blob;
  blob->source->references++;
  return hollow;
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

bool sp_check_entry_count(SpRuntime *rt, int64_t count) {
  return count <= SP_MAX_ENTRIES ||
         sp_fail(rt, "%" PRId64 " entries are past the limit of %d", count, SP_MAX_ENTRIES);
}

bool sp_check_header_size(SpRuntime *rt, const char *what, uint64_t bytes) {
  return bytes <= SP_MAX_HEADER ||
         sp_fail(rt, "%s of %" PRIu64 " bytes is past the limit of %d", what, bytes, SP_MAX_HEADER);
}

bool sp_catalog_add_view(SpRuntime *rt, SpCatalog *catalog, SpString name, SpStorage *hollow, SpDtype dtype,
                         const SpGeometry *geometry) {
  if (!sp_check_entry_count(rt, catalog->entries->count + 1)) return false;
  SpTensor *tensor = sp_tensor_over(rt, hollow, dtype, geometry);
  bool added = tensor && sp_state_add(rt, catalog->entries, name, tensor);
  sp_tensor_release(rt, tensor);
  return added;
}

bool sp_catalog_add(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob, SpDtype dtype,
                    const SpGeometry *geometry) {
  SpStorage *hollow = sp_unloaded_storage(rt, blob);
  bool added = hollow && sp_catalog_add_view(rt, catalog, name, hollow, dtype, geometry);
  sp_storage_release(rt, hollow);
  return added;
}

int64_t sp_reach(const SpTensor *tensor) {
  return (tensor->offset + sp_span(tensor)) * sp_dtype_size(tensor->dtype);
}
