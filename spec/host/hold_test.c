/* Reading and keeping a script's tensors. */
#include "check.h"

#include <pthread.h>

TEST(a_view_shows_a_tensor_in_place) {
  lua_State *L = open_state();
  RUN(L, "t = sp.matrix({{1, 2, 3}, {4, 5, 6}}, 'i16') return t:transpose(1, 2):narrow(1, 2, 2), 'above'");
  StatepackView view;
  CHECK(api->view(L, -2, &view) && lua_gettop(L) == 2);
  CHECK(strcmp(view.dtype, "i16") == 0 && view.rank == 2 && !view.readonly);
  CHECK(view.shape[0] == 2 && view.shape[1] == 2 && view.strides[0] == 1 && view.strides[1] == 3);
  int16_t *values = view.data;
  CHECK(values[0] == 2 && values[4] == 6);
  values[3] = 50;
  RUN(L, "assert(t:get(2, 2) == 50) return t:setFlag_ 'readonly'");
  CHECK(api->view(L, 3, &view) && view.readonly);
  lua_close(L);
}

TEST(only_live_tensors_are_viewed_and_held) {
  lua_State *L = open_state();
  RUN(L, "local freed = sp.ones{2} freed:free() return 7, io.stdout, freed, sp.Layout{{2}}");
  StatepackView view;
  REFUSED(L, api->view(L, 1, &view), "statepack_view: expected a");
  REFUSED(L, api->view(L, 2, &view), "expected a");
  REFUSED(L, api->view(L, 3, &view), "freed");
  REFUSED(L, api->view(L, 5, &view), "expected a");
  REFUSED(L, api->retain(L, 3), "freed");
  REFUSED(L, api->retain(L, 4), "statepack_retain: expected a tensor, State or TensorPack");
  float value = 0;
  lend_floats(L, "lent", &value, 1, NULL);
  RUN(L, "return lent, sp.State{w = lent}");
  CHECK(api->revoke(L, &value, sizeof value));
  REFUSED(L, api->view(L, 5, &view), "revoked");
  REFUSED(L, api->retain(L, 6), "revoked");
  CHECK(lua_gettop(L) == 6);
  lua_close(L);
}

/* Adds one to the first element, and returns what it was. */
static int bump(lua_State *L) {
  StatepackView view;
  if (!api->view(L, 1, &view)) return luaL_error(L, "%s", api->error(L));
  lua_pushnumber(L, (*(float *)view.data)++);
  return 1;
}

TEST(a_host_function_in_a_callback_sees_what_eager_code_would) {
  lua_State *L = open_state();
  lua_register(L, "bump", bump);
  RUN(L, "local result = sp.State{sp.vector{3, 4}}:map(function(x) "
         "  local before = x * 10 "
         "  assert(bump(x + 1) == 4 and bump(x) == 3) "
         "  return before + x "
         "end) "
         "assert(result:get(1) == sp.vector{34, 44})");
  lua_close(L);
}

TEST(host_calls_work_from_a_coroutine) {
  lua_State *L = open_state();
  lua_register(L, "bump", bump);
  RUN(L, "assert(coroutine.wrap(function() return bump(sp.vector{3}) end)() == 3)");
  lua_close(L);
}

TEST(a_hold_has_the_names_and_outlasts_the_script) {
  lua_State *L = open_state();
  RUN(L, "s = sp.State{{'w', sp.full({2, 3}, 5)}, {'a\\0b', sp.ones({4}, 'u8')}} return s");
  const StatepackHold *hold = api->retain(L, -1);
  CHECK(hold && hold->count == 2 && lua_gettop(L) == 1);
  const StatepackEntry *w = api->find(hold, "w");
  CHECK(w == &hold->entries[0] && strcmp(w->name, "w") == 0 && strcmp(w->device, "cpu") == 0);
  CHECK(hold->entries[1].name_length == 3 && !api->find(hold, "a"));
  RUN(L, "s:get('w'):add_(1) s:free() collectgarbage() assert(sp.memory().live == 28)");
  CHECK(w->view.shape[1] == 3 && ((float *)w->view.data)[5] == 6);
  api->release(hold);
  api->release(NULL);
  RUN(L, "assert(sp.memory().live == 0)");
  lua_close(L);
}

TEST(tensors_packs_and_empty_states_are_held_too) {
  lua_State *L = open_state();
  RUN(L, "return sp.ones{3}, sp.TensorPack{sp.ones{1}, sp.ones{2}}, sp.State.empty()");
  const int64_t counts[] = {1, 2, 0};
  for (int i = 0; i < 3; i++) {
    const StatepackHold *hold = api->retain(L, i + 1);
    CHECK(hold && hold->count == counts[i] && !api->find(hold, "w"));
    CHECK(hold->count == 0 || !hold->entries[0].name);
    api->release(hold);
  }
  lua_close(L);
}

TEST(a_hold_outlasts_lua_close) {
  lua_State *L = open_state();
  float value = 1;
  int released = 0;
  lend_floats(L, "lent", &value, 1, &released);
  RUN(L, "return lent, sp.State{w = sp.full({1000}, 7)}");
  const StatepackHold *lent = api->retain(L, 1), *own = api->retain(L, 2);
  lua_close(L);
  CHECK(released == 0);
  api->release(lent);
  CHECK(released == 1);
  CHECK(((float *)api->find(own, "w")->view.data)[999] == 7);
  api->release(own);
}

enum { RELEASERS = 4, HOLDS = 2000 };

static void *read_and_release(void *holds) {
  for (int i = 0; i < HOLDS; i++) {
    const StatepackHold *hold = ((const StatepackHold **)holds)[i];
    CHECK(*(float *)api->find(hold, "w")->view.data == 3);
    api->release(hold);
  }
  return NULL;
}

TEST(threads_release_holds_while_the_state_runs_and_closes) {
  static const StatepackHold *holds[RELEASERS][HOLDS];
  for (int round = 0; round < 20; round++) {
    lua_State *L = open_state();
    float value = 3;
    int released = 0;
    lend_floats(L, "lent", &value, 1, &released);
    RUN(L, "return sp.State{w = lent}");
    for (int i = 0; i < RELEASERS * HOLDS; i++) CHECK(holds[i / HOLDS][i % HOLDS] = api->retain(L, 1));
    pthread_t threads[RELEASERS];
    for (int i = 0; i < RELEASERS; i++)
      CHECK(pthread_create(&threads[i], NULL, read_and_release, holds[i]) == 0);
    for (int i = 0; i < round; i++) RUN(L, "assert(lent:alias():sum() == 3)");
    lua_close(L);
    for (int i = 0; i < RELEASERS; i++) pthread_join(threads[i], NULL);
    CHECK(released == 1);
  }
}
