/* An ONNX tensor has its values in one of three places: as raw bytes, as a list of numbers in the field for
 * its type, or in another file. */
#include "format/onnx/onnx.h"
#include "io/limits.h"

#include <stdio.h>

enum {
  DIMS = 1,
  DATA_TYPE = 2,
  FLOAT_DATA = 4,
  INT32_DATA = 5,
  INT64_DATA = 7,
  NAME = 8,
  RAW_DATA = 9,
  DOUBLE_DATA = 10,
  UINT64_DATA = 11,
  EXTERNAL_DATA = 13,
  DATA_LOCATION = 14,
};
enum { SPARSE_VALUES = 1, SPARSE_DIMS = 3 };
enum { ATTRIBUTE_TENSOR = 5, ATTRIBUTE_FLOATS = 7, ATTRIBUTE_SPARSE_TENSOR = 22 };
enum { FLOAT_TYPE = 1, INT32_TYPE = 6, INT64_TYPE = 7, STRING_TYPE = 8 };

/* The longest list that only sets an operator up: Pad's has two numbers for each dimension. */
#define MAX_SETTING (2 * SP_MAX_RANK)

/* By their numbers in onnx.proto. Those with a name are not ours. */
static const struct {
  SpDtype dtype;
  const char *name;
} types[] = {
    [0] = {.name = "undefined"},   [1] = {SP_F32, NULL},      [2] = {SP_U8, NULL},
    [3] = {SP_I8, NULL},           [4] = {SP_U16, NULL},      [5] = {SP_I16, NULL},
    [6] = {SP_I32, NULL},          [7] = {SP_I64, NULL},      [STRING_TYPE] = {.name = "string"},
    [9] = {SP_BOOL, NULL},         [10] = {SP_F16, NULL},     [11] = {SP_F64, NULL},
    [12] = {SP_U32, NULL},         [13] = {SP_U64, NULL},     [14] = {SP_C64, NULL},
    [15] = {.name = "complex128"}, [16] = {SP_BF16, NULL},    [17] = {SP_F8_E4M3, NULL},
    [18] = {SP_F8_E4M3FNUZ, NULL}, [19] = {SP_F8_E5M2, NULL}, [20] = {SP_F8_E5M2FNUZ, NULL},
    [21] = {.name = "uint4"},      [22] = {.name = "int4"},   [23] = {.name = "float4e2m1"},
    [24] = {SP_F8_E8M0, NULL},
};

typedef struct {
  SpProtoRange message, name, raw;
  bool has_raw, external;
  uint64_t type;
  uint64_t list_field; /* that holds the values, or 0 for the usual one of its type */
  SpShape shape;
  SpDtype dtype;
  int64_t bytes;
} Tensor;

static SpString name_of(const SpOnnxReader *reader) {
  return (SpString){reader->name.bytes, reader->name.length};
}

static bool read_dims(SpOnnxReader *reader, SpProtoRange dims, SpShape *shape) {
  while (sp_proto_has_more(dims)) {
    uint64_t size = 0;
    if (!sp_check_rank(reader->rt, shape->rank + 1) ||
        !sp_proto_number(reader->rt, &reader->scanner, &dims, SP_PROTO_VARINT, &size))
      return false;
    shape->sizes[shape->rank++] = (int64_t)size;
  }
  return true;
}

static bool read_description(SpOnnxReader *reader, Tensor *tensor) {
  for (SpProtoRange rest = tensor->message; sp_proto_has_more(rest);) {
    SpProtoField field;
    if (!sp_proto_field(reader->rt, &reader->scanner, &rest, &field)) return false;
    if (field.number == DIMS && !read_dims(reader, field.body, &tensor->shape)) return false;
    if (field.number == DATA_TYPE) tensor->type = field.value;
    if (field.number == NAME) tensor->name = field.body;
    if (field.number == DATA_LOCATION) tensor->external = field.value != 0;
    if (field.number == RAW_DATA) tensor->raw = field.body;
    tensor->has_raw |= field.number == RAW_DATA;
  }
  return true;
}

