#include "bind/core/call.h"
#include "bind/core/metadata.h"
#include "state/state.h"

#include <string.h>

/* A guard's upvalues, after the module. An unguarded function has a name too, but a guarded one has none. */
#define NAME lua_upvalueindex(2)
#define GUARDED lua_upvalueindex(3)

static int guard(lua_State *L);

bool spb_is_library(const SpbModule *module, const char *source) {
  const char *library = module->library_source;
  return *library && strncmp(source, library, strlen(library)) == 0;
}

/* Finds the line of the script that made the call. Returns false if that was our own Lua layer, in which case
 * the guard around it has the name and line that the script knows. */
static bool find_caller(lua_State *L, lua_Debug *frame) {
  bool in_library = false;
  for (int level = 1; lua_getstack(L, level, frame); level++) {
    lua_getinfo(L, "Slf", frame);
    lua_CFunction function = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    if (function == guard && (level == 1 || in_library)) return false;
    if (frame->currentline <= 0) continue;
    if (!spb_is_library(spb_module(L), frame->source)) return true;
    in_library = true;
  }
  frame->currentline = 0;
  return true;
}

static bool is_marked(lua_State *L) {
  return lua_type(L, -1) == LUA_TSTRING && *lua_tostring(L, -1) == *SPB_ERROR_MARK;
}

static void append_visit(lua_State *L, const SpbVisit *visit) {
  SpString name = sp_entry_name(visit->state, visit->index);
  lua_pushfstring(L, " (in the callback for entry %d%s%s)", (int)visit->index + 1, name.bytes ? " " : "",
                  name.bytes ? sp_quote(name).text : "");
  lua_concat(L, 2);
}

static _Noreturn void throw_completed(lua_State *L) {
  lua_Debug frame;
  luaL_checkstack(L, 4, NULL);
  if (is_marked(L) && lua_type(L, NAME) == LUA_TSTRING && find_caller(L, &frame)) {
    const char *message = lua_tostring(L, -1) + 1, *name = lua_tostring(L, NAME);
    if (frame.currentline > 0)
      lua_pushfstring(L, "%s:%d: %s: %s", frame.short_src, frame.currentline, name, message);
    else
      lua_pushfstring(L, "%s: %s", name, message);
    if (spb_module(L)->visit) append_visit(L, spb_module(L)->visit);
  }
  lua_error(L);
  __builtin_unreachable();
}

_Noreturn void spb_raise(lua_State *L) {
  /* Through a copy, since pushing may run a finalizer that fails too. */
  char marked[1 + sizeof spb_runtime(L)->error.message] = SPB_ERROR_MARK;
  memcpy(marked + 1, spb_runtime(L)->error.message, sizeof marked - 1);
  luaL_checkstack(L, 1, NULL);
  lua_pushstring(L, marked);
  throw_completed(L);
}

void *spb_pin(lua_State *L, void *object, SpbRelease release) {
  SpbModule *module = spb_module(L);
  if (!object) spb_raise(L);
  SpbPin *pins = sp_grow(module->rt, module->pins, module->pin_count + 1, sizeof *pins);
  if (!pins) {
    release(module->rt, object);
    spb_raise(L);
  }
  module->pins = pins;
  pins[module->pin_count++] = (SpbPin){object, release};
  module->max_pin_count = sp_max(module->max_pin_count, module->pin_count);
  return object;
}

void *spb_scratch(lua_State *L, int64_t count, size_t size) {
  return spb_pin(L, sp_alloc_zeroed(spb_runtime(L), count, size), sp_free);
}

void spb_unpin(SpbModule *module, int64_t mark) {
  while (module->pin_count > mark) {
    SpbPin pin = module->pins[--module->pin_count];
    pin.release(module->rt, pin.object);
  }
}

static void end_visit(SpRuntime *rt, void *object) {
  SpbVisit *visit = object;
  *visit->innermost = visit->outer;
  sp_free(rt, visit);
}

SpbVisit *spb_begin_visit(lua_State *L, const SpState *state) {
  SpbModule *module = spb_module(L);
  SpbVisit *visit = sp_alloc(module->rt, 1, sizeof *visit);
  if (visit) *visit = (SpbVisit){module->visit, &module->visit, state, 0};
  return module->visit = spb_pin(L, visit, end_visit);
}

