#include "format/gguf/gguf.h"
#include "io/utf8.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#define PREAMBLE_SIZE 24 /* the magic, the version and the two counts */

static void append_integer(SpText *text, uint64_t value, int size) {
  sp_append(text, (SpString){(const char *)&value, (size_t)size});
}

static void append_string(SpText *text, SpString string) {
  append_integer(text, string.length, 8);
  sp_append(text, string);
}

static bool check_name(SpRuntime *rt, SpString name) {
  if (name.length > SP_GGUF_MAX_NAME)
    return sp_fail(rt, "the name is past a GGUF file's limit of %d bytes", SP_GGUF_MAX_NAME);
  return sp_check_stored_name(rt, name);
}

/* Metadata */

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
    append_string(text, (SpString){value->text, value->length});
  } else if (value->items) {
    if (!choose_code(text->rt, value->items, value->count, true, dtype, &code)) return false;
    append_integer(text, (uint64_t)code, 4);
    append_integer(text, (uint64_t)value->count, 8);
    for (int64_t i = 0; i < value->count; i++)
      if (!append_value(text, &value->items[i], code, dtype)) return false;
  } else {
    uint64_t bits = 0;
    dtype = sp_gguf_scalar_dtype((uint32_t)code);
    if (!sp_store_element(text->rt, dtype, &bits, value->scalar)) return false;
    append_integer(text, bits, sp_dtype_size(dtype));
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

static bool append_pair(SpText *text, const SpMetadata *metadata, SpMetaPair pair) {
  SpRuntime *rt = text->rt;
  int code = 0;
  if (sp_same_string(pair.key, sp_string(SP_UNNAMED))) return sp_fail(rt, "the key is reserved");
  if (!check_name(rt, pair.key) || !choose_code(rt, pair.value, 1, false, pair.value->dtype, &code))
    return false;
  append_string(text, pair.key);
  append_integer(text, (uint64_t)code, 4);

  char *digits_key = sp_path(rt, "%s" SP_DIGITS_SUFFIX, pair.key.bytes);
  if (!digits_key) return false;
  uint64_t bits = 0;
  bool restored = restore_integer(pair.value, sp_metadata_get(metadata, sp_string(digits_key)), &bits);
  sp_free(rt, digits_key);
  if (restored) append_integer(text, bits, 8);
  return restored || append_value(text, pair.value, code, pair.value->dtype);
}

static bool append_metadata(SpText *text, const SpMetadata *metadata, int64_t *count) {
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

/* Entries. The header is written last, since it has their types and offsets. */

typedef struct {
  SpText metadata, descriptions;
  int64_t pair_count, alignment;
  int64_t start;  /* of the values, in the file */
  int64_t filled; /* bytes of values and their padding so far */
} Encoding;

static bool check_dtype(SpRuntime *rt, SpDtype dtype) {
  return dtype == SP_ANY_DTYPE || sp_gguf_tensor_code(rt, dtype, NULL) >= 0 ||
         sp_fail(rt, "GGUF has no type for %s; convert it first, as with to(\"%s\")", sp_dtype_name(dtype),
                 sp_is_float(dtype) ? "f16" : "i32");
}

static bool check(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata) {
  (void)metadata;
  for (int64_t i = 0; i < layout->count; i++) {
    SpDtype dtype = layout->tensors[i]->dtype; /* a floating one may yet be quantized */
    if ((layout->names && !check_name(rt, sp_entry_name(layout, i))) ||
        (!sp_is_float(dtype) && !check_dtype(rt, dtype)))
      return sp_entry_context(rt, layout, i);
  }
  return true;
}

static bool is_unnamed(const SpState *layout) { return layout->count > 0 && !layout->names; }

/* Where the values start, after the header for these entries. Their types make no difference. */
static int64_t start_of_values(const Encoding *encoding, const SpState *layout) {
  int64_t size = PREAMBLE_SIZE + (int64_t)encoding->metadata.length;
  if (is_unnamed(layout)) size += 8 + (int64_t)strlen(SP_UNNAMED) + 4 + 1;
  for (int64_t i = 0; i < layout->count; i++) {
    SpPhrase room;
    size += 8 + (int64_t)sp_stored_name(layout, i, &room).length + 4 + 8 * layout->tensors[i]->rank + 4 + 8;
  }
  return sp_gguf_align(size, encoding->alignment);
}

static bool begin(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own = sp_alloc(rt, 1, sizeof *encoding);
  if (!encoding) return false;
  *encoding = (Encoding){.metadata.rt = rt, .descriptions.rt = rt};
  if (!sp_gguf_alignment(rt, output->metadata, &encoding->alignment) ||
      !append_metadata(&encoding->metadata, output->metadata, &encoding->pair_count))
    return false;
  encoding->start = start_of_values(encoding, output->forecast ? output->forecast : output->layout);
  return sp_check_max_header(rt, "a GGUF header", (uint64_t)encoding->start);
}

static bool write_zeros(SpRuntime *rt, SpSink *sink, int64_t begin, int64_t end) {
  static const char zeros[256];
  for (; begin < end; begin += sizeof zeros)
    if (!sp_sink_write(rt, sink, begin, zeros, sp_min(sizeof zeros, end - begin))) return false;
  return true;
}

static bool put(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *tensor) {
  Encoding *encoding = output->own;
  const SpBlockType *blocks = output->blocks;
  int64_t offset = encoding->start + encoding->filled;
  if (blocks ? !sp_write_quantized(rt, output->sink, offset, tensor, blocks)
             : !check_dtype(rt, tensor->dtype) || !sp_sink_write_tensor(rt, output->sink, offset, tensor))
    return false;

  SpText *text = &encoding->descriptions;
  SpPhrase room;
  append_string(text, sp_stored_name(output->layout, index, &room));
  append_integer(text, (uint64_t)tensor->rank, 4);
  for (int d = tensor->rank - 1; d >= 0; d--) append_integer(text, (uint64_t)tensor->shape[d], 8);
  append_integer(text, (uint64_t)sp_gguf_tensor_code(rt, tensor->dtype, blocks), 4);
  append_integer(text, (uint64_t)encoding->filled, 8);

  int64_t size = blocks ? sp_quantized_size(blocks, tensor->count) : sp_byte_count(tensor);
  encoding->filled += sp_gguf_align(size, encoding->alignment);
  return !text->failed && write_zeros(rt, output->sink, offset + size, encoding->start + encoding->filled);
}

static bool finish(SpRuntime *rt, SpOutput *output) {
  const Encoding *encoding = output->own;
  bool unnamed = is_unnamed(output->layout);
  int64_t start = start_of_values(encoding, output->layout);
  if (!sp_check_max_header(rt, "a GGUF header", (uint64_t)start) ||
      (encoding->filled > 0 && start != encoding->start &&
       !sp_sink_move(rt, output->sink, encoding->start, start)))
    return false;

  SpText text = {.rt = rt};
  sp_append(&text, sp_string(SP_GGUF_MAGIC));
  append_integer(&text, SP_GGUF_VERSION, 4);
  append_integer(&text, (uint64_t)output->layout->count, 8);
  append_integer(&text, (uint64_t)(encoding->pair_count + unnamed), 8);
  if (encoding->metadata.length)
    sp_append(&text, (SpString){encoding->metadata.bytes, encoding->metadata.length});
  if (unnamed) {
    append_string(&text, sp_string(SP_UNNAMED));
    append_integer(&text, (uint64_t)sp_gguf_scalar_code(SP_BOOL), 4);
    append_integer(&text, true, 1);
  }
  if (encoding->descriptions.length)
    sp_append(&text, (SpString){encoding->descriptions.bytes, encoding->descriptions.length});
  bool written = !text.failed && sp_sink_write(rt, output->sink, 0, text.bytes, (int64_t)text.length) &&
                 write_zeros(rt, output->sink, (int64_t)text.length, start);
  sp_free(rt, text.bytes);
  return written;
}

static void release(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own;
  if (!encoding) return;
  sp_free(rt, encoding->metadata.bytes);
  sp_free(rt, encoding->descriptions.bytes);
  sp_free(rt, encoding);
}

const SpEncoder sp_gguf_encoder = {
    check, begin, put, finish, release, .holds_metadata = true, .quantizes = true};
