#include "format/gguf/gguf.h"

#include <inttypes.h>
#include <stdio.h>

/* llama-gguf-split cuts a model into files whose names end so, and numbers them in the metadata. */
#define PART_SUFFIX "-%05d-of-%05d.gguf"
#define MAX_PARTS 65535

typedef struct {
  SpRuntime *rt;
  SpSource *source;
  SpScanner scanner;
  SpCatalog *catalog;
  char *name;    /* the latest name or key */
  int64_t items; /* in all lists so far */
  int64_t part, part_count;
  uint32_t leaf_types;  /* a bit for each type of scalar or string in the value being read */
  uint64_t latest_bits; /* of the latest scalar */
} Parser;

static bool read_integer(Parser *p, int size, uint64_t *value) {
  char bytes[8];
  if (!sp_scan(p->rt, &p->scanner, bytes, size)) return false;
  *value = sp_little_endian(bytes, size);
  return true;
}

/* Before anything is allocated for `count` things that take at least `size` bytes of the header each. */
static bool check_room(const Parser *p, uint64_t count, int size) {
  uint64_t end = count > UINT32_MAX ? count : (uint64_t)p->scanner.position + count * (uint64_t)size;
  return sp_check_max_header(p->rt, "a GGUF header", end) &&
         sp_source_reaches(p->rt, p->source, (int64_t)end);
}

/* The result lasts until the next one is read. */
static bool read_name(Parser *p, SpString *name) {
  uint64_t length = 0;
  if (!read_integer(p, 8, &length)) return false;
  if (length > SP_GGUF_MAX_NAME)
    return sp_fail(p->rt, "a name of %" PRIu64 " bytes is past the limit of %d", length, SP_GGUF_MAX_NAME);
  *name = (SpString){p->name, (size_t)length};
  return check_room(p, length, 1) && sp_scan(p->rt, &p->scanner, p->name, (int64_t)length);
}

/* Metadata */

static bool read_text(Parser *p, SpMetaValue *value) {
  uint64_t length = 0;
  if (!read_integer(p, 8, &length) || !check_room(p, length, 1)) return false;
  value->length = (size_t)length;
  value->text = sp_alloc(p->rt, (int64_t)length, 1);
  return value->text && sp_scan(p->rt, &p->scanner, value->text, (int64_t)length);
}

static bool note_type(Parser *p, uint64_t code) {
  if (code == SP_GGUF_LIST) return true;
  if (code != SP_GGUF_STRING && sp_gguf_scalar_dtype((uint32_t)code) == SP_ANY_DTYPE)
    return sp_fail(p->rt, "corrupt: no value has the type %" PRIu64, code);
  p->leaf_types |= 1U << code;
  return true;
}

static bool read_value(Parser *p, uint64_t code, int depth, SpMetaValue *value) {
  if (code == SP_GGUF_STRING) return read_text(p, value);
  if (code != SP_GGUF_LIST) {
    SpDtype dtype = sp_gguf_scalar_dtype((uint32_t)code);
    if (!read_integer(p, sp_dtype_size(dtype), &p->latest_bits)) return false;
    value->scalar = sp_load_element(dtype, &p->latest_bits);
    return true;
  }
  uint64_t count = 0;
  if (!read_integer(p, 4, &code) || !note_type(p, code) || !read_integer(p, 8, &count) ||
      !sp_check_metadata_list(p->rt, depth, count, &p->items) || !check_room(p, count, 1) ||
      !sp_meta_set_list(p->rt, value, (int64_t)count))
    return false;
  for (int64_t i = 0; i < value->count; i++)
    if (!read_value(p, code, depth + 1, &value->items[i])) return false;
  return true;
}

static SpDtype common_dtype(uint32_t types) {
  return types && !(types & (types - 1)) ? sp_gguf_scalar_dtype((uint32_t)__builtin_ctz(types))
                                         : SP_ANY_DTYPE;
}

/* Keeps the keys that describe the file, rather than the model, out of the metadata. */
static bool take_file_key(Parser *p, SpString key, const SpMetaValue *value) {
  int64_t number = value->scalar.kind == SP_INTEGER ? value->scalar.integer : 0;
  if (sp_same_string(key, sp_string("split.no")))
    p->part = number;
  else if (sp_same_string(key, sp_string("split.count")))
    p->part_count = number;
  else if (sp_same_string(key, sp_string(SP_UNNAMED)))
    p->catalog->unnamed = true;
  else
    return sp_same_string(key, sp_string("split.tensors.count"));
  return true;
}

