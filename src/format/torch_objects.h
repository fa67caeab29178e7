/* What the values in PyTorch's pickles mean. */
#ifndef SP_FORMAT_TORCH_OBJECTS_H
#define SP_FORMAT_TORCH_OBJECTS_H

#include "format/catalog.h"
#include "format/pickle.h"

/* An SpPyTagOf for the classes that checkpoints are made of. */
int sp_torch_tag(SpRuntime *rt, SpString name);

/* A pickle's reference to values that are stored outside it. */
typedef struct {
  SpString key;
  SpDtype dtype;
  int64_t count;
  int64_t offset; /* in elements; the oldest files have views of storages */
} SpTorchStorage;

bool sp_torch_storage(SpRuntime *rt, const SpPyValue *persistent, SpTorchStorage *storage);

/* Adds the tensors under `root` as entries with dotted names, and its numbers and texts as metadata.
 * hollows[i] is the storage whose key is name i of `keys`, among which is every key in the pickle. */
bool sp_torch_flatten(SpRuntime *rt, SpPyValue *root, const SpNames *keys, SpStorage *const *hollows,
                      SpCatalog *catalog);

#endif
