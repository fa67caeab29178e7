/* Finding and parsing a checkpoint. Opening returns a catalog for the caller to free, or NULL. */
#ifndef SP_FORMAT_OPEN_H
#define SP_FORMAT_OPEN_H

#include "format/catalog.h"

/* `path` is a file of any format, a shard index, the path that shards were saved to, or a model folder.
 * Its bytes must be followed by a zero. */
SpCatalog *sp_open_checkpoint(SpRuntime *rt, SpString path);

/* `bytes` must outlast the catalog. This touches no file. */
SpCatalog *sp_open_bytes(SpRuntime *rt, SpString bytes);

/* Sets `*found` to the path FOLDER/NAME, or else to that of its index, or to NULL if neither exists.
 * `folder` may be empty. The caller frees the result. Fails only for lack of memory. */
bool sp_find_file(SpRuntime *rt, const char *folder, const char *name, char **found);

#endif
