/* A model's folder while it is being saved: the folders to make, and the files that go beside the weights.
 * Those are written to temporary files first. lua/statepack/model/ decides which they are. */
#ifndef SP_FORMAT_FOLDER_H
#define SP_FORMAT_FOLDER_H

#include "io/sink.h"

typedef struct {
  SpString path;     /* where it goes */
  SpString original; /* the file to copy; or NULL bytes, */
  SpString text;     /* and then its contents */
  bool removes;      /* in place of either: the file that is there goes */
} SpSideFile;

/* Start it zeroed. Sealing, publishing and clearing an empty one do nothing. */
typedef struct {
  struct SpPendingFile *files;
  int64_t file_count;
  char **made; /* the folders that were not there, outermost first */
  int64_t made_count;
  bool replaces; /* whether any file that is there will be replaced or removed */
} SpFolder;

/* Makes the folders that a file is to lie in. */
bool sp_folder_make(SpRuntime *rt, SpFolder *folder, const char *path);

/* Writes a temporary file for it. */
bool sp_folder_add(SpRuntime *rt, SpFolder *folder, const SpSideFile *planned);

/* With `sync`, it waits until the files are on the disk. */
bool sp_folder_seal(SpRuntime *rt, SpFolder *folder, bool sync);

/* Puts in place the files that are new, or those that replace or remove one. The new ones come before the
 * weights, which are then never without them. The others come after, as they could not be taken back if the
 * weights failed. */
bool sp_folder_publish(SpRuntime *rt, SpFolder *folder, bool replacing);

/* Unless `keep`, this removes the new files and folders. */
void sp_folder_clear(SpRuntime *rt, SpFolder *folder, bool keep);

#endif
