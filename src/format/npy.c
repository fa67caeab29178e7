/* NumPy's .npy: a magic number, a version, a header that is a Python dictionary, and the values. */
#include "format/npy.h"
#include "format/blob.h"
#include "format/ndarray.h"
#include "format/pickle/flatten.h"
#include "format/pickle/storages.h"

#include <inttypes.h>

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE 6
#define MAX_HEADER (1 << 20)
#define HEADER_ALIGNMENT 64

typedef struct {
  const char *at, *end;
} Cursor;

typedef struct {
  SpString type;
  bool has_order, fortran_order, has_shape;
  SpShape shape;
} Header;

static bool accept(Cursor *c, const char *token) {
  while (c->at < c->end && (*c->at == ' ' || (*c->at >= '\t' && *c->at <= '\r'))) c->at++;
  if (!sp_starts_with((SpString){c->at, (size_t)(c->end - c->at)}, token)) return false;
  c->at += strlen(token);
  return true;
}

static bool accept_string(Cursor *c, SpString *string) {
  if (!accept(c, "'") && !accept(c, "\"")) return false;
  const char *close = memchr(c->at, c->at[-1], (size_t)(c->end - c->at));
  if (!close) return false;
  *string = (SpString){c->at, (size_t)(close - c->at)};
  c->at = close + 1;
  return true;
}

static bool malformed(SpRuntime *rt, const Cursor *c) {
  return sp_fail(rt, "corrupt: the array's header is malformed at %s",
                 sp_quote((SpString){c->at, (size_t)sp_min(c->end - c->at, 20)}).text);
}

static bool read_shape(SpRuntime *rt, Cursor *c, SpShape *shape) {
  shape->rank = 0;
  if (!accept(c, "(")) return malformed(rt, c);
  while (!accept(c, ")")) {
    if (shape->rank == SP_MAX_RANK) return sp_fail(rt, "the rank is past the limit of %d", SP_MAX_RANK);
    const char *first = c->at;
    int64_t size = 0;
    for (; c->at < c->end && *c->at >= '0' && *c->at <= '9'; c->at++)
      if (!sp_mul(size, 10, &size) || !sp_add(size, *c->at - '0', &size)) return malformed(rt, c);
    if (c->at == first) return malformed(rt, c);
    shape->sizes[shape->rank++] = size;
    accept(c, "L"); /* Python 2 */
    if (!accept(c, ",")) return accept(c, ")") || malformed(rt, c);
  }
  return true;
}

/* A structured type is a list of fields, and all that we need is to get past it. */
static bool skip_fields(Cursor *c) {
  SpString name;
  for (int depth = 1; depth > 0;) {
    if (accept_string(c, &name)) continue;
    if (c->at == c->end) return false;
    depth += (*c->at == '[') - (*c->at == ']');
    c->at++;
  }
  return true;
}

static bool read_field(SpRuntime *rt, Cursor *c, Header *header) {
  SpString key;
  if (!accept_string(c, &key) || !accept(c, ":")) return malformed(rt, c);
  if (sp_same_string(key, sp_string("shape"))) return header->has_shape = read_shape(rt, c, &header->shape);
  if (sp_same_string(key, sp_string("descr"))) {
    header->type = sp_string("V");
    return (accept(c, "[") ? skip_fields(c) : accept_string(c, &header->type)) || malformed(rt, c);
  }
  if (!sp_same_string(key, sp_string("fortran_order")))
    return sp_fail(rt, "corrupt: the array's header has the unknown key %s", sp_quote(key).text);
  header->has_order = true;
  header->fortran_order = accept(c, "True");
  return header->fortran_order || accept(c, "False") || malformed(rt, c);
}

static bool read_header(SpRuntime *rt, Cursor *c, Header *header) {
  if (!accept(c, "{")) return malformed(rt, c);
  for (bool more = true; !accept(c, "}"); more = accept(c, ","))
    if (more ? !read_field(rt, c, header) : !malformed(rt, c)) return false;
  return (header->type.length && header->has_order && header->has_shape) ||
         sp_fail(rt, "corrupt: the array's header lacks descr, fortran_order or shape");
}

/* An array of objects is a pickle of itself. np.save makes one of a dictionary of arrays. */
static bool add_objects(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob) {
  SpPickles pickles = {0};
  SpPyValue *array = sp_unpickle_blob(rt, blob, &pickles);
  bool added = array && sp_torch_locate_embedded(rt, &pickles) &&
               sp_pickle_flatten(rt, &pickles, array, name, true, catalog);
  sp_pickles_clear(rt, &pickles);
  return added;
}

static bool add_array(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob,
                      const Header *header) {
  SpString type = header->type;
  size_t marked = type.bytes[0] && strchr("<>|=", type.bytes[0]);
  SpString code = {type.bytes + marked, type.length - marked};
  if (sp_starts_with(code, "O")) return add_objects(rt, catalog, name, blob);
  catalog->nested |= sp_npy_is_text_or_time(code);
  if (sp_npy_is_text_or_time(code))
    return name.bytes ? sp_note_class(rt, catalog, name, sp_string("numpy.ndarray"))
                      : sp_fail(rt,
                                "the type is %s, and string, datetime and timedelta arrays are not "
                                "supported; save arrays of numbers",
                                sp_quote(type).text);
  SpNpyArray array = {sp_npy_type(code),     code, type.bytes[0] == '>', header->shape,
                      header->fortran_order, {0}};
  return sp_npy_add_values(rt, catalog, name, *blob, &array);
}

