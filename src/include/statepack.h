/* statepack for hosts, in C or C++. docs/embedding.md is the guide.
 *
 * A host that links libstatepack.a calls these functions. One that does not, such as another Lua C
 * module, finds them in the table that statepack_api returns.
 *
 * No call raises a Lua error. One that fails returns false or NULL, leaves the stack as it was, and has
 * its reason in statepack_error. Calls that take a lua_State follow Lua's rule of one thread at a time.
 * Callbacks must return normally, and must not use the Lua state. */
#ifndef STATEPACK_H
#define STATEPACK_H

/* Later versions only add calls, at the end of StatepackApi. Nothing else here changes. */
#define STATEPACK_API_VERSION 3

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Defined by CMake where Lua is compiled as C++. */
#ifdef STATEPACK_LUA_IS_CXX
#include <lua.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

#include <lua.h>

#if defined(__GNUC__) && !defined(_WIN32)
#define STATEPACK_EXPORT __attribute__((visibility("default")))
#else
#define STATEPACK_EXPORT
#endif

#define STATEPACK_NO_LIMIT INT64_MAX

/* Where a tensor's elements are. A view owns nothing. */
typedef struct StatepackView {
  void *data;             /* the first element, aligned to the size of one */
  const char *dtype;      /* as in Lua: "f32", "bf16", "i64", "bool" */
  int32_t rank;           /* from 0 to 32 */
  const int64_t *shape;   /* `rank` sizes, in elements */
  const int64_t *strides; /* `rank` steps, in elements, none negative; a host may give NULL for row-major */
  bool readonly;
} StatepackView;

typedef struct StatepackEntry {
  StatepackView view;
  const char *name;   /* ends with a zero; NULL if the entry has none */
  size_t name_length; /* in bytes, without that zero */
  const char *device; /* "cpu", or a name given to statepack_add_device */
} StatepackEntry;

/* Keeps its entries, and the memory that they view, until statepack_release. */
typedef struct StatepackHold {
  int64_t count;
  const StatepackEntry *entries;
} StatepackHold;

/* A named allocator of memory that the CPU can read and write. */
typedef struct StatepackDevice {
  const char *name;
  void *(*allocate)(void *user, size_t bytes, size_t alignment); /* NULL when there is no room */
  void (*release)(void *user, void *data, size_t bytes);
  void *user;
} StatepackDevice;

typedef void (*StatepackRelease)(void *user);
typedef bool (*StatepackInterrupt)(void *user);
typedef void (*StatepackTask)(void *context, int64_t index);

/* Calls task(context, i) once for each i from 0 to count - 1, in any order and on any threads, and
 * returns when all have. Tasks never wait for one another. */
typedef void (*StatepackRunJobs)(void *user, int64_t count, StatepackTask task, void *context);

/* See dlpack/dlpack.h. */
struct DLManagedTensor;
struct DLManagedTensorVersioned;

/* Makes `require "statepack"` work without any file, and readies the state for the calls below.
 * Only libstatepack.a has it; otherwise the first `require "statepack"` readies the state. */
STATEPACK_EXPORT bool statepack_preload(lua_State *L);

/* Why the last call that failed on this state did. The text lasts until the next call. */
STATEPACK_EXPORT const char *statepack_error(lua_State *L);

/* Pushes a tensor over the host's memory; `view` itself is copied. The memory must stay until the loan
 * ends: when nothing uses it any more, or by statepack_revoke. Then release(user) is called, once, unless
 * it is NULL. If this call fails there is no loan, and `release` is not called. */
STATEPACK_EXPORT bool statepack_lend(lua_State *L, const StatepackView *view, StatepackRelease release,
                                     void *user);

/* Ends every loan that spans any of these bytes. statepack never touches those loans' memory again, and
 * their tensors raise when used. Views and holds that the host has of them must not be read any more. */
STATEPACK_EXPORT bool statepack_revoke(lua_State *L, const void *data, size_t bytes);

/* Describes the tensor at a stack index. The view holds nothing: it is good until that tensor is
 * collected, or a script (or its finalizer) frees or resizes it. */
STATEPACK_EXPORT bool statepack_view(lua_State *L, int index, StatepackView *view);

/* Holds the State, TensorPack or tensor (as one entry) at a stack index, without copying values. The hold
 * outlasts whatever scripts do, and lua_close. It sees what they write in place. */
STATEPACK_EXPORT const StatepackHold *statepack_retain(lua_State *L, int index);

/* The entry with this name, or NULL. From any thread. */
STATEPACK_EXPORT const StatepackEntry *statepack_find(const StatepackHold *hold, const char *name);

/* Ends a hold, or does nothing with NULL. From any thread, at any time. After lua_close, it is from here
 * that the release callbacks of what was held are called. */
