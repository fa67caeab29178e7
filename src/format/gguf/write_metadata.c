#include "format/gguf/gguf.h"
#include "io/utf8.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

static bool all_within(const SpMetaValue *values, int64_t count, double min, double max) {
  for (int64_t i = 0; i < count; i++) {
    double x = sp_as_real(values[i].scalar);
    if (isfinite(x) && (x < min || x > max)) return false;
  }
  return true;
}

/* For scalars that have no type yet: the one that llama.cpp expects of such a value, if it can hold them. */
static SpDtype usual_dtype(const SpMetaValue *values, int64_t count, bool in_list) {
  SpKind kind = SP_BOOLEAN;
  for (int64_t i = 0; i < count; i++) kind = (SpKind)sp_max(kind, values[i].scalar.kind);
  if (kind == SP_BOOLEAN) return SP_BOOL;
  if (kind == SP_FLOATING) return all_within(values, count, -FLT_MAX, FLT_MAX) ? SP_F32 : SP_F64;
  if (!in_list && all_within(values, count, 0, UINT32_MAX)) return SP_U32;
  return all_within(values, count, INT32_MIN, INT32_MAX) ? SP_I32 : SP_I64;
}

static const char *kind_name(const SpMetaValue *value) {
  return value->items                       ? "a list"
         : value->text                      ? "a string"
         : value->scalar.kind == SP_BOOLEAN ? "a boolean"
                                            : "a number";
}

/* The one code for a lone value, or for all the items of a list. `dtype` may be SP_ANY_DTYPE. */
static bool choose_code(SpRuntime *rt, const SpMetaValue *values, int64_t count, bool in_list, SpDtype dtype,
                        int *code) {
  for (int64_t i = 1; i < count; i++)
    if (strcmp(kind_name(&values[i]), kind_name(values)) != 0)
      return sp_fail(rt, "a GGUF list cannot have both %s and %s", kind_name(values), kind_name(&values[i]));
  if (count > 0 && values->items) {
    if (in_list) return sp_fail(rt, "ggml opens no file with a list of lists");
    *code = SP_GGUF_LIST;
  } else if (dtype == SP_ANY_DTYPE) {
    *code = count == 0 || values->text ? SP_GGUF_STRING
                                       : sp_gguf_scalar_code(usual_dtype(values, count, in_list));
  } else {
    *code = sp_gguf_scalar_code(dtype);
    if (*code < 0) return sp_fail(rt, "GGUF metadata cannot have the type %s", sp_dtype_name(dtype));
    if (count > 0 && (values->text || (values->scalar.kind == SP_BOOLEAN) != (dtype == SP_BOOL)))
      return sp_fail(rt, "%s cannot hold %s", sp_dtype_name(dtype), kind_name(values));
  }
  return true;
}

static bool append_value(SpText *text, const SpMetaValue *value, int code, SpDtype dtype) {
  if (value->text) {
    sp_gguf_append_string(text, (SpString){value->text, value->length});
  } else if (value->items) {
    if (!choose_code(text->rt, value->items, value->count, true, dtype, &code)) return false;
    sp_gguf_append_integer(text, (uint64_t)code, 4);
    sp_gguf_append_integer(text, (uint64_t)value->count, 8);
    for (int64_t i = 0; i < value->count; i++)
      if (!append_value(text, &value->items[i], code, dtype)) return false;
  } else {
    uint64_t bits = 0;
    dtype = sp_gguf_scalar_dtype((uint32_t)code);
    if (!sp_store_element(text->rt, dtype, &bits, value->scalar)) return false;
    sp_gguf_append_integer(text, bits, sp_dtype_size(dtype));
  }
  return true;
}

/* A 64-bit integer that Lua could not hold was loaded as a float and its digits. This finds its bits again,
 * unless the float has changed since. */
static bool restore_integer(const SpMetaValue *value, const SpMetaValue *digits, uint64_t *bits) {
  char number[24] = "", *end = NULL;
  if (!value || !digits || !digits->text || digits->length == 0 || digits->length >= sizeof number)
    return false;
  if (value->text || value->items || (value->dtype != SP_U64 && value->dtype != SP_I64)) return false;
  memcpy(number, digits->text, digits->length);
  errno = 0;
  *bits = value->dtype == SP_U64 ? strtoull(number, &end, 10) : (uint64_t)strtoll(number, &end, 10);
  double real = value->dtype == SP_U64 ? (double)*bits : (double)(int64_t)*bits;
  return !errno && !*end && real == sp_as_real(value->scalar);
}

static bool is_digits_of_integer(const SpMetadata *metadata, SpMetaPair pair) {
  uint64_t bits = 0;
  if (!sp_ends_with(pair.key, SP_DIGITS_SUFFIX)) return false;
  pair.key.length -= strlen(SP_DIGITS_SUFFIX);
  return restore_integer(sp_metadata_get(metadata, pair.key), pair.value, &bits);
}

static bool check_key(SpRuntime *rt, SpString key) {
  if (key.length == 0) return sp_fail(rt, "ggml opens no file with an empty key");
  if (key.length > SP_GGUF_MAX_NAME)
    return sp_fail(rt, "the key is past a GGUF file's limit of %d bytes", SP_GGUF_MAX_NAME);
  if (sp_same_string(key, sp_string(SP_UNNAMED))) return sp_fail(rt, "the key is reserved");
  return sp_check_stored_name(rt, key);
}

static bool append_pair(SpText *text, const SpMetadata *metadata, SpMetaPair pair) {
  SpRuntime *rt = text->rt;
  int code = 0;
  if (!check_key(rt, pair.key) || !choose_code(rt, pair.value, 1, false, pair.value->dtype, &code))
    return false;
  if (sp_same_string(pair.key, sp_string("general.alignment")) && code != sp_gguf_scalar_code(SP_U32))
    return sp_fail(rt, "ggml opens no file in which its type is not u32");
  sp_gguf_append_string(text, pair.key);
  sp_gguf_append_integer(text, (uint64_t)code, 4);

  char *digits_key = sp_path(rt, "%s" SP_DIGITS_SUFFIX, pair.key.bytes);
  if (!digits_key) return false;
  uint64_t bits = 0;
  bool restored = restore_integer(pair.value, sp_metadata_get(metadata, sp_string(digits_key)), &bits);
  sp_free(rt, digits_key);
  if (restored) sp_gguf_append_integer(text, bits, 8);
  return restored || append_value(text, pair.value, code, pair.value->dtype);
}

bool sp_gguf_append_metadata(SpText *text, const SpMetadata *metadata, int64_t *count) {
  SpMetaPair *pairs = sp_sorted_metadata(text->rt, metadata);
  bool appended = pairs;
  for (int64_t i = 0; appended && i < metadata->count; i++) {
    if (is_digits_of_integer(metadata, pairs[i])) continue;
    appended = append_pair(text, metadata, pairs[i]) ||
               sp_context(text->rt, "metadata %s", sp_quote(pairs[i].key).text);
    ++*count;
  }
  sp_free(text->rt, pairs);
  return appended && !text->failed;
}
