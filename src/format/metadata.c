#include "format/metadata.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool add(SpRuntime *rt, SpMetadata *metadata, SpString key, SpMetaValue value) {
  if (!metadata->keys) metadata->keys = sp_names_new(rt);
  SpMetaValue *values =
      metadata->keys ? sp_grow(rt, metadata->values, metadata->count + 1, sizeof value) : NULL;
  if (!values) return false;
  metadata->values = values;
  if (!sp_names_add(rt, metadata->keys, key)) return false;
  values[metadata->count++] = value;
  return true;
}

bool sp_metadata_add_text(SpRuntime *rt, SpMetadata *metadata, SpString key, SpString text) {
  char *copy = sp_alloc(rt, (int64_t)text.length, 1);
  if (!copy) return false;
  memcpy(copy, text.bytes, text.length);
  if (add(rt, metadata, key, (SpMetaValue){.text = copy, .length = text.length})) return true;
  sp_free(rt, copy);
  return false;
}

bool sp_metadata_add_scalar(SpRuntime *rt, SpMetadata *metadata, SpString key, SpScalar scalar) {
  return add(rt, metadata, key, (SpMetaValue){.scalar = scalar});
}

bool sp_metadata_merge(SpRuntime *rt, SpMetadata *metadata, const SpMetadata *other) {
  for (int64_t i = 0; i < other->count; i++) {
    SpString key = sp_name_at(other->keys, i);
    SpMetaValue value = other->values[i];
    if (sp_metadata_has(metadata, key)) continue;
    if (value.text ? !sp_metadata_add_text(rt, metadata, key, (SpString){value.text, value.length})
                   : !add(rt, metadata, key, value))
      return false;
  }
  return true;
}

void sp_metadata_clear(SpRuntime *rt, SpMetadata *metadata) {
  for (int64_t i = 0; i < metadata->count; i++) sp_free(rt, metadata->values[i].text);
  sp_free(rt, metadata->values);
  sp_names_release(rt, metadata->keys);
  *metadata = (SpMetadata){0};
}

SpPhrase sp_exact_text(SpScalar scalar) {
  SpPhrase phrase;
  if (scalar.kind == SP_FLOATING) {
    /* This trial is printed and read in the one locale, whichever that is. */
    int digits = 15;
    for (; digits < 17; digits++) {
      snprintf(phrase.text, sizeof phrase.text, "%.*g", digits, scalar.real);
      if (strtod(phrase.text, NULL) == scalar.real) break;
    }
    return sp_number_text(scalar.real, digits);
  }
  if (scalar.kind == SP_BOOLEAN)
    snprintf(phrase.text, sizeof phrase.text, "%s", scalar.integer ? "true" : "false");
  else
    snprintf(phrase.text, sizeof phrase.text, "%" PRId64, scalar.integer);
  return phrase;
}
