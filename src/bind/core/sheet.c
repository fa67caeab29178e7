#include "bind/core/sheet.h"
#include "bind/core/submodules.h"

/* A slip that a script keeps holds its whole sheet's tensors, so they must be small. */
#define SMALL_TENSOR_BYTES (16 << 10)

/* A sheet stays under 1 KiB: for anything larger, glibc first merges the free blocks that slips reuse. */
#define MAX_HANDLES 39

/* Room left after each argument for the values that are computed from it. */
#define ROOM_FOR_RESULTS 6

static int finalize(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpbSheet *sheet = lua_touserdata(L, 1);
  for (int i = 0; rt && i < sheet->used; i++) spb_clear_handle(rt, &sheet->handles[i]);
  sheet->capacity = sheet->used;
  return 0;
}

/* Pushes a slip for the sheet's next handle, which has yet to hold its sheet and get its metatable. */
static SpbHandle *new_slip(lua_State *L, SpbSheet *sheet) {
  SpbHandle *handle = &sheet->handles[sheet->used++];
  *handle = (SpbHandle){NULL, NULL, 0};
  *(SpbSlip *)spb_new_holder(L, sizeof(SpbSlip)) = (SpbSlip){handle, sheet};
  return handle;
}

void spb_push_argument(lua_State *L, const SpbModule *module, int index, SpTensor *tensor, uint64_t recording,
                       int64_t remaining) {
  if (!SPB_HOLDS_ANY_VALUE || sp_byte_count(tensor) > SMALL_TENSOR_BYTES ||
      tensor->storage->bytes > SMALL_TENSOR_BYTES) {
    spb_push_tensor(L, tensor)->recording = recording;
    return;
  }
  SpbSheet *sheet = lua_touserdata(L, index);
  if (!sheet || sheet->capacity - sheet->used <= ROOM_FOR_RESULTS) {
    int capacity = (int)sp_min(MAX_HANDLES, 4 * (remaining + 1) + ROOM_FOR_RESULTS);
    sheet = spb_new_userdata(L, sizeof *sheet + (size_t)capacity * sizeof(SpbHandle));
    *sheet = (SpbSheet){.capacity = capacity};
    spb_set_type(L, SPB_SHEET);
    lua_replace(L, index);
  }
  SpbHandle *handle = new_slip(L, sheet);
  *handle = (SpbHandle){.tensor = sp_tensor_retain(tensor), .recording = recording};
  lua_pushvalue(L, index);
  spb_set_held(L, -2);
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->types[SPB_SLIP].metatable);
  lua_setmetatable(L, -2);
}

SpbHandle *spb_push_beside(lua_State *L, int index, const SpbSlip *slip) {
  if (!slip || slip->sheet->used == slip->sheet->capacity) return spb_new(L, SPB_TENSOR, sizeof(SpbHandle));
  SpbHandle *handle = new_slip(L, slip->sheet);
  spb_get_held(L, index);
  spb_set_held(L, -2);
  lua_getmetatable(L, index);
  lua_setmetatable(L, -2);
  return handle;
}

/* Opens last: a slip has every metamethod of a Tensor but the finalizer. */
void spb_open_sheet(lua_State *L) {
  static const SpbFunction finalizer[] = {{"__gc", finalize}, {NULL, NULL}};
  const SpbModule *module = spb_module(L);
  spb_define_type(L, SPB_SHEET, "Sheet");
  spb_add_unguarded_methods(L, SPB_SHEET, finalizer);
  spb_define_type(L, SPB_SLIP, "Slip");
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->types[SPB_SLIP].metatable);
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->types[SPB_TENSOR].metatable);
  for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, -5)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_pushnil(L);
  lua_setfield(L, -3, "__gc");
  lua_pop(L, 2);
}
