#include "format/torch_objects.h"
#include "format/npy.h"

#include <inttypes.h>
#include <stdio.h>

#define LONGEST_KEY 255
#define MAX_VALUES 4000000 /* counting a shared one each time that it is met */

enum {
  TENSOR = SP_PY_FIRST_TAG, /* (storage, offset, shape, strides [, requires_grad, hooks [, flags]]) */
  TYPED_TENSOR,             /* (storage, offset, shape, strides, requires_grad, hooks, dtype [, flags]) */
  PARAMETER,                /* (tensor, ...) */
  SUBCLASS,                 /* (function, class, arguments, state) */
  DEVICE,                   /* (type [, index]) */
  LATIN1_BYTES,             /* (text, "latin1") */
  NUMPY_TYPE,               /* (code, ...) */
  NUMPY_SCALAR,             /* (type, bytes) */
  INERT,                    /* holds nothing that we keep */
  ELEMENT_TYPE,             /* plus an SpDtype: a dtype, or the class of a storage */
};

static const struct {
  const char *name;
  int tag;
} globals[] = {
    {"collections.OrderedDict", SP_PY_DICT_CLASS},
    {"collections.defaultdict", SP_PY_DICT_CLASS},
    {"collections.Counter", SP_PY_DICT_CLASS},
    {"builtins.dict", SP_PY_DICT_CLASS},
    {"builtins.list", SP_PY_LIST_CLASS},
    {"builtins.set", SP_PY_LIST_CLASS},
    {"builtins.frozenset", SP_PY_LIST_CLASS},
    {"builtins.bytes", INERT},
    {"builtins.bytearray", INERT},
    {"builtins.int", INERT},
    {"builtins.long", INERT},
    {"builtins.float", INERT},
    {"_codecs.encode", LATIN1_BYTES},
    {"numpy.dtype", NUMPY_TYPE},
    {"numpy.core.multiarray.scalar", NUMPY_SCALAR},
    {"numpy._core.multiarray.scalar", NUMPY_SCALAR},
    {"torch.Size", SP_PY_LIST_CLASS},
    {"torch.device", DEVICE},
    {"torch.Tensor", PARAMETER},
    {"torch.nn.parameter.Parameter", PARAMETER},
    {"torch._utils._rebuild_tensor", TENSOR},
    {"torch._utils._rebuild_tensor_v2", TENSOR},
    {"torch._utils._rebuild_tensor_v3", TYPED_TENSOR},
    {"torch._utils._rebuild_parameter", PARAMETER},
    {"torch._utils._rebuild_parameter_with_state", PARAMETER},
    {"torch._tensor._rebuild_from_type_v2", SUBCLASS},
    {"torch.storage.UntypedStorage", ELEMENT_TYPE + SP_U8},
};

static const char *const storage_classes[SP_DTYPE_COUNT] = {
    [SP_F64] = "DoubleStorage",    [SP_F32] = "FloatStorage",        [SP_F16] = "HalfStorage",
    [SP_BF16] = "BFloat16Storage", [SP_I64] = "LongStorage",         [SP_I32] = "IntStorage",
    [SP_I16] = "ShortStorage",     [SP_I8] = "CharStorage",          [SP_U8] = "ByteStorage",
    [SP_BOOL] = "BoolStorage",     [SP_C64] = "ComplexFloatStorage",
};

static bool strip(SpString *name, const char *prefix) {
  if (!sp_starts_with(*name, prefix)) return false;
  *name = (SpString){name->bytes + strlen(prefix), name->length - strlen(prefix)};
  return true;
}

static const char *advice_on(SpString name) {
  if (sp_starts_with(name, "__torch__"))
    return "this is a TorchScript program; save torch.jit.load(path).state_dict() instead";
  if (sp_starts_with(name, "numpy")) return "convert NumPy's arrays with torch.from_numpy before saving";
  if (sp_starts_with(name, "torch._utils.") ||
      (sp_starts_with(name, "torch.") && sp_ends_with(name, "Storage")))
    return "only dense, unquantized tensors of statepack's types load; convert the others before saving";
  return "save only tensors and plain values, as with torch.save(model.state_dict(), path)";
}

