/* Paths, and the errors of files. */
#ifndef SP_IO_PATH_H
#define SP_IO_PATH_H

#include "base/runtime.h"
#include "base/text.h"
#include "io/system.h"
#include "state/names.h"

/* Fails if the host forbids files, or no file could have this path. A path that passes is a C string. */
bool sp_check_path(SpRuntime *rt, SpString path);

/* A new string, as printf would print it, for the caller to sp_free. NULL on failure. */
char *sp_path(SpRuntime *rt, const char *format, ...) SP_PRINTF(2, 3);

/* The part after the last separator. What comes before it is the folder. */
const char *sp_base_name(const char *path);
static inline int sp_folder_length(const char *path) { return (int)(sp_base_name(path) - path); }

/* FOLDER/NAME, for the caller to sp_free. `folder` may be empty, or end in a separator. NULL on failure. */
char *sp_join_path(SpRuntime *rt, const char *folder, const char *name);

/* The folder that a file lies in, as a path that can be opened, for the caller to sp_free. NULL on failure.
 */
char *sp_folder_of(SpRuntime *rt, const char *path);

/* Whether a path that a file names is relative, and has no empty or ".." step, on any system. A zero must
 * follow it. */
bool sp_stays_in_folder(SpString path);

/* The end of the base name from its last dot, or the empty end. */
const char *sp_extension(const char *path);

/* True if `error`, a result of system.h, is 0. Otherwise fails with "cannot ACTION: the reason". */
bool sp_check_system(SpRuntime *rt, int error, const char *action);

/* What is at a path. Fails if the system cannot tell, since a file that is overlooked may be lost. */
bool sp_look_up(SpRuntime *rt, const char *path, SpFileKind *kind);

/* Fails, saying what it is, unless this is a regular file or nothing. */
bool sp_check_regular(SpRuntime *rt, SpFileKind kind);

/* The names in a folder, sorted, for the caller to release. NULL on failure. */
SpNames *sp_list_folder(SpRuntime *rt, const char *folder, int64_t *count);

/* Puts the path before the runtime's message. Always returns false, so that a caller can return it. */
bool sp_path_context(SpRuntime *rt, const char *path);

#endif
