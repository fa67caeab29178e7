#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for O_TMPFILE */
#include "io/system.h"
#include "base/checked.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define MAX_TRANSFER ((int64_t)1 << 30)

static bool is_dots(const char *name) { return strcmp(name, ".") == 0 || strcmp(name, "..") == 0; }

#ifndef _WIN32

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

static int outcome(int result) { return result < 0 ? errno : 0; }

static SpFileKind kind_of(mode_t mode) {
  return S_ISREG(mode) ? SP_REGULAR : S_ISDIR(mode) ? SP_FOLDER : SP_SPECIAL;
}

static int look_up(const char *path, struct stat *status, bool *present) {
  int error = outcome(stat(path, status));
  *present = !error;
  return error == ENOENT || error == ENOTDIR || error == ELOOP || error == ENAMETOOLONG ? 0 : error;
}

int sp_sys_kind(const char *path, SpFileKind *kind) {
  struct stat status;
  bool present = false;
  int error = look_up(path, &status, &present);
  *kind = present ? kind_of(status.st_mode) : SP_ABSENT;
  return error;
}

int sp_sys_open(const char *path, SpFile *file, SpFileStatus *status) {
  int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (descriptor < 0) return errno;
  struct stat info;
  if (fstat(descriptor, &info)) {
    int error = errno;
    close(descriptor);
    return error;
  }
  *file = descriptor;
  uint64_t modified = (uint64_t)info.st_mtim.tv_sec * 1000000000 + (uint64_t)info.st_mtim.tv_nsec;
  *status = (SpFileStatus){kind_of(info.st_mode), info.st_size, info.st_ino, modified};
  return 0;
}

/* If the group cannot be kept, the new group and everyone else get only the rights that both had. */
static void copy_access(int descriptor, const struct stat *old) {
  mode_t mode = old->st_mode & 0777;
  if (fchown(descriptor, (uid_t)-1, old->st_gid)) mode = (mode & 0700) | (mode >> 3 & mode & 7) * 011;
  fchmod(descriptor, mode); /* some file systems have no modes to set */
}

int sp_sys_create(const char *folder, const char *path, const char *like, SpFile *file, bool *named) {
  struct stat old;
  bool replaces = false;
  int error = like ? look_up(like, &old, &replaces) : 0;
  if (error) return error;
  mode_t mode = replaces ? 0600 : 0666;
  int descriptor = -1;
#ifdef O_TMPFILE
  if (access("/proc/self/fd", X_OK) == 0) descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
#else
  (void)folder;
#endif
  *named = descriptor < 0;
  if (*named) descriptor = open(path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  if (descriptor < 0) return errno;
  if (replaces) copy_access(descriptor, &old);
  *file = descriptor;
  return 0;
}

int sp_sys_name(SpFile file, const char *path) {
  char own[40];
  snprintf(own, sizeof own, "/proc/self/fd/%d", (int)file);
  return outcome(linkat(AT_FDCWD, own, AT_FDCWD, path, AT_SYMLINK_FOLLOW));
}

int sp_sys_close(SpFile file) { return outcome(close((int)file)); }

/* EINVAL comes from a file system that has no way to sync. */
static int sync_descriptor(int descriptor) {
  int error = EINTR;
  while (error == EINTR) error = outcome(fsync(descriptor));
  return error == EINVAL ? 0 : error;
}

int sp_sys_sync(const char *path) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno;
  int error = sync_descriptor(descriptor);
  close(descriptor);
  return error;
}

int sp_sys_sync_folder(SpFile turn) { return turn == SP_NO_FILE ? 0 : sync_descriptor((int)turn); }

void sp_sys_reserve(SpFile file, int64_t size) {
#ifdef __linux__
  fallocate((int)file, FALLOC_FL_KEEP_SIZE, 0, size);
#else
  (void)file, (void)size;
#endif
}

static int transfer(SpFile file, int64_t offset, char *bytes, int64_t count, bool writing, int64_t *moved) {
  *moved = writing ? pwrite((int)file, bytes, (size_t)count, offset)
                   : pread((int)file, bytes, (size_t)count, offset);
  return *moved < 0 ? errno : 0;
}

int sp_sys_resize(SpFile file, int64_t size) { return outcome(ftruncate((int)file, size)); }

