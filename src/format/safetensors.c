/* safetensors: the length of a JSON header, the header, and the values that it describes.
 * The order of entries is the header's, which leaves the values free to lie where they are aligned. */
#include "format/format.h"
#include "io/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH_SIZE 8

static bool recognise(SpString head) {
  return head.length > LENGTH_SIZE && sp_little_endian(head.bytes + 4, 4) == 0 && head.bytes[LENGTH_SIZE] &&
         strchr("{ \t\r\n", head.bytes[LENGTH_SIZE]);
}

#ifndef SP_HAVE_JANSSON
const SpFormat sp_safetensors = {"safetensors", ".safetensors .sft ", SP_NEEDS_JANSSON, recognise, NULL,
                                 NULL};
#else

#define METADATA "__metadata__"
#define WIDEST_ELEMENT 8

/* While a type is unknown, the header keeps room for the longest name. */
static const char *const type_names[SP_DTYPE_COUNT + 1] = {
    [SP_F64] = "F64",
    [SP_F32] = "F32",
    [SP_F16] = "F16",
    [SP_BF16] = "BF16",
    [SP_I64] = "I64",
    [SP_I32] = "I32",
    [SP_I16] = "I16",
    [SP_I8] = "I8",
    [SP_U8] = "U8",
    [SP_BOOL] = "BOOL",
    [SP_U16] = "U16",
    [SP_U32] = "U32",
    [SP_U64] = "U64",
    [SP_F8_E4M3] = "F8_E4M3",
    [SP_F8_E5M2] = "F8_E5M2",
    [SP_F8_E8M0] = "F8_E8M0",
    [SP_F8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [SP_F8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [SP_C64] = "C64",
    [SP_ANY_DTYPE] = "F8_E4M3FNUZ",
};

/* Reading */

typedef struct {
  const char *name;
  const json_t *description;
  int64_t begin, end;
} Range;

static bool read_integers(SpRuntime *rt, const json_t *entry, const char *key, SpShape *list) {
  const json_t *array = json_object_get(entry, key);
  if (!json_is_array(array)) return sp_fail(rt, "expected a list for \"%s\"", key);
  if (json_array_size(array) > SP_MAX_RANK)
    return sp_fail(rt, "\"%s\" has %zu numbers, past the limit of %d", key, json_array_size(array),
                   SP_MAX_RANK);
  list->rank = (int)json_array_size(array);
  for (int i = 0; i < list->rank; i++) {
    const json_t *number = json_array_get(array, (size_t)i);
    list->sizes[i] = json_is_integer(number) ? json_integer_value(number) : -1;
    if (list->sizes[i] < 0) return sp_fail(rt, "expected whole numbers from 0 in \"%s\"", key);
  }
  return true;
}

static bool read_range(SpRuntime *rt, Range *range) {
  SpShape offsets;
  if (!json_is_object(range->description)) return sp_fail(rt, "expected an object that describes a tensor");
  if (!read_integers(rt, range->description, "data_offsets", &offsets)) return false;
  if (offsets.rank != 2 || offsets.sizes[0] > offsets.sizes[1] || offsets.sizes[1] > INT64_MAX / 2)
    return sp_fail(rt, "\"data_offsets\" %s is not a range", sp_shape_text(offsets.rank, offsets.sizes).text);
  range->begin = offsets.sizes[0];
  range->end = offsets.sizes[1];
  return true;
}

/* Such as F4, whose elements are narrower than a byte. */
static bool add_unreadable(SpRuntime *rt, SpCatalog *catalog, SpString name, SpString type,
                           const SpShape *shape) {
  SpPhrase quoted = sp_quote(type);
  char kind[sizeof quoted.text + 8];
  snprintf(kind, sizeof kind, "of type %.*s", (int)strlen(quoted.text) - 2, quoted.text + 1);
  return sp_catalog_add_unreadable(rt, catalog, name, kind, shape->rank, shape->sizes);
}

static bool read_entry(SpRuntime *rt, const Range *range, SpSource *source, int64_t start,
                       SpCatalog *catalog) {
  const json_t *type = json_object_get(range->description, "dtype");
  if (!json_is_string(type)) return sp_fail(rt, "expected a string for \"dtype\"");
  SpShape shape;
  if (!read_integers(rt, range->description, "shape", &shape)) return false;
  SpDtype dtype = 0;
  while (dtype < SP_DTYPE_COUNT && !sp_same_string(sp_json_string(type), sp_string(type_names[dtype])))
    dtype++;
  if (dtype == SP_DTYPE_COUNT)
    return add_unreadable(rt, catalog, sp_string(range->name), sp_json_string(type), &shape);

  SpGeometry geometry;
  int64_t count = 0, bytes = range->end - range->begin;
  if (!sp_count_elements(rt, shape.rank, shape.sizes, &count) ||
      !sp_dense_geometry(rt, shape.rank, shape.sizes, &geometry))
    return false;
  if (count * sp_dtype_size(dtype) != bytes)
    return sp_fail(rt, "%s %s takes %" PRId64 " bytes, but its offsets give %" PRId64, sp_dtype_name(dtype),
                   sp_shape_text(shape.rank, shape.sizes).text, count * sp_dtype_size(dtype), bytes);
  SpBlob blob = sp_plain_blob(source, start + range->begin, bytes);
  return sp_catalog_add(rt, catalog, sp_string(range->name), &blob, dtype, &geometry);
}

static bool range_context(SpRuntime *rt, const Range *range) {
  return sp_context(rt, "entry %s", sp_quote(sp_string(range->name)).text);
}

static int by_offset(const void *first, const void *second) {
  const Range *a = first, *b = second;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  return (a->end > b->end) - (a->end < b->end);
}

static bool check_coverage(SpRuntime *rt, Range *ranges, int64_t count, int64_t size) {
  qsort(ranges, (size_t)count, sizeof *ranges, by_offset);
  int64_t covered = 0;
  for (const Range *range = ranges; range < ranges + count; covered = range++->end) {
    if (range->begin == covered) continue;
    if (range->begin < covered)
      sp_fail(rt, "its data overlaps that of %s", sp_quote(sp_string(range[-1].name)).text);
    else
      sp_fail(rt, "there is a hole of %" PRId64 " bytes before its data", range->begin - covered);
    return range_context(rt, range);
  }
  return covered == size || sp_fail(rt, "%" PRId64 " bytes follow the last entry's data", size - covered);
}

static bool read_metadata(SpRuntime *rt, json_t *object, SpCatalog *catalog) {
  if (!json_is_object(object)) return json_is_null(object) || sp_fail(rt, METADATA " is not an object");
  const char *key = NULL;
  json_t *value = NULL;
  json_object_foreach(object, key, value) {
    if (!json_is_string(value))
      return sp_fail(rt, "metadata %s is not a string", sp_quote(sp_string(key)).text);
    if (strcmp(key, SP_UNNAMED) == 0)
      catalog->unnamed = true;
    else if (!sp_metadata_add_text(rt, &catalog->metadata, sp_string(key), sp_json_string(value)))
      return false;
  }
  return true;
}

static bool read_header(SpRuntime *rt, json_t *header, Range *ranges, SpSource *source, int64_t start,
                        SpCatalog *catalog) {
  int64_t count = 0, end = 0;
  const char *name = NULL;
  json_t *value = NULL;
  json_object_foreach(header, name, value) {
    if (strcmp(name, METADATA) == 0) {
      if (!read_metadata(rt, value, catalog)) return false;
      continue;
    }
    Range *range = &ranges[count++];
    *range = (Range){name, value, 0, 0};
    if (!read_range(rt, range)) return range_context(rt, range);
    end = sp_max(end, range->end);
  }
  if (!sp_source_reaches(rt, source, start + end)) return false;
  for (int64_t i = 0; i < count; i++)
    if (!read_entry(rt, &ranges[i], source, start, catalog)) return range_context(rt, &ranges[i]);
  return check_coverage(rt, ranges, count, source->size - start);
}

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  char prefix[LENGTH_SIZE];
  if (!sp_source_read(rt, source, 0, prefix, sizeof prefix)) return false;
  uint64_t length = sp_little_endian(prefix, sizeof prefix);
  SpJson header;
  Range *ranges = sp_json_read(rt, source, LENGTH_SIZE, length, "the header", &header)
                      ? sp_alloc(rt, (int64_t)json_object_size(header.root), sizeof *ranges)
                      : NULL;
  bool parsed =
      ranges && read_header(rt, header.root, ranges, source, LENGTH_SIZE + (int64_t)length, catalog);
  sp_free(rt, ranges);
  sp_json_clear(rt, &header);
  return parsed;
}

/* Writing */

/* Bytes of header for one entry besides its name, generously, when its rank and offsets are still unknown. */
#define FORECAST_ENTRY_SIZE 128

typedef struct {
  int64_t start;     /* of the values, in the file */
  bool planned;      /* every type was known at the beginning; otherwise the values follow each other */
  int64_t filled;    /* bytes of values so far */
  int64_t offsets[]; /* when planned: of each entry, from `start` */
} Plan;

static bool put_item(SpRuntime *rt, SpJson *json, json_t *list, const SpMetaValue *value) {
  if (value->text && !sp_check_utf8(rt, (SpString){value->text, value->length})) return false;
  json_t *item = value->text    ? json_stringn(value->text, value->length)
                 : value->items ? json_array()
                                : sp_json_from_scalar(value->scalar);
  bool put = sp_json_put(rt, json, list, NULL, item);
  for (int64_t i = 0; put && i < value->count; i++) put = put_item(rt, json, item, &value->items[i]);
  return put;
}

/* The format has only strings, so a list is stored as its JSON text. */
static bool append_as_string(SpText *text, const SpMetaValue *value) {
  if (value->text) return sp_json_append(text, (SpString){value->text, value->length});
  if (!value->items) return sp_json_append(text, sp_string(sp_exact_text(value->scalar).text));
  SpText list = {.rt = text->rt};
  SpJson json = {0};
  bool appended = put_item(text->rt, &json, NULL, value) && sp_json_dump(&list, json.root, JSON_COMPACT) &&
                  sp_json_append(text, (SpString){list.bytes, list.length});
  sp_json_clear(text->rt, &json);
  sp_free(text->rt, list.bytes);
  return appended;
}

static bool append_pair(SpText *text, SpMetaPair pair) {
  if (sp_same_string(pair.key, sp_string(SP_UNNAMED))) return sp_fail(text->rt, "the key is reserved");
  if (!sp_json_append_key(text, pair.key)) return false;
  sp_append(text, sp_string(":"));
  return append_as_string(text, pair.value);
}

static bool append_metadata(SpText *text, const SpMetadata *metadata, bool unnamed) {
  SpMetaPair *pairs = sp_sorted_metadata(text->rt, metadata);
  if (!pairs) return false;
  bool has_format = sp_metadata_has(metadata, sp_string("format")), appended = true;
  sp_appendf(text, "\"" METADATA "\":{%s", has_format ? "" : "\"format\":\"pt\"");
  for (int64_t i = 0; appended && i < metadata->count; i++) {
    if (i > 0 || !has_format) sp_append(text, sp_string(","));
    appended =
        append_pair(text, pairs[i]) || sp_context(text->rt, "metadata %s", sp_quote(pairs[i].key).text);
  }
  sp_appendf(text, "%s}", unnamed ? ",\"" SP_UNNAMED "\":\"true\"" : "");
  sp_free(text->rt, pairs);
  return appended;
}

static bool append_name(SpText *text, const SpState *layout, int64_t index) {
  SpPhrase room;
  SpString name = sp_stored_name(layout, index, &room);
  bool appended = sp_same_string(name, sp_string(METADATA))
                      ? sp_fail(text->rt, "safetensors reserves this name")
                      : sp_json_append_key(text, name);
  return appended || sp_entry_context(text->rt, layout, index);
}

static bool append_header(SpText *text, const SpOutput *output) {
  const Plan *plan = output->own;
  sp_append(text, sp_string("{"));
  if (!append_metadata(text, output->metadata, output->layout->count > 0 && !output->layout->names))
    return false;
  for (int64_t i = output->first, end = 0; i < output->end; i++) {
    const SpTensor *entry = output->layout->tensors[i];
    int64_t offset = plan->planned ? plan->offsets[i - output->first] : end;
    end = offset + (entry->dtype == SP_ANY_DTYPE ? entry->count * WIDEST_ELEMENT : sp_byte_count(entry));
    sp_append(text, sp_string(","));
    if (!append_name(text, output->layout, i)) return false;
    sp_appendf(text, ":{\"dtype\":\"%s\",\"shape\":[", type_names[entry->dtype]);
    for (int d = 0; d < entry->rank; d++) sp_appendf(text, "%s%" PRId64, d ? "," : "", entry->shape[d]);
    sp_appendf(text, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", offset, end);
  }
  sp_append(text, sp_string("}"));
  return !text->failed;
}

static bool check(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata) {
  SpText text = {.rt = rt};
  bool fits = append_metadata(&text, metadata, false);
  for (int64_t i = 0; fits && i < layout->count; i++) {
    text.length = 0;
    fits = append_name(&text, layout, i);
  }
  sp_free(rt, text.bytes);
  return fits;
}

/* In the entries' order if that aligns them all, and otherwise the widest elements first. */
static int64_t place_values(SpTensor *const *entries, int64_t count, int64_t *offsets) {
  int64_t end = 0;
  bool aligned = true;
  for (int64_t i = 0; i < count; end += sp_byte_count(entries[i++])) {
    offsets[i] = end;
    aligned &= end % sp_dtype_size(entries[i]->dtype) == 0;
  }
  if (aligned) return end;
  end = 0;
  for (int width = WIDEST_ELEMENT; width > 0; width /= 2)
    for (int64_t i = 0; i < count; i++) {
      if (sp_dtype_size(entries[i]->dtype) != width) continue;
      offsets[i] = end;
      end += sp_byte_count(entries[i]);
    }
  return end;
}

static int64_t padded(int64_t size) { return sp_ceil_div(size, WIDEST_ELEMENT) * WIDEST_ELEMENT; }

static int64_t forecast_header(const SpState *forecast) {
  int64_t size = 0;
  for (int64_t i = 0; i < forecast->count; i++)
    size += FORECAST_ENTRY_SIZE + (int64_t)sp_entry_name(forecast, i).length;
  return size;
}

/* Leaves room for the header, which is written last. */
static bool begin(SpRuntime *rt, SpOutput *output) {
  SpTensor *const *entries = output->layout->count ? output->layout->tensors + output->first : NULL;
  int64_t count = output->end - output->first, size = 0;
  Plan *plan = output->own = sp_alloc_zeroed(rt, 1, sizeof *plan + (size_t)count * sizeof *plan->offsets);
  if (!plan) return false;
  plan->planned = output->values;
  if (plan->planned) size = place_values(entries, count, plan->offsets);

  SpText text = {.rt = rt};
  bool measured = append_header(&text, output);
  sp_free(rt, text.bytes);
  int64_t room = padded((int64_t)text.length);
  if (output->forecast) room = sp_min(padded(room + forecast_header(output->forecast)), SP_MAX_HEADER);
  plan->start = LENGTH_SIZE + room;
  return measured && sp_check_max_header(rt, "a header", (uint64_t)room) &&
         (!plan->planned || sp_sink_expect(rt, output->sink, plan->start + size));
}

static bool put(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *tensor) {
  Plan *plan = output->own;
  int64_t offset = plan->planned ? plan->offsets[index - output->first] : plan->filled;
  plan->filled += sp_byte_count(tensor);
  return sp_sink_write_tensor(rt, output->sink, plan->start + offset, tensor);
}

/* Spaces fill the room that is left over. If the forecast left too little, the values move up. */
static bool write_header(SpRuntime *rt, const SpOutput *output, SpText *header) {
  const Plan *plan = output->own;
  int64_t room = sp_max(plan->start - LENGTH_SIZE, padded((int64_t)header->length));
  if (!sp_check_max_header(rt, "a header", (uint64_t)room)) return false;
  if (LENGTH_SIZE + room > plan->start && plan->filled > 0 &&
      !sp_sink_move(rt, output->sink, plan->start, LENGTH_SIZE + room))
    return false;
  sp_appendf(header, "%*s", (int)(room - (int64_t)header->length), "");
  return !header->failed && sp_sink_write(rt, output->sink, 0, &room, LENGTH_SIZE) &&
         sp_sink_write(rt, output->sink, LENGTH_SIZE, header->bytes, room);
}

static bool finish(SpRuntime *rt, SpOutput *output) {
  SpText header = {.rt = rt};
  bool written = append_header(&header, output) && write_header(rt, output, &header);
  sp_free(rt, header.bytes);
  return written;
}

static void release(SpRuntime *rt, SpOutput *output) { sp_free(rt, output->own); }

static const SpEncoder encoder = {check, begin, put, finish, release, .shards = true, .holds_metadata = true};

const SpFormat sp_safetensors = {"safetensors", ".safetensors .sft ", NULL, recognise, parse, &encoder};

#endif
