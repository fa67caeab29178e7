-- The script's side of loan_test.c. `lend()` gives a 32 x 32 tensor that counts from 0, and `revoke()` takes
-- it back and makes its memory unreadable.
local sp = require "statepack"

local tests = {}

local function own() return sp.arange(1024, "f32"):view { 32, 32 } end

local function twice(x) return x * 2 end

local kernel = sp.kernel(twice)

-- Each takes a tensor, a row of it and a State of it, and reads or writes values.
-- stylua: ignore
local uses = {
  get = function(t) return t:get(2, 2) end,
  index = function(_, row) return row[3] end,
  set = function(t) t:set_(1, 1, 5) end,
  assign = function(_, row) row[1] = 5 end,
  toTable = function(t) return t:toTable()[32][32] end,
  toList = function(t) return t:toList()[1024] end,
  toBytes = function(t) return t:toBytes() end,
  equal = function(t) return t == own() end,
  clone = function(t) return t:clone() end,
  convert = function(t) return t:to "f16" end,
  add = function(t) return t + 1 end,
  fill = function(t) t:fill_(1) end,
  source = function(t) return own():copy_(t) end,
  fromTable = function(_, row) row:copy_(own()[1]:toList()) end,
  sum = function(t) return t:sum() end,
  argmax = function(t) return t:argmax(2) end,
  matmul = function(t) return own():matmul(t) end,
  cat = function(t) return sp.cat({ own(), t }, 1) end,
  rearrange = function(t) return sp.rearrange(t, "a b -> b a") end,
  random = function(t) t:normal_(sp.rng(1)) end,
  kernel = function(t) return kernel(t) end,
  map = function(_, _, state) return state:map(twice) end,
  mapInPlace = function(_, _, state) state:map_(twice) end,
  norm = function(_, _, state) return state:norm() end,
  toVector = function(_, _, state) return state:toVector() end,
  step = function(_, _, state) sp.optim.sgd { lr = 0.1 }:step(state, sp.State { w = own() }) end,
}
if sp.config().features.jansson then
  function uses.encode(_, _, state) return state:encode() end
end

local function isRevoked(ok, message) return not ok and message:find("the host has revoked", 1, true) end

function tests.before(lend, revoke)
  for name, use in pairs(uses) do
    local t = lend()
    local row, state = t[2], sp.State { w = t }
    revoke()
    assert(isRevoked(pcall(use, t, row, state)), name)
  end
end

-- Whatever they do with such arguments, they must not crash.
function tests.everything(lend, revoke)
  local functions = { [function(a, b, c) a[b] = c end] = true }
  for _, operation in ipairs { "a[b]", "a == b", "a + b", "a * b", "-a", "#a", "tostring(a)", "pairs(a)(a)" } do
    functions[assert(load("local a, b = ... return " .. operation))] = true
  end
  local unwanted = { free = true, save = true, setThreads = true, setMemoryLimit = true }
  local function gather(group)
    for name, value in pairs(group) do
      if type(value) == "table" and name ~= "__index" then
        gather(value)
      elseif type(value) == "function" and not unwanted[name] then
        functions[value] = true
      end
    end
  end
  gather { sp, require("statepack.core").internal.methods }
  local refusals = 0
  local function try(...)
    local ok, message = pcall(...)
    refusals = refusals + (isRevoked(ok, message) and 1 or 0)
  end
  for f in pairs(functions) do
    local t = lend()
    local revoked = { t, t[2], t:storage(), sp.State { w = t }, sp.TensorPack { t }, { t, t } }
    revoke()
    local others = { 1, { 32, 32 }, "f64", twice, kernel, own(), sp.State { w = own() }, sp.rng(1) }
    for _, a in ipairs(revoked) do
      try(f, a)
      try(f, a, a)
      try(f, a, a, a)
      for _, b in ipairs(others) do
        try(f, a, b)
        try(f, b, a)
        try(f, a, b, b)
        try(f, b, a, b)
        try(f, b, b, a)
      end
    end
  end
  assert(refusals > 1000, refusals)
end

function tests.fromCallback(lend, revoke)
  for _, method in ipairs { "map", "map_" } do
    local state = sp.State { { "lent", lend() }, { "own", own() } }
    local ok, result = pcall(state[method], state, function(x, name)
      if name == "own" then revoke() end
      return x * 2
    end)
    assert(isRevoked(ok, result) or method == "map" and result:get "lent" == own() * 2, method)
  end
end

local function onCollection(f)
  local newproxy = rawget(_G, "newproxy")
  if newproxy then
    getmetatable(newproxy(true)).__gc = f
  else
    setmetatable({}, { __gc = f })
  end
end

-- The collector is made to finish a cycle at nearly every allocation, and the nth cycle revokes. The call
-- then either raises or gives the right answer.
function tests.fromFinalizer(lend, revoke)
  if _VERSION == "Lua 5.5" then
    collectgarbage("param", "pause", 0)
    collectgarbage("param", "stepmul", 0)
  else
    collectgarbage("setpause", 0)
    collectgarbage("setstepmul", _VERSION == "Lua 5.4" and 1000 or 0) -- to LuaJIT, 0 is a whole cycle
    if _VERSION == "Lua 5.4" then collectgarbage("incremental", 0, 0, 30) end
  end
  local interrupted = 0
  for name, use in pairs(uses) do
    local expected = use(own(), own()[2], sp.State { w = own() })
    for nth = 1, 6 do
      local t = lend()
      local row, state, left = t[2], sp.State { w = t }, nth
      local function countDown()
        left = left - 1
        if left == 0 then
          revoke()
        elseif left > 0 then
          onCollection(countDown)
        end
      end
      collectgarbage()
      onCollection(countDown)
      local ok, result = pcall(use, t, row, state)
      interrupted = interrupted + (left == 0 and 1 or 0)
      left = -1
      assert(isRevoked(ok, result) or ok and result == expected, name)
    end
  end
  assert(interrupted > 0)
end

return tests
