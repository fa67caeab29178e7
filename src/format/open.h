/* Finding and parsing a checkpoint. Opening returns a catalog for the caller to free, or NULL. */
#ifndef SP_FORMAT_OPEN_H
#define SP_FORMAT_OPEN_H

#include "format/catalog.h"
#include "format/find.h"

/* `path` is a file of any format, a shard index, the path that shards were saved to, or a model folder.
 * Its bytes must be followed by a zero. If a save replaces the checkpoint meanwhile, this starts again. */
SpCatalog *sp_open_checkpoint(SpRuntime *rt, SpString path);

/* `bytes` must outlast the catalog. This touches no file. */
SpCatalog *sp_open_bytes(SpRuntime *rt, SpString bytes);

/* How often a load starts again before it gives up on files that keep changing. */
#define SP_MAX_LOAD_ATTEMPTS 100

/* After reading these entries has failed: whether a save has replaced a file of theirs that was not held
 * open, so that opening the checkpoint again may succeed. */
bool sp_files_have_changed(const SpState *entries);

#endif
