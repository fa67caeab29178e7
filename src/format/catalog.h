/* What a parser finds in a checkpoint, and where its values lie. None of them has been read yet. */
#ifndef SP_FORMAT_CATALOG_H
#define SP_FORMAT_CATALOG_H

#include "format/metadata.h"
#include "io/limits.h"
#include "io/source.h"
#include "state/state.h"

/* Of one checkpoint's files, this many stay open; others are opened when they are needed. */
#define SP_OPEN_FILES 32

/* A run of bytes in a source. */
typedef struct {
  SpSource *source;
  int64_t offset, stored_size; /* where it lies */
  int64_t size;                /* once inflated */
  bool deflated;
  bool has_checksum;
  uint32_t checksum;                /* CRC-32 */
  int64_t skipped;                  /* leading bytes that are not values */
  int swapped;                      /* the width of its big-endian words, or 0 */
  const struct SpBlockType *blocks; /* if it is quantized; `size` is then that of its values as f32 */
  const char *unreadable; /* if set, the kind of weights that we cannot read; there may then be no source */
} SpBlob;

static inline SpBlob sp_plain_blob(SpSource *source, int64_t offset, int64_t size) {
  return (SpBlob){.source = source, .offset = offset, .stored_size = size, .size = size};
}

/* A storage with no data, that stands for the values of a blob. Tensors over it are checked against its
 * bounds and share it as they will share memory. It fails unless the blob lies inside its source. */
SpStorage *sp_unloaded_storage(SpRuntime *rt, const SpBlob *blob);
static inline const SpBlob *sp_blob_of(const SpStorage *unloaded) { return unloaded->owner; }

typedef struct {
  SpState *entries; /* over unloaded storages */
  SpMetadata metadata;
  const char *format; /* its name */
  bool unnamed;       /* the names are only positions, written down because the format needs names */
  bool nested; /* it holds more than a flat dictionary of tensors, and so more than a save could write */
  int64_t external_bytes; /* the size of any other files that the entries lie in */
} SpCatalog;

/* Empty; NULL on failure. */
SpCatalog *sp_catalog_new(SpRuntime *rt);

/* Takes NULL too. */
void sp_catalog_free(SpRuntime *rt, SpCatalog *catalog);

/* Adds an entry that is a view of an unloaded storage, or of a blob that it has to itself. */
bool sp_catalog_add_view(SpRuntime *rt, SpCatalog *catalog, SpString name, SpStorage *unloaded, SpDtype dtype,
                         const SpGeometry *geometry);
bool sp_catalog_add(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob, SpDtype dtype,
                    const SpGeometry *geometry);

/* Adds an entry whose weights we cannot read, so that only an attempt to read that entry fails. `kind` is
 * copied, and says what it is: "a sparse tensor", "of type F4". The rank is 0 if the shape is unknown. */
bool sp_catalog_add_unreadable(SpRuntime *rt, SpCatalog *catalog, SpString name, const char *kind, int rank,
                               const int64_t *shape);

/* The kind of such an entry, or NULL for any other. */
static inline const char *sp_unreadable_kind(const SpTensor *entry) {
  return sp_blob_of(entry->storage)->unreadable;
}

/* Fails on the first such entry, with its name and kind. */
bool sp_check_readable(SpRuntime *rt, const SpState *entries);

/* How far into its storage a tensor reaches, in bytes. */
int64_t sp_reach(const SpTensor *tensor);

typedef struct {
  bool mapped; /* values that a file holds as memory would are mapped, not read */
  bool casts;  /* floating entries are converted to `dtype` as they are read */
  SpDtype dtype;
  const SpTensor *bytes; /* if it holds the source, values that lie there as memory would are views of it */
} SpReadOptions;

/* The type that an entry of this one is read as. */
static inline SpDtype sp_dtype_when_read(const SpReadOptions *options, SpDtype dtype) {
  return options->casts && sp_is_float(dtype) ? options->dtype : dtype;
}

/* Reads `wanted`, which is a catalog's entries or some of them, and returns a state with their values.
 * NULL on failure. */
SpState *sp_read_entries(SpRuntime *rt, const SpState *wanted, const SpReadOptions *options);

#endif
