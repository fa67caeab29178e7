/* When we run Lua's collector. It cannot see tensor memory, so on its own it would let gigabytes of dead
 * tensors wait behind a few kilobytes of handles.
 *
 * Only calls that allocate come here, and they look only at how far the memory in use has risen above its
 * lowest point since the last collection. So memory that was freed again counts for nothing. */
#include "base/checked.h"
#include "bind/core/call.h"

#define MIB ((int64_t)1 << 20)

/* A full collection waits for between these many bytes of growth for each byte of Lua's heap. */
#define MIN_GROWTH_PER_HEAP_BYTE 8
#define MAX_GROWTH_PER_HEAP_BYTE 64
#define MIN_FULL_GROWTH (4 * MIB)

/* A step waits for growth of as many bytes as it may have to visit in Lua's heap, but within these bounds. A
 * minor collection skips the modules that are loaded, of which ours take about this much. */
#define LIBRARY_BYTES (MIB / 2)
#define MIN_STEP_GROWTH (MIB / 16)
#define MAX_STEP_GROWTH (4 * MIB)

/* Steps are for loops, and on a large heap even one can be long. So one call counts for no more than this. */
#define MAX_GROWTH_PER_CALL MIB

static int64_t in_use(const SpbModule *module) { return module->rt->heap.used + module->rt->heap.borrowed; }

static bool is_running(lua_State *L) { return lua_gc(L, LUA_GCISRUNNING, 0) == 1; }

/* `fresh` is the memory of the call under way, which is still alive but counts towards the next time. */
static void collect(lua_State *L, SpbModule *module, int64_t fresh) {
  lua_gc(L, LUA_GCCOLLECT, 0);
  SpbCollector *collector = &module->collector;
  collector->low = collector->latest = in_use(module) - fresh;
  collector->growth = collector->step_growth = 0;
}

/* In generational mode, or on a small heap, one step frees a loop's temporaries at little cost, while their
 * memory is still in the processor's cache. Where a step frees little, the next waits twice as long. */
static void step(lua_State *L, SpbModule *module, int64_t fresh) {
  int64_t before = in_use(module);
  bool ended_cycle = spb_step_collector(L);
  SpbCollector *collector = &module->collector;
  collector->latest = in_use(module) - fresh;
  bool paid = before - in_use(module) >= collector->growth / 2;
  collector->step_growth = paid ? 0 : 2 * collector->growth;
  collector->cheap_steps = paid && !ended_cycle;
  collector->growth = 0;
}

/* A full collection takes time in proportion to Lua's heap, so the garbage that it waits for is in proportion
 * too. Within those bounds, it waits until the memory in use has doubled. */
static int64_t full_growth(const SpbCollector *collector, int64_t heap) {
  int64_t doubled = sp_min(sp_max(collector->low, 64 * MIB), MAX_GROWTH_PER_HEAP_BYTE * heap);
  return sp_max(sp_max(doubled, MIN_GROWTH_PER_HEAP_BYTE * heap), MIN_FULL_GROWTH);
}

void spb_collect_after(lua_State *L, SpbModule *module, int64_t fresh) {
  SpbCollector *collector = &module->collector;
  if (collector->pauses) return;
  int64_t earlier = in_use(module) - fresh;
  collector->low = sp_min(collector->low, earlier);
  collector->growth = sp_max(collector->growth + sp_min(earlier - collector->latest, MAX_GROWTH_PER_CALL), 0);
  collector->latest = earlier;
  if (collector->growth < MIN_STEP_GROWTH || collector->manual || !is_running(L)) return;

  int64_t heap = (int64_t)lua_gc(L, LUA_GCCOUNT, 0) * 1024;
  /* What a collection frees must stay in our cache, or the loop would fault it all in again. */
  module->rt->heap.min_cache = (MIN_GROWTH_PER_HEAP_BYTE + 1) * heap;
  int64_t visited = collector->cheap_steps ? heap - LIBRARY_BYTES : heap;
  if (collector->growth >= sp_max(collector->step_growth, sp_min(visited, MAX_STEP_GROWTH)))
    step(L, module, fresh);
  if (collector->latest - collector->low >= full_growth(collector, heap)) collect(L, module, fresh);
}

void spb_collect_if_due(lua_State *L) {
  SpbModule *module = spb_module(L);
  if (spb_memory_changed(module, 0)) spb_collect_after(L, module, 0);
}

bool spb_made_room(lua_State *L) {
  SpbModule *module = spb_module(L);
  if (!module->rt->error.out_of_memory || module->collector.pauses) return false;
  SpError error = module->rt->error;
  int64_t used = module->rt->heap.used;
  module->free_ended_holds(module->host);
  if (is_running(L)) collect(L, module, 0);
  module->rt->error = error;
  return module->rt->heap.used < used;
}
