local expect = require "spec.support.expect"
local generate = require "spec.support.generate"
local programs = require "spec.support.programs"
local sp = require "statepack"

local unpack = table.unpack or unpack

local function checkpoint(weight, steps, mask)
  return sp.State {
    { "steps", sp.tensor(steps, "i64") },
    { "w", sp.full({ 3 }, weight) },
    { "mask", sp.tensor { mask } },
    { "half", sp.full({ 2 }, weight, "f16") },
  }
end

describe("a kernel", function()
  local ema = sp.kernel(function(average, w, rate) return average + (w - average) * rate end)

  it("runs on tensors that broadcast, and on numbers", function()
    assert.same({ { 1, 2 }, { 2, 3 } }, ema(sp.tensor { 0, 2 }, sp.tensor { { 2 }, { 4 } }, 0.5):toTable())
    assert.same({ 1, 2 }, ema(0, 4, sp.tensor { 0.25, 0.5 }):toList())
  end)

  it(
    "gives the same bits for plain arithmetic whether a value lies in a long run or a short one",
    expect.always(300, function(round)
      local dtypes = round % 2 == 0 and { "f32", "bf16" } or { "f32" }
      local arguments, length = {}, 400
      for i = 1, 3 do
        arguments[i] = generate.dense({ length }, generate.pick(dtypes))
      end
      local names = { "add", "sub", "mul", "div", "neg", "abs", "relu", "sqrt" }
      local program = programs.random(arguments, math.random(12), dtypes, names)
      local function lastThree(...)
        local values = program(...)
        return unpack(values, #values - 2)
      end
      local kernel = sp.kernel(lastThree)
      local whole, pieces = {}, {}
      for i = 1, 3 do
        whole[i], pieces[i] = sp.TensorPack { arguments[i] }, sp.TensorPack(arguments[i]:split(16))
      end
      local function agree(long, short) expect.same(short:toVector(), long[1], "round " .. round) end
      local function last(x, y, z) return (select(3, lastThree(x, y, z))) end
      agree(sp.zipWith(whole, last), sp.zipWith(pieces, last))
      local expected = { kernel(unpack(pieces)) }
      local got = { kernel(unpack(whole)) }
      for i = 1, 3 do
        agree(got[i], expected[i])
      end
      if #dtypes > 1 then return end
      kernel:into(whole, unpack(whole))
      for i = 1, 3 do
        agree(whole[i], expected[i])
      end
    end)
  )

  it(
    "gives the bits of eager code, outside the half types",
    expect.always(200, function(round)
      local dtypes = round % 2 == 0 and { "f32", "f64", "i64", "i32", "i8", "u8", "bool" } or { "f32" }
      local shape, arguments = round % 50 == 1 and { 301, 257 } or { 3, 91 }, {}
      for i = 1, 3 do
        arguments[i] = generate.tensor(shape, generate.pick(dtypes))
      end
      local program = programs.random(arguments, math.random(round % 5 == 0 and 60 or 10), dtypes)
      local function lastThree(...)
        local values = program(...)
        return unpack(values, #values - 2)
      end
      local expected = sp.TensorPack { lastThree(unpack(arguments)) }
      local kernel = sp.kernel(lastThree)
      expect.same(expected, sp.TensorPack { kernel(unpack(arguments)) }, "round " .. round)
      local outputs = {}
      for i = 1, 3 do
        outputs[i] = arguments[i]:dtype() == expected[i]:dtype() and arguments[i]
          or expected[i]:clone():fill_(0)
      end
      expected = expected:clone()
      kernel:into(outputs, unpack(arguments))
      expect.same(expected, sp.TensorPack(outputs), "into, round " .. round)
    end)
  )

  it("is traced once for each combination of types", function()
    local traces = 0
    local kernel = sp.kernel(function(x, c)
      traces = traces + 1
      return x * c
    end)
    assert.same({ 0.5, 1.5, 1 }, { kernel(sp.scalar(1), 0.5)[1], kernel(sp.ones { 5 }, 1.5)[5], traces })
    assert.same(
      { 0.5, 0.25, 2 },
      { kernel(sp.scalar(1, "f64"), 0.5)[1], kernel(sp.scalar(1), 0.25)[1], traces }
    )
  end)

  it("may ask for a type", function()
    local kernel = sp.kernel(function(x) return x:isFloat() and x / 2 or x + #x:dtype() end)
    assert.same({ 0.5, 4 }, { kernel(sp.scalar(1))[1], kernel(sp.scalar(1, "i64"))[1] })
  end)

  it("keeps halves in f32 between its steps, unless told to round", function()
    local x = sp.scalar(1, "f16")
    assert.equal(x, sp.kernel(function(y) return y + 4096 - 4096 end)(x))
    assert.equal(x * 0, sp.kernel(function(y) return (y + 4096):to "f16" - 4096 end)(x))
  end)

  it("does arithmetic on numbers alone in f64", function()
    local kernel = sp.kernel(function(x, beta, n) return x * (1 - beta ^ n) end)
    assert.equal(sp.scalar(1 - 0.99999999 ^ 3), kernel(sp.scalar(1), 0.99999999, 3))
  end)

  it("takes a number as eager code would", function()
    local bytes = sp.tensor({ 44, 255 }, "u8")
    for _, name in ipairs { "add", "mul", "idiv", "mod", "lt", "eq", "minimum", "pow" } do
      local kernel = sp.kernel(function(x, n) return x[name](x, n) end)
      for _, n in ipairs { 2, 300, -1, 1.5 } do
        expect.same(bytes[name](bytes, n), kernel(bytes, n), name .. " " .. n)
      end
    end
  end)

  it("may return an argument or a constant, as new memory", function()
    local x = sp.tensor { 1, 2 }
    local same, constant = sp.kernel(function(y) return y, 0.5 end)(x)
    assert.is_true(same == x and same:storage() ~= x:storage())
    assert.equal(sp.full({ 2 }, 0.5), constant)
  end)

  it("may call another kernel, or be called from a callback", function()
    local twice = sp.kernel(function(x, y) return ema(ema(x, y, 0.5), y, 0.5) end)
    assert.equal(3, twice(sp.scalar(0), sp.scalar(4))[1])
    assert.equal(7, sp.State({ sp.scalar(1) }):map(function(x) return twice(x - 1, x * 8) + x end)[1][1])
  end)

  it("acts on a container's floating entries, and keeps the first one's others", function()
    local a, b = checkpoint(1, 10, true), checkpoint(5, 20, false)
    assert.equal(checkpoint(2, 10, true), ema(a, b, 0.25))
    assert.equal(checkpoint(2, 10, true), a:zipWith(b, ema, 0.25))
    assert.equal(checkpoint(2, 10, true), sp.zipWith({ a, b }, ema, 0.25))
    assert.equal(checkpoint(2, 10, true):toTensorPack(), ema(a:toTensorPack(), b, 0.25))
    assert.equal(checkpoint(2, 10, true), ema:into(checkpoint(0, 0, false), a, b, 0.25))
    assert.equal(checkpoint(3, 10, true), a:zipWith_(b, ema, 0.5))
    assert.equal(sp.State.empty(), ema(sp.State.empty(), sp.State.empty(), 0.5))
  end)

  it("acts on every entry where no result is floating", function()
    local positive = sp.kernel(function(x) return x:gt(0) end)
    assert.equal(sp.State.full(checkpoint(1, 1, true), true, "bool"), checkpoint(1, 1, true):map(positive))
    local difference = sp.kernel(function(x, y) return x - y end)
    assert.equal(checkpoint(4, 7, true), difference(checkpoint(5, 10, true), checkpoint(1, 3, true)))
  end)

  it("reads all its inputs before it writes several results", function()
    local a, b = sp.full({ 70001 }, 1), sp.full({ 70001 }, 2)
    sp.kernel(function(x, y) return y, x + y end):into({ a, b }, a, b)
    assert.is_true(a == sp.full({ 70001 }, 2) and b == sp.full({ 70001 }, 3))
  end)

  it("refuses destinations that do not fit, and writes nothing", function()
    local x, both = sp.ones { 2 }, sp.kernel(function(y) return y + 1, y / 2 end)
    expect.error("the kernel has 2 results, but there is room for 1", function() both:into(x, x) end)
    expect.error("overlaps", function() both:into({ x, x }, x) end)
    expect.error("cannot store a float result", function() both:into({ x, x:to "i32" }, x) end)
    expect.error("expected [2], got [3]", function() both:into({ x, sp.ones { 3 } }, x) end)
    expect.error("[2,2] does not broadcast to [2]", function() ema:into(x, x, sp.ones { 2, 2 }, 1) end)
    assert.equal(sp.ones { 2 }, x)
  end)

  it("refuses arguments that do not go together", function()
    local x = sp.ones { 2 }
    expect.error("containers never broadcast", function() ema(sp.State { x }, x, 1) end)
    expect.error("expected a Tensor or a container among the arguments", function() ema(1, 2, 3) end)
    expect.error('argument 3: expected a Tensor or a number, got "1"', function() ema(x, x, "1") end)
    expect.error("kernel: expected a function", function() sp.kernel {} end)
  end)

  it("refuses what it could not repeat", function()
    local x, rng = sp.ones { 2 }, sp.rng(1)
    expect.error("captured tensor", function()
      sp.kernel(function(y) return (y + x):abs() end)(x)
    end)
    expect.error("captured tensor", function()
      sp.kernel(function() return x end)(x)
    end)
    expect.error("only once", function()
      sp.kernel(function(y) return y * rng:random() end)(x)
    end)
    expect.error("in place of a branch", function()
      sp.kernel(function(y, c) return c > y and y end)(x, 1)
    end)
    expect.error("no shape or values", function()
      sp.kernel(function(y) return y / y:sum() end)(x)
    end)
    expect.error("no shape or values", function()
      sp.kernel(function(y) return y:add_(1) + 1 end)(x)
    end)
    expect.error("return from 1 to", function()
      sp.kernel(function() end)(x)
    end)
  end)

  it("refuses a function past its limit", function()
    expect.error("a kernel is limited to", function()
      sp.kernel(function(y)
        while true do
          y = y + 1
        end
      end)(sp.ones { 2 })
    end)
  end)

  it("does not take a lack of memory for a reason to leave a counter as it is", function()
    local counters = sp.State { steps = sp.ones({ 2 }, "i64") }
    local halve = sp.kernel(function(x)
      if x:isFloat() then return x / 2 end
      sp.zeros { 2 ^ 47 }
      return x:idiv(2)
    end)
    assert.matches("memory", select(2, pcall(halve, counters)))
  end)

  it("leaves nothing usable behind from its trace", function()
    local kept = {}
    sp.kernel(function(y)
      kept.value = y
      return -y
    end)(sp.ones { 2 })
    expect.error("expired", function() kept.value:neg() end)
  end)
end)

describe("a kernel with several destinations", function()
  it("copies a counter to the first of them only", function()
    local function counter(n) return sp.State { steps = sp.tensor(n, "i64") } end
    local first, second = counter(1), counter(2)
    sp.kernel(function(x) return x / 2, x / 4 end):into({ first, second }, counter(7))
    assert.same({ 7, 2 }, { first[1]:item(), second[1]:item() })
  end)
end)

describe("a kernel's argument of rank 0", function()
  it("does not widen one of higher rank, as outside a kernel", function()
    local add, wide = sp.kernel(function(x, y) return x + y end), sp.tensor(1, "f64")
    assert.equal("f32", add(sp.ones { 2 }, wide):dtype())
    assert.equal("f64", add(sp.tensor(1), wide):dtype())
  end)
end)