int sp_torch_tag(SpRuntime *rt, SpString name) {
  SpString rest = name;
  bool old_builtin = strip(&rest, "__builtin__.");
  for (size_t i = 0; i < SP_COUNT_OF(globals); i++) {
    SpString known = sp_string(globals[i].name);
    if ((!old_builtin || strip(&known, "builtins.")) && sp_same_string(rest, known)) return globals[i].tag;
  }
  if (!old_builtin && (strip(&rest, "torch.cuda.") || strip(&rest, "torch.")))
    for (int dtype = 0; dtype < SP_DTYPE_COUNT; dtype++)
      if (sp_dtype_named(rest) == (SpDtype)dtype ||
          (storage_classes[dtype] && sp_same_string(rest, sp_string(storage_classes[dtype]))))
        return ELEMENT_TYPE + dtype;
  sp_fail(rt, "the pickle needs the Python object %s, and statepack runs no code: %s", sp_quote(name).text,
          advice_on(name));
  return 0;
}

static bool as_element_type(const SpPyValue *value, SpDtype *dtype) {
  if (value->kind != SP_PY_GLOBAL || value->tag < ELEMENT_TYPE) return false;
  *dtype = (SpDtype)(value->tag - ELEMENT_TYPE);
  return true;
}

/* ("storage", class, key, device, count [, (key, offset, count) or None]) */
bool sp_torch_storage(SpRuntime *rt, const SpPyValue *persistent, SpTorchStorage *storage) {
  const SpPyValue *id =
      persistent->kind == SP_PY_PERSISTENT && persistent->count ? persistent->items[0] : NULL;
  storage->offset = 0;
  if (!id || id->kind != SP_PY_LIST || id->count < 5 || !as_element_type(id->items[1], &storage->dtype) ||
      id->items[2]->kind != SP_PY_TEXT || id->items[2]->count > LONGEST_KEY ||
      !sp_py_size(id->items[4], &storage->count) || storage->count > SP_MAX_ELEMENTS)
    return sp_fail(rt, "corrupt: the pickle has a bad reference to a storage");
  storage->key = sp_py_text(id->items[2]);
  const SpPyValue *view = id->count > 5 ? id->items[5] : NULL;
  return !view || view->kind == SP_PY_NONE ||
         (view->kind == SP_PY_LIST && view->count == 3 && sp_py_size(view->items[1], &storage->offset)) ||
         sp_fail(rt, "corrupt: the pickle has a bad view of a storage");
}

typedef struct {
  SpRuntime *rt;
  const SpNames *keys;
  SpStorage *const *hollows;
  SpCatalog *catalog;
  SpText name;
} Walk;

static SpString name_of(const Walk *walk) { return (SpString){walk->name.bytes, walk->name.length}; }

static bool as_sizes(const SpPyValue *list, int64_t *sizes) {
  bool fits = list->kind == SP_PY_LIST && list->count <= SP_MAX_RANK;
  for (int d = 0; fits && d < list->count; d++) fits = sp_py_size(list->items[d], &sizes[d]);
  return fits;
}

static bool add_view(const Walk *walk, bool named, const SpTorchStorage *storage, SpGeometry *geometry) {
  if (!sp_add(geometry->offset, storage->offset, &geometry->offset)) geometry->offset = -1;
  return sp_catalog_add_view(walk->rt, walk->catalog, named ? name_of(walk) : SP_NO_NAME,
                             walk->hollows[sp_names_find(walk->keys, storage->key)], storage->dtype,
                             geometry);
}

static bool add_tensor(const Walk *walk, bool named, int tag, const SpPyValue *arguments) {
  SpRuntime *rt = walk->rt;
  SpPyValue *const *items = arguments->items;
  int flags_at = tag == TYPED_TENSOR ? 7 : 6;
  SpTorchStorage storage;
  SpGeometry geometry;
  if (arguments->count < (tag == TYPED_TENSOR ? 7 : 4))
    return sp_fail(rt, "corrupt: a tensor lacks arguments");
  if (!sp_torch_storage(rt, items[0], &storage)) return false;
  if (!sp_py_size(items[1], &geometry.offset) || !as_sizes(items[2], geometry.shape) ||
      !as_sizes(items[3], geometry.strides) || items[2]->count != items[3]->count ||
      (tag == TYPED_TENSOR && !as_element_type(items[6], &storage.dtype)))
    return sp_fail(rt, "a tensor's description is corrupt, or its rank is past the limit of %d", SP_MAX_RANK);
  if (arguments->count > flags_at && items[flags_at]->count > 0)
    return sp_fail(
        rt, "the tensor is lazily negated or conjugated; save its resolve_neg().resolve_conj() instead");
  geometry.rank = items[2]->count;
  return add_view(walk, named, &storage, &geometry);
}

