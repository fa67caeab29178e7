#include "format/metadata.h"
#include "base/memory.h"
#include "io/limits.h"

#include <stdlib.h>

bool sp_meta_set_text(SpRuntime *rt, SpMetaValue *value, SpString text) {
  value->text = sp_alloc(rt, (int64_t)text.length, 1);
  if (!value->text) return false;
  memcpy(value->text, text.bytes, text.length);
  value->length = text.length;
  return true;
}

bool sp_meta_set_list(SpRuntime *rt, SpMetaValue *value, int64_t count) {
  value->items = sp_alloc_zeroed(rt, count, sizeof *value);
  if (value->items) value->count = count;
  return value->items;
}

void sp_meta_clear(SpRuntime *rt, SpMetaValue *value) {
  for (int64_t i = 0; i < value->count; i++) sp_meta_clear(rt, &value->items[i]);
  sp_free(rt, value->items);
  sp_free(rt, value->text);
  *value = (SpMetaValue){0};
}

bool sp_check_metadata_list(SpRuntime *rt, int depth, uint64_t count, int64_t *total) {
  if (depth >= SP_MAX_NESTING) return sp_fail(rt, "lists nest past the limit of %d levels", SP_MAX_NESTING);
  if (count > (uint64_t)(SP_MAX_METADATA_VALUES - *total))
    return sp_fail(rt, "the values of metadata are past the limit of %d", SP_MAX_METADATA_VALUES);
  *total += (int64_t)count;
  return true;
}

bool sp_metadata_add(SpRuntime *rt, SpMetadata *metadata, SpString key, SpMetaValue value) {
  if (!metadata->keys) metadata->keys = sp_names_new(rt);
  SpMetaValue *values =
      metadata->keys ? sp_grow(rt, metadata->values, metadata->count + 1, sizeof value) : NULL;
  if (values) metadata->values = values;
  if (!values || !sp_names_add(rt, metadata->keys, key)) {
    sp_meta_clear(rt, &value);
    return false;
  }
  values[metadata->count++] = value;
  return true;
}

bool sp_metadata_add_text(SpRuntime *rt, SpMetadata *metadata, SpString key, SpString text) {
  SpMetaValue value = {.dtype = SP_ANY_DTYPE};
  return sp_meta_set_text(rt, &value, text) && sp_metadata_add(rt, metadata, key, value);
}

bool sp_metadata_add_scalar(SpRuntime *rt, SpMetadata *metadata, SpString key, SpScalar scalar) {
  return sp_metadata_add(rt, metadata, key, (SpMetaValue){.scalar = scalar, .dtype = SP_ANY_DTYPE});
}

/* After a failure, `copy` must still be cleared. */
static bool copy_value(SpRuntime *rt, SpMetaValue *copy, const SpMetaValue *value) {
  *copy = (SpMetaValue){.scalar = value->scalar, .dtype = value->dtype};
  if (value->text) return sp_meta_set_text(rt, copy, (SpString){value->text, value->length});
  if (value->items && !sp_meta_set_list(rt, copy, value->count)) return false;
  for (int64_t i = 0; i < value->count; i++)
    if (!copy_value(rt, &copy->items[i], &value->items[i])) return false;
  return true;
}

bool sp_metadata_merge(SpRuntime *rt, SpMetadata *metadata, const SpMetadata *other) {
  for (int64_t i = 0; i < other->count; i++) {
    SpString key = sp_name_at(other->keys, i);
    if (sp_metadata_has(metadata, key)) continue;
    if (!sp_metadata_add(rt, metadata, key, (SpMetaValue){0}) ||
        !copy_value(rt, &metadata->values[metadata->count - 1], &other->values[i]))
      return false;
  }
  return true;
}

void sp_metadata_clear(SpRuntime *rt, SpMetadata *metadata) {
  for (int64_t i = 0; i < metadata->count; i++) sp_meta_clear(rt, &metadata->values[i]);
  sp_free(rt, metadata->values);
  sp_names_release(rt, metadata->keys);
  *metadata = (SpMetadata){0};
}

static int by_key(const void *a, const void *b) {
  return sp_natural_order(((const SpMetaPair *)a)->key, ((const SpMetaPair *)b)->key);
}

SpMetaPair *sp_sorted_metadata(SpRuntime *rt, const SpMetadata *metadata) {
  SpMetaPair *pairs = sp_alloc(rt, metadata->count, sizeof *pairs);
  if (!pairs) return NULL;
  for (int64_t i = 0; i < metadata->count; i++)
    pairs[i] = (SpMetaPair){sp_name_at(metadata->keys, i), &metadata->values[i]};
  qsort(pairs, (size_t)metadata->count, sizeof *pairs, by_key);
  return pairs;
}
