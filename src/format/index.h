/* Hugging Face's shard index: a JSON file that maps each entry's name to a file beside it. */
#ifndef SP_FORMAT_INDEX_H
#define SP_FORMAT_INDEX_H

#include "format/format.h"

#define SP_INDEX_SUFFIX ".index.json"
#define SP_MAX_SHARDS 99999

/* The path of the index for shards that are saved to `path`, for the caller to sp_free. NULL on failure.
 * With `variant`, as transformers names it: model.safetensors.index.fp16.json for model.fp16.safetensors. */
char *sp_index_path(SpRuntime *rt, const char *path, bool variant);

/* Whether a file's name is that of an index, of either kind. */
bool sp_is_index_name(const char *name);

/* The distinct files that the index at `path` names, relative to its folder. NULL on failure. It opens none
 * of them. */
SpNames *sp_index_files(SpRuntime *rt, const char *path, int64_t *count);

/* The length of STEM in a shard's name, STEM-00001-of-00003.EXTENSION, or -1 for any other name. */
int sp_shard_stem_length(const char *name);

/* Writes an index in which files[i] holds the entries before ends[i] that no earlier file holds. */
bool sp_index_write(SpRuntime *rt, SpSink *sink, const SpState *layout, int64_t count, const int64_t *ends,
                    char *const *files);

#endif
