--- A compiled function or a kernel gives what the direct call gives, where Lua's own state comes in.
local expect = require "spec.support.expect"
local sp = require "statepack"

local unpack = table.unpack or unpack
local rng = sp.rng(1)

local function normal(...) return rng:normal { ... } end

--- `make` gives a function. One is called directly and another traced, each with every list of arguments.
local function agreesOver(wrap, make, calls)
  local direct, traced = make(), wrap(make())
  for i, arguments in ipairs(calls) do
    expect.same(direct(unpack(arguments)), traced(unpack(arguments)), "call " .. i)
  end
end

local function counted(wrap, f)
  local count = { runs = 0 }
  return wrap(function(...)
    count.runs = count.runs + 1
    return f(...)
  end), count
end

for name, wrap in pairs { ["a compiled function"] = sp.compile, ["a kernel"] = sp.kernel } do
  describe(name, function()
    local x = sp.tensor { 1, -2, 3 }

    local function agreesOn(f, ...)
      local calls = {}
      for i, number in ipairs { ... } do
        calls[i] = { x, number }
      end
      agreesOver(wrap, function() return f end, calls)
    end

    it("takes the branch that a number argument picks", function()
      local gains = { [2] = 5, [7] = 0.5 }
      agreesOn(function(y, done) return done == 1 and y * 0 or y + 1 end, 0, 1, 2, 1, 0)
      agreesOn(function(y, dt) return dt ~= 0 and y / dt or y * 1 end, 0.5, 0, 0.25, 0.0, 3)
      agreesOn(function(y, n) return y * (gains[n] or 1) end, 3, 2, 7, 2)
      agreesOn(function(y, n) return n % 2 == 0 and y * 2 or y * 3 end, 2, 3, 4, 5)
      agreesOn(function(y, s) return y * s * math.min(1, s) end, 0.5, 2, 0.25)
    end)

    it("takes it also where the number is computed with, if Lua leaves any sign of the test", function()
      agreesOn(function(y, n) return n % 2 == 0 and y + n or y * n end, 2, 3, 4, 5)
      agreesOn(function(y, n) return (n ~= n or n == math.huge) and y + 7 or y * n end, 2.5, 0 / 0, math.huge)
      local calls = { { x, 2, 3, 5 }, { x, 3, 3, 5 }, { x, 4, 3, 5 }, { x, 4, 4, 5 } }
      for _, f in ipairs {
        function(y, n, m, k) return n == m and y * k or y * n + m * k end,
        function(y, n, m, k) return y * math.abs(k) + (n == m and 7 or n * m) end,
      } do
        agreesOver(wrap, function() return f end, calls)
      end
    end)

    it("gives a power that is known only at run time the bits of a constant one", function()
      local values = sp.cat { normal(40), sp.tensor { 0, -math.huge } }
      for _, dtype in ipairs { "f32", "f64", "bf16", "i32" } do
        local y, power = (10 * values):to(dtype), wrap(function(base, n) return base ^ n end)
        for _, n in ipairs { 2, 3, 2.0, 3.0, 0.5, -0.5, -1.0, -2.0, 1.7, 2 + 1e-9 } do
          expect.same(y ^ n, power(y, n), dtype .. " to the power of " .. n)
        end
      end
    end)

    it("gives a number's methods a stand-in, even for 0 and 1", function()
      local guarded = wrap(function(y, n) return sp.where(n:eq(0), y, y / n) end)
      assert.same({ x / 2, x, x }, { guarded(x, 2), guarded(x, 0), guarded(x, 1) })
    end)

    it("needs no new trace for a number that it only computes with, beside one that it compares", function()
      local f, count = counted(wrap, function(y, mode, rate) return mode > 2 and y * rate or y end)
      f(x, 3, 0.5)
      local runs = count.runs
      assert.same({ x * 0.25, x * 7.5, runs }, { f(x, 3, 0.25), f(x, 3, 7.5), count.runs })
    end)

    it("keeps arithmetic among integer arguments in integers", function()
      local ids = sp.tensor({ 16777217, 5 }, "i64")
      agreesOver(wrap, function()
        return function(y, n) return y + n * (n - 1) end
      end, { { ids, 1 }, { ids, 3 } })
    end)

    it("shifts run-time integers as Lua does", function()
      local shift = load "return function(y, n, by) return y + (n >> by) + (n << by) end"
      if not shift then return end -- LuaJIT
      local zero = sp.zeros({ 1 }, "i64")
      agreesOver(wrap, shift, { { zero, -5, 2 }, { zero, -5, -3 }, { zero, 9, 64 } })
    end)

    it("sees an upvalue that has been assigned, also one of a function or a kernel that it calls", function()
      local a, b, c = 2, 3, 4
      local function helper(y) return y * b end
      local parts = { kernel = sp.kernel(function(y) return y * c end) }
      local f = wrap(function(y) return parts.kernel(helper(y * a)) end)
      assert.equal(x * 24, f(x))
      a = 1
      assert.equal(x * 12, f(x))
      b = 1
      assert.equal(x * 4, f(x))
      c = -0.5
      assert.equal(x * -0.5, f(x))
    end)

    it("advances the plain values that it keeps in upvalues", function()
      agreesOver(wrap, function()
        local step, sign = 0, 1
        return function(y, mode)
          step = step + 1
          if step % 3 == 0 then sign = -sign end
          return mode == 2 and y * sign or y * step
        end
      end, { { x, 2 }, { x, 2 }, { x, 2 }, { x, 3 }, { x, 3 }, { x, 2 } })
    end)

    it("advances a clock, and a counter that decides what it does", function()
      local clock = 0
      local tick = wrap(function(y, dt)
        clock = clock + dt
        return y * dt
      end)
      for _ = 1, 3 do
        tick(x, 0.5)
      end
      assert.equal(1.5, clock)
      agreesOver(wrap, function()
        local calls, warmUp = 0, { 0.25, 0.5 }
        return function(y)
          calls = calls + 1
          return y * (warmUp[calls] or 2) + (calls == 1 and y or 0)
        end
      end, { { x }, { x }, { x }, { x } })
    end)

    it("raises if it leaves a stand-in in an upvalue, which keeps its value", function()
      local last = x
      local f = wrap(function(y)
        last = y + 1
        return last
      end)
      expect.error('the upvalue "last"', function() f(x) end)
      assert.is_true(rawequal(last, x))
    end)

    it("does not repeat its first result when it leaves one in a table", function()
      local agent = { memory = {} }
      local f = wrap(function(y)
        agent.memory.h = y + (agent.memory.h or 0)
        return agent.memory.h
      end)
      assert.equal(x, f(x))
      assert.is_false(pcall(f, x))
    end)

    it("does not repeat it when a module keeps one in an upvalue, or a layer in a field", function()
      local module, net, h = {}, { layers = { {} } }, 0
      function module.forward(y)
        h = y + h
        return h
      end
      for _, f in ipairs {
        wrap(function(y) return module.forward(y) end),
        wrap(function(y)
          net.layers[1].h = y + (net.layers[1].h or 0)
          return net.layers[1].h
        end),
      } do
        assert.equal(x, f(x))
        assert.is_false(pcall(f, x))
      end
    end)

    it("refuses to freeze a value that it has read", function()
      local storage, state = x:storage(), sp.State { x = x }
      for _, read in ipairs {
        function() return x[1] end,
        function() return storage[1] end,
        function() return x:toList()[1] end,
        function() return #x:toBytes() end,
        function() return rng:random() end,
        function() return state == state:scale(2) and 1 or 2 end,
      } do
        expect.refuses("traced", wrap(function(y) return y * read() end), x)
      end
    end)
  end)
