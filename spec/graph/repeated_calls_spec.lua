-- A callback that could only record the same graph again is not called again. No script may be able to tell.
local expect = require "spec.support.expect"
local generate = require "spec.support.generate"
local sp = require "statepack"

local load = loadstring or load
local pick = generate.pick

-- Enough entries that a callback is watched even if it can reach all of `sp`.
local COUNT = 100

-- A hook, such as the one that counts lines, turns the shortcut off. So each spec gets a coroutine without one.
local function unhooked(name, spec)
  it(name, function()
    coroutine.wrap(function()
      debug.sethook()
      spec()
    end)()
  end)
end

local function filled(value, dtypeAt)
  local tensors = {}
  for i = 1, COUNT do
    tensors[i] = sp.full({ 2 }, value or i, dtypeAt and dtypeAt(i) or "f32")
  end
  return sp.TensorPack(tensors)
end

local function firsts(pack)
  local values = {}
  for i = 1, #pack do
    values[i] = pack[i][1]
  end
  return values
end

local function each(f)
  local values = {}
  for i = 1, COUNT do
    values[i] = f(i)
  end
  return values
end

local function garbageOf(f)
  f()
  collectgarbage "stop"
  local before = collectgarbage "count"
  f()
  local bytes = (collectgarbage "count" - before) * 1024
  collectgarbage "restart"
  return bytes
end

describe("a callback that sees only types", function()
  local FORMS = {
    "(%s + %s)",
    "(%s * %s)",
    "(%s / %s)",
    "(%s:maximum(%s))",
    "sp.where(%s:lt(2), %s, 3)",
    "(0.5 * %s + %s:to 'bf16')",
    "(%s:isFloat() and %s or x)",
    "(%s:dtype() == 'i64' and y or %s * rate)",
  }

  local function expression(depth)
    if depth == 0 then return pick { "x", "y" } end
    return pick(FORMS):format(expression(math.random(0, depth - 1)), expression(math.random(0, depth - 1)))
  end

  local function operands()
    local usual, a, b = pick { "f32", "bf16", "f64", "i32" }, {}, {}
    local oddAtMost = pick { 0, 5, COUNT }
    for i = 1, COUNT do
      local odd = i <= oddAtMost and math.random(4) == 1
      local shape = odd and pick { {}, { 0 }, { 300 } } or { 3, 2 }
      a[i] = generate.tensor(shape, odd and pick { "i64", "f16", "f32" } or usual)
      b[i] = math.random(20) == 1 and a[i] or generate.tensor(shape, odd and pick { "i64", "f32" } or usual)
    end
    return sp.TensorPack(a), sp.TensorPack(b)
  end

  unhooked(
    "gives what a call for each entry gives, also in place",
    expect.always(150, function()
      local source = "return " .. expression(math.random(0, 3))
      local f = assert(load("local sp, rate = ... return function(x, y) " .. source .. " end"))(sp, 0.25)
      local a, b = operands()
      local wanted, got = each(function(i) return f(a[i], b[i]) end), a:zipWith(b, f)
      expect.same(sp.TensorPack(wanted), got, source)
      for i = 1, COUNT do
        assert(got[i]:isSetTo(a[i]) == wanted[i]:isSetTo(a[i]), source)
        assert(got[i]:isSetTo(b[i]) == wanted[i]:isSetTo(b[i]), source)
      end

      local called = a:clone()
      local function outcome(pack, callback) return (select(2, pcall(pack.zipWith_, pack, b, callback))) end
      local expected, actual = outcome(called, function(...) return f(...) end), outcome(a, f)
      if type(expected) == "string" then assert.equal(expected, actual) end
      expect.same(called, a, source)
    end)
  )

  unhooked("makes no garbage for each entry", function()
    if jit then return end -- which gets every call
    local pack, settings = filled(nil, function(i) return i == 3 and "i64" or "f32" end), { least = 7 }
    local function prune(x) return x:isFloat() and sp.where(x:lt(settings.least), 0, x) or x end
    local every = garbageOf(function()
      pack:map(function(x, _) return prune(x) end)
    end)
    assert.is_true(garbageOf(function() pack:map(prune) end) < every / 10)
    assert.is_true(garbageOf(function() pack:map_(prune) end) < every / 10)
    pack = filled(nil, function(i) return i == COUNT and "i64" or "f32" end)
    assert.is_true(garbageOf(function() pack:map(prune) end) < every / 10)
  end)

  unhooked("reads its upvalues anew in each map", function()
    local pack, rate = filled(1), 2
    local function scale(x) return x * rate end
    assert.equal(filled(2), pack:map(scale))
    rate = 3
    assert.equal(filled(3), pack:map(scale))
  end)

  unhooked("reads every entry before it writes any", function()
    local long, short = sp.ones { 1000000 }, sp.zeros { 1000000 }
    -- On two threads, the second job writes this element before the first has done reading it.
    local sources = sp.TensorPack { long:narrow(1, 1, 1):expand { 1000000 }, sp.ones { 1000000 } }
    sp.TensorPack({ short, long }):zipWith_(sources, function(x, y) return x + y end)
    assert.same({ 1, 2 }, { short:max(), long:min() })
    local pack = filled()
    local reversed = sp.TensorPack(each(function(i) return pack[COUNT + 1 - i] end))
    assert.equal(filled(COUNT + 1), pack:zipWith_(reversed, function(x, y) return x + y end))
  end)

  unhooked("follows the types of every container", function()
    local ones, wide = filled(1), filled(1, function(i) return i % 2 == 0 and "f64" or "f32" end)
    assert.equal(wide, sp.zipWith({ ones, filled(1), wide }, function(x, y, z) return x * y * z end))
  end)

  unhooked("never goes back to what it read before a finalizer changed that", function()
    if jit then return end -- whose tables have no finalizers
    local layout = {}
    for i = 1, 4000 do
      layout[i] = { "w" .. i, { 2 }, i == 3000 and "i64" or "f32" }
    end
    for _, call in ipairs { "map", "map_" } do
      local state, rate = sp.State.full(layout, 1), 2
      collectgarbage()
      setmetatable({}, { __gc = function() rate = 3 end })
      collectgarbage("step", 0)
      local values = firsts(state[call](state, function(x) return x * rate end))
      for i = 2, #values do
        assert(values[i] >= values[i - 1], i)
      end
    end
  end)

  unhooked("tells its arguments apart where an entry has the same tensor twice", function()
    local a = filled()
    local b = sp.TensorPack(each(function(i) return i <= 2 and a[i] or sp.zeros { 2 } end))
    local differences = firsts(a:zipWith(b, function(x, y) return x - y end))
    assert.same(each(function(i) return i <= 2 and 0 or i end), differences)
  end)

  unhooked("has its errors name the entry, and leaves no hook", function()
    local pack = filled(1, function(i) return i == 50 and "bool" or "f32" end)
    expect.error("in the callback for entry 50", function()
      pack:map(function(x) return -x end)
    end)
    assert.is_nil((debug.gethook()))
    expect.error("entry 1: expected the callback to return a Tensor, got nil", function()
      pack:map(function() end)
    end)
  end)
end)

