/* What the host decides for its scripts: devices, memory, files, collections, time and threads. */
#include "embed/host.h"

#include <inttypes.h>

static int add_device(lua_State *L, void *request) {
  SpRuntime *rt = spb_runtime(L);
  const StatepackDevice *given = request;
  if (!given || !given->name || !given->name[0] || !given->allocate || !given->release)
    spb_fail(L, "a device needs a name, an allocate function and a release function");
  SpString name = sp_string(given->name);
  const SpDevice *existing = NULL;
  if (sp_find_device(rt, name.bytes, &existing))
    spb_fail(L, "there is already a device %s", sp_quote(name).text);

  SpDevice *device = sp_alloc(rt, 1, sizeof *device + name.length + 1);
  spb_check_ok(L, device);
  *device = (SpDevice){.allocate = given->allocate, .release = given->release, .host = given->user};
  memcpy(device->name, name.bytes, name.length + 1);
  device->next = rt->devices;
  rt->devices = device;
  return 0;
}

bool statepack_add_device(lua_State *L, const StatepackDevice *device) {
  return spb_host_call(L, __func__, add_device, (void *)device);
}

static int limit_memory(lua_State *L, void *request) {
  SpRuntime *rt = spb_runtime(L);
  int64_t bytes = *(const int64_t *)request;
  if (bytes < 0) spb_fail(L, "expected a number of bytes or STATEPACK_NO_LIMIT, got %" PRId64, bytes);
  rt->heap.limit = rt->heap.host_limit = bytes;
  if (rt->heap.cached > bytes - rt->heap.used) sp_drop_cache(rt);
  return 0;
}

bool statepack_limit_memory(lua_State *L, int64_t bytes) {
  return spb_host_call(L, __func__, limit_memory, &bytes);
}

bool statepack_allow_files(lua_State *L, bool allowed) {
  SpbModule *module = spb_find_module(L);
  if (module) module->rt->files_forbidden = !allowed;
  return module;
}

bool statepack_set_auto_collect(lua_State *L, bool enabled) {
  SpbModule *module = spb_find_module(L);
  if (module) module->collector.manual = !enabled;
  return module;
}

bool statepack_set_interrupt(lua_State *L, StatepackInterrupt check, void *user) {
  SpbModule *module = spb_find_module(L);
  if (module) sp_set_interrupts(module->rt, module->rt->interrupts.limit, check, user);
  return module;
}

typedef struct {
  int32_t threads;
  SpJobSystem system;
} Jobs;

static int set_jobs(lua_State *L, void *request) {
  const Jobs *jobs = request;
  if (jobs->threads < 1 || jobs->threads > SP_MAX_THREADS)
    spb_fail(L, "expected from 1 to %d threads, got %" PRId32, SP_MAX_THREADS, jobs->threads);
  spb_runtime(L)->threads = jobs->threads;
  spb_runtime(L)->jobs = jobs->system;
  return 0;
}

bool statepack_set_jobs(lua_State *L, int32_t threads, StatepackRunJobs run, void *user) {
  return spb_host_call(L, __func__, set_jobs, &(Jobs){threads, {run, user}});
}
