local expect = require "spec.support.expect"
local sp = require "statepack"

local unpack = table.unpack or unpack
local rng = sp.rng(1)

local function normal(...) return rng:normal { ... } end

--- `f` gives the same bits compiled as not, in new memory and into destinations.
local function agrees(f, ...)
  local compiled, expected = sp.compile(f), { f(...) }
  local results, outs = { compiled(...) }, {}
  assert.equal(#expected, #results)
  for i, result in ipairs(results) do
    expect.same(expected[i], result)
    outs[i] = result:clone():fill_(0)
  end
  compiled:into(outs, ...)
  for i, out in ipairs(outs) do
    expect.same(expected[i], out)
  end
  return compiled
end

local function counted(f)
  local count = { traces = 0 }
  return sp.compile(function(...)
    count.traces = count.traces + 1
    return f(...)
  end), count
end

local function layer(w, x) return (x:matmul(w:get("w"):transpose()) + w:get "b"):tanh() end
local function weights() return sp.State { w = normal(5, 7), b = normal(5) } end

describe("a compiled function gives eager bits for", function()
  it("a layer, on a row and on a batch", function()
    agrees(layer, weights(), normal(7))
    agrees(layer, weights(), normal(301, 7))
  end)

  it("views, joins, patterns, sorting and reductions", function()
    agrees(function(x, y)
      local both = sp.cat({ x:transpose(), y:narrow(1, 2, 6) }, 2):flip(1)
      local values, indices = both:sort(-1)
      return both:rearrange("(a b) c -> b (c a)", { a = 2 }),
        values:cumsum(1):max(2),
        indices,
        both:softmax(1)
    end, normal(4, 6), normal(9, 3))
  end)

  it("halves, which are rounded after each operation, but not inside a kernel", function()
    local kernel = sp.kernel(function(a, b) return (a * b + a) / 3 end)
    for _, dtype in ipairs { "bf16", "f16" } do
      agrees(
        function(x, y) return kernel(x * y + 0.1, y):exp() * x end,
        normal(500):to(dtype),
        normal(500):to(dtype)
      )
    end
  end)

  it("containers, with callbacks and counters", function()
    local a = weights():push(sp.tensor(3, "i64"), "steps")
    agrees(function(x, y, t)
      return x:lerp(y, t):map(function(entry) return entry * 2 end),
        (x + y):toTensorPack(),
        x:drop("steps"):scale(t):toVector()
    end, a, a:scale(2), 0.25)
  end)

  it("work in place on what it has made", function()
    agrees(function(x)
      local sums, constant = x * 2, sp.tensor { 1, 2, 3, 4 }
      local before = sums + constant
      sums:narrow(1, 2, 3):add_(sums:narrow(1, 1, 3))
      constant:narrow(1, 1, 2):mul_(x:narrow(1, 3, 2))
      return before, sums, constant, sp.zeros({ 2, 4 }):copy_(x)
    end, normal(4))
  end)

  it("results that are arguments, views, constants, empty or the same twice", function()
    agrees(function(x)
      local y = x + 1
      return x, y, y, y:transpose(), sp.arange(3), y:narrow(1, 1, 0) * 2
    end, normal(2, 3))
  end)

  it("another compiled function inside it", function()
    local inner = sp.compile(layer)
    agrees(function(w, x) return inner:into(sp.zeros { 5 }, w, x) + inner(w, x) end, weights(), normal(7))
  end)

  it("a callback's pending values that it captures", function()
    local state = weights()
    local mapped = state:map(function(x)
      local doubled = x * 2
      return sp.compile(function(y) return y + doubled end)(x) + doubled
    end)
    expect.same(state:map(function(x) return x + x * 2 + x * 2 end), mapped)
  end)
end)

describe("a compiled function", function()
  it("is traced once for each layout, and not for new strides or numbers", function()
    local function f(x, y, n) return x:view(-1):narrow(1, 2, 3) * n, y:transpose():matmul(x) end
    local compiled, count = counted(f)
    local x, y = normal(3, 4), normal(3, 2)
    for i, strided in ipairs {
      x,
      normal(4, 3):transpose(),
      normal(4):expand(3, 4),
      normal(3, 9):narrow(2, 3, 4),
    } do
      local expected, got = { f(strided:clone(), y, i + 0.5) }, { compiled(strided, y, i + 0.5) }
      assert.same(expected, got)
    end
    assert.equal(1, count.traces)
    compiled(normal(3, 5), y, 0.5)
    compiled(x:to "f64", y, 0.5)
    compiled(x, y, 0.5)
    assert.equal(3, count.traces)
  end)

  it("reads a transposed argument where it lies", function()
    local w = sp.State { w = normal(7, 5):transpose(), b = normal(10):view(5, 2):select(2, 2) }
    assert.is_nil(agrees(layer, w, normal(3, 7)):explain(w, normal(3, 7)):find "copy")
  end)

  it("tells containers apart by their names", function()
    local first = sp.compile(function(state) return state:get "a" end)
    local one, two = sp.tensor(1), sp.tensor(2)
    assert.equal(one, first(sp.State { { "a", one }, { "b", two } }))
    assert.equal(two, first(sp.State { { "b", one }, { "a", two } }))
  end)

  it("does not count on entries that were tied when it was traced", function()
    local copy, one, two = sp.compile(function(pack) return pack:clone() end), sp.tensor(1), sp.tensor(2)
    copy(sp.TensorPack { one, one })
    assert.equal(sp.TensorPack { one, two }, copy(sp.TensorPack { one, two }))
  end)

  it("keeps tied entries tied, and draws once for them", function()
    local shared = normal(3)
    local w = sp.State { a = shared, b = shared }
    local function mutate(state, generator) return state:add(generator:normal(state)), state:clone() end
    local eager, compiled = sp.rng(1), sp.rng(1)
    local mutant, copy = sp.compile(mutate)(w, compiled)
    assert.equal(mutate(w, eager), mutant)
    assert.equal(eager:state(), compiled:state())
    assert.is_true(copy:get("a"):isSetTo(copy:get "b"))
  end)

  it("keeps arithmetic among run-time integers in integers", function()
    local ids = sp.tensor({ 16777217, 5 }, "i64")
    agrees(function(y, n) return y + (n - 1), y * -n, y - y:sum() % 7, y * (n / 2), y * n ^ -1 end, ids, 3)
  end)

  it("scales a container by a run-time number on either side", function()
    agrees(function(w, rate) return rate * w, w * rate end, weights(), 0.5)
    expect.error("expected a number to scale by", function() assert(normal(2) * weights()) end)
  end)

  it("sets single elements of any type, in a strided view", function()
    local function set(x, m)
      x[2], m[2][-1] = 1, 0
      m:set_(1, 2, 1)
      return x, m
    end
    for _, dtype in ipairs { "bool", "u8", "bf16", "i32", "f64" } do
      local direct, traced = sp.ones({ 4, 3 }, dtype), sp.ones({ 4, 3 }, dtype)
      for f, whole in pairs { [set] = direct, [sp.compile(set)] = traced } do
        whole:narrow(1, 2, 2):fill_(0)
        f(whole:select(2, 3), whole:narrow(1, 2, 3):narrow(2, 1, 2):transpose())
      end
      assert.same({ 1, 1, 1, 0, 0, 1, 1, 0, 0, 1, 0, 1 }, direct:to("i32"):toList())
      assert.equal(direct, traced)
    end
  end)

  it("shows no values in a tensor's text, not even those of a captured one", function()
    local w = sp.ones { 2 }
    assert.equal("Tensor f32 [2] (being traced)", sp.compile(function() return tostring(w) end)())
    -- A finalizer may run while ONNX's constants are computed outside the trace.
    local untraced = require("statepack.core").internal.untraced
    local show = sp.compile(function(state) return untraced(tostring, state) end)
    assert.matches("(being traced)", show(sp.State { w = w }), 1, true)
  end)

  it("reads captured tensors at each run", function()
    local w = sp.ones { 2, 2 }
    local compiled = sp.compile(function(x) return x:matmul((w * 2):transpose()) end)
    compiled(sp.ones { 2 })
    w:fill_(3)
    w:free()
    assert.equal(sp.full({ 2 }, 12), compiled(sp.ones { 2 }))
  end)

  it("advances generators as eager code does, and restarts one of its own", function()
    local function draws(given, captured)
      return function(x, generator)
        generator:uniform { 3 }
        local noise = x:clone():normal_(captured)
        return generator:normal(x) + noise + sp.rng(5):uniform(x)
      end,
        given
    end
    local eager, first = draws(sp.rng(2), sp.rng(3))
    local traced, second = draws(sp.rng(2), sp.rng(3))
    local compiled, x = sp.compile(traced), normal(3, 5)
    for _ = 1, 3 do
      assert.equal(eager(x, first), compiled(x, second))
    end
    assert.equal(first:state(), second:state())
  end)

  it("has whole reductions compute and promote as Lua numbers", function()
    local x = normal(50):to "bf16"
    agrees(function(y, n) return (y - y:mean()) / (y:std() + n), y:clone():fill_(y:max()) end, x, 1e-5)
    agrees(function(y) return y:lt(y:sum()), y + y:max() end, sp.tensor({ 100, 200 }, "u8"))
    local sum, place = sp.compile(function(y) return y:sum() * 2, y:argmax() end)(x)
    assert.same({ x:sum() * 2, x:argmax(), 0 }, { sum:item(), place:item(), sum:nDimension() })
  end)

  it("fuses, drops dead work, and reuses its scratch memory", function()
    local w, x = sp.State { w = normal(16, 16), b = normal(16) }, normal(64, 16)
    local deep = agrees(function(state, y)
      y:exp()
      for _ = 1, 20 do
        y = layer(state, y)
      end
      return y
    end, w, x)
    local text = deep:explain(w, x)
    assert.equal(20, select(2, text:gsub("matmul %+ add %+ tanh %-> f32 %[64,16%]\n", "")))
    assert.is_nil(text:find "exp")
    local shallow = sp.compile(function(state, y) return layer(state, layer(state, layer(state, y))) end)
    assert.equal(shallow:explain(w, x):match "%d+ scratch", text:match "%d+ scratch")
  end)

  it("counts scratch memory against the limit", function()
    local compiled = sp.compile(function(x) return x:flip(1):sum(1) end)
    local x = sp.ones { 1 }:expand(1000, 1000)
    finally(function() sp.setMemoryLimit(nil) end)
    compiled:explain(x)
    collectgarbage()
    sp.setMemoryLimit(sp.memory().used + 2 ^ 21)
    expect.fails(function() compiled(x) end, "scratch memory", "memory limit")
  end)
end)

describe("into", function()
  it("takes destinations that are arguments, strided, wider or tied", function()
    local swap = sp.compile(function(a, b) return b:matmul(a), a + b end)
    local a, b = normal(3, 3), normal(3, 3)
    local product, sum = swap(a, b)
    local outs = { normal(3, 3):transpose(), sp.zeros({ 3, 3 }, "f64") }
    assert.equal(outs, swap:into(outs, a, b))
    assert.same({ product, sum:to "f64" }, outs)
    swap:into({ a, b }, a, b)
    assert.same({ product, sum }, { a, b })

    local tied = sp.ones { 2 }
    local pack = sp.TensorPack { tied, tied }
    sp.compile(function(p) return p:scale(3) end):into(pack, pack)
    assert.equal(sp.full({ 2 }, 3), tied)
  end)

  it("matches a State by name", function()
    local w, out = weights(), sp.State { { "w", sp.zeros { 5, 7 } }, { "b", sp.zeros { 5 } } }
    sp.compile(function(state) return state:scale(2) end):into(out, w)
    assert.equal(w:get "w" * 2, out:get "w")
  end)

  it("makes no garbage", function()
    local compiled = sp.compile(
      function(w, x, h, rate, generator)
        return layer(w, x + generator:normal(x)):softmax(-1), h:lerp(layer(w, x), rate)
      end
    )
    local w, x, h, generator = weights(), normal(7), normal(5), sp.rng(0)
    local outs = { sp.zeros { 5 }, h }
    compiled:into(outs, w, x, h, 0.5, generator)
    expect.noGarbage(function() compiled:into(outs, w, x, h, 0.5, generator) end)
  end)

  it("writes nothing if an index is out of range, or a destination is wrong", function()
    local compiled = sp.compile(function(x, at) return x * 2, x:take(1, at) end)
    local x, outs = sp.ones { 3 }, { sp.zeros { 3 }, sp.zeros { 1 } }
    expect.error("out of range", function() compiled:into(outs, x, sp.tensor({ 4 }, "i64")) end)
    local at = sp.tensor({ 1 }, "i64")
    expect.error("destination 2: expected [1], got [3]", function() compiled:into({ outs[1], x }, x, at) end)
    expect.error("has 2 results, but there is room for 1", function() compiled:into(outs[1], x, at) end)
    expect.error("overlaps", function() compiled:into({ outs[1], outs[1]:narrow(1, 2, 1) }, x, at) end)
    expect.error("cannot store", function() compiled:into({ outs[1], at }, x, at) end)
    assert.same({ sp.zeros { 3 }, sp.zeros { 1 } }, outs)
  end)
end)

describe("tracing refuses", function()
  local captured = sp.ones { 2 }
  local cases = {
    { "no values", function(x) return x * x[1] end },
    { "no values", function(x) return x * x:get(1) end },
    { "no values", function(x) return x * captured:sum(1):item() end },
    { "no values", function(x) return x == captured and x or -x end },
    { "no values", function(x) return x:gt(0):any() and x or -x end },
    { "no values", function(x) return sp.tensor(x:toTable()) end },
    { "any strides", function(x) return x:isContiguous() and x or -x end },
    { "cannot depend on values", function(x) return (x:maskedSelect(x:gt(0))) end },
    { "known only at run time", function(x) return sp.full({ x:argmax() }, 1) + x end },
  }
  for i, case in ipairs(cases) do
    it(("case %d: %s"):format(i, case[1]), function()
      local x = sp.ones { 2 }
      expect.fails(function() sp.compile(case[2])(x, 1) end, case[1], "compile_spec.lua:")
      assert.same({ sp.ones { 2 }, sp.ones { 2 } }, { x, captured })
    end)
  end

  it("other arguments and results", function()
    local compiled = sp.compile(function(x) return { x } end)
    expect.error("argument 1: expected a Tensor, a container, an Rng, a number", function() compiled {} end)
    expect.error("booleans or strings, got a table", function() compiled(captured) end)
    local many = {}
    for i = 1, 65 do
      many[i] = captured
    end
    expect.error("past the limit of 64", function() compiled(unpack(many)) end)
  end)

  it("the use of a stand-in afterwards", function()
    local kept = {}
    sp.compile(function(x) kept.state = sp.State { x = x, y = x + 1 } end)(captured)
    expect.error("has none", function() kept.state:get "y" end)
    expect.error("has none", function() kept.state:norm() end)
  end)
end)
