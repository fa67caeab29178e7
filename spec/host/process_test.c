/* Living in someone else's process: closing, threads and forks. */
#include "check.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

/* Without the freed megabytes that glibc keeps or not, as its last few blocks happen to lie. */
static long resident_kilobytes(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  return process_status("VmRSS");
}

static void one_round(void) {
  lua_State *L = open_state();
  CHECK(api->set_jobs(L, 2, NULL, NULL));
  RUN(L, PARALLEL_WORK "kept = sp.State{w = x}:map(function(t) return t + 1 end)");
  lua_close(L);
}

TEST(a_thousand_rounds_of_open_work_and_close) {
  for (int i = 0; i < 50; i++) one_round();
  long threads = process_status("Threads"), kilobytes = resident_kilobytes();
#ifdef HAVE_OPENMP
  CHECK(threads > 1);
#endif
  /* The many rounds are for the resident size, which means nothing under a sanitizer. */
  for (int i = 50; i < (SANITIZED ? 60 : 1000); i++) one_round();
  CHECK(process_status("Threads") == threads);
  CHECK(SANITIZED || resident_kilobytes() < kilobytes + 1024);
}

static void *use_own_state(void *threads) {
  for (int round = 0; round < 10; round++) {
    lua_State *L = open_state();
    CHECK(api->set_jobs(L, *(int *)threads, NULL, NULL));
    RUN(L, PARALLEL_WORK "local s = sp.rng(1):normal(sp.State{w = sp.zeros{600, 600}}) "
                         "local same = s:map(function(w) return sp.rearrange(w * 1, 'a b -> a b') end) "
                         "assert(same == s) "
                         "sp.optim.adam{}:step(s, same) "
                         "assert(sp.ones{200, 200}:matmul(sp.ones{200, 200}):mean() == 200) "
                         "assert(not pcall(sp.zeros, {-1})) "
                         "if sp.config().features.jansson then assert(sp.decode(s:encode()) == s) end");
    lua_close(L);
  }
  return NULL;
}

TEST(four_threads_have_a_state_each) {
  pthread_t threads[4];
  int counts[4] = {1, 2, 3, 2};
  for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, use_own_state, &counts[i]) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

TEST(a_child_works_after_a_fork) {
  const char *work = PARALLEL_WORK "assert(sp.ones{600, 600}:matmul(sp.ones{600, 600}):mean() == 600)";
  lua_State *L = open_state();
  CHECK(api->set_jobs(L, 2, NULL, NULL));
  RUN(L, work);
  pid_t child = fork();
  CHECK(child >= 0);
  alarm(120);
  RUN(L, work);
  lua_close(L);
  one_round();
#ifdef HAVE_OPENMP
  CHECK(process_status("Threads") > 1);
#endif
  if (child == 0) _exit(0);
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

#ifdef HAVE_OPENMP
static void *work_in(void *L) {
  RUN(L, PARALLEL_WORK);
  return NULL;
}

static void *count_workers(void *L) {
  long before = process_status("Threads");
  work_in(L);
  lua_pushinteger(L, process_status("Threads") - before);
  return NULL;
}

TEST(the_thread_count_belongs_to_the_state) {
  lua_State *many = open_state(), *one = open_state();
  RUN(many, "sp.setThreads(5)");
  RUN(one, "sp.setThreads(1)");
  lua_State *states[] = {one, many};
  long idle = process_status("Threads");
  for (int i = 0; i < 2; i++) {
    /* A thread that has been joined is still counted for a moment. */
    for (int tries = 0; tries < 1000 && process_status("Threads") > idle; tries++) usleep(1000);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, count_workers, states[i]) == 0);
    pthread_join(thread, NULL);
    CHECK(lua_tointeger(states[i], -1) == 4 * i);
    lua_close(states[i]);
  }
}
#endif

