/* Handles for the values inside a callback. There are several for each entry and nearly all die young, so a
 * finalizer for each would cost more than a small entry's arithmetic. Their userdata has none: it points to a
 * handle in the nursery. Weak tables list these userdata, and one finalizer, the sweep, runs after each
 * collection and clears the handles of those that have gone. To a script they are tensors like any other.
 *
 * The young, made since the latest sweep, are listed as weak values, which are the cheaper to add. Those that
 * a sweep finds alive are survivors. They become weak keys, which Lua keeps while a finalizer can reach them.
 */
#ifndef SP_BIND_CORE_NURSERY_H
#define SP_BIND_CORE_NURSERY_H

#include "bind/core/handle.h"

/* Makes room for more handles. It may run finalizers, and raise. */
void spb_extend_nursery(lua_State *L, SpbModule *module);

/* Updates the handles that were made since `mark` was the nursery's slot_count. After a recording, this frees
 * its nodes while they are still in the processor's cache, and not at the next collection. */
void spb_release_graphs(SpbModule *module, int64_t mark);

/* Clears every handle, as the module closes. */
void spb_close_nursery(lua_State *L, SpbModule *module);

/* As spb_push_handle. It needs three free stack slots. */
static inline SpbHandle *spb_push_nursery_handle(lua_State *L, SpbModule *module) {
  SpbNursery *nursery = &module->nursery;
  SpbNurseryRef *ref = spb_new_userdata(L, sizeof *ref);
  if (nursery->next == nursery->end) spb_extend_nursery(L, module);
  *ref = (SpbNurseryRef){nursery->next++, nursery->sweeps};
  nursery->slot_count++;
  lua_rawgeti(L, LUA_REGISTRYINDEX, nursery->young);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, ++nursery->young_count);
  lua_setmetatable(L, -2);
  return &ref->slot->handle;
}

#endif
