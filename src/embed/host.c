/* The table of calls, for hosts that do not link to us. */
#include "embed/host.h"
#include "bind/core/submodules.h"

/* Our code must outlast lua_close: idle workers run it, and so do holds. Elsewhere the linker sees to that.
 */
#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static void stay_loaded(const void *address) {
  HMODULE module = NULL;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, address,
                     &module);
}
#elif defined(__APPLE__)
#include <dlfcn.h>

static void stay_loaded(const void *address) {
  Dl_info found;
  if (dladdr(address, &found)) dlopen(found.dli_fname, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD | RTLD_NODELETE);
}
#else
static void stay_loaded(const void *address) { (void)address; }
#endif

static const StatepackApi api = {
    .version = STATEPACK_API_VERSION,
    .error = statepack_error,
    .lend = statepack_lend,
    .revoke = statepack_revoke,
    .view = statepack_view,
    .retain = statepack_retain,
    .find = statepack_find,
    .release = statepack_release,
    .push_dlpack = statepack_push_dlpack,
    .to_dlpack = statepack_to_dlpack,
    .add_device = statepack_add_device,
    .limit_memory = statepack_limit_memory,
    .allow_files = statepack_allow_files,
    .set_jobs = statepack_set_jobs,
    .set_auto_collect = statepack_set_auto_collect,
    .push_dlpack_versioned = statepack_push_dlpack_versioned,
    .to_dlpack_versioned = statepack_to_dlpack_versioned,
    .set_interrupt = statepack_set_interrupt,
};

void spb_open_host(lua_State *L) {
  stay_loaded(&api);
  spb_accept_host_calls(L);
  spb_open_ffi(L);
  lua_pushlightuserdata(L, (void *)&api);
  lua_setfield(L, LUA_REGISTRYINDEX, STATEPACK_API_KEY);
}