static bool check_length(SpRuntime *rt, const Tensor *tensor, int64_t length) {
  return length == tensor->bytes ||
         sp_fail(rt, "corrupt: the shape needs %" PRId64 " bytes, but there are %" PRId64, tensor->bytes,
                 length);
}

/* The next functions each set a blob that holds a reference to its source. */
static bool take_range(SpSource *source, int64_t offset, const Tensor *tensor, SpBlob *blob) {
  *blob = sp_plain_blob(source, offset, tensor->bytes);
  source->references++;
  return true;
}

static uint64_t list_field_of(SpDtype dtype) {
  if (dtype == SP_F32 || dtype == SP_C64) return FLOAT_DATA;
  if (dtype == SP_U32 || dtype == SP_U64) return UINT64_DATA;
  return dtype == SP_F64 ? DOUBLE_DATA : dtype == SP_I64 ? INT64_DATA : INT32_DATA;
}

static bool is_listed_as_stored(SpDtype dtype) {
  return dtype == SP_F32 || dtype == SP_C64 || dtype == SP_F64;
}

/* Appends the low bytes of each number. A 16-bit or 8-bit float is listed as its bits. */
static bool append_numbers(SpOnnxReader *reader, const SpProtoField *list, SpDtype dtype, SpText *values) {
  if (is_listed_as_stored(dtype)) return sp_proto_append(&reader->scanner, list->body, values);
  for (SpProtoRange rest = list->body; sp_proto_has_more(rest) && !values->failed;) {
    uint64_t number = 0;
    if (!sp_proto_number(reader->rt, &reader->scanner, &rest, SP_PROTO_VARINT, &number)) return false;
    sp_append(values, (SpString){(const char *)&number, (size_t)sp_dtype_size(dtype)});
  }
  return !values->failed;
}

/* Floats in one packed list lie as memory would hold them. Any other list is decoded now. */
static bool locate_list(SpOnnxReader *reader, const Tensor *tensor, SpBlob *blob) {
  uint64_t number = tensor->list_field ? tensor->list_field : list_field_of(tensor->dtype);
  SpText values = {.rt = reader->rt};
  sp_append(&values, sp_string(""));
  bool read = !values.failed;
  for (SpProtoRange rest = tensor->message; read && sp_proto_has_more(rest);) {
    SpProtoField field;
    read = sp_proto_field(reader->rt, &reader->scanner, &rest, &field);
    if (!read || field.number != number) continue;
    if (is_listed_as_stored(tensor->dtype) && field.body.end - field.body.at == tensor->bytes) {
      sp_free(reader->rt, values.bytes);
      return take_range(reader->source, field.body.at, tensor, blob);
    }
    read = append_numbers(reader, &field, tensor->dtype, &values);
  }
  if (!read || !check_length(reader->rt, tensor, (int64_t)values.length)) {
    sp_free(reader->rt, values.bytes);
    return false;
  }
  *blob = sp_plain_blob(sp_source_adopt(reader->rt, values.bytes, tensor->bytes), 0, tensor->bytes);
  return blob->source;
}

/* The result is borrowed from the reader. */
static SpSource *open_external(SpOnnxReader *reader, SpString location) {
  SpRuntime *rt = reader->rt;
  int64_t index = sp_names_find(reader->locations, location);
  if (index >= 0) return reader->files[index];
  if (!sp_stays_in_folder(location)) {
    sp_fail(rt, "this is not a plain path inside the model's folder");
    return NULL;
  }
  SpSource **files = sp_grow(rt, reader->files, reader->file_count + 1, sizeof(SpSource *));
  if (!files) return NULL;
  reader->files = files;
  const char *model = reader->source->path;
  char *path = sp_path(rt, "%.*s%s", sp_folder_length(model), model, location.bytes);
  SpSource *file = path ? sp_source_open(rt, path) : NULL;
  sp_free(rt, path);
  if (!file) return NULL;
  files[reader->file_count++] = file;
  reader->catalog->external_bytes += file->size;
  if (reader->file_count > SP_OPEN_FILES) sp_source_close(file);
  return sp_names_add(rt, reader->locations, location) ? file : NULL;
}

