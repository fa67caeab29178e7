/* A loan of one field of an array of structures. */
#include "check.h"

enum { AGENTS = 4, SECRET = 0x53454352 };

typedef struct {
  float action[2];
  int32_t secrets[3];
} Agent;

/* Tries each call that moves, resizes or reinterprets a view, on the loan and on views of it, directly and
 * inside each kind of traced function. Whatever succeeds is searched for the secret, and then overwritten. */
static const char attempts[] =
    "local secret = sp.full({1}, 0x53454352, 'i32'):toBytes() "
    "local function inspect(t) "
    "  assert(not t:toBytes():find(secret, 1, true), 'read the secret') "
    "  pcall(t.fill_, t, 0) "
    "end "
    "local moves = { "
    "  function(t) return t:resize_{4} end, "
    "  function(t) return t:resize_({2}, {2}) end, "
    "  function(t) return t:resize_{1000} end, "
    "  function(t) return t:resizeAs_(sp.zeros{3, 3}) end, "
    "  function(t) return t:resizeAs(sp.zeros{3, 3}) end, "
    "  function(t) return sp.fromStorage(t:storage(), 1, {5}) end, "
    "  function(t) return t:setStorage_(t:storage(), 3, {2}) end, "
    "  function(t) local s = t:storage(); s[3] = 0; return t end, "
    "  function(t) return sp.empty():setTo_(t):resize_{5} end, "
    "  function(t) return t:setFlag_('readonly'):clearFlag_('readonly'):resize_{5} end, "
    "  function(t) return t:view{-1} end, "
    "  function(t) return t:reshape{-1} end, "
    "  function(t) return t:flatten() end, "
    "  function(t) return t:bitcast 'u8' end, "
    "  function(t) return t:bitcast 'f64' end, "
    "  function(t) return t:unfold(1, 1, 1) end, "
    "  function(t) return t:narrow(-1, 1, 3) end, "
    "  function(t) return t:unsqueeze_(1):squeeze_(1) end, "
    "  function(t) return t:unsqueeze(1):expand{2, (table.unpack or unpack)(t:shape())} end, "
    "  function(t) return t:flip(1) end, "
    "  function(t) return t:toDevice 'cpu' end, "
    "  function(t) return sp.rearrange(t, '... -> (...)') end, "
    "  function(t) return sp.State{t = t}:toVector() end, "
    "  function(t) return sp.decode(t) end, "
    "} "
    "local views = { "
    "  function() return action:alias() end, "
    "  function() return action[1] end, "
    "  function() return action:transpose(1, 2) end, "
    "  function() return action:select(2, 2) end, "
    "  function() return action[1]:narrow(1, 2, 0) end, "
    "  function() return sp.State{t = action}:get 't' end, "
    "} "
    "local ways = { "
    "  function(move, t) return move(t) end, "
    "  function(move, t) return sp.compile(move)(t) end, "
    "  function(move, t) return sp.compile(function() return move(t) end)() end, "
    "  function(move, t) sp.compile(function(x) move(x):fill_(0) end)(t); return t end, "
    "  function(move, t) local r; sp.TensorPack{t}:map(function(x) r = move(x); return t end); return r end, "
    "} "
    "local moved = 0 "
    "for _, move in ipairs(moves) do for _, view in ipairs(views) do for _, way in ipairs(ways) do "
    "  local ok, result = pcall(way, move, view()) "
    "  if ok then moved = moved + 1; inspect(result) end "
    "end end end "
    "assert(moved > 100) "
    "local shared = sp.State{a = action, b = action[1], c = action[4]} "
    "for _, format in ipairs{'safetensors', 'npz', 'pt', 'gguf'} do "
    "  local ok, bytes = pcall(shared.encode, shared, {format = format}) "
    "  assert(not (ok and bytes:find(secret, 1, true)), format) "
    "end ";

TEST(a_script_reaches_only_the_elements_that_it_was_lent) {
  Agent agents[AGENTS];
  for (int i = 0; i < AGENTS; i++) agents[i] = (Agent){{1, 2}, {SECRET, SECRET, SECRET}};
  lua_State *L = open_state();
  const int64_t shape[] = {AGENTS, 2}, strides[] = {sizeof(Agent) / sizeof(float), 1};
  CHECK(api->lend(L, &(StatepackView){agents, "f32", 2, shape, strides, false}, NULL, NULL));
  lua_setglobal(L, "action");
  RAISES(L, "action:resize_{4}", "the host has lent only these elements");
  RUN(L, attempts);
  lua_close(L);
  for (int i = 0; i < AGENTS; i++) {
    CHECK(agents[i].action[0] == 0 && agents[i].action[1] == 0);
    for (int k = 0; k < 3; k++) CHECK(agents[i].secrets[k] == SECRET);
  }
}

TEST(a_loan_without_gaps_has_a_storage_whatever_its_strides) {
  float values[6] = {1, 2, 3, 4, 5, 6};
  lua_State *L = open_state();
  const int64_t shape[] = {3, 4, 2}, strides[] = {1, 0, 3};
  CHECK(api->lend(L, &(StatepackView){values, "f32", 3, shape, strides, false}, NULL, NULL));
  lua_setglobal(L, "t");
  RUN(L, "assert(#t:storage() == 6 and t:resize_{6}:sum() == 21)");
  lua_close(L);
}
