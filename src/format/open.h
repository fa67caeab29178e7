/* Finding and parsing a checkpoint. Each returns a catalog for the caller to free, or NULL. */
#ifndef SP_FORMAT_OPEN_H
#define SP_FORMAT_OPEN_H

#include "format/catalog.h"

/* `path` is a file of any format, a shard index, the path that shards were saved to, or a model folder.
 * Its bytes must be followed by a zero. */
SpCatalog *sp_open_checkpoint(SpRuntime *rt, SpString path);

/* `bytes` must outlast the catalog. This touches no file. */
SpCatalog *sp_open_bytes(SpRuntime *rt, SpString bytes);

#endif
