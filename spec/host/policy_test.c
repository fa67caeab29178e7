/* Devices, the memory cap, file access and the host's job system. */
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
  _Alignas(64) char bytes[4096];
  size_t used, outstanding;
} Arena;

static void *arena_allocate(void *user, size_t bytes, size_t alignment) {
  Arena *arena = user;
  size_t start = (arena->used + alignment - 1) / alignment * alignment;
  if (start + bytes > sizeof arena->bytes) return NULL;
  arena->used = start + bytes;
  arena->outstanding += bytes;
  return arena->bytes + start;
}

static void arena_release(void *user, void *data, size_t bytes) {
  (void)data;
  ((Arena *)user)->outstanding -= bytes;
}

TEST(what_a_finalizer_makes_during_lua_close_is_given_back) {
  static Arena arena;
  lua_State *L = open_state();
  CHECK(api->add_device(L, &(StatepackDevice){"upload", arena_allocate, arena_release, &arena}));
  RUN(L, "local function late() "
         "  local t = sp.ones{4}:toDevice 'upload' "
         "  kept = {t, sp.State{w = t}, t:storage()} "
         "end "
         "closer = newproxy and newproxy(true) or setmetatable({}, {__gc = late}) "
         "if newproxy then getmetatable(closer).__gc = late end");
  lua_close(L);
  CHECK(arena.used > 0 && arena.outstanding == 0);
}

TEST(a_device_holds_what_is_moved_to_it) {
  static Arena arena;
  lua_State *L = open_state();
  StatepackDevice device = {"upload", arena_allocate, arena_release, &arena};
  CHECK(api->add_device(L, &device));
  REFUSED(L, api->add_device(L, &device), "already a device \"upload\"");
  device.name = "cpu";
  REFUSED(L, api->add_device(L, &device), "already a device \"cpu\"");
  REFUSED(L, api->add_device(L, &(StatepackDevice){.name = "other"}), "needs");

  RUN(L, "assert(table.concat(sp.devices(), ' ') == 'cpu upload') "
         "local s = sp.State{w = sp.vector{1, 2, 3}}:toDevice 'upload' "
         "assert(s:get('w'):device() == 'upload' and s:get('w'):toDevice('cpu'):device() == 'cpu') "
         "return s:scale_(2)");
  const StatepackHold *hold = api->retain(L, -1);
  CHECK(strcmp(hold->entries[0].device, "upload") == 0 && hold->entries[0].view.data == arena.bytes);
  CHECK(((float *)hold->entries[0].view.data)[2] == 6);
  RAISES(L, "sp.zeros{2000}:toDevice 'upload'", "device \"upload\" cannot allocate 8000 bytes");
  lua_close(L);
  CHECK(arena.outstanding == 12);
  api->release(hold);
  CHECK(arena.outstanding == 0);
}

TEST(a_script_cannot_pass_or_lift_the_memory_cap) {
  lua_State *L = open_state();
  CHECK(api->limit_memory(L, 8 << 20));
  RAISES(L, "\nsp.zeros{3000000}", "script:2: zeros: out of memory");
  RUN(L, "pcall(sp.setMemoryLimit, 2^40) pcall(sp.setMemoryLimit) pcall(sp.setMemoryLimit, math.huge)");
  RUN(L, "assert(sp.memory().limit == 8 * 2^20)");
  RAISES(L, "local all = {} for i = 1, 100 do all[i] = sp.zeros{100000} end", "memory limit");
  RUN(L, "for _ = 1, 100 do sp.zeros{1000000} end assert(sp.memory().peak <= 8 * 2^20)");
  RUN(L, "sp.setMemoryLimit(2^20)");
  RAISES(L, "sp.zeros{1000000}", "memory limit");
  REFUSED(L, api->limit_memory(L, -1), "got -1");
  CHECK(api->limit_memory(L, STATEPACK_NO_LIMIT));
  RUN(L, "sp.zeros{3000000}");
  lua_close(L);
}

