/* Hugging Face's shard index: a JSON file that maps each entry's name to a file beside it. */
#ifndef SP_FORMAT_INDEX_H
#define SP_FORMAT_INDEX_H

#include "format/format.h"

#define SP_INDEX_SUFFIX ".index.json"
#define SP_MAX_SHARDS 99999

/* The distinct files that an index names, relative to its folder. NULL on failure. It opens none. */
SpNames *sp_index_files(SpRuntime *rt, const SpSource *source, int64_t *count);

/* Writes an index in which files[i] holds the entries before ends[i] that no earlier file holds. */
bool sp_index_write(SpRuntime *rt, SpSink *sink, const SpState *layout, int64_t count, const int64_t *ends,
                    char *const *files);

#endif
