/* What stands behind statepack.h.
 *
 * Holds may end on any thread and outlive the Lua state, but the core's counts are not atomic. So an
 * ended hold only joins a list, which whoever has the runtime empties: the Lua thread while the state is
 * open, and afterwards one releasing thread at a time. The last to let go frees the runtime. */
#ifndef SP_EMBED_HOST_H
#define SP_EMBED_HOST_H

#include "bind/container/container.h"
#include "statepack.h"

#include <stdatomic.h>

typedef struct SpbHost {
  SpRuntime *rt;
  atomic_llong owners;                /* the Lua state, and each hold that has not ended */
  atomic_bool taken;                  /* while a thread has the runtime */
  struct SpbHold *_Atomic ended;      /* holds that wait to be freed */
  struct SpbLoan *loans;              /* those that have not ended */
  lua_State *ffi_owners;              /* see ffi.c; NULL once the state has closed */
  char message[sizeof(SpError) + 32]; /* for statepack_error */
} SpbHost;

/* A Lua file inside the static library. Lists of them end with a NULL name. */
typedef struct {
  const char *name;       /* as given to require */
  const char *chunk_name; /* "@" and its path */
  const unsigned char *text;
  size_t length;
} SpbScript;

/* statepack_preload, given the Lua layer. */
bool spb_preload(lua_State *L, const SpbScript *scripts);

/* With a new runtime, both owned by the Lua state until it calls spb_close_host. NULL without memory. */
SpbHost *spb_new_host(void);
void spb_close_host(SpbHost *host);

/* Frees the holds that have ended. Only for the thread that has the runtime. */
void spb_free_ended_holds(SpbHost *host);

/* Ends the loans that are still open. */
void spb_end_loans(SpbHost *host);

/* Steps of opening the module. */
void spb_accept_host_calls(lua_State *L);
void spb_open_ffi(lua_State *L);

/* For a host's call that needs nothing of Lua: the module, or NULL if this state has none that is open. */
SpbModule *spb_find_module(lua_State *L);

/* Keeps the reason why the host's call `name` failed. Always returns false. */
bool spb_host_fail(SpbHost *host, const char *name, const char *reason);

/* The work of a host's call. It may raise, and returns how many values it pushed. */
typedef int (*SpbHostWork)(lua_State *L, void *request);

/* Runs `work` so that nothing raises into the host. If it fails, the reason is kept under `name`. */
bool spb_host_call(lua_State *L, const char *name, SpbHostWork work, void *request);

/* The same, with the host's value at `index` as argument 1. */
bool spb_host_call_on(lua_State *L, int index, const char *name, SpbHostWork work, void *request);

/* Within such work: statepack_lend, which cannot fail once it has made the loan. */
void spb_lend(lua_State *L, const StatepackView *view, StatepackRelease release, void *user);

/* Within such work, and as its last step that can fail: a hold on these tensors. Unless `room` is NULL,
 * it is set to `room_bytes` bytes that last as long as the hold. */
const StatepackHold *spb_hold(lua_State *L, SpState *state, size_t room_bytes, void **room);

/* The tensor at `index` as a state of one entry; pinned. */
SpState *spb_check_singleton(lua_State *L, int index);

#endif