static bool add_bare_storage(const Walk *walk, bool named, const SpPyValue *value) {
  SpTorchStorage storage;
  return sp_torch_storage(walk->rt, value, &storage) &&
         add_view(walk, named, &storage, &(SpGeometry){.rank = 1, .shape = {storage.count}, .strides = {1}});
}

/* The first argument of a call with this tag, if it is a text. */
static const SpPyValue *text_argument(const SpPyValue *value, int tag) {
  if (value->kind != SP_PY_CALL || value->items[0]->tag != tag || value->items[1]->count == 0) return NULL;
  return value->items[1]->items[0]->kind == SP_PY_TEXT ? value->items[1]->items[0] : NULL;
}

/* Training scripts often keep a loss or a score as one of NumPy's numbers. */
static bool add_numpy_scalar(const Walk *walk, const SpPyValue *arguments) {
  const SpPyValue *code = arguments->count == 2 ? text_argument(arguments->items[0], NUMPY_TYPE) : NULL;
  const SpPyValue *escaped = code ? text_argument(arguments->items[1], LATIN1_BYTES) : NULL;
  const SpPyValue *data = escaped ? escaped : code ? arguments->items[1] : NULL;
  SpDtype dtype = code ? sp_npy_type(sp_py_text(code)) : SP_ANY_DTYPE;
  if (dtype >= SP_CONVERTING_DTYPES || (data->kind != SP_PY_TEXT && data->kind != SP_PY_BYTES))
    return sp_fail(walk->rt, "only NumPy's plain numbers load; convert this value before saving");
  _Alignas(8) unsigned char element[8] = {0};
  for (int32_t i = 0, size = 0; i < data->count && size < sp_dtype_size(dtype); i++, size++) {
    element[size] = (unsigned char)data->bytes[i];
    if (escaped && element[size] >= 0x80 && i + 1 < data->count) /* from UTF-8 back to Latin-1 */
      element[size] = (unsigned char)(element[size] << 6 | (data->bytes[++i] & 0x3F));
  }
  return sp_metadata_add_scalar(walk->rt, &walk->catalog->metadata, name_of(walk),
                                sp_load_element(dtype, element));
}

static bool add_text(const Walk *walk, SpString text) {
  return sp_metadata_add_text(walk->rt, &walk->catalog->metadata, name_of(walk), text);
}

static bool add_device(const Walk *walk, const SpPyValue *call) {
  const SpPyValue *type = text_argument(call, DEVICE), *arguments = call->items[1];
  if (!type || type->count > 32) return sp_fail(walk->rt, "corrupt: a device has no name");
  int64_t index = 0;
  char text[64];
  int length = snprintf(text, sizeof text, "%.*s", type->count, type->bytes);
  if (arguments->count > 1 && sp_py_size(arguments->items[1], &index))
    snprintf(text + length, sizeof text - (size_t)length, ":%" PRId64, index);
  return add_text(walk, sp_string(text));
}

static bool add_call(const Walk *walk, bool named, const SpPyValue *call) {
  int tag = call->items[0]->tag;
  const SpPyValue *arguments = call->items[1];
  if (tag == DEVICE) return add_device(walk, call);
  if (tag == NUMPY_SCALAR) return add_numpy_scalar(walk, arguments);
  if (tag == INERT || tag == LATIN1_BYTES || tag == NUMPY_TYPE) return true;
  for (int wrappers = 0; wrappers < 4; wrappers++) {
    if (tag == TENSOR || tag == TYPED_TENSOR) return add_tensor(walk, named, tag, arguments);
    SpPyValue *const *items = arguments->items;
    if (tag == PARAMETER && arguments->count >= 1 && items[0]->kind == SP_PY_CALL) {
      tag = items[0]->items[0]->tag;
      arguments = items[0]->items[1];
    } else if (tag == SUBCLASS && arguments->count >= 3 && items[0]->kind == SP_PY_GLOBAL &&
               items[2]->kind == SP_PY_LIST) {
      tag = items[0]->tag;
      arguments = items[2];
    }
  }
  return sp_fail(walk->rt, "corrupt: a call in the pickle makes no tensor");
}

