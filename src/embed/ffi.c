/* What lua/statepack/ffi.lua needs: loans that a script makes. Addresses come and go only in a cell, a cdata
 * of type `void *[1]`, which no script can make without LuaJIT's ffi. */
#include "embed/host.h"
#include "tensor/write.h"

static void **check_cell(lua_State *L, int index) {
  if (!sp_starts_with(sp_string(spb_push_cdata_text(L, index)), "cdata<void *[1]>"))
    spb_expected(L, index, "a cell from the ffi library");
  lua_pop(L, 1);
  return (void **)lua_topointer(L, index);
}

/* A loan may end where no lua_State is at hand. So its owner waits in a table at the bottom of a coroutine of
 * our own, which never runs, under the address of its Anchor. */
typedef struct {
  SpbHost *host;
  bool stored;
} Anchor;

static void drop_anchor(void *user) {
  const Anchor *anchor = user;
  lua_State *owners = anchor->host->ffi_owners;
  if (owners && anchor->stored) { /* so this allocates nothing, and cannot raise */
    lua_pushlightuserdata(owners, user);
    lua_pushnil(owners);
    lua_rawset(owners, 1);
  }
  sp_free(anchor->host->rt, user);
}

static void drop_unused_anchor(SpRuntime *rt, void *slot) {
  if (*(Anchor **)slot) drop_anchor(*(Anchor **)slot);
  sp_free(rt, slot);
}

/* Keeps the value at `index` alive until the call ends, or longer if the caller empties the returned slot. */
static Anchor **keep_alive(lua_State *L, int index) {
  SpbHost *host = spb_module(L)->host;
  Anchor **slot = spb_pin(L, sp_alloc_zeroed(host->rt, 1, sizeof(Anchor *)), drop_unused_anchor);
  lua_pushvalue(host->ffi_owners, 1);
  lua_xmove(host->ffi_owners, L, 1);
  Anchor *key = sp_alloc(host->rt, 1, sizeof *key);
  spb_check_ok(L, key);
  *key = (Anchor){host, false};
  *slot = key;
  lua_pushlightuserdata(L, key);
  lua_pushvalue(L, index);
  lua_rawset(L, -3);
  key->stored = true;
  lua_pop(L, 1);
  return slot;
}

/* (cell, the bytes there or nil, shape, dtype, readonly, owner) -> tensor */
static int wrap_address(lua_State *L) {
  lua_settop(L, 6);
  void *data = *check_cell(L, 1);
  SpShape shape;
  spb_check_shape(L, 3, &shape);
  SpDtype dtype = spb_check_dtype(L, 4);
  int64_t count = 0;
  spb_check_ok(L, sp_count_elements(spb_runtime(L), shape.rank, shape.sizes, &count));
  int64_t needed = count * sp_dtype_size(dtype);
  int64_t size = lua_isnil(L, 2) ? needed : spb_check_integer(L, 2, "a size");
  if (size < needed)
    spb_fail(L, "expected at least %" PRId64 " bytes for %s %s, got %" PRId64, needed, sp_dtype_name(dtype),
             sp_shape_text(shape.rank, shape.sizes).text, size);
  StatepackView view = {data, sp_dtype_name(dtype), shape.rank, shape.sizes, NULL, lua_toboolean(L, 5)};
  Anchor **slot = keep_alive(L, 6);
  spb_lend(L, &view, drop_anchor, *slot);
  *slot = NULL;
  return 1;
}

/* (cell, tensor) -> whether it is read-only. The script may write through the address, so this passes the
 * write barrier. */
static int locate(lua_State *L) {
  void **cell = check_cell(L, 1);
  const SpTensor *tensor = spb_check_tensor(L, 2);
  if (!tensor->contiguous) spb_fail(L, "the tensor is not contiguous; call contiguous() for a copy that is");
  if (!sp_is_readonly(tensor)) spb_check_ok(L, sp_will_write(spb_runtime(L), tensor));
  *cell = spb_values(L, tensor);
  lua_pushboolean(L, sp_is_readonly(tensor));
  return 1;
}

void spb_open_ffi(lua_State *L) {
  static const SpbFunction functions[] = {{"wrapAddress", wrap_address}, {"locate", locate}, {NULL, NULL}};
  spb_add_functions(L, SPB_PRIVATE, functions);
  lua_State *owners = lua_newthread(L);
  lua_newtable(L);
  lua_xmove(L, owners, 1);
  luaL_ref(L, LUA_REGISTRYINDEX);
  spb_module(L)->host->ffi_owners = owners;
}
