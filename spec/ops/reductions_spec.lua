local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local sp = require "statepack"
local support = require "spec.support.reduction_support"

local NAN, INF = 0 / 0, math.huge
local FLOATS, ROUNDING, randomTensor = support.FLOATS, support.ROUNDING, support.randomTensor
local number, numbers, linesAlong = support.number, support.numbers, support.linesAlong
local assertClose, assertNan = support.assertClose, support.assertNan

local function fold(start, step)
  return function(list)
    local total = start
    for _, x in ipairs(list) do
      total = step(total, x)
    end
    return total
  end
end

local function first(better)
  return function(list)
    local best = 1
    for i, x in ipairs(list) do
      if better(x, list[best]) then best = i end
    end
    return best
  end
end

local oracle = {
  sum = fold(0, function(total, x) return total + x end),
  min = fold(INF, math.min),
  max = fold(-INF, math.max),
  any = fold(0, function(total, x) return x ~= 0 and 1 or total end),
  all = fold(1, function(total, x) return x == 0 and 0 or total end),
  argmin = first(function(a, b) return a < b end),
  argmax = first(function(a, b) return a > b end),
}

local floatOracle = {}

function floatOracle.mean(list) return oracle.sum(list) / #list end

function floatOracle.norm(list)
  return math.sqrt(fold(0, function(total, x) return total + x * x end)(list))
end

