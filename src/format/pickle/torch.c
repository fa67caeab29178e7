#include "format/pickle/torch.h"

#include <stdio.h>

#define MAX_KEY 255
#define MAX_SUBCLASSES 4 /* around one tensor */

static SpDtype element_type(const SpPyValue *global) {
  return global->tag >= SP_PY_ELEMENT_TYPE ? (SpDtype)(global->tag - SP_PY_ELEMENT_TYPE) : SP_ANY_DTYPE;
}

/* Storages that we cannot read must still be stepped over. */
static int element_size(const SpPyValue *type) {
  if (sp_ends_with(sp_py_text(type), ".ComplexDoubleStorage")) return 16;
  if (sp_ends_with(sp_py_text(type), ".QInt32Storage")) return 4;
  return sp_dtype_size(element_type(type));
}

bool sp_is_torch_storage(const SpPyValue *value) {
  return value->kind == SP_PY_PERSISTENT && value->count > 0 &&
         !sp_py_is_text(sp_py_item(value->items[0], 0), "module");
}

/* ("storage", class, key, device, count [, (key, offset, count) or None]) */
bool sp_torch_storage(SpRuntime *rt, const SpPyValue *value, SpTorchStorage *storage) {
  const SpPyValue *id = value && sp_is_torch_storage(value) ? value->items[0] : NULL;
  const SpPyValue *type = sp_py_item(id, 1), *key = sp_py_item(id, 2), *view = sp_py_item(id, 5);
  int64_t count = 0;
  if (!sp_py_is(type, SP_PY_GLOBAL) || !sp_py_is(key, SP_PY_TEXT) || key->count > MAX_KEY ||
      !sp_py_size(sp_py_item(id, 4), &count) || count > SP_MAX_ELEMENTS)
    return sp_fail(rt, "corrupt: the pickle has a bad reference to a storage");
  *storage =
      (SpTorchStorage){sp_py_text(key), type, element_type(type), count, count * element_size(type), 0};
  return !view || view->kind == SP_PY_NONE || sp_py_size(sp_py_item(view, 1), &storage->offset) ||
         sp_fail(rt, "corrupt: the pickle has a bad view of a storage");
}

/* Where an entry is to go. */
typedef struct {
  SpRuntime *rt;
  SpCatalog *catalog;
  SpString name;
} Target;

/* `sizes` and `global`, which says more about the kind, may be NULL. */
static bool add_unreadable(const Target *to, const char *kind, const SpPyValue *global,
                           const SpPyValue *sizes) {
  char text[sizeof(SpPhrase) + 64];
  snprintf(text, sizeof text, "%s%s", kind, global ? sp_quote(sp_py_text(global)).text : "");
  SpShape shape;
  sp_py_shape(sizes, &shape);
  return sp_catalog_add_unreadable(to->rt, to->catalog, to->name, text, shape.rank, shape.sizes);
}

static bool add_of_other_type(const Target *to, const SpPyValue *type, const SpPyValue *sizes) {
  bool wide_complex = sp_ends_with(sp_py_text(type), ".ComplexDoubleStorage");
  return wide_complex ? add_unreadable(to, "a tensor of type complex128", NULL, sizes)
                      : add_unreadable(to, "a tensor of type ", type, sizes);
}

/* The reference that an embedded file consists of is kept as that object's state. */
static const SpPyValue *reference_of(const SpPyValue *value) {
  bool embedded = sp_py_is(value, SP_PY_OBJECT) && value->tag == SP_PY_EMBEDDED_STORAGE;
  return embedded ? value->items[SP_PY_STATE] : value;
}

static bool add_view(const Target *to, const SpPyValue *reference, const SpTorchStorage *storage,
                     SpGeometry *geometry) {
  if (!reference->storage)
    return sp_fail(to->rt, "corrupt: storage %s is missing", sp_quote(storage->key).text);
  if (!sp_add(geometry->offset, storage->offset, &geometry->offset)) geometry->offset = -1;
  /* PyTorch lets an empty view start anywhere. */
  for (int d = 0; d < geometry->rank; d++)
    if (geometry->shape[d] == 0) geometry->offset = 0;
  return sp_catalog_add_view(to->rt, to->catalog, to->name, reference->storage, storage->dtype, geometry);
}

