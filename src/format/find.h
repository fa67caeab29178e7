/* From the path that a user gives to the file that is to be opened. */
#ifndef SP_FORMAT_FIND_H
#define SP_FORMAT_FIND_H

#include "io/path.h"

/* The file or shard index that `path` stands for, for the caller to sp_free. NULL on failure. `path` is a
 * file, the path that shards were saved to, a model's folder, or its folder in a Hugging Face cache. A zero
 * must follow it. */
char *sp_find_checkpoint(SpRuntime *rt, SpString path);

/* Sets `*found` to the path FOLDER/NAME, or else to that of its index, or to NULL if neither exists.
 * `folder` may be empty. The caller frees the result. */
bool sp_find_file(SpRuntime *rt, const char *folder, const char *name, char **found);

/* Whether a file's extension is one that checkpoints have. */
bool sp_has_checkpoint_extension(const char *name);

#endif
