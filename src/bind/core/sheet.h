/* Cheap handles for a callback's small tensors, on which a finalizer each would cost more than the
 * arithmetic does.
 *
 * A sheet is one userdata with many handles and one finalizer. A slip is a Tensor to the script, but only
 * points to a handle in a sheet, which it keeps alive. spb_test and spb_type_of see through slips. */
#ifndef SP_BIND_CORE_SHEET_H
#define SP_BIND_CORE_SHEET_H

#include "bind/core/handle.h"

typedef struct {
  int capacity, used;
  SpbHandle handles[];
} SpbSheet;

typedef struct {
  SpbHandle *handle;
  SpbSheet *sheet;
} SpbSlip;

/* `userdata` is what lua_touserdata gives for `index`. NULL if the value is no slip. Only the metatable
 * can tell, since a script may choose the bytes of a host's userdata. */
static inline const SpbSlip *spb_as_slip(lua_State *L, int index, const void *userdata,
                                         const SpbModule *module) {
  if (!userdata || !lua_getmetatable(L, index)) return NULL;
  bool is_slip = lua_topointer(L, -1) == module->types[SPB_SLIP].address;
  lua_pop(L, 1);
  return is_slip ? userdata : NULL;
}

/* Pushes a callback's argument, from the sheet at `index` if the tensor is small. That stack slot starts
 * as nil, and gets a new sheet as needed. `remaining` is how many more arguments there will be. */
void spb_push_argument(lua_State *L, const SpbModule *module, int index, SpTensor *tensor, uint64_t recording,
                       int64_t remaining);

/* Pushes an empty handle from the same sheet as the slip at `index`, or else an ordinary one. */
SpbHandle *spb_push_beside(lua_State *L, int index, const SpbSlip *slip);

#endif