int sp_sys_map(SpFile file, int64_t size, void **address) {
  if (size > PTRDIFF_MAX) return ENOMEM;
  /* With no swap reserved, so that a file larger than memory maps. */
  *address = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, (int)file, 0);
  return *address == MAP_FAILED ? errno : 0;
}

void sp_sys_unmap(void *address, int64_t size) { munmap(address, (size_t)size); }

int sp_sys_rename(const char *from, const char *to) { return outcome(rename(from, to)); }
int sp_sys_link(const char *from, const char *to) { return outcome(link(from, to)); }
int sp_sys_remove(const char *path) { return outcome(unlink(path)); }
int sp_sys_make_folder(const char *path) { return outcome(mkdir(path, 0777)); }
int sp_sys_remove_folder(const char *path) { return outcome(rmdir(path)); }

int sp_sys_list(const char *folder, bool (*visit)(void *context, const char *name), void *context) {
  DIR *listing = opendir(folder);
  if (!listing) return errno;
  const struct dirent *entry = NULL;
  do {
    errno = 0;
    entry = readdir(listing);
  } while (entry && (is_dots(entry->d_name) || visit(context, entry->d_name)));
  int error = entry ? 0 : errno;
  closedir(listing);
  return error;
}

/* The lock is a read lock on byte `key` of the folder itself, so it needs no file that could be left behind.
 * It must belong to the descriptor and not to the process, which may run several saves. */
#ifdef F_OFD_SETLK

static int open_and_lock(const char *folder, int command, struct flock *range) {
  int descriptor = open(folder, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fcntl(descriptor, command, range) == 0) return descriptor;
  close(descriptor);
  return -1;
}

SpFile sp_sys_lock(const char *folder, uint32_t key) {
  return open_and_lock(folder, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = key, .l_len = 1});
}

bool sp_sys_is_locked(const char *folder, uint32_t key) {
  struct flock range = {.l_type = F_WRLCK, .l_start = key, .l_len = 1};
  int descriptor = open_and_lock(folder, F_OFD_GETLK, &range);
  if (descriptor >= 0) close(descriptor);
  return descriptor < 0 || range.l_type != F_UNLCK;
}

/* A folder takes no write lock, so each contender takes a read lock past all keys, and then looks for
 * another's. flock would do, but would wait forever in a program that was started by `flock FOLDER`. */
static bool is_contended(int folder) {
  struct flock own = {.l_type = F_RDLCK, .l_start = (off_t)1 << 32, .l_len = 1}, other = own;
  other.l_type = F_WRLCK;
  return fcntl(folder, F_OFD_SETLK, &own) == 0 && fcntl(folder, F_OFD_GETLK, &other) == 0 &&
         other.l_type != F_UNLCK;
}

#else

SpFile sp_sys_lock(const char *folder, uint32_t key) { return (void)folder, (void)key, SP_NO_FILE; }
bool sp_sys_is_locked(const char *folder, uint32_t key) { return (void)folder, (void)key, true; }
static bool is_contended(int folder) { return outcome(flock(folder, LOCK_EX | LOCK_NB)) == EWOULDBLOCK; }

#endif

int sp_sys_try_turn(const char *folder, SpFile *turn) {
  *turn = open(folder, O_RDONLY | O_CLOEXEC);
  if (*turn == SP_NO_FILE) return errno == EACCES ? 0 : errno;
  if (!is_contended((int)*turn)) return 0;
  sp_sys_close(*turn);
  *turn = SP_NO_FILE;
  return EAGAIN;
}

void sp_sys_sleep(int milliseconds) {
  nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

uint32_t sp_sys_process_id(void) { return (uint32_t)getpid(); }
bool sp_sys_is_terminal(int stream) { return isatty(stream); }

uint64_t sp_sys_nonce(void) {
  struct timespec now = {0};
  clock_gettime(CLOCK_REALTIME, &now);
  return ((uint64_t)getpid() << 40) ^ ((uint64_t)now.tv_sec << 30) ^ (uint64_t)now.tv_nsec;
}

#else

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

static int outcome(bool succeeded) {
  if (succeeded) return 0;
  switch (GetLastError()) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND: return ENOENT;
  case ERROR_ACCESS_DENIED: return EACCES;
  case ERROR_SHARING_VIOLATION:
  case ERROR_USER_MAPPED_FILE: return EBUSY;
  case ERROR_FILE_EXISTS:
  case ERROR_ALREADY_EXISTS: return EEXIST;
  case ERROR_HANDLE_DISK_FULL:
  case ERROR_DISK_FULL: return ENOSPC;
  case ERROR_INVALID_NAME: return EINVAL;
  case ERROR_HANDLE_EOF: return SP_FILE_ENDED;
  default: return EIO;
  }
}

