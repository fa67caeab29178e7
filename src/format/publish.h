/* Putting finished temporary files in the place of an older checkpoint. At every moment the path leads to one
 * whole checkpoint, the old or the new. A file at the path itself hides an index beside it. */
#ifndef SP_FORMAT_PUBLISH_H
#define SP_FORMAT_PUBLISH_H

#include "io/sink.h"
#include "state/state.h"

/* One sink becomes the file at `path`; several become its shards, of which sink i ends before entry ends[i],
 * and their index goes to `index_path`. The older checkpoint's files are then removed. The caller still frees
 * the sinks. */
bool sp_publish(SpRuntime *rt, const char *path, const char *index_path, const SpState *layout, int64_t count,
                SpSink *const *sinks, const int64_t *ends);

#endif