static bool read_decimal(SpRuntime *rt, const SpText *text, int64_t *number) {
  bool valid = text->length > 0 && strspn(text->bytes, "0123456789") == text->length;
  *number = 0;
  for (size_t i = 0; valid && i < text->length; i++)
    valid = sp_mul(*number, 10, number) && sp_add(*number, text->bytes[i] - '0', number);
  return valid || sp_fail(rt, "corrupt: the external data's offset or length is %s",
                          sp_quote((SpString){text->bytes, text->length}).text);
}

typedef struct {
  SpSource *file;
  int64_t offset, length;
} External;

static bool read_external_pair(SpOnnxReader *reader, SpProtoRange pair, External *external) {
  SpRuntime *rt = reader->rt;
  SpText key = {.rt = rt}, value = {.rt = rt};
  bool read = sp_onnx_read_pair(reader, pair, &key, &value);
  SpString location = {value.bytes, value.length};
  if (read && strcmp(key.bytes, "location") == 0)
    read = (external->file = open_external(reader, location)) ||
           sp_context(rt, "external data %s", sp_quote(location).text);
  if (read && strcmp(key.bytes, "offset") == 0) read = read_decimal(rt, &value, &external->offset);
  if (read && strcmp(key.bytes, "length") == 0) read = read_decimal(rt, &value, &external->length);
  sp_free(rt, key.bytes);
  sp_free(rt, value.bytes);
  return read;
}

static bool locate_external(SpOnnxReader *reader, const Tensor *tensor, SpBlob *blob) {
  External external = {.length = tensor->bytes};
  for (SpProtoRange rest = tensor->message; sp_proto_has_more(rest);) {
    SpProtoField field;
    if (!sp_proto_field(reader->rt, &reader->scanner, &rest, &field) ||
        (field.number == EXTERNAL_DATA && !read_external_pair(reader, field.body, &external)))
      return false;
  }
  if (!external.file) return sp_fail(reader->rt, "corrupt: the external data has no location");
  return check_length(reader->rt, tensor, external.length) &&
         take_range(external.file, external.offset, tensor, blob);
}

static bool locate_values(SpOnnxReader *reader, const Tensor *tensor, SpBlob *blob) {
  if (tensor->external) return locate_external(reader, tensor, blob);
  if (!tensor->has_raw) return locate_list(reader, tensor, blob);
  return check_length(reader->rt, tensor, tensor->raw.end - tensor->raw.at) &&
         take_range(reader->source, tensor->raw.at, tensor, blob);
}

static bool add_unreadable(SpOnnxReader *reader, const char *kind, const SpShape *shape) {
  return sp_catalog_add_unreadable(reader->rt, reader->catalog, name_of(reader), kind, shape->rank,
                                   shape->sizes);
}

static bool add_described(SpOnnxReader *reader, Tensor *tensor) {
  SpRuntime *rt = reader->rt;
  const SpShape *shape = &tensor->shape;
  if (tensor->type == STRING_TYPE) return true; /* these are not weights */
  if (tensor->type >= SP_COUNT_OF(types) || types[tensor->type].name) {
    char kind[64];
    if (tensor->type < SP_COUNT_OF(types))
      snprintf(kind, sizeof kind, "of type %s", types[tensor->type].name);
    else
      snprintf(kind, sizeof kind, "of ONNX's type number %" PRIu64, tensor->type);
    return add_unreadable(reader, kind, shape);
  }
  if (tensor->external && !reader->source->path)
    return add_unreadable(reader, "external data of a model that is not a file of its own", shape);

  SpGeometry geometry;
  SpBlob blob = {0};
  int64_t count = 0;
  if (!sp_count_elements(rt, shape->rank, shape->sizes, &count)) return false;
  tensor->dtype = types[tensor->type].dtype;
  tensor->bytes = count * sp_dtype_size(tensor->dtype);
  bool added = sp_dense_geometry(rt, shape->rank, shape->sizes, &geometry) &&
               locate_values(reader, tensor, &blob) &&
               sp_catalog_add(rt, reader->catalog, name_of(reader), &blob, tensor->dtype, &geometry);
  sp_source_release(rt, blob.source);
  return added;
}

