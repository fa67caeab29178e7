/* What a checkpoint holds besides tensors: texts, numbers and booleans under unique keys. */
#ifndef SP_FORMAT_METADATA_H
#define SP_FORMAT_METADATA_H

#include "base/dtype.h"
#include "state/names.h"

typedef struct {
  char *text; /* owned; NULL if the value is `scalar` */
  size_t length;
  SpScalar scalar;
} SpMetaValue;

/* Start it zeroed, and clear it at the end. */
typedef struct {
  int64_t count;
  SpNames *keys;
  SpMetaValue *values;
} SpMetadata;

/* Each copies its arguments, and fails on a key that is there already. */
bool sp_metadata_add_text(SpRuntime *rt, SpMetadata *metadata, SpString key, SpString text);
bool sp_metadata_add_scalar(SpRuntime *rt, SpMetadata *metadata, SpString key, SpScalar scalar);

/* Adds the values of `other` whose keys are new. */
bool sp_metadata_merge(SpRuntime *rt, SpMetadata *metadata, const SpMetadata *other);

static inline bool sp_metadata_has(const SpMetadata *metadata, SpString key) {
  return metadata->count > 0 && sp_names_find(metadata->keys, key) >= 0;
}

void sp_metadata_clear(SpRuntime *rt, SpMetadata *metadata);

/* The shortest text that reads back as this value. */
SpPhrase sp_exact_text(SpScalar scalar);

#endif