static bool add_digits(Parser *p, SpString key, SpMetadata *metadata) {
  char digits[24];
  snprintf(digits, sizeof digits, "%" PRIu64, p->latest_bits);
  memcpy(p->name + key.length, SP_DIGITS_SUFFIX, sizeof SP_DIGITS_SUFFIX);
  key.length += strlen(SP_DIGITS_SUFFIX);
  return sp_metadata_add_text(p->rt, metadata, key, sp_string(digits));
}

static bool read_pair(Parser *p, SpMetadata *metadata) {
  SpString key;
  if (!read_name(p, &key)) return false;
  uint64_t code = 0;
  SpMetaValue value = {0};
  p->leaf_types = 0;
  bool read = read_integer(p, 4, &code) && note_type(p, code) && read_value(p, code, 0, &value);
  value.dtype = common_dtype(p->leaf_types);
  if (!read || take_file_key(p, key, &value)) {
    sp_meta_clear(p->rt, &value);
  } else {
    bool rounded = value.dtype == SP_U64 && value.scalar.kind == SP_FLOATING;
    read = sp_metadata_add(p->rt, metadata, key, value) && (!rounded || add_digits(p, key, metadata));
  }
  return read || sp_context(p->rt, "metadata %s", sp_quote(key).text);
}

/* Entries */

typedef struct {
  SpString name;
  SpShape shape;
  uint64_t code, offset;
} Description;

static bool read_shape(Parser *p, SpShape *shape) {
  uint64_t rank = 0, size = 0;
  if (!read_integer(p, 4, &rank) || !sp_check_rank(p->rt, (int)sp_min((int64_t)rank, INT32_MAX)))
    return false;
  shape->rank = (int)rank;
  for (int d = shape->rank - 1; d >= 0; d--) {
    if (!read_integer(p, 8, &size)) return false;
    shape->sizes[d] = size > INT64_MAX ? INT64_MAX : (int64_t)size;
  }
  return true;
}

static bool entry_context(const Parser *p, const Description *entry) {
  return sp_context(p->rt, "entry %s", sp_quote(entry->name).text);
}

static bool read_description(Parser *p, Description *entry) {
  return read_name(p, &entry->name) && ((read_shape(p, &entry->shape) && read_integer(p, 4, &entry->code) &&
                                         read_integer(p, 8, &entry->offset)) ||
                                        entry_context(p, entry));
}

static bool add_entry(const Parser *p, const Description *entry, int64_t start) {
  SpRuntime *rt = p->rt;
  const SpShape *shape = &entry->shape;
  SpGgufType type = sp_gguf_tensor_type(rt, (uint32_t)entry->code);
  if (type.dtype == SP_ANY_DTYPE) {
    char kind[40];
    snprintf(kind, sizeof kind, "of type %" PRIu64, entry->code);
    return sp_catalog_add_unreadable(rt, p->catalog, entry->name, kind, shape->rank, shape->sizes);
  }
  SpGeometry geometry;
  int64_t count = 0;
  if (!sp_count_elements(rt, shape->rank, shape->sizes, &count) ||
      !sp_dense_geometry(rt, shape->rank, shape->sizes, &geometry) ||
      (type.blocks && !sp_check_whole_blocks(rt, type.blocks, shape->rank, shape->sizes)))
    return false;
  if (entry->offset > INT64_MAX / 2) return sp_fail(rt, "corrupt: an impossible offset");
  SpBlob blob =
      sp_plain_blob(p->source, count ? start + (int64_t)entry->offset : 0, count * sp_dtype_size(type.dtype));
  blob.blocks = type.blocks;
  blob.unreadable = type.unreadable;
  if (type.blocks) blob.stored_size = sp_quantized_size(type.blocks, count);
  return sp_catalog_add(rt, p->catalog, entry->name, &blob, type.dtype, &geometry);
}

/* Offsets count from the end of the descriptions, so one pass finds that, and another adds the entries. */
static bool read_entries(Parser *p, int64_t count, int64_t alignment) {
  Description entry;
  int64_t first = p->scanner.position;
  for (int64_t i = 0; i < count; i++)
    if (!read_description(p, &entry)) return false;
  int64_t start = sp_gguf_align(p->scanner.position, alignment);
  p->scanner.position = first;
  for (int64_t i = 0; i < count; i++)
    if (!read_description(p, &entry) || !(add_entry(p, &entry, start) || entry_context(p, &entry)))
      return false;
  return true;
}

