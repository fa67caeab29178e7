/* What a host may have set: the collector's mode, the locale and the floating-point mode. */
#include "check.h"

#include <locale.h>

/* Each temporary lives for a few turns, so that a generational collector takes it for old. */
#define CHURN                                                                                                \
  "local recent = {} "                                                                                       \
  "for i = 1, 60 do recent[i % 3] = sp.zeros{4 * 2^20} for _ = 1, 200 do local _ = {} end end "

static void check_churn(const char *set_mode) {
  lua_State *L = open_state();
  RUN(L, set_mode);
  RUN(L, CHURN "assert(sp.memory().peak <= 16 * 16 * 2^20, sp.memory().peak)");
  lua_close(L);
}

TEST(dead_tensors_are_collected_incrementally) {
  check_churn("if not jit then collectgarbage 'incremental' end");
}

#if LUA_VERSION_NUM >= 504
TEST(dead_tensors_are_collected_generationally) { check_churn("collectgarbage 'generational'"); }
#endif

TEST(a_stopped_collector_stays_stopped) {
  lua_State *L = open_state();
  lua_gc(L, LUA_GCSTOP, 0);
  RUN(L, "weak = setmetatable({{}}, {__mode = 'v'}) " CHURN "assert(sp.memory().live == 60 * 16 * 2^20)");
  CHECK(api->limit_memory(L, 1 << 20));
  RAISES(L, "sp.zeros{1}", "memory limit");
  RUN(L, "assert(weak[1] and not collectgarbage 'isrunning')");
  lua_close(L);
}

TEST(a_host_may_turn_our_collections_off_and_on) {
  lua_State *L = open_state();
  CHECK(api->set_auto_collect(L, false));
  RUN(L, "collectgarbage() for _ = 1, 8 do sp.zeros{4 * 2^20} end assert(sp.memory().live == 8 * 16 * 2^20)");
  CHECK(api->set_auto_collect(L, true));
  RUN(L, "sp.zeros{1} assert(sp.memory().live == 4)");
  lua_close(L);
}

static void count_release(void *released) { ++*(int *)released; }

TEST(a_large_loan_brings_no_collection_to_a_frame_but_dropped_loans_are_collected) {
  enum { BYTES = 500 << 20 };
  lua_State *L = open_state();
  int released = 0;
  StatepackView view = {malloc(BYTES), "u8", 1, (int64_t[]){BYTES}, NULL, false};
  RUN(L, "x = sp.ones{4} function frame() x:add_(1) return weak[1] end "
         "collectgarbage() weak = setmetatable({{}}, {__mode = 'v'})");
  CHECK(api->lend(L, &view, count_release, &released));
  lua_pop(L, 1);
  lua_getglobal(L, "frame");
  lua_call(L, 0, 1);
  CHECK(lua_istable(L, -1) && released == 0);
  CHECK(api->lend(L, &view, count_release, &released) && released == 1);
  lua_close(L);
  free(view.data);
}

TEST(a_decimal_comma_changes_no_text_and_no_file) {
  const char *describe =
      "local s = sp.State{w = sp.vector{0.5, 1234.25}} "
      "local text = tostring(s:get 'w') .. s:summary() .. tostring(sp.diff(s, s:scale(1.5))) "
      "  .. select(2, pcall(sp.zeros, {2.5})) .. s:encode{format = 'npy'} "
      "if sp.config().features.jansson then "
      "  text = text .. s:encode() "
      "  assert(sp.decode(s:encode()) == s) "
      "end "
      "return text";
  lua_State *L = open_state();
  RUN(L, describe);
  lua_setglobal(L, "plain");
  if (!setlocale(LC_ALL, "de_DE.UTF-8")) skip("there is no German locale");
  CHECK(*localeconv()->decimal_point == ',');
  lua_State *other = open_state();
  RUN(other, describe);
  size_t length = 0;
  const char *text = lua_tolstring(other, -1, &length);
  lua_pushlstring(L, text, length);
  lua_setglobal(L, "german");
  RUN(L, "assert(german == plain, german) assert(plain:find('0.5', 1, true))");
  lua_close(other);
  lua_close(L);
}

#ifdef __x86_64__
#include <xmmintrin.h>
#define FLUSHING 0x8040
static uint64_t float_mode(void) { return _mm_getcsr() & 0xFFC0; }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define FLUSHING (1 << 24)
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

#ifdef FLUSHING
TEST(flush_to_zero_neither_matters_nor_changes) {
  const char *compute = "local tiny = sp.full({600000}, 2^-140) "
                        "local few = sp.vector{2^-140, 2^-141} "
                        "local set = sp.zeros{2}:set_(1, 2^-140) set[2] = 2^-141 "
                        "return sp.State{tiny * 0.5, few + few, few:to 'f64', few:gt(0), few:argmin(1), set, "
                        "  sp.zeros{2}:copy_{2^-140, 2^-141}, tiny:sum(1), few:dot(sp.ones{2}) * sp.ones{1}, "
                        "  sp.vector({tiny:sum(), few:get(1), few[2], few:toList()[1], few:toTable()[1], "
                        "    few:max(), few:norm(), sp.State{few}:norm(), sp.scalar(2^-140):item()}, 'f64'), "
                        "  sp.State{tiny}:map(function(x) return x * 3 end):get(1)}";
  lua_State *L = open_state();
  /* Workers inherit the mode, so they must start under it. */
  uint64_t plain = float_mode();
  set_float_mode(plain | FLUSHING);
  RUN(L, compute);
  lua_setglobal(L, "flushed");
  RAISES(L, "sp.zeros{-1}", "negative");
  CHECK(float_mode() == (plain | FLUSHING));
  set_float_mode(plain);
  RUN(L, compute);
  lua_setglobal(L, "plain");
  RUN(L, "for i = 1, #plain do assert(flushed[i] == plain[i], 'result ' .. i) end "
         "assert(plain[1]:get(600000) == 2^-141)");
  lua_close(L);
}
#endif

TEST(statepack_needs_neither_io_nor_os_nor_debug) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
#ifdef LINKED
  CHECK(statepack_preload(L));
#endif
  RUN(L, "for _, name in ipairs{'io', 'os', 'debug'} do _G[name], package.loaded[name] = nil, nil end "
         "load, loadfile, dofile = nil, nil, nil "
         "sp = require 'statepack' "
         "require, package = nil, nil "
         "s = sp.State{w = sp.ones{2}} "
         "sp.optim.sgd{lr = 1}:step(s, sp.merge.mean{s, s}) "
         "assert(s:norm() == 0 and s:summary() and tostring(sp.diff(s, s)))");
  RAISES(L, "\n\nsp.merge.mean{s, sp.State{w = sp.ones{3}}}", "script:3: ");
  lua_close(L);
}

static int copy_userdata(lua_State *L) {
#if LUA_VERSION_NUM >= 502
  size_t size = lua_rawlen(L, 1);
#else
  size_t size = lua_objlen(L, 1);
#endif
  memcpy(lua_newuserdata(L, size), lua_touserdata(L, 1), size);
  return 1;
}

TEST(a_userdata_with_the_bytes_of_a_tensor_is_not_one) {
  lua_State *L = open_state();
  lua_register(L, "copy", copy_userdata);
  RUN(L, "s = sp.State{w = sp.ones{2}}");
  RAISES(L, "s:map(function(x) return x + copy(x) end)", "expected a Tensor or a number");
  RAISES(L, "s:map(function(x) return copy(x) end)", "expected the callback to return a Tensor");
  lua_close(L);
}