static uint64_t join(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

int sp_sys_kind(const char *path, SpFileKind *kind) {
  DWORD attributes = GetFileAttributesA(path);
  int error = outcome(attributes != INVALID_FILE_ATTRIBUTES);
  *kind = error ? SP_ABSENT : attributes & FILE_ATTRIBUTE_DIRECTORY ? SP_FOLDER : SP_REGULAR;
  return error == ENOENT || error == EINVAL ? 0 : error;
}

int sp_sys_open(const char *path, SpFile *file, SpFileStatus *status) {
  HANDLE handle =
      CreateFileA(path, GENERIC_READ, SHARE_ALL, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
  if (handle == INVALID_HANDLE_VALUE) return outcome(false);
  BY_HANDLE_FILE_INFORMATION info;
  *file = (SpFile)handle;
  *status = (SpFileStatus){.kind = SP_SPECIAL};
  if (GetFileType(handle) == FILE_TYPE_DISK && GetFileInformationByHandle(handle, &info))
    *status = (SpFileStatus){info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? SP_FOLDER : SP_REGULAR,
                             (int64_t)join(info.nFileSizeHigh, info.nFileSizeLow),
                             join(info.nFileIndexHigh, info.nFileIndexLow),
                             join(info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime)};
  return 0;
}

int sp_sys_create(const char *folder, const char *path, const char *like, SpFile *file, bool *named) {
  (void)folder, (void)like;
  HANDLE handle = CreateFileA(path, GENERIC_READ | GENERIC_WRITE, SHARE_ALL, NULL, CREATE_NEW, 0, NULL);
  *file = (SpFile)handle;
  *named = true;
  return outcome(handle != INVALID_HANDLE_VALUE);
}

int sp_sys_name(SpFile file, const char *path) {
  (void)file, (void)path;
  return ENOSYS;
}

int sp_sys_close(SpFile file) { return outcome(CloseHandle((HANDLE)file)); }

int sp_sys_sync(const char *path) {
  HANDLE handle = CreateFileA(path, GENERIC_WRITE, SHARE_ALL, NULL, OPEN_EXISTING, 0, NULL);
  if (handle == INVALID_HANDLE_VALUE) return outcome(false);
  int error = outcome(FlushFileBuffers(handle));
  CloseHandle(handle);
  return error;
}

/* Each rename is written through instead. */
int sp_sys_sync_folder(SpFile turn) { return (void)turn, 0; }

void sp_sys_reserve(SpFile file, int64_t size) { (void)file, (void)size; }

static int transfer(SpFile file, int64_t offset, char *bytes, int64_t count, bool writing, int64_t *moved) {
  OVERLAPPED at = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
  DWORD done = 0;
  int error = outcome(writing ? WriteFile((HANDLE)file, bytes, (DWORD)count, &done, &at)
                              : ReadFile((HANDLE)file, bytes, (DWORD)count, &done, &at));
  *moved = done;
  return error;
}

int sp_sys_resize(SpFile file, int64_t size) {
  LARGE_INTEGER end = {.QuadPart = size};
  return outcome(SetFilePointerEx((HANDLE)file, end, NULL, FILE_BEGIN) && SetEndOfFile((HANDLE)file));
}

int sp_sys_map(SpFile file, int64_t size, void **address) {
  if (size > PTRDIFF_MAX) return ENOMEM;
  HANDLE mapping = CreateFileMappingA((HANDLE)file, NULL, PAGE_WRITECOPY, 0, 0, NULL);
  if (!mapping) return outcome(false);
  *address = MapViewOfFile(mapping, FILE_MAP_COPY, 0, 0, (size_t)size);
  int error = outcome(*address != NULL);
  CloseHandle(mapping);
  return error;
}

void sp_sys_unmap(void *address, int64_t size) {
  (void)size;
  UnmapViewOfFile(address);
}

int sp_sys_rename(const char *from, const char *to) {
  return outcome(MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH));
}
int sp_sys_link(const char *from, const char *to) { return outcome(CreateHardLinkA(to, from, NULL)); }
int sp_sys_remove(const char *path) { return outcome(DeleteFileA(path)); }
int sp_sys_make_folder(const char *path) { return outcome(CreateDirectoryA(path, NULL)); }
int sp_sys_remove_folder(const char *path) { return outcome(RemoveDirectoryA(path)); }

int sp_sys_list(const char *folder, bool (*visit)(void *context, const char *name), void *context) {
  char pattern[MAX_PATH];
  if (snprintf(pattern, sizeof pattern, "%s/*", folder) >= MAX_PATH) return ENAMETOOLONG;
  WIN32_FIND_DATAA entry;
  HANDLE listing = FindFirstFileA(pattern, &entry);
  if (listing == INVALID_HANDLE_VALUE) return outcome(false);
  bool wanted = true;
  do wanted = is_dots(entry.cFileName) || visit(context, entry.cFileName);
  while (wanted && FindNextFileA(listing, &entry));
  int error = outcome(!wanted || GetLastError() == ERROR_NO_MORE_FILES);
  FindClose(listing);
  return error;
}

/* The lock is a named event, which exists for as long as any process has it open. It covers all folders. */
#define LOCK_NAME "Global\\statepack-%x"

SpFile sp_sys_lock(const char *folder, uint32_t key) {
  (void)folder;
  char name[32];
  snprintf(name, sizeof name, LOCK_NAME, key);
  HANDLE event = CreateEventA(NULL, TRUE, FALSE, name);
  return event ? (SpFile)event : SP_NO_FILE;
}

bool sp_sys_is_locked(const char *folder, uint32_t key) {
  (void)folder;
  char name[32];
  snprintf(name, sizeof name, LOCK_NAME, key);
  HANDLE event = OpenEventA(SYNCHRONIZE, FALSE, name);
  if (event) CloseHandle(event);
  return event || GetLastError() != ERROR_FILE_NOT_FOUND;
}

/* The turn belongs to whoever creates the event that is named after the folder. */
int sp_sys_try_turn(const char *folder, SpFile *turn) {
  SpFileStatus status = {0};
  int error = sp_sys_open(folder, turn, &status);
  if (!error) sp_sys_close(*turn);
  *turn = SP_NO_FILE;
  if (error) return error == EACCES ? 0 : error;
  char name[48];
  snprintf(name, sizeof name, LOCK_NAME "-turn", (uint32_t)(status.identity ^ status.identity >> 32));
  HANDLE event = CreateEventA(NULL, TRUE, FALSE, name);
  if (!event) return GetLastError() == ERROR_ACCESS_DENIED ? EAGAIN : EIO;
  if (GetLastError() == ERROR_ALREADY_EXISTS) return CloseHandle(event), EAGAIN;
  *turn = (SpFile)event;
  return 0;
}

void sp_sys_sleep(int milliseconds) { Sleep((DWORD)milliseconds); }
uint32_t sp_sys_process_id(void) { return GetCurrentProcessId(); }

bool sp_sys_is_terminal(int stream) {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(stream == 1 ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE), &mode);
}

uint64_t sp_sys_nonce(void) {
  LARGE_INTEGER now = {0};
  QueryPerformanceCounter(&now);
  return ((uint64_t)GetCurrentProcessId() << 40) ^ (uint64_t)now.QuadPart;
}

#endif

static int transfer_all(SpFile file, int64_t offset, char *bytes, int64_t count, bool writing) {
  for (int64_t done = 0, moved = 0; done < count;) {
    int error =
        transfer(file, offset + done, bytes + done, sp_min(count - done, MAX_TRANSFER), writing, &moved);
    if (error == EINTR) continue;
    if (error) return error;
    if (moved == 0) return writing ? ENOSPC : SP_FILE_ENDED;
    done += moved;
  }
  return 0;
}

int sp_sys_read(SpFile file, int64_t offset, void *bytes, int64_t count) {
  return transfer_all(file, offset, bytes, count, false);
}

int sp_sys_write(SpFile file, int64_t offset, const void *bytes, int64_t count) {
  return transfer_all(file, offset, (char *)bytes, count, true);
}
