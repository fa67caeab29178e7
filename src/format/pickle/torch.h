/* PyTorch's tensors and storages in a pickle. */
#ifndef SP_FORMAT_PICKLE_TORCH_H
#define SP_FORMAT_PICKLE_TORCH_H

#include "format/pickle/pickle.h"

/* A pickle's reference to values that are stored outside it. */
typedef struct {
  SpString key;
  const SpPyValue *type; /* the storage's class */
  SpDtype dtype;         /* SP_ANY_DTYPE if it is not one of ours */
  int64_t count, bytes;
  int64_t offset; /* in elements; the oldest files have views of storages */
} SpTorchStorage;

/* Whether a value is such a reference, though perhaps a corrupt one. */
bool sp_is_torch_storage(const SpPyValue *value);
bool sp_torch_storage(SpRuntime *rt, const SpPyValue *value, SpTorchStorage *storage);

/* A tensor of any kind, readable or not, or a storage. */
static inline bool sp_is_torch_tensor(const SpPyValue *value) {
  return sp_is_torch_storage(value) ||
         (value->kind == SP_PY_OBJECT && value->tag >= SP_PY_TENSOR && value->tag <= SP_PY_EMBEDDED_STORAGE);
}

/* Adds one as an entry. Each reference to a storage must have been given its `storage`. */
bool sp_add_torch_tensor(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpPyValue *value);

#endif
