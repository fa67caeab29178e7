/* Putting finished temporary files in the place of an older checkpoint. At every moment the path leads to one
 * whole checkpoint, the old or the new. A file at the path itself hides an index beside it. */
#ifndef SP_FORMAT_PUBLISH_H
#define SP_FORMAT_PUBLISH_H

#include "io/sink.h"
#include "state/state.h"

/* One sink becomes the file at `path`; several become its shards, of which sink i ends before entry ends[i],
 * and their index goes to `index_path`. */
typedef struct {
  const char *path, *index_path;
  const SpState *layout;
  int64_t count;
  SpSink *const *sinks;
  const int64_t *ends;
  SpFile
      turn; /* in the folder. If the sinks are synced, it is synced too, before each step that loses a file */
} SpNewFiles;

/* Waits for the turn in the folder of `path`, as sp_sys_try_turn describes it. */
bool sp_take_turn(SpRuntime *rt, const char *path, SpFile *turn);

/* Switches to the new files, and then removes the older checkpoint's. `*switched` says whether the path now
 * leads to the new ones, as it may after a failure too. The caller still frees the sinks. */
bool sp_publish(SpRuntime *rt, const SpNewFiles *files, bool *switched);

#endif
