/* What a checkpoint holds besides tensors: texts, numbers, booleans and lists of them, under unique keys. */
#ifndef SP_FORMAT_METADATA_H
#define SP_FORMAT_METADATA_H

#include "io/utf8.h"
#include "state/names.h"

/* Keys and the items of lists, in all. The largest tokenizers have about a million. */
#define SP_MAX_METADATA_VALUES 5000000

/* An integer that Lua cannot hold is a float, with its exact digits under its key and this. */
#define SP_DIGITS_SUFFIX ".digits"

/* A text, a list, or else a scalar. It owns its text or its items. */
typedef struct SpMetaValue {
  char *text;
  size_t length;
  struct SpMetaValue *items;
  int64_t count;
  SpScalar scalar;
  SpDtype dtype; /* how a file stores its scalars, or SP_ANY_DTYPE; an item's is not used */
} SpMetaValue;

/* Each fills a zeroed value. A list's items start zeroed too. */
bool sp_meta_set_text(SpRuntime *rt, SpMetaValue *value, SpString text);
bool sp_meta_set_list(SpRuntime *rt, SpMetaValue *value, int64_t count);

void sp_meta_clear(SpRuntime *rt, SpMetaValue *value);

/* Holds a list of `count` values that lies inside `depth` others to the limits, and adds it to `*total`. */
bool sp_check_metadata_list(SpRuntime *rt, int depth, uint64_t count, int64_t *total);

/* Start it zeroed, and clear it at the end. */
typedef struct {
  int64_t count;
  SpNames *keys;
  SpMetaValue *values;
} SpMetadata;

/* Each fails on a key that is there already. The first takes over `value`, even if it fails, and the others
 * copy their arguments. */
bool sp_metadata_add(SpRuntime *rt, SpMetadata *metadata, SpString key, SpMetaValue value);
bool sp_metadata_add_text(SpRuntime *rt, SpMetadata *metadata, SpString key, SpString text);
bool sp_metadata_add_scalar(SpRuntime *rt, SpMetadata *metadata, SpString key, SpScalar scalar);

/* Adds the values of `other` whose keys are new. */
bool sp_metadata_merge(SpRuntime *rt, SpMetadata *metadata, const SpMetadata *other);

/* The value under this key, until the next addition; or NULL. */
static inline SpMetaValue *sp_metadata_get(const SpMetadata *metadata, SpString key) {
  int64_t index = metadata->count > 0 ? sp_names_find(metadata->keys, key) : -1;
  return index < 0 ? NULL : &metadata->values[index];
}

static inline bool sp_metadata_has(const SpMetadata *metadata, SpString key) {
  return sp_metadata_get(metadata, key);
}

void sp_metadata_clear(SpRuntime *rt, SpMetadata *metadata);

typedef struct {
  SpString key;
  const SpMetaValue *value;
} SpMetaPair;

/* The pairs sorted by key, so that a Lua table's order cannot change a file. The caller frees the array.
 * NULL on failure. */
SpMetaPair *sp_sorted_metadata(SpRuntime *rt, const SpMetadata *metadata);

#endif
