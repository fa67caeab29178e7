/* Removing the temporary files that killed saves have left in a folder, and only those. */
#ifndef SP_FORMAT_LEFTOVERS_H
#define SP_FORMAT_LEFTOVERS_H

#include "io/path.h"

/* Call it before a save to `path` makes its first sink. It removes the folder's temporary files that belong
 * to no running save and that no index names, and returns the lock that marks this save as running. It cannot
 * fail: what it cannot judge stays.
 *
 * Unless `sharded` says that this save writes or replaces shards, it looks at only the first 1,000 names, so
 * that filling a folder with files does not take quadratic time. */
SpFile sp_begin_save(SpRuntime *rt, const char *path, bool sharded);

/* Call it once the save's sinks are freed. Takes SP_NO_FILE too. */
static inline void sp_end_save(SpFile lock) {
  if (lock != SP_NO_FILE) sp_sys_close(lock);
}

#endif
