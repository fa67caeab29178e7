/* How Lua calls into statepack.
 *
 * Every exported function runs under a guard: a protected call that, however it ends, releases what
 * the function pinned, and puts the caller's line and the call's name before our own errors. So a
 * function may raise at any point, provided that all it holds is pinned. Arguments are pinned by the
 * spb_check functions, because any Lua allocation may run a finalizer that frees one of them. */
#ifndef SP_BIND_CORE_CALL_H
#define SP_BIND_CORE_CALL_H

#include "base/runtime.h"
#include "bind/core/compat.h"

#include <stdlib.h>

typedef enum {
  SPB_TENSOR,
  SPB_STORAGE,
  SPB_STATE,
  SPB_PACK,
  SPB_LAYOUT,
  SPB_PARTITION,
  SPB_KERNEL,
  SPB_REARRANGE,
  SPB_RNG,
  SPB_READER,
  SPB_WRITER,
  SPB_COMPILED,
  SPB_JOB,
  SPB_TYPE_COUNT,
} SpbType;

typedef void (*SpbRelease)(SpRuntime *rt, void *object);

typedef struct {
  void *object;
  SpbRelease release;
} SpbPin;

/* The entry that a callback is running for, which the errors of its own calls name. */
typedef struct SpbVisit {
  struct SpbVisit *outer, **innermost;
  const struct SpState *state;
  int64_t index;
} SpbVisit;

/* What a Tensor userdata holds: see handle.h. With neither a tensor nor a node, its value has expired if it
 * has a recording, and otherwise it has been freed. */
typedef struct {
  struct SpTensor *tensor;
  struct SpNode *node;
  uint64_t recording; /* while this recording lasts, elementwise operations on the handle join it */
} SpbHandle;

/* What collector.c keeps, in bytes of memory in use. */
typedef struct {
  bool manual;         /* after sp.setAutoCollect(false) */
  int pauses;          /* while above 0, we do not collect, and so try no call again */
  bool cheap_steps;    /* whether the latest step freed much without going through all of Lua's heap */
  int64_t low;         /* the minimum since our last full collection */
  int64_t latest;      /* when we last looked */
  int64_t growth;      /* what counts towards the next step */
  int64_t step_growth; /* what that waits for, after one that freed little */
} SpbCollector;

/* The binding's side of a runtime. It is a userdata, and the first upvalue of every function. */
typedef struct {
  SpRuntime *rt; /* NULL once the Lua state is closing */
  struct SpbHost *host;
  void (*free_ended_holds)(struct SpbHost *host); /* see embed/host.h */
  struct {
    const char *name;
    const void *address;
    int metatable, methods; /* in the registry */
  } types[SPB_TYPE_COUNT];
  struct {
    int table, count; /* in the registry, from text to pattern */
  } patterns[4];      /* for each kind */
  SpbVisit *visit;    /* NULL outside callbacks */
  SpbPin *pins;
  int64_t pin_count, max_pin_count; /* `pins` has room for the most that it has held */
  SpbCollector collector;
  int late_objects;         /* in the registry, or 0: see spb_set_type_in */
  int metadata;             /* in the registry, or 0: see metadata.h */
  uint64_t callback_count;  /* so far; a call that ran one cannot be tried again */
  char library_source[512]; /* how the chunk names of our own Lua files start */
} SpbModule;

typedef struct {
  const char *name;
  lua_CFunction run;
} SpbFunction;

static inline SpbModule *spb_module(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }
static inline SpRuntime *spb_runtime(lua_State *L) { return spb_module(L)->rt; }

/* Raises the runtime's message. */
_Noreturn void spb_raise(lua_State *L);

/* Raises a message of the binding's own, formatted as by printf. */
#define spb_fail(L, ...) (sp_report(spb_runtime(L), __VA_ARGS__), spb_raise(L))

static inline void spb_check_ok(lua_State *L, bool succeeded) {
  if (!succeeded) spb_raise(L);
}

/* Takes over a core function's result until the call ends, and returns it. Raises if it is NULL. */
void *spb_pin(lua_State *L, void *object, SpbRelease release);

/* The same, for a caller that has looked up the module. */
static inline void *spb_pin_in(lua_State *L, SpbModule *module, void *object, SpbRelease release) {
  if (!object || module->pin_count == module->max_pin_count) return spb_pin(L, object, release);
  module->pins[module->pin_count++] = (SpbPin){object, release};
  return object;
}

/* Zeroed memory that lasts until the call ends. */
void *spb_scratch(lua_State *L, int64_t count, size_t size);

/* Releases early all that was pinned since `mark` was the module's pin_count. */
void spb_unpin(SpbModule *module, int64_t mark);

/* Starts a visit to a pinned state's entries, which lasts until the call ends. The caller sets `index`. */
SpbVisit *spb_begin_visit(lua_State *L, const struct SpState *state);

/* Calls a script's function, as lua_call does. */
static inline void spb_callback(lua_State *L, int arguments, int results) {
  spb_module(L)->callback_count++;
  lua_call(L, arguments, results);
}

/* Calls `run` on the top values, and drops its results. Returns false if it raises the runtime's message, so
 * that the caller can add to that. Other errors pass through. */
bool spb_try(lua_State *L, lua_CFunction run, int arguments);

/* Whether the memory in use, less `fresh` bytes, has changed enough for the collector to look at it again. */
static inline bool spb_memory_changed(const SpbModule *module, int64_t fresh) {
  const SpHeap *heap = &module->rt->heap;
  return llabs(heap->used + heap->borrowed - fresh - module->collector.latest) >= 16 << 10;
}

/* Runs the collector if enough memory may be garbage. A call that makes no garbage must never come here. The
 * guard does this after a call that has returned `fresh` new bytes. */
void spb_collect_after(lua_State *L, SpbModule *module, int64_t fresh);

/* The same before allocating, which keeps the peak lower: for calls whose results are large, or that have no
 * guard. */
void spb_collect_if_due(lua_State *L);

/* After a failure for lack of memory, runs the collector, and returns whether that freed some. The guard
 * uses it to try a call again; a call that has run a callback must do so itself. */
bool spb_made_room(lua_State *L);

/* Whether a chunk of this name is one of lua/statepack/. */
bool spb_is_library(const SpbModule *module, const char *source);

/* Raises if the Lua state is closing and the runtime has gone. Returns the module. */
static inline SpbModule *spb_open_module(lua_State *L) {
  SpbModule *module = spb_module(L);
  if (!module->rt) luaL_error(L, "statepack cannot be used once its Lua state is closing");
  return module;
}

/* Starts a message that a guard has yet to complete. */
#define SPB_ERROR_MARK "\001"

/* Pushes `run` under a guard. */
void spb_push_function(lua_State *L, const char *name, lua_CFunction run);

/* Pushes `run` with no guard, for the few functions that cannot spare its time. It must check that
 * the module is open, pin nothing, and hold nothing across a Lua allocation. It may raise. */
void spb_push_unguarded(lua_State *L, const char *name, lua_CFunction run);

/* Replaces the Lua function on top of the stack by one that runs it under a guard. */
void spb_guard_function(lua_State *L, const char *name);

#endif