/* Files */

static bool check_version(SpRuntime *rt, uint64_t version) {
  if (version == 2 || version == SP_GGUF_VERSION) return true;
  if (version > 0 && version % (1 << 24) == 0)
    return sp_fail(rt, "this GGUF file is big-endian; llama.cpp's gguf-convert-endian converts it");
  return sp_fail(rt, "this is GGUF version %" PRIu64 ", and statepack reads versions 2 and 3", version);
}

static bool read_file(Parser *p, SpSource *source, SpMetadata *metadata) {
  p->source = source;
  p->scanner = (SpScanner){.source = source, .position = sizeof SP_GGUF_MAGIC - 1};
  p->part = p->part_count = 0;
  uint64_t version = 0, entries = 0, pairs = 0;
  if (!read_integer(p, 4, &version) || !check_version(p->rt, version) || !read_integer(p, 8, &entries) ||
      !read_integer(p, 8, &pairs) ||
      !sp_check_max_entries(p->rt, entries > INT64_MAX ? INT64_MAX : (int64_t)entries) ||
      !sp_check_metadata_list(p->rt, 0, pairs, &p->items))
    return false;
  for (uint64_t i = 0; i < pairs; i++)
    if (!read_pair(p, metadata)) return false;
  int64_t alignment = 0;
  return sp_gguf_alignment(p->rt, metadata, &alignment) && read_entries(p, (int64_t)entries, alignment);
}

/* Adds the entries of a later part, whose metadata says only which part it is. */
static bool read_part(Parser *p, const char *path, int part, int count) {
  SpMetadata metadata = {0};
  SpSource *source = sp_source_open(p->rt, path);
  const SpFormat *format = source ? sp_recognise(p->rt, source) : NULL;
  bool read = format && (format == &sp_gguf || sp_fail(p->rt, "this is not a GGUF file")) &&
              read_file(p, source, &metadata) &&
              ((p->part == part && p->part_count == count) ||
               sp_fail(p->rt, "its metadata does not say that it is part %d of %d", part + 1, count));
  if (read) p->catalog->external_bytes += source->size;
  if (read && part >= SP_OPEN_FILES) sp_source_close(source);
  sp_source_release(p->rt, source);
  sp_metadata_clear(p->rt, &metadata);
  return read || sp_context(p->rt, "part %s", sp_quote(sp_string(sp_base_name(path))).text);
}

static bool read_later_parts(Parser *p, const char *first_path) {
  if (p->part_count > MAX_PARTS) return sp_fail(p->rt, "the parts are past the limit of %d", MAX_PARTS);
  int count = (int)p->part_count;
  char suffix[40];
  int stem = (int)strlen(first_path) - snprintf(suffix, sizeof suffix, PART_SUFFIX, 1, count);
  if (!sp_ends_with(sp_string(first_path), suffix))
    return sp_fail(p->rt, "this is the first of %d parts, and to find the others its name must end in %s",
                   count, suffix);
  bool read = true;
  for (int part = 1; read && part < count; part++) {
    char *path = sp_path(p->rt, "%.*s" PART_SUFFIX, stem, first_path, part + 1, count);
    read = path && read_part(p, path, part, count);
    sp_free(p->rt, path);
  }
  return read;
}

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  Parser p = {
      .rt = rt, .catalog = catalog, .name = sp_alloc(rt, SP_GGUF_MAX_NAME + sizeof SP_DIGITS_SUFFIX, 1)};
  bool parsed = p.name && read_file(&p, source, &catalog->metadata);
  if (parsed && p.part > 0)
    parsed =
        sp_fail(rt, "this is part %" PRIu64 " of %" PRId64 " of a split model; give the path of the first",
                (uint64_t)p.part + 1, p.part_count);
  if (parsed && p.part_count > 1)
    parsed = source->path ? read_later_parts(&p, source->path)
                          : sp_fail(rt, "this is the first of several parts, which only sp.load can follow");
  sp_free(rt, p.name);
  return parsed;
}

static bool recognise(SpString head) { return sp_starts_with(head, SP_GGUF_MAGIC); }

const SpFormat sp_gguf = {"gguf", ".gguf ", NULL, recognise, parse, &sp_gguf_encoder};
