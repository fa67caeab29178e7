#include "format/settings.h"
#include "format/blob.h"
#include "format/pickle/tree.h"
#include "io/json.h"

#ifndef SP_HAVE_JANSSON

bool sp_add_settings(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob) {
  (void)rt, (void)catalog, (void)name, (void)blob;
  return true;
}

#else

typedef struct {
  SpRuntime *rt;
  SpMetadata *metadata;
  SpText key;
  int64_t values, bytes; /* so far, which are held to the limits of a flattened pickle */
} Settings;

static bool add_value(Settings *s, json_t *value);

static bool add_below(Settings *s, const char *step, json_t *value) {
  size_t length = s->key.length;
  sp_appendf(&s->key, ".%s", step);
  bool added = !s->key.failed && sp_check_flat_size(s->rt, ++s->values, s->bytes += (int64_t)s->key.length) &&
               add_value(s, value);
  s->key.length = length;
  return added;
}

/* The parser has limited the depth. Only objects have members to visit, and only arrays items. */
static bool add_value(Settings *s, json_t *value) {
  const char *name = NULL;
  json_t *item = NULL;
  json_object_foreach(value, name, item) {
    /* That member is a pickle of what its neighbours describe, in Base64. */
    if (strcmp(name, ":serialized:") != 0 && !add_below(s, name, item)) return false;
  }
  for (size_t i = 0; i < json_array_size(value); i++)
    if (!add_below(s, sp_exact_text(sp_integer((int64_t)i)).text, json_array_get(value, i))) return false;

  SpString key = {s->key.bytes, s->key.length};
  SpScalar scalar;
  if (sp_metadata_has(s->metadata, key)) return true;
  if (sp_json_scalar(value, &scalar)) return sp_metadata_add_scalar(s->rt, s->metadata, key, scalar);
  return !json_is_string(value) || sp_metadata_add_text(s->rt, s->metadata, key, sp_json_string(value));
}

bool sp_add_settings(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob) {
  SpString text = {sp_read_blob(rt, blob, blob->size), (size_t)blob->size};
  if (!text.bytes) return false;
  Settings settings = {rt, &catalog->metadata, {.rt = rt}, 0, 0};
  sp_append(&settings.key, name);
  SpJson json = {0};
  bool added =
      !settings.key.failed && sp_json_parse(rt, text, SP_JSON_PYTHON, "it", &json)
          ? add_value(&settings, json.root) && (sp_metadata_has(&catalog->metadata, name) ||
                                                sp_metadata_add_text(rt, &catalog->metadata, name, text))
          : !rt->error.out_of_memory;
  sp_json_clear(rt, &json);
  sp_free(rt, settings.key.bytes);
  sp_free(rt, (char *)text.bytes);
  return added;
}

#endif