STATEPACK_EXPORT void statepack_release(const StatepackHold *hold);

/* Lends a DLPack tensor in CPU memory. Its deleter is the release callback, so on failure it is still the
 * caller's. All DLPack calls fail in a build without DLPack. */
STATEPACK_EXPORT bool statepack_push_dlpack(lua_State *L, struct DLManagedTensor *tensor);

/* Holds the tensor at a stack index. The result's deleter is like statepack_release. Fails on a read-only
 * tensor, which this structure cannot mark. */
STATEPACK_EXPORT struct DLManagedTensor *statepack_to_dlpack(lua_State *L, int index);

/* The same two for DLPack 1, whose read-only flag is honoured on the way in and set on the way out. A tensor
 * of another major version is refused, and as after any failure is still the caller's to delete. */
STATEPACK_EXPORT bool statepack_push_dlpack_versioned(lua_State *L, struct DLManagedTensorVersioned *tensor);
STATEPACK_EXPORT struct DLManagedTensorVersioned *statepack_to_dlpack_versioned(lua_State *L, int index);

/* Adds a device for toDevice. `device` and its name are copied. `user` must outlast the state, and any
 * hold on the device's memory. */
STATEPACK_EXPORT bool statepack_add_device(lua_State *L, const StatepackDevice *device);

/* Caps what statepack allocates, on all devices together. Scripts may set a lower limit, but no higher.
 * Lent memory and Lua's own do not count. */
STATEPACK_EXPORT bool statepack_limit_memory(lua_State *L, int64_t bytes);

/* While files are not allowed, every statepack function that takes a path raises. */
STATEPACK_EXPORT bool statepack_allow_files(lua_State *L, bool allowed);

/* As sp.setAutoCollect: while it is off, statepack runs Lua's collector only when it is out of memory. */
STATEPACK_EXPORT bool statepack_set_auto_collect(lua_State *L, bool enabled);

/* Cuts large work for `threads` threads, and gives it to `run`, or to OpenMP if that is NULL. */
STATEPACK_EXPORT bool statepack_set_jobs(lua_State *L, int32_t threads, StatepackRunJobs run, void *user);

/* While a statepack call works, `check` is asked about once a millisecond, on the thread that made the call.
 * If it returns true, the call raises. It must not use the Lua state. Scripts cannot lift it; NULL does. */
STATEPACK_EXPORT bool statepack_set_interrupt(lua_State *L, StatepackInterrupt check, void *user);

/* The same calls, by pointer. The table lasts as long as the process. */
typedef struct StatepackApi {
  int32_t version; /* the library's STATEPACK_API_VERSION */
  const char *(*error)(lua_State *L);
  bool (*lend)(lua_State *L, const StatepackView *view, StatepackRelease release, void *user);
  bool (*revoke)(lua_State *L, const void *data, size_t bytes);
  bool (*view)(lua_State *L, int index, StatepackView *view);
  const StatepackHold *(*retain)(lua_State *L, int index);
  const StatepackEntry *(*find)(const StatepackHold *hold, const char *name);
  void (*release)(const StatepackHold *hold);
  bool (*push_dlpack)(lua_State *L, struct DLManagedTensor *tensor);
  struct DLManagedTensor *(*to_dlpack)(lua_State *L, int index);
  bool (*add_device)(lua_State *L, const StatepackDevice *device);
  bool (*limit_memory)(lua_State *L, int64_t bytes);
  bool (*allow_files)(lua_State *L, bool allowed);
  bool (*set_jobs)(lua_State *L, int32_t threads, StatepackRunJobs run, void *user);
  /* Since version 2. */
  bool (*set_auto_collect)(lua_State *L, bool enabled);
  bool (*push_dlpack_versioned)(lua_State *L, struct DLManagedTensorVersioned *tensor);
  struct DLManagedTensorVersioned *(*to_dlpack_versioned)(lua_State *L, int index);
  /* Since version 3. */
  bool (*set_interrupt)(lua_State *L, StatepackInterrupt check, void *user);
} StatepackApi;

/* The registry has a light userdata that points to the table, under this key. */
#define STATEPACK_API_KEY "statepack.api"

/* NULL if this state has not loaded statepack, or has one that is older than this header. Unlike the calls
 * above, this is a plain lua_getfield: it needs a free stack slot, and may allocate the key. */
static inline const StatepackApi *statepack_api(lua_State *L) {
  const StatepackApi *api;
  lua_getfield(L, LUA_REGISTRYINDEX, STATEPACK_API_KEY);
  api = (const StatepackApi *)lua_touserdata(L, -1);
  lua_pop(L, 1);
  return api && api->version >= STATEPACK_API_VERSION ? api : NULL;
}

#ifdef __cplusplus
}
#endif

#endif