end

describe("a compiled function", function()
  it("takes booleans and strings, and may return them or nothing", function()
    local f = sp.compile(function(x, on, how) return on and x * 2 or x * #how, not on, how end)
    local x = sp.ones { 1 }
    assert.same({ x * 2, false, "a" }, { f(x, true, "a") })
    assert.same({ x * 3, true, "abc" }, { f(x, false, "abc") })
    assert.same({ x * 1, true, "b" }, { f(x, false, "b") })
    assert.equal(0, select("#", sp.compile(function(y) y:add_(1) end)(x)))
    assert.equal(2, x[1])
  end)

  it("takes a size as a number argument", function()
    local head = sp.compile(function(x, n, gain) return x:narrow(1, 1, n) * gain end)
    local x = sp.arange(5)
    assert.same({ sp.arange(2) * 3, sp.arange(4) * 3 }, { head(x, 2, 3), head(x, 4, 3) })
    assert.matches("^for this value of argument 2 only\n  1", head:explain(x, 2, 3))
  end)

  it("raises if a whole reduction leads nowhere, or goes to math, with advice that works", function()
    local x = sp.tensor { 3, 4 }
    expect.refuses("sp.where", sp.compile(function(y) return y:sum() == 0 and y or -y end), x)
    expect.refuses("sp.where", sp.compile(function(y) return y:sum() % 2 == 1 and y or -y end), x)
    assert.equal(-x, sp.compile(function(y) return sp.where(y:sum():eq(0), y, -y) end)(x))
    expect.refuses("s:minimum(1)", sp.compile(function(y) return y * math.min(1, 2.5 / y:norm()) end), x)
    assert.equal(x / 2, sp.compile(function(y) return y * (2.5 / y:norm()):minimum(1) end)(x))
    expect.refuses("s:sqrt()", sp.compile(function(y) return y * math.sqrt(y:max()) end), x)
    assert.equal(x * 2, sp.compile(function(y) return y * y:max():sqrt() end)(x))
  end)

  it("computes with the whole reductions of an empty crowd", function()
    local function centre(x) return (x - x:mean()):fill_(x:sum()), sp.TensorPack({ x }):clipNorm_(1) end
    local nobody = sp.zeros { 0, 3 }
    assert.same({ centre(nobody) }, { sp.compile(centre)(nobody) })
  end)

  it("follows a captured handle that points elsewhere, and does not rebind one itself", function()
    local layer, x = { w = sp.ones { 2 } }, sp.ones { 2 }
    local f = sp.compile(function(y) return y * layer.w end)
    f(x)
    layer.w:setTo_(sp.full({ 2 }, 3))
    assert.equal(x * 3, f(x))
    expect.refuses("copy_", sp.compile(function(y) layer.w:setTo_(y + 1) end), x)
    expect.refuses("copy_", sp.compile(function(y) y:setTo_(y + 1) end), x)
  end)

  it("swaps two buffers at each call", function()
    agreesOver(sp.compile, function()
      local front, back = sp.zeros { 2 }, sp.ones { 2 }
      return function(x)
        front, back = back, front
        return front:add_(back + x) * 1
      end
    end, { { normal(2) }, { normal(2) }, { normal(2) } })
  end)

  it("stores a run-time number as the direct call does, or raises as that does", function()
    for _, store in ipairs {
      function(x, n) return x:clone():fill_(n) end,
      function(x, n) return x:clone():set_(2, n) end,
      function(x, n) return x:clone():scatter_(1, { 1 }, n) end,
      function(x, n) return x:clone():put_(1, -1, n, { add = true }) end,
      function(x, n) return x:pad(1, 1, 0, n) end,
    } do
      local compiled, x = sp.compile(store), sp.ones({ 2 }, "i8")
      assert.same({ store(x, 9), store(x, -7.0) }, { compiled(x, 9), compiled(x, -7.0) })
      expect.refuses("i8 cannot hold 900", compiled, x, 900)
      expect.refuses("i8 cannot hold 2.5", compiled, x, 2.5)
    end
  end)

  it("checks a run-time rate, limit or probability at each run", function()
    local x, optimizer = sp.ones { 2 }, sp.optim.sgd {}
    for expected, f in pairs {
      ["p: expected a number in [0, 1], got -0.5"] = function(p) return sp.nn.dropout(x, p, rng) end,
      ["max: expected a finite, non-negative number, got -0.5"] = function(max)
        sp.TensorPack({ x }):clipNorm_(max)
      end,
      ["lr: expected a finite, non-negative number, got -0.5"] = function(lr) optimizer.lr = lr end,
    } do
      local compiled = sp.compile(f)
      compiled(0.5)
      expect.refuses(expected, compiled, -0.5)
    end
    assert.equal(0.5, optimizer.lr)
  end)

  it("does not restart an optimizer that it has made and kept", function()
    local agent, w = {}, sp.ones { 2 }
    local step = sp.compile(function()
      agent.optimizer = agent.optimizer or sp.optim.adam {}
      agent.optimizer:step(w, w * 2)
    end)
    step()
    assert.is_false(pcall(step))
  end)

  it("finds an argument tied to a captured tensor, or to a view of another argument", function()
    local held, matrix = normal(2), normal(2, 2)
    local function product(w) return (w[1] * w[2] * w[3]):sum() end
    for _, use in ipairs {
      function(pack)
        local copy = pack:clone()
        copy[2]:add_(1)
        return copy
      end,
      function(pack) return sp.rng(1):normal(pack) end,
      function(pack) return (sp.grad(product)(pack)) end,
    } do
      local function f(a, m) return use(sp.TensorPack { held, a, m[1] }) end
      local calls = { { normal(2), matrix }, { held, matrix }, { matrix[1], matrix }, { matrix[2], matrix } }
      agreesOver(sp.compile, function() return f end, calls)
    end
  end)

  it("gives new memory and tensors of rank 0 inside another, as it does outside", function()
    local inner = sp.compile(function(m) return m[1], m:sum() end)
    local function outer(x)
      local m = x * 1
      local row, sum = inner(m)
      row:mul_(10)
      return m, sum * x:to("i32"):select(1, 1)
    end
    local x = normal(2, 2)
    assert.same({ outer(x) }, { sp.compile(outer)(x) })
  end)
end)

describe("a compiled function's writes", function()
  local function mix(a, b)
    local before = b * 1
    a:add_(b:flip(1))
    return before + b
  end

  it("are right for arguments that are tied, overlap or are strided", function()
    local compiled = sp.compile(mix)
    for i, arguments in ipairs {
      function(m) return m[1], m[2] end,
      function(m) return m[1], m[1] end,
      function(m) return m[1], m:select(2, 2) end,
      function(m) return m:select(2, 1), m:select(2, 3) end,
      function(m) return m:view(-1):narrow(1, 2, 3), m[1] end,
    } do
      local ours = normal(3, 3)
      local theirs = ours:clone()
      assert.same({ mix(arguments(theirs)), theirs }, { compiled(arguments(ours)), ours }, "case " .. i)
    end
  end)

  it("are right for an argument that is also captured", function()
    local total = sp.ones { 2 }
    local f = sp.compile(function(x) return total:add_(1) * x end)
    assert.same({ sp.full({ 2 }, 2), sp.full({ 2 }, 9) }, { f(sp.ones { 2 }), f(total) })
  end)

  it("pass through a reshape only where that is a view", function()
    local f = sp.compile(function(x) x:reshape(-1):fill_(7) end)
    local dense, transposed = sp.zeros { 2, 3 }, sp.zeros({ 3, 2 }):transpose()
    f(dense)
    f(transposed)
    assert.same({ 7, 0 }, { dense:max(), transposed:max() })
  end)

  it("refuse a read-only argument, and stop at a failure", function()
    local f = sp.compile(function(x, at)
      x:take(1, at)
      x:add_(1)
    end)
    local x = sp.zeros { 3 }
    f(x, 2)
    expect.error("out of range", function() f(x, 4) end)
    expect.error("read-only", function() f(x:view(3):setFlag_ "readonly", 2) end)
    assert.equal(sp.ones { 3 }, x)
  end)

  it("leave a callback's pending values as they were", function()
    local clear = sp.compile(function(x) x:fill_(0) end)
    local state = sp.TensorPack { sp.ones { 2 }, sp.ones { 2 } }
    assert.equal(
      state:scale(2),
      state:map(function(x)
        local doubled = x * 2
        clear(x)
        return doubled
      end)
    )
  end)
end)

describe("the memory of a compiled function #large", function()
  local MIB = 2 ^ 20

  --- `run` succeeds with this much room beyond what is in use.
  local function fitsIn(bytes, run)
    collectgarbage()
    collectgarbage()
    sp.setMemoryLimit(sp.memory().used + bytes)
    local ok, message = pcall(run)
    sp.setMemoryLimit(nil)
    assert(ok, message)
  end

  it("has no copy of an argument that is written, or that a result replaces", function()
    local cache, row = sp.zeros { 2048, 1024 }, sp.ones { 1024 }
    fitsIn(2 * MIB, function()
      sp.compile(function(c, x, at) c:put_(1, at, x) end)(cache, row, 5)
      sp.compile(function(c, x) c:copy_(c * 2 + x) end)(cache, row)
      sp.compile(function(c, x) return c * 2 + x end):into(cache, cache, row)
      sp.compile(function(c, x, at) return c:put_(1, at, x) end):into(cache, cache, row, 6)
      sp.compile(function(c, x, at) return c:clone():put_(1, at, x) end):into(cache, cache, row, 7)
    end)
    assert.same({ 3, 7, 1, 1 }, cache:narrow(1, 4, 4):select(2, 9):toList())
  end)

  it("does not have a product overwrite what has yet to be read", function()
    local function step(w, x) return w - x:transpose():matmul(x:matmul(w)) * 0.5, w:sum(1) end
    local w, x = normal(40, 40), normal(8, 40)
    local expected, outs = { step(w, x) }, { w, sp.zeros { 40 } }
    assert.same(expected, sp.compile(step):into(outs, w, x))
  end)

  it("is a few terms for a running sum", function()
    local x, w = sp.ones { 1024, 2 }, sp.ones { 40, 2, 256 }
    local sum = sp.compile(function()
      local total = 0
      for i = 1, #w do
        total = total + x:matmul(w[i])
      end
      return total
    end)
    fitsIn(8 * MIB, function() assert.equal(80, sum():min()) end)
  end)

  it("does not hold a tensor that a kernel has only looked at", function()
    local scene = { big = sp.zeros { MIB } }
    local k = sp.kernel(function(x) return x / scene.big:nElement() end)
    k(sp.ones { 1 })
    collectgarbage()
    collectgarbage()
    local live = sp.memory().live
    scene.big = nil
    for _ = 1, 3 do
      collectgarbage()
    end
    assert.is_true(sp.memory().live < live - 3 * MIB)
    assert.equal(1, k(sp.full({ 1 }, MIB))[1])
  end)

  it("is none for tracing, and goes with free", function()
    local f = sp.compile(function(x) return (x + sp.arange(#x)):flip(1):sum(1) end)
    fitsIn(MIB, function() f:explain(sp.ones({ 1 }):expand(1e8)) end)
    local x = sp.ones { 1e6 }
    f(x):free()
    local live = sp.memory().live
    f:free()
    assert.is_true(sp.memory().live < live - 4e6)
    assert.equal(3, f(sp.ones { 2 }):item())
  end)

  it("has room for a thousand small traces, and drops the oldest past its bound", function()
    local f, count = counted(sp.compile, function(x, w) return sp.nn.gruCell(x, x, w, w) end)
    local x, w = sp.zeros { 1000, 4 }, sp.zeros { 12, 4 }
    for _ = 1, 2 do
      for size = 1, 1000 do
        f:explain(x:narrow(1, 1, size), w)
      end
    end
    assert.equal(1000, count.runs)

    local long = ("x"):rep(24 * MIB)
    f, count = counted(sp.compile, function(y) return y end)
    for _, last in ipairs { "a", "b", "a", "c", "a", "b" } do
      f(w, long .. last)
    end
    assert.equal(4, count.runs)
  end)
end)