TEST(requiring_statepack_again_does_not_escape_the_host) {
  lua_State *L = open_state();
  CHECK(api->limit_memory(L, 1 << 20));
  RUN(L, "for name in pairs(package.loaded) do "
         "  if name:find '^statepack' then package.loaded[name] = nil end "
         "end "
         "sp = nil collectgarbage() sp = require 'statepack'");
  RAISES(L, "sp.zeros{1000000}", "memory limit");
  lua_close(L);
}

TEST(the_host_turns_files_off) {
  lua_State *L = open_state();
  RUN(L, "path, s = 'examples/checkpoints/base.safetensors', sp.State{w = sp.ones{2}} "
         "out = os.tmpname() os.remove(out) out = out .. '.npy'");
  CHECK(api->allow_files(L, false));
  const char *const uses[] = {
      "sp.load(path)",
      "sp.load(path, {mmap = true})",
      "sp.load 'examples/checkpoints'",
      "sp.inspect(path)",
      "s:save(out)",
      "sp.stream({path}, out, function(x) return x end)",
      "sp.merge.mean{path, path}",
      "sp.merge.mean({s, s}, {out = out})",
      "sp.merge.lora(s, 'examples/checkpoints')",
  };
  for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) RAISES(L, uses[i], "forbidden access to files");
  RUN(L, "assert(not io.open(out))");
#ifdef SP_HAVE_JANSSON
  RUN(L, "assert(sp.decode(s:encode()) == s)");
  CHECK(api->allow_files(L, true));
  RUN(L, "assert(#sp.load(path) > 0)");
#endif
  lua_close(L);
}

typedef struct {
  StatepackTask task;
  void *context;
  atomic_llong left;
} Batch;

/* Backwards, since the order is the host's to choose. */
static void *work(void *argument) {
  Batch *batch = argument;
  for (int64_t i; (i = atomic_fetch_sub(&batch->left, 1)) > 0;) batch->task(batch->context, i - 1);
  return NULL;
}

static void run_on_three_threads(void *batches, int64_t count, StatepackTask task, void *context) {
  Batch batch = {task, context, count};
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, work, &batch) == 0);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  ++*(int *)batches;
}

static void run_here(void *batches, int64_t count, StatepackTask task, void *context) {
  work(&(Batch){task, context, count});
  ++*(int *)batches;
}

static const char *const large_work[] = {
    "return x * x + 1",
    "return x:sum(1)",
    "return sp.rearrange(x, 'a b -> b a')",
    "return sp.rng(2):uniform(x)",
    "return sp.State{x, x + 1}:map(function(t) return t:abs() / 3 end)",
    "local whole = (x * 8):floor() return whole:matmul(whole:narrow(2, 1, 256))",
};

TEST(the_hosts_threads_give_the_same_bits) {
  lua_State *L = open_state();
  RUN(L, "x = sp.rng(1):uniform{1024, 1024}");
  for (size_t i = 0; i < sizeof large_work / sizeof *large_work; i++) {
    int batches = 0;
    CHECK(api->set_jobs(L, 1, run_on_three_threads, &batches));
    RUN(L, large_work[i]);
    lua_setglobal(L, "alone");
    CHECK(batches == 0 && api->set_jobs(L, 3, run_on_three_threads, &batches));
    RUN(L, large_work[i]);
    lua_setglobal(L, "shared");
    RUN(L, "assert(alone == shared and sp.config().threads == 3)");
    CHECK(batches > 0);
  }
  REFUSED(L, api->set_jobs(L, 0, NULL, NULL), "from 1 to 1024 threads");
  lua_close(L);
}

TEST(with_a_job_system_statepack_starts_no_thread) {
  long threads = process_status("Threads");
  lua_State *L = open_state();
  int batches = 0;
  CHECK(api->set_jobs(L, 4, run_here, &batches));
  RUN(L, "assert((sp.ones{100} * 2):sum() == 200)");
  CHECK(batches == 0);
  RUN(L, "x = sp.rng(1):uniform{1024, 1024}");
  for (size_t i = 0; i < sizeof large_work / sizeof *large_work; i++) RUN(L, large_work[i]);
  CHECK(batches > 0 && process_status("Threads") == threads);
  lua_close(L);
}
