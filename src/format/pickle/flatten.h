/* From a pickle's values to entries and metadata under dotted names. */
#ifndef SP_FORMAT_PICKLE_FLATTEN_H
#define SP_FORMAT_PICKLE_FLATTEN_H

#include "format/pickle/pickle.h"

/* Adds what is under `root`, once. `name` is the root's own, or SP_NO_NAME. Without `weights`, tensors only
 * have their class noted. */
bool sp_pickle_flatten(SpRuntime *rt, const SpPickles *pickles, SpPyValue *root, SpString name, bool weights,
                       SpCatalog *catalog);

/* Adds the metadata NAME.__class__. */
bool sp_note_class(SpRuntime *rt, SpCatalog *catalog, SpString name, SpString class_name);

#endif