/* A worker that is never started cannot spin between frames. */
TEST(a_frame_starts_no_thread_and_makes_no_garbage) {
  static float sensors[200 * 8];
  static int64_t actions[200];
  long threads = process_status("Threads");
  lua_State *L = open_state();
  CHECK(api->set_jobs(L, 4, NULL, NULL));
  lend_floats(L, "sensors", sensors, 200 * 8, NULL);
  StatepackView view = {.data = actions, .dtype = "i64", .rank = 1, .shape = (int64_t[]){200}};
  CHECK(api->lend(L, &view, NULL, NULL));
  lua_setglobal(L, "actions");
  RUN(L, "local frames = dofile('tools/bench/frame.lua').prepare(sensors, actions) "
         "if jit then jit.off() end "
         "collectgarbage 'stop' "
         "for _, frame in ipairs{frames.lent, frames.tables} do "
         "  frame() "
         "  local before = collectgarbage 'count' "
         "  for _ = 1, 100 do frame() end "
         "  assert(collectgarbage 'count' == before) "
         "end");
  CHECK(process_status("Threads") == threads);
  lua_close(L);
}

/* malloc then takes its memory elsewhere, and succeeds, but leaves ENOMEM in errno. */
TEST(headers_load_where_the_heap_cannot_grow_in_place) {
  lua_State *L = open_state();
  RUN(L, "local list = {} "
         "for i = 1, 30000 do list[i] = sp.ones{1} end "
         "state, note = sp.State(list), ('x'):rep(3000000) "
         "bytes = sp.config().features.jansson and state:encode{metadata = {note = note}}");
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *end = sbrk(0);
  void *wall = mmap(end + -(uintptr_t)end % page, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(wall != MAP_FAILED);
  RUN(L, "if bytes then "
         "  local loaded, metadata = sp.decode(bytes) "
         "  assert(loaded == state and metadata.note == note) "
         "end");
  munmap(wall, page);
  lua_close(L);
}

TEST(viewing_and_holding_make_no_garbage) {
  lua_State *L = open_state();
  RUN(L, "collectgarbage 'stop' return sp.ones{3}");
  int before = 0;
  for (int i = 0; i < 100; i++) {
    StatepackView view;
    CHECK(api->view(L, 1, &view));
    api->release(api->retain(L, 1));
    int bytes = lua_gc(L, LUA_GCCOUNT, 0) * 1024 + lua_gc(L, LUA_GCCOUNTB, 0);
    CHECK(i == 0 || bytes == before);
    before = bytes;
  }
  lua_close(L);
}

TEST(calls_fail_in_a_state_without_statepack) {
  lua_State *L = luaL_newstate();
  CHECK(!statepack_api(L));
  REFUSED(L, api->limit_memory(L, 1), "not loaded");
  REFUSED(L, api->revoke(L, L, 1), "not loaded");
  CHECK(lua_gettop(L) == 0);
  lua_close(L);
}

static int released_late;

static int lend_late(lua_State *L) {
  static float value;
  lend_floats(L, "late", &value, 1, &released_late);
  return 0;
}

/* Lua 5.4 never finalizes what a finalizer makes during lua_close, so this leaves before the leak check. */
TEST(a_loan_made_while_the_state_closes_still_ends) {
  lua_State *L = open_state();
  lua_newuserdata(L, 1);
  lua_newtable(L);
  lua_pushcfunction(L, lend_late);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_close(L);
  CHECK(released_late == 1);
  _exit(0);
}

typedef struct {
  lua_Alloc allocate;
  void *user;
  int left;
} Budget;

static void *allocate_within(void *user, void *block, size_t old_size, size_t size) {
  Budget *budget = user;
  if (size > (block ? old_size : 0) && budget->left-- <= 0) return NULL;
  return budget->allocate(budget->user, block, old_size, size);
}

TEST(no_call_raises_when_lua_runs_out_of_memory) {
  int refusals = 0;
  for (int allowed = 0; allowed < 20; allowed++) {
    lua_State *L = open_state();
    Budget budget = {.left = allowed};
    budget.allocate = lua_getallocf(L, &budget.user);
    lua_setallocf(L, allocate_within, &budget);
    float value = 0;
    if (api->lend(L, &(StatepackView){.data = &value, .dtype = "f32"}, NULL, NULL)) {
      api->release(api->retain(L, 1));
      CHECK(!api->retain(L, 2) && lua_gettop(L) == 1);
    } else {
      refusals++;
      CHECK(lua_gettop(L) == 0 && strstr(api->error(L), "memory"));
    }
    CHECK(api->revoke(L, &value, sizeof value));
    lua_setallocf(L, budget.allocate, budget.user);
    lua_close(L);
  }
  CHECK(refusals > 0 && refusals < 20);
}