bool spb_try(lua_State *L, lua_CFunction run, int arguments) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushcclosure(L, run, 1);
  lua_insert(L, -arguments - 1);
  if (lua_pcall(L, arguments, 0, 0) == 0) return true;
  if (!is_marked(L)) lua_error(L);
  lua_pop(L, 1);
  return false;
}

/* As lua_pcall, on the clock. A call that is written in Lua may be long only for making many short ones, so
 * the first of those to start late fails. Later ones run, since they may be cleaning up. Every call that was
 * under way at the stop fails too, even if the error was caught inside it. */
static int timed_call(lua_State *L, SpbModule *module, int count, int64_t mark) {
  SpRuntime *rt = module->rt;
  bool was_stopped = rt->interrupts.stopped;
  if (!was_stopped) spb_check_ok(L, sp_keep_going(rt));
  sp_begin_timed(rt);
  int status = lua_pcall(L, count, LUA_MULTRET, 0);
  bool ok = status != 0 || was_stopped || !rt->interrupts.stopped || sp_keep_going(rt);
  sp_end_timed(rt);
  spb_unpin(module, mark);
  spb_check_ok(L, ok);
  return status;
}

/* Calls the guarded function on copies of the `count` arguments. Its results or its error go above them. */
static inline bool attempt(lua_State *L, SpbModule *module, int count) {
  int64_t mark = module->pin_count;
  if (count >= LUA_MINSTACK) luaL_checkstack(L, count + 1, NULL);
  lua_pushvalue(L, GUARDED);
  for (int i = 1; i <= count; i++) lua_pushvalue(L, i);
  int status =
      module->rt->interrupts.armed ? timed_call(L, module, count, mark) : lua_pcall(L, count, LUA_MULTRET, 0);
  spb_unpin(module, mark);
  return status == 0;
}

/* A call that fails has written nothing. So one that ran out of memory can be tried again once the garbage
 * has gone, unless it has run a script's code. Raises unless that succeeds. */
static void retry_with_room(lua_State *L, SpbModule *module, int count, uint64_t callbacks) {
  if (is_marked(L) && module->callback_count == callbacks && lua_iscfunction(L, GUARDED) &&
      spb_made_room(L)) {
    lua_settop(L, count);
    if (attempt(L, module, count)) return;
  }
  throw_completed(L);
}

/* Work in place returns its receiver or its destination, and may have kept some memory for its next run. */
static bool returned_new_object(lua_State *L, int count) {
  int result = count + 1, type = lua_type(L, result);
  return (type == LUA_TUSERDATA || type == LUA_TTABLE) && !(count >= 1 && lua_rawequal(L, result, 1)) &&
         !(count >= 2 && lua_rawequal(L, result, 2));
}

static int guard(lua_State *L) {
  SpbModule *module = spb_open_module(L);
  const SpHeap *heap = &module->rt->heap;
  module->free_ended_holds(module->host);
  int64_t before = heap->used + heap->borrowed;
  uint64_t callbacks = module->callback_count;
  if (module->metadata) spb_drop_metadata(L);
  int count = lua_gettop(L);
  if (!attempt(L, module, count)) retry_with_room(L, module, count, callbacks);
  int64_t fresh = heap->used + heap->borrowed - before;
  if (fresh > 0 && spb_memory_changed(module, fresh) && returned_new_object(L, count))
    spb_collect_after(L, module, fresh);
  return lua_gettop(L) - count;
}

void spb_guard_function(lua_State *L, const char *name) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushstring(L, name);
  lua_pushvalue(L, -3);
  lua_pushcclosure(L, guard, 3);
  lua_remove(L, -2);
}

void spb_push_function(lua_State *L, const char *name, lua_CFunction run) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushcclosure(L, run, 1);
  spb_guard_function(L, name);
}

void spb_push_unguarded(lua_State *L, const char *name, lua_CFunction run) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushstring(L, name);
  lua_pushcclosure(L, run, 2);
}
