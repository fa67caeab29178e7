/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap dictates these names */
#include "inject.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/types.h>

static Fault armed;
static const char *struck;
static long calls, held;
static size_t refused_size;

void arm(Fault fault) {
  armed = fault;
  struck = NULL;
  calls = 0;
}

const char *disarm(void) {
  armed.kind = NO_FAULT;
  return struck;
}

long resources_held(void) { return held; }

static bool strikes(FaultKind kind, const char *name) {
  if (kind != armed.kind || ++calls < armed.nth || (calls > armed.nth && !armed.lasting)) return false;
  if (!struck) struck = name;
  return true;
}

/* Lua and statepack both make room and ask again, so the same request is refused twice. */
static bool refuses(FaultKind kind, const char *name, size_t size) {
  if (!strikes(kind, name)) return kind == armed.kind && calls == armed.nth + 1 && size == refused_size;
  refused_size = size;
  errno = ENOMEM;
  return true;
}

static lua_Alloc lua_allocator;

/* Half of a trial's time would go to ASan's allocator, for small blocks that only Lua itself touches. */
static _Alignas(16) char arena[1 << 20];
static size_t arena_used;

static void *allocate_for_lua(void *user, void *block, size_t old_size, size_t size) {
  if (size > (block ? old_size : 0) && refuses(LUA_ALLOCATOR_FAILS, "Lua's allocator", size)) return NULL;
  bool in_arena = (uintptr_t)block - (uintptr_t)arena < sizeof arena;
  bool watched =
      size > 1024 || (!block && (old_size == LUA_TUSERDATA || (old_size == LUA_TSTRING && size > 64)));
  if (!in_arena && (block || watched)) return lua_allocator(user, block, old_size, size);
  if (size <= (block ? old_size : 0)) return size ? block : NULL;
  void *larger =
      watched || size > sizeof arena - arena_used ? lua_allocator(user, NULL, 0, size) : arena + arena_used;
  if (larger == arena + arena_used) arena_used += (size + 15) / 16 * 16;
  return block ? memcpy(larger, block, old_size) : larger;
}

void watch_allocator(lua_State *L) {
  void *user = NULL;
  arena_used = 0;
  lua_allocator = lua_getallocf(L, &user);
  lua_setallocf(L, allocate_for_lua, user);
}

/* Declares the real function, and starts the definition of the one that stands in for it. */
#define WRAP(type, name, parameters)                                                                         \
  type __real_##name parameters;                                                                             \
  type __wrap_##name parameters

static void *counted(void *block) {
  held += block != NULL;
  return block;
}

WRAP(void *, malloc, (size_t size)) {
  return refuses(MALLOC_FAILS, "malloc", size) ? NULL : counted(__real_malloc(size));
}

WRAP(void *, calloc, (size_t count, size_t size)) {
  return refuses(MALLOC_FAILS, "calloc", count * size) ? NULL : counted(__real_calloc(count, size));
}

WRAP(void, free, (void *block)) {
  held -= block != NULL;
  __real_free(block);
}

static bool fails(const char *name) {
  if (!strikes(FILE_CALL_FAILS, name)) return false;
  errno = EIO;
  return true;
}

WRAP(int, open64, (const char *path, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  int file = fails("open") ? -1 : __real_open64(path, flags, flags & O_RDWR ? va_arg(rest, int) : 0);
  va_end(rest);
  held += file >= 0;
  return file;
}

/* As on Linux, the file is closed even if that fails. */
WRAP(int, close, (int file)) {
  int result = __real_close(file);
  held -= result == 0;
  return fails("close") ? -1 : result;
}

WRAP(void *, mmap64, (void *at, size_t size, int protection, int flags, int file, off_t offset)) {
  void *mapping = fails("mmap") ? MAP_FAILED : __real_mmap64(at, size, protection, flags, file, offset);
  held += mapping != MAP_FAILED;
  return mapping;
}

WRAP(int, munmap, (void *at, size_t size)) {
  held--;
  return __real_munmap(at, size);
}

static bool transfer_fails(const char *name, size_t *count) {
  if (!strikes(TRANSFER_IS_CUT, name)) return fails(name);
  *count = 1;
  errno = EINTR;
  return calls % 2;
}

WRAP(ssize_t, pread64, (int file, void *bytes, size_t count, off_t offset)) {
  return transfer_fails("read", &count) ? -1 : __real_pread64(file, bytes, count, offset);
}

WRAP(ssize_t, pwrite64, (int file, const void *bytes, size_t count, off_t offset)) {
  return transfer_fails("write", &count) ? -1 : __real_pwrite64(file, bytes, count, offset);
}

WRAP(int, stat64, (const char *path, struct stat *status)) {
  return fails("stat") ? -1 : __real_stat64(path, status);
}
WRAP(int, fstat64, (int file, struct stat *status)) {
  return fails("fstat") ? -1 : __real_fstat64(file, status);
}
WRAP(int, rename, (const char *from, const char *to)) {
  return fails("rename") ? -1 : __real_rename(from, to);
}
WRAP(int, link, (const char *from, const char *to)) { return fails("link") ? -1 : __real_link(from, to); }

WRAP(int, linkat, (int from_folder, const char *from, int to_folder, const char *to, int flags)) {
  return fails("linkat") ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

WRAP(int, fallocate64, (int file, int mode, off_t offset, off_t size)) {
  return fails("fallocate") ? -1 : __real_fallocate64(file, mode, offset, size);
}

WRAP(int, ftruncate64, (int file, off_t size)) {
  return fails("ftruncate") ? -1 : __real_ftruncate64(file, size);
}

/* No trial waits for the disk. A folder is synced after the switch too, which
 * spec/interop/test_atomic_saves.py tries. */
WRAP(int, fsync, (int file)) {
  struct stat status;
  return __real_fstat64(file, &status) == 0 && S_ISREG(status.st_mode) && fails("fsync") ? -1 : 0;
}

WRAP(int, mkdir, (const char *path, mode_t mode)) { return fails("mkdir") ? -1 : __real_mkdir(path, mode); }
WRAP(DIR *, opendir, (const char *path)) { return fails("opendir") ? NULL : __real_opendir(path); }

/* Nothing could clean up if removal failed along with everything else, so it only fails alone. */
WRAP(int, unlink, (const char *path)) { return !armed.lasting && fails("unlink") ? -1 : __real_unlink(path); }
/* NOLINTEND(bugprone-reserved-identifier) */