static bool add_as(SpOnnxReader *reader, Tensor *tensor, SpProtoRange name) {
  return sp_onnx_append(reader, name, &reader->name) &&
         (add_described(reader, tensor) ||
          sp_context(reader->rt, "entry %s", sp_quote(name_of(reader)).text));
}

bool sp_onnx_add_tensor(SpOnnxReader *reader, SpProtoRange message) {
  Tensor tensor = {.message = message};
  return read_description(reader, &tensor) && add_as(reader, &tensor, tensor.name);
}

/* With no `name`, it has that of the tensor of its values. */
static bool add_sparse(SpOnnxReader *reader, SpProtoRange message, const SpProtoRange *name) {
  Tensor values = {0};
  SpShape shape = {0};
  for (SpProtoField field; sp_proto_has_more(message);) {
    if (!sp_proto_field(reader->rt, &reader->scanner, &message, &field)) return false;
    if (field.number == SPARSE_VALUES) values.message = field.body;
    if (field.number == SPARSE_DIMS && !read_dims(reader, field.body, &shape)) return false;
  }
  return read_description(reader, &values) &&
         sp_onnx_append(reader, name ? *name : values.name, &reader->name) &&
         add_unreadable(reader, "a sparse tensor", &shape);
}

bool sp_onnx_add_sparse_tensor(SpOnnxReader *reader, SpProtoRange message) {
  return add_sparse(reader, message, NULL);
}

/* A lone number is an exponent or a bound, say, and a short list of integers holds sizes or axes. A blend or
 * a step of training that changed either would change what the graph means. */
static bool is_setting(const Tensor *tensor) {
  bool integers = tensor->type == INT32_TYPE || tensor->type == INT64_TYPE;
  return tensor->shape.rank == 0 ||
         (integers && tensor->shape.rank == 1 && tensor->shape.sizes[0] <= MAX_SETTING);
}

bool sp_onnx_add_constant(SpOnnxReader *reader, SpProtoRange attribute, SpProtoRange name) {
  Tensor floats = {.message = attribute, .type = FLOAT_TYPE, .list_field = ATTRIBUTE_FLOATS, .shape.rank = 1};
  for (SpProtoField field; sp_proto_has_more(attribute);) {
    if (!sp_proto_field(reader->rt, &reader->scanner, &attribute, &field)) return false;
    if (field.number == ATTRIBUTE_FLOATS) floats.shape.sizes[0] += (field.body.end - field.body.at) / 4;
    if (field.number == ATTRIBUTE_SPARSE_TENSOR) return add_sparse(reader, field.body, &name);
    if (field.number != ATTRIBUTE_TENSOR) continue;
    Tensor tensor = {.message = field.body};
    return read_description(reader, &tensor) && (is_setting(&tensor) || add_as(reader, &tensor, name));
  }
  return floats.shape.sizes[0] == 0 || add_as(reader, &floats, name);
}

static bool read_only_entry(SpRuntime *rt, const SpState *entries, SpTensor **value) {
  if (entries->count == 0 || sp_unreadable_kind(entries->tensors[0])) return true;
  SpState *read = sp_read_entries(rt, entries, &(SpReadOptions){0});
  if (read) *value = sp_tensor_retain(read->tensors[0]);
  sp_state_release(rt, read);
  return *value;
}

bool sp_onnx_read_small_tensor(SpRuntime *rt, SpSource *source, SpProtoRange message, SpTensor **value) {
  SpOnnxReader reader;
  Tensor tensor = {.message = message};
  int64_t count = 0;
  *value = NULL;
  bool read = sp_onnx_begin(&reader, rt, source, sp_catalog_new(rt)) && read_description(&reader, &tensor) &&
              sp_count_elements(rt, tensor.shape.rank, tensor.shape.sizes, &count);
  if (read && count <= MAX_SETTING)
    read = add_as(&reader, &tensor, tensor.name) && read_only_entry(rt, reader.catalog->entries, value);
  sp_onnx_end(&reader);
  sp_catalog_free(rt, reader.catalog);
  return read;
}