describe("a callback is called for every entry if it", function()
  local counting = each(function(i) return i end)

  unhooked("uses its key, a value or a shape", function()
    assert.same(counting, firsts(filled(1):map(function(x, i) return x * i end)))
    assert.same(counting, firsts(filled():map(function(x) return x * 0 + x[2] end)))
    assert.same(counting, firsts(filled():map(function(x) return x * 0 + x:max() end)))
    assert.same(
      counting,
      firsts(filled(1):map(function(...)
        local x, i = ...
        return x * i
      end))
    )
    local growing = sp.TensorPack.zeros(each(function(i) return { i } end))
    assert.same(counting, firsts(growing:map(function(x) return x + #x end)))
    assert.same(counting, firsts(growing:map(function(x) return x + x:size(1) end)))
  end)

  unhooked("changes an upvalue, or any table that it can reach", function()
    local n, deep = 0, { { n = 0 } }
    local hidden = setmetatable({}, { __index = { inner = { n = 0 } } })
    local log, word, many = {}, "", { n = 0 }
    for _ = 1, 40 do
      many = { many }
    end
    local steps = {
      function(x)
        n = n + 1
        return x * n
      end,
      function(x)
        deep[1].n = deep[1].n + 1
        return x * deep[1].n
      end,
      function(x)
        hidden.inner.n = hidden.inner.n + 1
        return x * hidden.inner.n
      end,
      function(x)
        log[#log + 1] = true
        return x * #log
      end,
      function(x)
        word = word .. "a"
        return x * #word
      end,
      function(x)
        local last = many
        while last[1] do
          last = last[1]
        end
        last.n = last.n + 1
        return x * last.n
      end,
      function(x)
        sp.calls = (sp.calls or 0) + 1
        return x * sp.calls
      end,
    }
    finally(function() sp.calls = nil end)
    for _, step in ipairs(steps) do
      assert.same(counting, firsts(filled(1):map(step)))
    end
  end)

  unhooked("changes a number to one that == cannot tell from it", function()
    local zero = 0.0
    local infinities = filled(1):map(function(x)
      zero = -zero
      return x / zero
    end)
    assert.same(each(function(i) return i % 2 == 0 and math.huge or -math.huge end), firsts(infinities))
    if jit then return end -- which has no integers
    zero = 0
    local sums = filled(1, function() return "i64" end):map(function(x)
      local sum = x + zero
      zero = 0.0
      return sum
    end)
    assert.same({ "i64", "f32" }, { sums[1]:dtype(), sums[2]:dtype() })
  end)

  unhooked("changes a table that strings or numbers lead to", function()
    local metatable = getmetatable ""
    local library = metatable.__index
    local function restore()
      library.tally, metatable.__newindex = nil, nil
      debug.setmetatable(0, nil)
    end
    finally(restore)
    local function check(f)
      assert.same(counting, firsts(filled(1):map(f)))
      restore()
    end
    library.tally = { n = 0 }
    check(function(x)
      local tally = ("").tally
      tally.n = tally.n + 1
      return x * tally.n
    end)
    debug.setmetatable(0, { __index = { tally = { n = 0 } } })
    check(function(x)
      local tally = (0).tally
      tally.n = tally.n + 1
      return x * tally.n
    end)
    metatable.__newindex = library
    check(function(x)
      local text = ""
      text.tally = (text.tally or 0) + 1
      return x * text.tally
    end)
  end)

  unhooked("runs in a finalizer, where no hook does", function()
    if jit then return end -- whose tables have no finalizers
    local pack, got = filled(), nil
    setmetatable({}, {
      __gc = function()
        got = pack:map(function(x) return x * 0 + x:max() end)
      end,
    })
    collectgarbage()
    collectgarbage()
    assert.is_nil((debug.gethook()))
    assert.equal(pack, got)
  end)

  unhooked("sets a hook, which stays", function()
    local setHook = debug.sethook
    local function mine() end
    local got = filled():map(function(x)
      setHook(mine, "c")
      return x * 0 + x[1]
    end)
    local left = debug.gethook()
    debug.sethook()
    assert.equal(mine, left)
    assert.equal(filled(), got)
  end)

  unhooked("calls another function, even by a metamethod", function()
    local n, period, step = 0, COUNT, 1
    local function tick()
      n = n % period + step
      return n
    end
    local clock = setmetatable({}, { __index = tick })
    assert.same(counting, firsts(filled(1):map(function(x) return x * tick() end)))
    assert.same(counting, firsts(filled(1):map(function(x) return x * clock.now end)))
  end)

  unhooked("uses a tensor of its own, even one that is the first entry", function()
    local pack = filled()
    local first = pack[1]
    assert.same(each(function(i) return i + 1 end), firsts(pack:map(function(x) return x + first end)))
    assert.equal(filled(1), pack:map(function() return first end))
  end)

  unhooked("grows a graph that has to be computed on the way", function()
    local sums = filled():map(function(x)
      for _ = 1, 200 do
        x = x + 1
      end
      return x
    end)
    assert.same(each(function(i) return i + 200 end), firsts(sums))
  end)

  unhooked("has an effect on a later type that changes what it does with the first", function()
    local pack, rate = filled(1, function(i) return i == 50 and "i64" or "f32" end), 2
    local scaled = pack:map(function(x)
      if not x:isFloat() then rate = 3 end
      return x * rate
    end)
    assert.same(each(function(i) return i < 50 and 2 or 3 end), firsts(scaled))
  end)

  unhooked("writes, for a later type, to an entry that came before", function()
    local pack = filled(1, function(i) return i == 50 and "i64" or "f32" end)
    local function clear() pack[10]:fill_(0) end
    local doubled = pack:map(function(x)
      if not x:isFloat() then clear() end
      return x * 2
    end)
    assert.same(each(function() return 2 end), firsts(doubled))
  end)

  unhooked("runs under a debugger's hook", function()
    if jit then return end -- whose compiled code runs no hooks
    local calls, pack = 0, filled()
    local function double(x) return x * 2 end
    debug.sethook(function() calls = calls + (debug.getinfo(2, "f").func == double and 1 or 0) end, "c")
    pack:map(double)
    debug.sethook()
    assert.equal(COUNT, calls)
  end)
end)
