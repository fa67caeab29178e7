/* Every call that the formats make to the operating system. Those that return int give 0 or an errno
 * value, and touch no runtime, so any thread may make them. */
#ifndef SP_IO_SYSTEM_H
#define SP_IO_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>

typedef intptr_t SpFile;
#define SP_NO_FILE ((SpFile)-1)

typedef enum { SP_ABSENT, SP_REGULAR, SP_FOLDER, SP_SPECIAL } SpFileKind;

typedef struct {
  SpFileKind kind;
  int64_t size;
  uint64_t identity, modified;
} SpFileStatus;

static inline bool sp_same_file(const SpFileStatus *a, const SpFileStatus *b) {
  return a->size == b->size && a->identity == b->identity && a->modified == b->modified;
}

/* Follows symbolic links. That there is nothing at the path is no failure. */
int sp_sys_kind(const char *path, SpFileKind *kind);

/* For reading. It does not wait for a FIFO's writer. */
int sp_sys_open(const char *path, SpFile *file, SpFileStatus *status);

/* A new file to read and write. If `like` names a file, it gets that one's group and permissions. Where the
 * system allows, the file is made in `folder` without a name, so that a killed process leaves nothing behind;
 * then `*named` is false until sp_sys_name. */
int sp_sys_create(const char *folder, const char *path, const char *like, SpFile *file, bool *named);
int sp_sys_name(SpFile file, const char *path);
int sp_sys_close(SpFile file);

/* Waits until a closed file's contents are on the disk. */
int sp_sys_sync(const char *path);

/* Asks for the space of a new file at once. It is only a hint. */
void sp_sys_reserve(SpFile file, int64_t size);

/* All of the bytes, at an offset. Reading past the end gives SP_FILE_ENDED. */
#define SP_FILE_ENDED (-1)
int sp_sys_read(SpFile file, int64_t offset, void *bytes, int64_t count);
int sp_sys_write(SpFile file, int64_t offset, const void *bytes, int64_t count);

int sp_sys_resize(SpFile file, int64_t size);

/* The whole file, copy-on-write. */
int sp_sys_map(SpFile file, int64_t size, void **address);
void sp_sys_unmap(void *address, int64_t size);

/* These act on a symbolic link itself. Renaming replaces `to` in one step. */
int sp_sys_rename(const char *from, const char *to);
int sp_sys_link(const char *from, const char *to);
int sp_sys_remove(const char *path);

int sp_sys_make_folder(const char *path);
int sp_sys_remove_folder(const char *path);

/* Calls `visit` with each name in a folder but "." and "..", in any order, until it returns false. */
int sp_sys_list(const char *folder, bool (*visit)(void *context, const char *name), void *context);

/* A lock on a number in a folder, which the system drops when the process dies. It only tells others that its
 * holder is alive: any number of them may hold it, and none waits. Gives SP_NO_FILE if it cannot be had;
 * otherwise close the result to drop it. sp_sys_is_locked is true whenever the system cannot tell. */
SpFile sp_sys_lock(const char *folder, uint32_t key);
bool sp_sys_is_locked(const char *folder, uint32_t key);

/* The turn to switch files in a folder, which one holder has at a time. Gives EAGAIN while another has it.
 * Close `*turn` to end it; that is SP_NO_FILE on failure, and for a folder that may not be read. */
int sp_sys_try_turn(const char *folder, SpFile *turn);

/* Waits until the names in a turn's folder are on the disk. Takes SP_NO_FILE too. */
int sp_sys_sync_folder(SpFile turn);

void sp_sys_sleep(int milliseconds);
uint32_t sp_sys_process_id(void);

/* Whether standard output (1) or standard error (2) is a terminal. */
bool sp_sys_is_terminal(int stream);

/* A number that differs between processes, and from one moment to the next. */
uint64_t sp_sys_nonce(void);

static inline bool sp_is_separator(char c) {
#ifdef _WIN32
  if (c == '\\' || c == ':') return true;
#endif
  return c == '/';
}

#endif