bool sp_npy_recognise_blob(SpRuntime *rt, const SpBlob *blob, bool *is_array) {
  char magic[MAGIC_SIZE] = "";
  if (blob->size > MAGIC_SIZE && !sp_check_fetched(rt, sp_fetch_blob(blob, 0, magic, MAGIC_SIZE)))
    return false;
  *is_array = memcmp(magic, MAGIC, MAGIC_SIZE) == 0;
  return true;
}

/* Sets `skipped`, and `*start` to where the dictionary begins. */
static bool read_prefix(SpRuntime *rt, SpBlob *blob, int64_t *start) {
  char prefix[MAGIC_SIZE + 6];
  if (blob->size < (int64_t)sizeof prefix) return sp_fail(rt, "cut short: the array's header is missing");
  if (!sp_check_fetched(rt, sp_fetch_blob(blob, 0, prefix, sizeof prefix))) return false;
  if (memcmp(prefix, MAGIC, MAGIC_SIZE) != 0) return sp_fail(rt, "this is not a NumPy array");
  int version = (unsigned char)prefix[MAGIC_SIZE], width = version == 1 ? 2 : 4;
  if (version < 1 || version > 3)
    return sp_fail(rt, ".npy version %d is not supported (1 to 3 are)", version);
  int64_t length = (int64_t)sp_little_endian(prefix + MAGIC_SIZE + 2, width);
  if (length > MAX_HEADER)
    return sp_fail(rt, "an array's header of %" PRId64 " bytes is past the limit of %d", length, MAX_HEADER);
  *start = MAGIC_SIZE + 2 + width;
  blob->skipped = *start + length;
  return blob->skipped <= blob->size || sp_fail(rt, "cut short: the array's header is incomplete");
}

bool sp_npy_add(SpRuntime *rt, SpCatalog *catalog, SpString name, SpBlob blob) {
  int64_t start = 0;
  char *text = read_prefix(rt, &blob, &start) ? sp_read_blob(rt, &blob, blob.skipped) : NULL;
  Header header = {0};
  bool added = text && read_header(rt, &(Cursor){text + start, text + blob.skipped}, &header) &&
               add_array(rt, catalog, name, &blob, &header);
  sp_free(rt, text);
  return added;
}

static bool check_type(SpRuntime *rt, SpDtype dtype) {
  return dtype == SP_ANY_DTYPE || sp_npy_codes[dtype] ||
         sp_fail(rt, "NumPy has no %s type; convert it, as with to(\"f32\"), or save as safetensors",
                 sp_dtype_name(dtype));
}

bool sp_npy_check_types(SpRuntime *rt, const SpState *layout) {
  for (int64_t i = 0; i < layout->count; i++)
    if (!check_type(rt, layout->tensors[i]->dtype)) return sp_entry_context(rt, layout, i);
  return true;
}

bool sp_npy_serialize(SpRuntime *rt, const SpTensor *tensor, SpTakeBytes take, void *context) {
  if (!check_type(rt, tensor->dtype)) return false;
  static const char prefix[] = MAGIC "\1\0??";
  SpText text = {.rt = rt};
  sp_append(&text, (SpString){prefix, sizeof prefix - 1});
  sp_appendf(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
             sp_dtype_size(tensor->dtype) == 1 ? '|' : '<', sp_npy_codes[tensor->dtype]);
  for (int d = 0; d < tensor->rank; d++) sp_appendf(&text, "%s%" PRId64, d ? ", " : "", tensor->shape[d]);
  sp_appendf(&text, "%s), }", tensor->rank == 1 ? "," : "");
  sp_appendf(&text, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - text.length % HEADER_ALIGNMENT), "");
  if (!text.failed) {
    size_t length = text.length - (sizeof prefix - 1);
    text.bytes[MAGIC_SIZE + 2] = (char)(length & 0xFF);
    text.bytes[MAGIC_SIZE + 3] = (char)(length >> 8);
  }
  bool taken = !text.failed && take(rt, context, text.bytes, (int64_t)text.length);
  sp_free(rt, text.bytes);
  return taken && sp_serialize(rt, tensor, take, context);
}

static bool recognise(SpString head) { return sp_starts_with(head, MAGIC); }

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  return sp_npy_add(rt, catalog, SP_NO_NAME, sp_plain_blob(source, 0, source->size));
}

static bool check(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata) {
  (void)metadata;
  if (layout->count == 1) return sp_npy_check_types(rt, layout);
  return sp_fail(rt, "an .npy file holds one entry, not %" PRId64 "; save as .npz", layout->count);
}

static bool append(SpRuntime *rt, void *context, const char *bytes, int64_t count) {
  SpSink *sink = context;
  return sp_sink_write(rt, sink, sink->size, bytes, count);
}

static bool put(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *tensor) {
  (void)index;
  return sp_npy_serialize(rt, tensor, append, output->sink);
}

static const SpEncoder encoder = {.check = check, .put = put};

const SpFormat sp_npy = {"npy", ".npy ", NULL, recognise, parse, &encoder};
