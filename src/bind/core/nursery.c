#include "bind/core/nursery.h"
#include "bind/core/submodules.h"

#include <string.h>

/* glibc merges its small free blocks whenever 1 KiB or more is asked for, which slows the next userdata. So
 * blocks stay under that, and the table of the young is replaced only once it is this many times too long. */
#define BLOCK_LENGTH 30
#define MAX_SLACK 64
#define MIN_REPLACED_LENGTH 256

/* Slots are given out in order, once, and never move. A block goes when none of its slots is in use. */
typedef struct SpbNurseryBlock {
  struct SpbNurseryBlock *older;
  int64_t first; /* how many slots were given out before these */
  SpbNurserySlot slots[BLOCK_LENGTH];
} Block;

/* Handles are Lua's memory, as other userdata are, and do not count against our limit. */
static Block *reallocate(lua_State *L, Block *block, size_t size) {
  void *context = NULL;
  lua_Alloc allocate = lua_getallocf(L, &context);
  return allocate(context, block, block ? sizeof *block : 0, size);
}

static void free_spare_blocks(lua_State *L, SpbNursery *nursery) {
  while (nursery->spare) {
    Block *block = nursery->spare;
    nursery->spare = block->older;
    reallocate(L, block, 0);
  }
}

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
      block->older = nursery->spare;
      nursery->spare = block;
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
  lua_pushvalue(L, lua_upvalueindex(1)); /* for spb_is_swept */
  lua_pushboolean(L, true);
  lua_rawset(L, young);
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

/* Runs after each collection while there are handles, and once more, when it can shrink the tables. If it
 * fails to allocate, its work is left to a later sweep, at the latest after the next callback. */
static int sweep(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpbNursery *nursery = &spb_module(L)->nursery;
  if (!rt) return 0;
  nursery->scheduled = false;
  nursery->next = nursery->end = NULL;
  if (nursery->blocks) schedule_sweep(L, nursery);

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
  if (nursery->young_count == 0) free_spare_blocks(L, nursery);
  clear_unmarked(rt, nursery);

  int count = nursery->young_count;
  nursery->young_count = 0;
  nursery->young_length = (int)sp_max(nursery->young_length, count);
  if (nursery->young_length >= MIN_REPLACED_LENGTH && count < nursery->young_length / MAX_SLACK)
    renew_young(L, spb_module(L), SURVIVORS);
  if (!nursery->blocks) { /* the survivors' table is empty, but may be long */
    push_weak_table(L, "k");
    lua_rawseti(L, LUA_REGISTRYINDEX, nursery->survivors);
  }
  return 0;
}

void spb_extend_nursery(lua_State *L, SpbModule *module) {
  SpbNursery *nursery = &module->nursery;
  schedule_sweep(L, nursery);
  Block *block = nursery->spare;
  if (block) nursery->spare = block->older;
  if (!block) block = reallocate(L, NULL, sizeof *block);
  if (!block) { /* Lua's own allocations can make room, by an emergency collection */
    spb_new_userdata(L, sizeof *block);
    lua_pop(L, 1);
    schedule_sweep(L, nursery);
    block = reallocate(L, NULL, sizeof *block);
  }
  if (!block) spb_fail(L, "out of memory: Lua's allocator cannot give %d bytes", (int)sizeof *block);
  memset(block, 0, sizeof *block);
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

void spb_close_nursery(lua_State *L, SpbModule *module) {
  module->nursery.sweeps++;
  clear_unmarked(module->rt, &module->nursery);
  free_spare_blocks(L, &module->nursery);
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
