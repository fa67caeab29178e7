/* Lending memory to scripts, and taking it back. */
#include "check.h"

#include <sys/mman.h>

TEST(a_loan_shares_memory_both_ways) {
  lua_State *L = open_state();
  float values[3] = {1, 2, 3};
  lend_floats(L, "t", values, 3, NULL);
  values[0] = 10;
  RUN(L, "assert(t:sum() == 15 and sp.memory().live == 0) t:mul_(2)");
  CHECK(values[0] == 20 && values[2] == 6);
  lua_close(L);
}

TEST(a_loan_may_be_one_field_of_an_array_of_structures) {
  struct Body {
    int32_t id, position[2], health;
  } bodies[3] = {{1, {10, 11}, 7}, {2, {20, 21}, 8}, {3, {30, 31}, 9}};
  lua_State *L = open_state();
  StatepackView view = {.data = bodies[0].position,
                        .dtype = "int32",
                        .rank = 2,
                        .shape = (int64_t[]){3, 2},
                        .strides = (int64_t[]){4, 1}};
  CHECK(api->lend(L, &view, NULL, NULL));
  lua_setglobal(L, "t");
  RUN(L, "assert(t == sp.tensor({{10, 11}, {20, 21}, {30, 31}}, 'i32')) t:add_(100)");
  CHECK(bodies[2].position[1] == 131 && bodies[1].id == 2 && bodies[1].health == 8);
  RAISES(L, "sp.fromStorage(t:storage(), 1, {11})", "has lent only these elements");
  lua_close(L);
}

TEST(a_loan_may_be_empty_or_of_rank_0) {
  lua_State *L = open_state();
  int released = 0;
  lend_floats(L, "empty", NULL, 0, &released);
  double value = 2.5;
  CHECK(api->lend(L, &(StatepackView){.data = &value, .dtype = "f64"}, NULL, NULL));
  lua_setglobal(L, "one");
  RUN(L, "assert(empty:clone():sum() == 0 and empty:toBytes() == '' and one:item() == 2.5)");
  lua_close(L);
  CHECK(released == 1);
}

TEST(a_read_only_loan_stays_so) {
  static const float values[4] = {1, 2, 3, 4};
  lua_State *L = open_state();
  StatepackView view = {
      .data = (void *)values, .dtype = "f32", .rank = 1, .shape = (int64_t[]){4}, .readonly = true};
  CHECK(api->lend(L, &view, NULL, NULL));
  lua_setglobal(L, "t");
  RAISES(L, "t:fill_(0)", "read-only");
  RAISES(L, "t[1] = 0", "read-only");
  RAISES(L, "t:view{2, 2}:select(1, 2):copy_{0, 0}", "read-only");
  RAISES(L, "sp.fromStorage(t:storage(), 1, {4}):add_(1)", "read-only");
  RAISES(L, "t:clearFlag_('readonly'):fill_(0)", "read-only");
  RAISES(L, "sp.State{t}:scale_(2)", "read-only");
  RUN(L, "assert(t:clone():add_(1):sum() == 14)");
  lua_close(L);
}

TEST(two_loans_of_the_same_bytes_are_known_to_overlap) {
  lua_State *L = open_state();
  float values[1001];
  for (int i = 0; i < 1001; i++) values[i] = (float)i;
  lend_floats(L, "early", values, 1000, NULL);
  lend_floats(L, "late", values + 1, 1000, NULL);
  RUN(L, "late:add_(early)");
  for (int i = 1; i < 1001; i++) CHECK(values[i] == 2 * i - 1);
  lua_close(L);
}

TEST(a_loan_ends_once_with_its_last_view) {
  lua_State *L = open_state();
  float values[4] = {0};
  int released = 0;
  lend_floats(L, "t", values, 4, &released);
  RUN(L, "part = t:narrow(1, 2, 2) t:free() collectgarbage()");
  CHECK(released == 0);
  RUN(L, "part = nil collectgarbage()");
  CHECK(released == 1);
  CHECK(api->revoke(L, values, sizeof values));
  lua_close(L);
  CHECK(released == 1);
}

static void never(void *user) {
  (void)user;
  CHECK(!"a refused loan is released");
}

