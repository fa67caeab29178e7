/* One step of sp.stream: zipWith on a single entry, whose memory goes without waiting for the collector. */
#include "bind/container/container.h"
#include "bind/core/recording.h"
#include "bind/core/submodules.h"

enum { LAYOUT = 1, POSITION, FUNCTION, FIRST_TENSOR };

/* (layout, position, function, tensors...) -> a fresh handle on the function's result.
 * The function gets the handles themselves, for the caller to free. */
static int zip_entry(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *layout = spb_check_layout(L, LAYOUT);
  int64_t index = spb_check_index(L, POSITION, layout->count, "an entry's position");
  uint64_t serial = spb_begin_recording(L, false)->serial;
  for (int i = FIRST_TENSOR; i <= lua_gettop(L); i++)
    ((SpbHandle *)spb_check(L, i, SPB_TENSOR))->recording = serial;
  spb_push_key(L, layout, index);
  spb_begin_visit(L, layout)->index = index;
  spb_callback(L, lua_gettop(L) - FUNCTION, 1);

  SpbHandle *handle = spb_test(L, -1, SPB_TENSOR);
  if (!handle) {
    sp_fail(rt, "expected the callback to return a Tensor, got %s", spb_describe(L, -1).text);
    spb_raise_at(L, layout, index);
  }
  bool recorded = handle->recording == serial;
  SpTensor *result = spb_check_tensor(L, lua_gettop(L));
  if (recorded) spb_clear_handle(rt, handle);
  if (!sp_check_shape(rt, result, layout->tensors[index]->rank, layout->tensors[index]->shape))
    spb_raise_at(L, layout, index);
  spb_push_tensor(L, result);
  return 1;
}

/* (layout or container) -> the list of its names, or of its positions */
static int list_keys(lua_State *L) {
  const SpState *layout = spb_check_layout(L, 1);
  lua_createtable(L, (int)sp_min(layout->count, INT32_MAX), 0);
  for (int64_t i = 0; i < layout->count; i++) {
    spb_push_key(L, layout, i);
    lua_rawseti(L, -2, (int)i + 1);
  }
  return 1;
}

/* (layout, other): raises unless they match as zipWith's arguments must. */
static int match_layouts(lua_State *L) {
  const SpState *first = spb_check_layout(L, 1);
  spb_pin_state(L, sp_state_match(spb_runtime(L), first, spb_check_layout(L, 2)));
  return 0;
}

void spb_open_stream(lua_State *L) {
  static const SpbFunction functions[] = {
      {"zipEntry", zip_entry}, {"listKeys", list_keys}, {"matchLayouts", match_layouts}, {NULL, NULL}};
  spb_add_functions(L, SPB_PRIVATE, functions);
}