static bool add_storage(const Target *to, const SpPyValue *reference) {
  SpTorchStorage storage;
  if (!sp_torch_storage(to->rt, reference, &storage)) return false;
  if (storage.dtype == SP_ANY_DTYPE) return add_of_other_type(to, storage.type, NULL);
  return add_view(to, reference, &storage,
                  &(SpGeometry){.rank = 1, .shape = {storage.count}, .strides = {1}});
}

static bool add_dense(const Target *to, bool typed, const SpPyValue *arguments) {
  const SpPyValue *reference = reference_of(sp_py_item(arguments, 0)), *sizes = sp_py_item(arguments, 2);
  SpTorchStorage storage;
  if (!sp_torch_storage(to->rt, reference, &storage)) return false;
  const SpPyValue *type = typed ? sp_py_item(arguments, 6) : storage.type;
  SpShape shape, strides;
  SpGeometry geometry;
  if (!sp_py_size(sp_py_item(arguments, 1), &geometry.offset) || !sp_py_shape(sizes, &shape) ||
      !sp_py_shape(sp_py_item(arguments, 3), &strides) || shape.rank != strides.rank ||
      !sp_py_is(type, SP_PY_GLOBAL))
    return sp_fail(to->rt, "a tensor's description is corrupt, or its rank is past the limit of %d",
                   SP_MAX_RANK);

  storage.dtype = element_type(type);
  if (storage.dtype == SP_ANY_DTYPE) return add_of_other_type(to, type, sizes);
  const SpPyValue *flags = sp_py_item(arguments, typed ? 7 : 6);
  if (sp_py_is(flags, SP_PY_DICT) && flags->count > 0)
    return add_unreadable(to, "a lazily negated or conjugated tensor", NULL, sizes);
  geometry.rank = shape.rank;
  for (int d = 0; d < shape.rank; d++) {
    geometry.shape[d] = shape.sizes[d];
    geometry.strides[d] = strides.sizes[d];
  }
  return add_view(to, reference, &storage, &geometry);
}

/* The shape follows two tensors in the layout COO, and three in the compressed ones. */
static const SpPyValue *sparse_shape(const SpPyValue *arguments) {
  const SpPyValue *parts = sp_py_item(arguments, 1), *third = sp_py_item(parts, 2);
  return sp_py_is(third, SP_PY_LIST) ? third : sp_py_item(parts, 3);
}

bool sp_add_torch_tensor(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpPyValue *value) {
  const Target *to = &(Target){rt, catalog, name};
  if (value->kind == SP_PY_PERSISTENT || value->tag == SP_PY_EMBEDDED_STORAGE)
    return add_storage(to, reference_of(value));
  const SpPyValue *function = value->items[SP_PY_CALLABLE], *arguments = value->items[SP_PY_ARGUMENTS];
  for (int i = 0; i < MAX_SUBCLASSES && function->tag == SP_PY_SUBCLASS; i++) {
    function = sp_py_item(arguments, 0);
    arguments = sp_py_item(arguments, 2);
    if (!sp_py_is(function, SP_PY_GLOBAL))
      return sp_fail(rt, "corrupt: a call in the pickle makes no tensor");
  }
  switch (function->tag) {
  case SP_PY_TENSOR:
  case SP_PY_TYPED_TENSOR: return add_dense(to, function->tag == SP_PY_TYPED_TENSOR, arguments);
  case SP_PY_QUANTIZED_TENSOR:
    return add_unreadable(to, "a quantized tensor", NULL, sp_py_item(arguments, 2));
  case SP_PY_SPARSE_TENSOR: return add_unreadable(to, "a sparse tensor", NULL, sparse_shape(arguments));
  case SP_PY_META_TENSOR: return add_unreadable(to, "a meta tensor", NULL, sp_py_item(arguments, 1));
  default: return add_unreadable(to, "a tensor made by ", function, NULL);
  }
}