TEST(a_bad_loan_is_refused_with_its_reason) {
  lua_State *L = open_state();
  static double memory[4];
  const int64_t two[] = {2}, negative[] = {-1}, huge[] = {INT64_MAX};
  const struct {
    StatepackView view;
    const char *reason;
  } cases[] = {
      {{memory, "f33", 1, two, NULL, false}, "statepack_lend: unknown element type \"f33\""},
      {{memory, NULL, 1, two, NULL, false}, "element type is NULL"},
      {{NULL, "f32", 1, two, NULL, false}, "data is NULL"},
      {{(char *)memory + 2, "f32", 1, two, NULL, false}, "aligned to 4 bytes"},
      {{memory, "f32", 33, two, NULL, false}, "rank from 0 to 32, got 33"},
      {{memory, "f32", -1, two, NULL, false}, "rank from 0 to 32, got -1"},
      {{memory, "f32", 1, NULL, NULL, false}, "shape is NULL"},
      {{memory, "f32", 1, negative, NULL, false}, "negative size"},
      {{memory, "f32", 1, huge, NULL, false}, "too large"},
      {{memory, "f32", 1, two, negative, false}, "must not be negative"},
      {{memory, "f32", 1, two, huge, false}, "spans more than"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    REFUSED(L, api->lend(L, &cases[i].view, never, NULL), cases[i].reason);
  REFUSED(L, api->lend(L, NULL, never, NULL), "view is NULL");
  CHECK(lua_gettop(L) == 0);
  lua_close(L);
}

TEST(revoking_ends_just_the_loans_in_the_range) {
  lua_State *L = open_state();
  float arena[12] = {0};
  int released[3] = {0};
  lend_floats(L, "a", arena, 4, &released[0]);
  lend_floats(L, "b", arena + 4, 4, &released[1]);
  lend_floats(L, "c", arena + 8, 4, &released[2]);
  CHECK(api->revoke(L, arena + 4, 4 * sizeof *arena));
  CHECK(released[0] == 0 && released[1] == 1 && released[2] == 0);
  RUN(L, "a:fill_(1) c:fill_(1)");
  RAISES(L, "\nb:sum()", "script:2: sum: the host has revoked");
  CHECK(api->revoke(L, arena + 3, 6 * sizeof *arena));
  lend_floats(L, "again", arena, 12, NULL);
  RUN(L, "assert(again:sum() == 8)");
  RAISES(L, "a:sum()", "revoked");
  lua_close(L);
  CHECK(released[0] == 1 && released[1] == 1 && released[2] == 1);
}

/* Revoking makes this page unreadable, so that any later touch is a crash. */
#define PAGE_BYTES 65536

static void forbid_page(void *page) { CHECK(mprotect(page, PAGE_BYTES, PROT_NONE) == 0); }

static int revoke_page(lua_State *L) {
  CHECK(api->revoke(L, lua_touserdata(L, lua_upvalueindex(1)), PAGE_BYTES));
  return 0;
}

static int lend_page(lua_State *L) {
  float *page = lua_touserdata(L, lua_upvalueindex(1));
  CHECK(api->revoke(L, page, PAGE_BYTES));
  CHECK(mprotect(page, PAGE_BYTES, PROT_READ | PROT_WRITE) == 0);
  for (int i = 0; i < 1024; i++) page[i] = (float)i;
  StatepackView view = {.data = page, .dtype = "f32", .rank = 2, .shape = (int64_t[]){32, 32}};
  CHECK(api->lend(L, &view, forbid_page, page));
  return 1;
}

static void run_with_page(const char *code) {
  lua_State *L = open_state();
  void *page = mmap(NULL, PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  lua_pushlightuserdata(L, page);
  lua_pushcclosure(L, lend_page, 1);
  lua_setglobal(L, "lend");
  lua_pushlightuserdata(L, page);
  lua_pushcclosure(L, revoke_page, 1);
  lua_setglobal(L, "revoke");
  RUN(L, code);
  lua_close(L);
}

TEST(every_use_of_revoked_memory_raises) {
  run_with_page("dofile('spec/host/revoked.lua').before(lend, revoke)");
}

TEST(no_function_touches_revoked_memory) {
  if (THREAD_SANITIZED) skip("so many Lua errors overflow ThreadSanitizer's own call stack");
  run_with_page("dofile('spec/host/revoked.lua').everything(lend, revoke)");
}

TEST(memory_may_be_revoked_from_a_callback) {
  run_with_page("dofile('spec/host/revoked.lua').fromCallback(lend, revoke)");
}

TEST(memory_may_be_revoked_from_a_finalizer_in_any_call) {
  run_with_page("dofile('spec/host/revoked.lua').fromFinalizer(lend, revoke)");
}

TEST(another_module_lends_without_linking) {
  lua_State *L = open_state();
  RUN(L, "package.cpath = os.getenv 'LUA_CPATH' "
         "local plugin = require 'plugin' "
         "kept = plugin.count(100) "
         "assert(kept:sum() == 5050 and plugin.count(0):nElement() == 0)");
  lua_close(L);
}
