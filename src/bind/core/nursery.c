#include "bind/core/nursery.h"
#include "bind/core/submodules.h"

#define BLOCK_LENGTH 63 /* which makes a small block: see base/memory.h */

/* Slots are given out in order, once, and never move. A block goes when none of its slots is in use. */
typedef struct SpbNurseryBlock {
  struct SpbNurseryBlock *older;
  int64_t first; /* how many slots were given out before these */
  SpbNurserySlot slots[BLOCK_LENGTH];
} Block;

/* Clears the handles that the latest sweep has not marked. */
static void clear_unmarked(SpRuntime *rt, SpbNursery *nursery) {
  for (Block **link = &nursery->blocks; *link;) {
    Block *block = *link;
    bool in_use = false;
    for (SpbNurserySlot *slot = block->slots; slot < block->slots + BLOCK_LENGTH; slot++) {
      if (slot->sweeps == nursery->sweeps)
        in_use = true;
      else
        spb_clear_handle(rt, &slot->handle);
    }
    if (in_use) {
      link = &block->older;
    } else {
      *link = block->older;
      sp_free(rt, block);
    }
  }
}

static void push_weak_table(lua_State *L, const char *mode) {
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  lua_pushstring(L, mode);
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
}

/* Starts a new table of the young. To save a lookup for each handle, it is also their metatable, with every
 * metamethod of a Tensor but its finalizer. The survivors, whose table is at that index, change over to it.
 */
static void renew_young(lua_State *L, SpbModule *module, int survivors) {
  push_weak_table(L, "v");
  int young = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->types[SPB_TENSOR].metatable);
  for (lua_pushnil(L); lua_next(L, young + 1); lua_rawset(L, young)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_pushnil(L);
  lua_setfield(L, young, "__gc");
  for (lua_pushnil(L); lua_next(L, survivors); lua_pop(L, 1)) {
    lua_pushvalue(L, young);
    lua_setmetatable(L, -3);
  }
  lua_settop(L, young);
  module->nursery.address = lua_topointer(L, young);
  module->nursery.young_length = 0;
  lua_rawseti(L, LUA_REGISTRYINDEX, module->nursery.young);
}

/* Leaves garbage whose finalizer is the sweep, unless there is some already. */
static void schedule_sweep(lua_State *L, SpbNursery *nursery) {
  if (nursery->scheduled) return;
  spb_new_userdata(L, 0);
  if (!nursery->scheduled) { /* a finalizer may just have done it */
    lua_rawgeti(L, LUA_REGISTRYINDEX, nursery->sweeper);
    lua_setmetatable(L, -2);
    nursery->scheduled = true;
  }
  lua_pop(L, 1);
}

/* The young are weak values, which are the cheaper to add. Survivors become weak keys, which Lua keeps while
 * a finalizer of the script's can still reach them. If this fails to allocate, the next sweep does its work.
 */
static int sweep(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpbNursery *nursery = &spb_module(L)->nursery;
  if (!rt) return 0;
  nursery->scheduled = false;
  nursery->next = nursery->end = NULL;

  enum { SURVIVORS = 2, YOUNG };
  lua_rawgeti(L, LUA_REGISTRYINDEX, nursery->survivors);
  lua_rawgeti(L, LUA_REGISTRYINDEX, nursery->young);
  for (lua_pushnil(L); lua_next(L, YOUNG); lua_settop(L, YOUNG + 1)) {
    if (lua_type(L, -1) != LUA_TUSERDATA) continue; /* a metamethod */
    lua_pushboolean(L, true);
    lua_rawset(L, SURVIVORS);
  }

  nursery->sweeps++;
  for (lua_pushnil(L); lua_next(L, SURVIVORS); lua_pop(L, 1)) {
    SpbNurseryRef *ref = lua_touserdata(L, -2);
    ref->sweeps = ref->slot->sweeps = nursery->sweeps;
  }
  clear_unmarked(rt, nursery);

  /* A table that is far too long is replaced, and one more sweep sees to that when the callbacks have ended.
   * Replacing it every time would be slow, since a large malloc makes glibc merge its small free blocks. */
  int count = nursery->young_count;
  nursery->young_count = 0;
  nursery->young_length = (int)sp_max(nursery->young_length, count);
  if (nursery->blocks || count > 0) schedule_sweep(L, nursery);
  if (count < nursery->young_length / 64 - 4) renew_young(L, spb_module(L), SURVIVORS);
  if (!nursery->blocks) { /* the survivors' table is empty, but may be long */
    push_weak_table(L, "k");
    lua_rawseti(L, LUA_REGISTRYINDEX, nursery->survivors);
  }
  return 0;
}

void spb_extend_nursery(lua_State *L, SpbModule *module) {
  SpbNursery *nursery = &module->nursery;
  Block *block = NULL;
  for (bool retried = false; !block; retried = true) {
    schedule_sweep(L, nursery);
    block = sp_alloc_zeroed(module->rt, 1, sizeof *block);
    spb_check_ok(L, block || (!retried && spb_made_room(L)));
  }
  block->older = nursery->blocks;
  block->first = nursery->slot_count;
  nursery->blocks = block;
  nursery->next = block->slots;
  nursery->end = block->slots + BLOCK_LENGTH;
}

void spb_release_graphs(SpbModule *module, int64_t mark) {
  int64_t end = module->nursery.slot_count;
  for (Block *block = module->nursery.blocks; block && end > mark; block = block->older) {
    for (int64_t i = sp_max(mark - block->first, 0); i < sp_min(end - block->first, BLOCK_LENGTH); i++)
      spb_update_handle(module->rt, &block->slots[i].handle);
    end = block->first;
  }
}

void spb_close_nursery(SpbModule *module) {
  module->nursery.sweeps++;
  clear_unmarked(module->rt, &module->nursery);
}

/* Opens last, when a Tensor has all its metamethods. */
void spb_open_nursery(lua_State *L) {
  SpbNursery *nursery = &spb_module(L)->nursery;
  lua_newtable(L);
  spb_push_unguarded(L, "gc", sweep);
  lua_setfield(L, -2, "__gc");
  nursery->sweeper = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_pushboolean(L, true);
  nursery->young = luaL_ref(L, LUA_REGISTRYINDEX);
  push_weak_table(L, "k");
  renew_young(L, spb_module(L), lua_gettop(L));
  nursery->survivors = luaL_ref(L, LUA_REGISTRYINDEX);
}