function floatOracle.var(list)
  local mean = floatOracle.mean(list)
  return fold(0, function(total, x) return total + (x - mean) ^ 2 end)(list) / (#list - 1)
end

function floatOracle.std(list) return math.sqrt(floatOracle.var(list)) end

local function checkAgainstOracles(t, dimensions)
  local values, lines = numbers(t), {}
  for d = 1, dimensions or t:nDimension() do
    lines[d] = linesAlong(t, d)
  end
  for _, oracles in ipairs { oracle, t:isFloat() and floatOracle or nil } do
    for name, expected in pairs(oracles) do
      local what = name .. " of " .. t:dtype() .. "[" .. table.concat(t:shape(), ",") .. "]"
      assertClose(expected(values), number(t[name](t)), t:isFloat() and 1e-12 or 0, what)
      for d = 1, #lines do
        local result = t[name](t, d)
        local got, rounding, where = numbers(result), ROUNDING[result:dtype()] or 0, what .. " along " .. d
        for i, line in ipairs(lines[d]) do
          assertClose(expected(line), got[i], rounding, where)
        end
      end
    end
  end
end

describe("a reduction", function()
  local shapes = { { 5 }, { 3, 4, 5 }, { 37, 70 }, { 2, 131, 9 }, { 2101, 3 } }

  for _, dtype in ipairs(formats.computing) do
    it("of " .. dtype .. " agrees with plain Lua, whole and along each dimension", function()
      for _, shape in ipairs(shapes) do
        checkAgainstOracles(randomTensor(shape, dtype))
      end
    end)
  end

  it(
    "agrees with plain Lua on lines of many thousands",
    function() checkAgainstOracles(randomTensor({ 35001, 2 }, "f64"), 1) end
  )

  it("multiplies", function()
    local t = sp.tensor({ { 1, 2, 3 }, { 4, 5, -100 } }, "i8")
    assert.equal(-12000, t:prod())
    assert.same({ 4, 10, -300 }, t:prod(1):toTable())
    assert.same({ 6, -2000 }, t:to("f16"):prod(-1):toTable())
    assert.equal(2 ^ 100, sp.full({ 100 }, 2):prod())
    assert.same(sp.full({ 9 }, 2 ^ 100):toTable(), sp.full({ 100, 9 }, 2):prod(1):toTable())
    assert.equal(0, sp.full({ 64 }, 2, "i64"):prod())
  end)

  it("has PyTorch's result types, and drops the dimension", function()
    local bytes, halves = sp.ones({ 2, 3 }, "u8"), sp.ones({ 2, 3 }, "bf16")
    for name, dtype in pairs { sum = "i64", prod = "i64", min = "u8", argmax = "i64", any = "bool" } do
      assert.equal(dtype, bytes[name](bytes, 1):dtype())
    end
    for _, name in ipairs { "sum", "prod", "mean", "std", "norm", "max" } do
      assert.equal("bf16", halves[name](halves, -1):dtype())
      assert.same({ 2 }, halves[name](halves, -1):shape())
    end
    assert.same({}, sp.ones({ 3 }):sum(1):shape())
    assert.is_true(sp.tensor({ false, true }, "bool"):max())
    assert.is_false(sp.tensor({ 0.5, 0 }):all())
  end)

  it("takes every byte but zero for true", function()
    local t = sp.fromBytes({ 4 }, "\0\1\255\2", "bool")
    assert.same({ 3, 2 }, { t:sum(), t:argmax() })
    assert.equal(3, t:dot(t))
  end)

  it("takes rank 0", function()
    local t = sp.tensor(-3)
    assert.same(
      { -3, -3, -3, 3, -3, 1, true },
      { t:sum(), t:prod(), t:mean(), t:norm(), t:max(), t:argmin(), t:all() }
    )
    assertNan(t:std())
  end)

  it("of nothing is the identity, NaN, or an error", function()
    local t = sp.zeros { 0, 3 }
    assert.same({ 0, 1, 0, false, true }, { t:sum(), t:prod(), t:norm(), t:any(), t:all() })
    assertNan(t:mean())
    assertNan(t:std())
    assert.same({ 1, 1, 1 }, t:prod(1):toTable())
    assert.same({ 0 }, t:max(2):shape())
    for _, name in ipairs { "min", "max", "argmin", "argmax" } do
      expect.refuses(
        name .. ": expected at least one value, but dimension 1 of [0,3] is empty",
        function() t[name](t) end
      )
      expect.refuses("is empty", function() t[name](t, 1) end)
    end
  end)

  it("lets the first NaN win, and the first of equals", function()
    for _, dtype in ipairs(FLOATS) do
      for _, size in ipairs { 5, 5000 } do
        local t = sp.ones({ size, 9 }, dtype)
        t:select(2, 1):set_(2, INF):set_(3, -INF):set_(size - 1, -NAN):set_(size, NAN)
        for _, view in ipairs { t, t:transpose(1, 2):clone():transpose(1, 2) } do
          assert.same({ size - 1, 1 }, view:argmax(1):narrow(1, 1, 2):toTable())
          assert.same({ size - 1, 1 }, view:argmin(1):narrow(1, 1, 2):toTable())
          for _, name in ipairs { "min", "max", "sum", "norm", "std" } do
            assertNan(view[name](view))
            assertNan(view[name](view, 1):get(1))
          end
        end
      end
    end
    local zeros = sp.tensor { -1 / INF, 0, -1 / INF }
    assert.same({ 1, 1 }, { zeros:argmax(), zeros:argmin() })
    assert.is_true(sp.tensor({ NAN }):all())
  end)

  it("finds extremes at the ends of a type's range", function()
    assert.same({ 1, 1 }, sp.full({ 2, 3 }, -INF):argmax(2):toTable())
    assert.equal(1, sp.full({ 3 }, -2 ^ 31, "i32"):argmax())
    assert.equal(2 ^ 31 - 1, sp.full({ 3 }, 2 ^ 31 - 1, "i32"):min())
    assert.equal(2, sp.tensor({ 255, 0, 0 }, "u8"):argmin())
    assert.equal(2, sp.tensor({ 0, -2 ^ 63, 5 }, "i64"):argmin())
  end)

  it("gives a view the bits of its clone, and a column those of the same values in a row", function()
    for _, dtype in ipairs { "f64", "bf16" } do
      local base = randomTensor({ 6, 70, 90 }, dtype)
      local views = {
        base:permute { 3, 1, 2 },
        base:narrow(3, 2, 50),
        base:view({ 4200, 9 }):transpose(1, 2),
        base:view({ 18900, 2 }):transpose(1, 2),
        base:select(1, 1):unfold(2, 40, 7),
        base:narrow(2, 1, 1):expand { 6, 50, 90 },
      }
      for _, view in ipairs(views) do
        local clone = view:clone()
        for _, name in ipairs { "sum", "prod", "mean", "std", "norm", "min", "argmax" } do
          assert.equal(clone[name](clone), view[name](view))
          for d = 1, view:nDimension() do
            assert.is_true(clone[name](clone, d) == view[name](view, d))
          end
        end
        assert.equal(clone:dot(clone), view:dot(clone))
      end
    end
  end)

  it("gives a large transposed matrix the bits of its clone", function()
    local base = randomTensor({ 1800 }, "f64"):unfold(1, 700, 1):clone()
    local view = base:set_(1000, 650, 2):transpose(1, 2)
    local clone = view:clone()
    assert.same({ clone:sum(), clone:std(), clone:norm() }, { view:sum(), view:std(), view:norm() })
    assert.equal(649 * 1101 + 1000, view:argmax())
  end)

  it("gives the same bits on any number of threads", function()
    local t, threads = randomTensor({ 40009 }, "f64"):unfold(1, 20000, 701):clone(), sp.config().threads
    finally(function() sp.setThreads(threads) end)
    local function results()
      local tall = t:view { -1, 8 }
      local pack = sp.TensorPack { t, tall }
      return {
        t:sum(),
        t:std(),
        t:dot(t),
        pack:norm(),
        t:sum(1):toBytes(),
        t:norm(2):toBytes(),
        tall:std(1):toBytes(),
      }
    end
    sp.setThreads(1)
    local expected = results()
    for _, count in ipairs { 2, 7 } do
      sp.setThreads(count)
      assert.same(expected, results())
    end
  end)

  it("sums ten million f32 values without drift, and halves without overflow", function()
    local tenth = sp.tensor(0.1)
    assertClose(1e7 * tenth:item(), tenth:expand({ 1e7 }):sum(), 1e-12, "sum")
    assert.equal(6e7, sp.full({ 1000 }, 60000, "f16"):sum())
  end)

  it("takes the mean, deviation and norm of integers and masks as of their values in f64", function()
    for _, dtype in ipairs { "i64", "i32", "i16", "i8", "u8", "bool" } do
      for _, shape in ipairs { { 5, 3 }, { 3000, 3 }, { 40, 700 }, { 0, 2 } } do
        local t = (sp.rng(1):normal(shape) * 60):to(dtype)
        for _, view in ipairs { t, t:transpose(1, 2) } do
          for _, name in ipairs { "mean", "std", "norm" } do
            local real = view:to "f64"
            assert.equal(tostring(real[name](real)), tostring(view[name](view)))
            assert.equal(real[name](real, 1):to "f32", view[name](view, 1))
          end
        end
      end
    end
    assert.equal(2 ^ 62, sp.full({ 4 }, 2 ^ 62, "i64"):mean())
  end)

  it("reduces a list of dimensions at once", function()
    local t = sp.arange(12):view { 2, 3, 2 }
    assert.equal(sp.vector { 14, 22, 30 }, t:sum { 1, -1 })
    assert.equal(sp.vector({ 6, 6 }, "i64"), t:argmax { 3, 2 })
  end)

  it("keeps the reduced dimensions, with size 1, if asked", function()
    local t, keep = randomTensor({ 2, 3, 4 }, "f32"), { keepDim = true }
    for name in ("sum prod mean std var norm min max argmin argmax any all"):gmatch "%S+" do
      assert.equal(t[name](t, 2):view { 2, 1, 4 }, t[name](t, 2, keep))
      assert.equal(t[name](t, { 1, -1 }):view { 1, 3, 1 }, t[name](t, { 1, -1 }, keep))
      assert.equal(t[name](t, 2), t[name](t, 2, { keepDim = false }))
    end
    assert.equal(t:min(3, keep), t:kthValue(1, 3, keep))
    assert.equal(sp.zeros { 1, 3 }, sp.zeros({ 0, 3 }):sum(1, keep))
    expect.refuses("expected a dimension before the options", function() t:sum(nil, keep) end)
    expect.refuses("true or false for keepDim, got 1", function() t:sum(1, { keepDim = 1 }) end)
    expect.refuses("keepdim", function() t:sum(1, { keepdim = true }) end)
  end)

  it("finds the extremes among values of one sign, wherever they lie", function()
    for _, dtype in ipairs { "f64", "f32", "f16", "bf16", "i16", "i8" } do
      for _, sign in ipairs { 1, -1 } do
        local t = sp.full({ 67, 601 }, 2 * sign, dtype):set_(5, 600, sign):set_(66, 3, 3 * sign)
        local outer, inner = sign > 0 and "max" or "min", sign > 0 and "min" or "max"
        assert.same({ 3 * sign, sign }, { t[outer](t), t[inner](t) })
        assert.same({ 3 * sign, sign }, { t[outer](t, 1)[3], t[inner](t, 1)[600] })
        assert.same({ 3 * sign, sign }, { t[outer](t, 2)[66], t[inner](t, 2)[5] })
      end
    end
  end)

  it("finds a small spread around a large mean, and none in equal values", function()
    local spread = randomTensor({ 5000 }, "f32"):to "f64"
    assertClose(spread:std(), (spread + 2 ^ 26):std(), 1e-9, "std")
    assert.equal(0, sp.full({ 5000 }, 0.1, "f64"):std())
  end)

  it("finds a norm whose squares would overflow or vanish", function()
    for dtype, exponents in pairs { f32 = { 120, -140 }, f64 = { 1010, 600, -600, -1070 } } do
      for _, exponent in ipairs(exponents) do
        local t = sp.full({ 4096, 9 }, 2 ^ exponent, dtype)
        assert.equal(192 * 2 ^ exponent, t:norm())
        assert.equal(64 * 2 ^ exponent, t:norm(1):get(9))
        assert.equal(192 * 2 ^ exponent, sp.TensorPack({ sp.zeros { 3 }, t, sp.zeros { 3 } }):norm())
      end
    end
    local mixed = sp.zeros({ 9000 }, "f64"):set_(1, 2 ^ -900):set_(3000, 3 * 2 ^ 449):set_(8000, 4 * 2 ^ 449)
    assert.equal(5 * 2 ^ 449, mixed:norm())
    assert.equal(INF, sp.tensor({ 1, -INF }, "f64"):norm())
  end)

  it("makes no copy of a broadcast or converted operand", function()
    local t = sp.ones({ 1, 3000 }, "f16"):expand { 3000, 3000 }
    collectgarbage()
    local memory = sp.memory()
    finally(function() sp.setMemoryLimit(memory.limit) end)
    sp.setMemoryLimit(memory.used + 2 ^ 22 + sp.config().threads * 2 ^ 20)
    assert.same({ 9e6, 3000, 1 }, { t:sum(), t:sum(1):get(1), t:kthValue(5) })
  end)

  it("says what is wrong", function()
    local t = sp.ones({ 2, 3 }, "i32")
    expect.refuses("sum: dimension 1 is given twice", function() t:sum { 1, 1 } end)
    expect.refuses("sum: expected at least one dimension", function() t:sum {} end)
    expect.refuses("minimum and maximum compare two tensors", function() t:max(t) end)
    expect.refuses("sum: u16 values do not compute", function() t:to("u16"):sum() end)
    expect.refuses("dimension", function() t:sum(3) end)
    expect.refuses("a table of options", function() t:sum(1, true) end)
    expect.refuses("argument", function() t:sum(1, {}, true) end)
  end)
end)

describe("argmax_", function()
  it("writes to any view whose type holds the indices, and returns it", function()
    local t = randomTensor({ 200, 4 }, "f32")
    for _, dtype in ipairs { "i64", "i32", "u8", "f32" } do
      local both = sp.zeros({ 200, 2 }, dtype)
      local out = both:select(2, 2)
      assert.is_true(rawequal(out, out:argmax_(t, 2)))
      assert.same(t:argmax(2):toList(), out:toList())
      assert.is_false(both:select(2, 1):any())
    end
  end)

  it("reads all of its input first", function()
    local t = randomTensor({ 3000, 3 }, "i64")
    local expected = t:argmax(2)
    assert.is_true(expected == t:view({ 9000 }):narrow(1, 6001, 3000):argmax_(t, 2))
  end)

  it("refuses a wrong destination, and leaves it as it was", function()
    local t, out = sp.ones { 2, 300 }, sp.zeros({ 2 }, "u8")
    expect.refuses("u8 cannot hold every index up to 300", function() out:argmax_(t, 2) end)
    expect.refuses("destination: expected [300], got [2]", function() out:argmax_(t, 1) end)
    expect.refuses("overlaps itself", function() sp.zeros({ 1 }, "i64"):expand({ 2 }):argmax_(t, 2) end)
    expect.refuses("read-only", function() sp.zeros({ 2 }, "i64"):setFlag_("readonly"):argmax_(t, 2) end)
    assert.same({ 0, 0 }, out:toTable())
  end)

  it("makes no garbage", function()
    local t, out = sp.ones { 200, 4 }, sp.zeros({ 200 }, "i64")
    expect.noGarbage(function() out:argmax_(t, 2) end)
  end)
end)