static bool add_leaf(const Walk *walk, bool named, const SpPyValue *value) {
  SpDtype dtype = SP_ANY_DTYPE;
  switch (value->kind) {
  case SP_PY_SCALAR:
    return sp_metadata_add_scalar(walk->rt, &walk->catalog->metadata, name_of(walk), value->scalar);
  case SP_PY_TEXT: return add_text(walk, sp_py_text(value));
  case SP_PY_GLOBAL:
    return !as_element_type(value, &dtype) || add_text(walk, sp_string(sp_dtypes[dtype].long_name));
  case SP_PY_CALL: return add_call(walk, named, value);
  case SP_PY_PERSISTENT: return add_bare_storage(walk, named, value);
  default: return true;
  }
}

static bool is_branch(const SpPyValue *value) {
  return value->kind == SP_PY_LIST || value->kind == SP_PY_DICT;
}
static int32_t child_count(const SpPyValue *branch) {
  return branch->count / (branch->kind == SP_PY_DICT ? 2 : 1);
}
static SpPyValue *child_at(const SpPyValue *branch, int64_t i) {
  return branch->items[branch->kind == SP_PY_DICT ? 2 * i + 1 : i];
}

/* As Python would print it. The bytes are NULL for a key that is no text, number or None. */
static SpString key_at(const SpPyValue *branch, int64_t i, SpPhrase *room) {
  const SpPyValue *key = branch->kind == SP_PY_DICT ? branch->items[2 * i] : NULL;
  if (key && key->kind == SP_PY_TEXT) return sp_py_text(key);
  if (key && key->kind == SP_PY_NONE) return sp_string("None");
  if (key && key->kind != SP_PY_SCALAR) return SP_NO_NAME;
  if (key && key->scalar.kind == SP_BOOLEAN) return sp_string(key->scalar.integer ? "True" : "False");
  *room = sp_exact_text(key ? key->scalar : sp_integer(i));
  return sp_string(room->text);
}

static bool too_deep(SpRuntime *rt) {
  return sp_fail(rt, "the pickle contains itself, or nests past the limit of %d levels", SP_MAX_NESTING);
}

/* Notes how many values flattening would meet, and how much text it would make. Each is measured once
 * however often it is shared, so a pickle that would blow up is refused in time linear in its size. */
static bool measure(SpRuntime *rt, SpPyValue *value, int depth) {
  if (value->note.values) return depth + value->note.height <= SP_MAX_NESTING || too_deep(rt);
  if (is_branch(value) && depth == SP_MAX_NESTING) return too_deep(rt);
  int64_t values = 1, bytes = value->kind == SP_PY_TEXT ? value->count : 0, height = is_branch(value);
  for (int32_t i = 0; is_branch(value) && i < child_count(value); i++) {
    SpPyValue *child = child_at(value, i);
    SpPhrase room;
    SpString key = key_at(value, i, &room);
    if (!key.bytes) return sp_fail(rt, "a dictionary in the pickle has a key that is no string or number");
    if (!measure(rt, child, depth + 1)) return false;
    values += child->note.values;
    bytes += child->note.bytes + child->note.values * ((int64_t)key.length + 1);
    height = sp_max(height, child->note.height + 1);
    if (values > MAX_VALUES || bytes > SP_MAX_HEADER)
      return sp_fail(rt, "flattened, the pickle is past the limit of %d values or %d bytes of text",
                     MAX_VALUES, SP_MAX_HEADER);
  }
  value->note.values = (int32_t)values;
  value->note.height = (int32_t)height;
  value->note.bytes = bytes;
  return true;
}

static bool flatten(Walk *walk, const SpPyValue *value, int depth) {
  if (walk->name.failed) return false;
  if (!is_branch(value))
    return add_leaf(walk, depth > 0, value) ||
           (depth > 0 && sp_context(walk->rt, "entry %s", sp_quote(name_of(walk)).text));
  size_t length = walk->name.length;
  for (int32_t i = 0; i < child_count(value); i++) {
    SpPhrase room;
    walk->name.length = length;
    if (depth > 0) sp_append(&walk->name, sp_string("."));
    sp_append(&walk->name, key_at(value, i, &room));
    if (!flatten(walk, child_at(value, i), depth + 1)) return false;
  }
  return true;
}

bool sp_torch_flatten(SpRuntime *rt, SpPyValue *root, const SpNames *keys, SpStorage *const *hollows,
                      SpCatalog *catalog) {
  Walk walk = {rt, keys, hollows, catalog, {.rt = rt}};
  sp_append(&walk.name, sp_string(""));
  bool flattened = measure(rt, root, 0) && flatten(&walk, root, 0);
  sp_free(rt, walk.name.bytes);
  return flattened;
}
