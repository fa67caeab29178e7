local expect = require("spec.expect")
local sp = require "statepack"

local NAN, INF = 0 / 0, math.huge
local FLOATS = { "f64", "f32", "f16", "bf16" }
local EXACT = { "i64", "i32", "i16", "i8", "u8", "bool" }
local ROUNDING = { f64 = 1e-12, f32 = 2 ^ -23, f16 = 2 ^ -10, bf16 = 2 ^ -7 }

local seed = 1
local function random()
  seed = seed * 16807 % 2147483647
  return seed / 2147483647
end

local function randomTensor(shape, dtype)
  local count, values = 1, {}
  for _, size in ipairs(shape) do
    count = count * size
  end
  for i = 1, count do
    local x = random() * 2 - 1
    if dtype == "bool" then
      values[i] = x > 0
    else
      values[i] = ROUNDING[dtype] and x or math.floor(x * 100) + (dtype == "u8" and 100 or 0)
    end
  end
  return sp.fromList(shape, values, dtype)
end

local function number(x) return x == true and 1 or x == false and 0 or x end

local function numbers(t)
  local list = t:toList()
  for i, x in ipairs(list) do
    list[i] = number(x)
  end
  return list
end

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

function floatOracle.std(list)
  local mean = floatOracle.mean(list)
  return math.sqrt(fold(0, function(total, x) return total + (x - mean) ^ 2 end)(list) / (#list - 1))
end

local function linesAlong(t, d)
  local values, size, inner, lines = numbers(t), t:size(d), 1, {}
  for e = d + 1, t:nDimension() do
    inner = inner * t:size(e)
  end
  for outer = 0, #values - 1, size * inner do
    for j = 1, inner do
      local line = {}
      for i = 1, size do
        line[i] = values[outer + (i - 1) * inner + j]
      end
      lines[#lines + 1] = line
    end
  end
  return lines
end

local function assertClose(expected, got, rounding, what)
  if
    math.abs(got - expected)
    <= rounding * math.abs(expected) + (rounding > 0 and 1e-7 * rounding ^ 0.25 or 0)
  then
    return
  end
  error(("%s: expected %.17g, got %.17g"):format(what, expected, got), 2)
end

local function assertNan(x) assert.is_true(x ~= x) end

local function assertFails(text, f) assert.error_matches(f, text, 1, true) end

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

  for _, dtype in ipairs(FLOATS) do
    it("of " .. dtype .. " agrees with plain Lua, whole and along each dimension", function()
      for _, shape in ipairs(shapes) do
        checkAgainstOracles(randomTensor(shape, dtype))
      end
    end)
  end

  for _, dtype in ipairs(EXACT) do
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
      assertFails(
        name .. ": expected at least one value, but dimension 1 of [0,3] is empty",
        function() t[name](t) end
      )
      assertFails("is empty", function() t[name](t, 1) end)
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
    sp.setMemoryLimit(memory.live + 2 ^ 22 + sp.config().threads * 2 ^ 20)
    assert.same({ 9e6, 3000, 1 }, { t:sum(), t:sum(1):get(1), t:kthValue(5) })
  end)

  it("says what is wrong", function()
    local t = sp.ones({ 2, 3 }, "i32")
    assertFails("sum: dimension 1 is given twice", function() t:sum { 1, 1 } end)
    assertFails("sum: expected at least one dimension", function() t:sum {} end)
    assertFails("minimum and maximum compare two tensors", function() t:max(t) end)
    assertFails("sum: u16 values do not compute", function() t:to("u16"):sum() end)
    assertFails("dimension", function() t:sum(3) end)
    assertFails("argument", function() t:sum(1, true) end)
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
    assertFails("u8 cannot hold every index up to 300", function() out:argmax_(t, 2) end)
    assertFails("destination: expected [300], got [2]", function() out:argmax_(t, 1) end)
    assertFails("overlaps itself", function() sp.zeros({ 1 }, "i64"):expand({ 2 }):argmax_(t, 2) end)
    assertFails("read-only", function() sp.zeros({ 2 }, "i64"):setFlag_("readonly"):argmax_(t, 2) end)
    assert.same({ 0, 0 }, out:toTable())
  end)

  it("makes no garbage", function()
    local t, out = sp.ones { 200, 4 }, sp.zeros({ 200 }, "i64")
    expect.noGarbage(function() out:argmax_(t, 2) end)
  end)
end)

describe("kthValue", function()
  local function sorted(list)
    table.sort(list)
    return list
  end

  for _, dtypes in ipairs { FLOATS, EXACT } do
    for _, dtype in ipairs(dtypes) do
      it("of " .. dtype .. " agrees with sorting", function()
        local t = randomTensor({ 7, 300 }, dtype)
        local before, all = t:clone(), sorted(numbers(t))
        for _, k in ipairs { 1, 2, 1000, 2099, 2100 } do
          assert.equal(all[k], number(t:kthValue(k)))
          -- A hundred of each value are too many to be copied.
          assert.equal(all[k], number(t:expand({ 100, 7, 300 }):kthValue(100 * k)))
          assert.equal(all[k], number(t:expand({ 100, 7, 300 }):kthValue(100 * k - 99)))
        end
        for d = 1, 2 do
          local got = numbers(t:kthValue(5, d))
          for i, line in ipairs(linesAlong(t, d)) do
            assert.equal(sorted(line)[5], got[i])
          end
        end
        assert.equal(dtype, t:kthValue(1, 1):dtype())
        assert.is_true(before == t)
      end)
    end
  end

  it("takes long lines that are sorted, reversed or all equal", function()
    local rising = sp.arange(300000, "f32")
    local t = sp.zeros { 300000, 3 }
    t:select(2, 1):copy_(rising)
    t:select(2, 2):copy_(-rising)
    assert.same({ 99999, -200000, 0 }, t:kthValue(100000, 1):toTable())
  end)

  it("takes keys that crowd together at every scale", function()
    local powers = {}
    for i = 1, 2000 do
      powers[i] = 2 ^ (1000 - i)
    end
    assert.equal(2 ^ -998, sp.tensor(powers, "f64"):kthValue(3))
  end)

  it("puts NaN last", function()
    local t = sp.tensor { NAN, INF, -NAN, -INF, 1 }
    assert.same({ -INF, 1, INF }, { t:kthValue(1), t:kthValue(2), t:kthValue(3) })
    assertNan(t:kthValue(4))
    assertNan(t:expand({ 50000, 5 }):kthValue(150001))
  end)

  it("refuses a k that is not there", function()
    assertFails("kthValue: expected k from 1 to 3, got 4", function() sp.ones({ 2, 3 }):kthValue(4, 2) end)
    assertFails("expected k from 1 to 6, got 0", function() sp.ones({ 2, 3 }):kthValue(0) end)
    assertFails("expected at least one value", function() sp.zeros({ 0 }):kthValue(1) end)
  end)
end)

describe("dot", function()
  it("sums products over any pair of types", function()
    for _, pair in ipairs {
      { "f32", "f32" },
      { "bf16", "f64" },
      { "i8", "u8" },
      { "i64", "f16" },
      { "bool", "i32" },
    } do
      local a, b = randomTensor({ 50, 401 }, pair[1]), randomTensor({ 401, 50 }, pair[2]):transpose(1, 2)
      local expected, y = 0, numbers(b)
      for i, x in ipairs(numbers(a)) do
        expected = expected + x * y[i]
      end
      assertClose(expected, a:dot(b), 1e-12, "dot")
    end
  end)

  it("needs equal shapes", function()
    assertFails("dot: expected [2,3], got [3]", function() sp.ones({ 2, 3 }):dot(sp.ones { 3 }) end)
  end)
end)

describe("allClose", function()
  local function close(x, y, options) return sp.tensor(x, "f64"):allClose(sp.tensor(y, "f64"), options) end

  it("allows atol + rtol * |other|", function()
    assert.is_true(close({ 1, 0 }, { 1 + 9e-6, 9e-9 }))
    assert.is_false(close({ 1, 0 }, { 1 + 2e-5, 0 }))
    assert.is_false(close({ 1, 0 }, { 1, 2e-8 }))
    assert.is_true(close(1, 2, { rtol = 0.5 }))
    assert.is_false(close(2, 1, { rtol = 0.5 }))
    assert.is_true(close(2, 1, { atol = 1, rtol = 0 }))
  end)

  it("finds an infinity close only to itself, and NaN to nothing", function()
    assert.is_true(close(INF, INF))
    assert.is_false(close(1, INF))
    assert.is_false(close(-INF, INF))
    assert.is_false(close(NAN, NAN, { atol = INF }))
  end)

  it("broadcasts, mixes types, and tells large integers apart", function()
    assert.is_true(sp.ones({ 4, 1 }, "u8"):allClose(sp.ones({ 3 }, "bf16")))
    local large = sp.tensor({ 2 ^ 62 }, "i64")
    assert.is_false(large:allClose(large + 1, { rtol = 0 }))
  end)

  it("refuses a wrong option", function()
    assertFails("tol", function() close(1, 1, { tol = 1 }) end)
    assertFails("expected a number of at least 0 for atol, got -1", function() close(1, 1, { atol = -1 }) end)
  end)
end)

describe("a container", function()
  local function mixedPack()
    local tensors = {}
    for i = 1, 120 do
      local dtype = i % 7 == 0 and "i64" or FLOATS[i % 4 + 1]
      tensors[i] = randomTensor({ i % 50 == 0 and 9000 or i % 9, 3 }, dtype):transpose(1, 2)
    end
    return sp.TensorPack(tensors)
  end

  it("has the norm and dot of its floating entries, end to end", function()
    local a, b, squares, products = mixedPack(), mixedPack(), 0, 0
    for i = 1, #a do
      local y = b[i]:toList()
      for j, x in ipairs(a[i]:isFloat() and a[i]:toList() or {}) do
        squares, products = squares + x * x, products + x * y[j]
      end
    end
    assertClose(math.sqrt(squares), a:norm(), 1e-12, "norm")
    assertClose(products, a:dot(b), 1e-12, "dot")
  end)

  it("is close to another only if every entry is", function()
    local a = mixedPack()
    assert.is_true(a:allClose(a:clone()))
    for _, i in ipairs { 1, 7, 100, 120 } do
      local b = a:clone()
      b[i]:set_(-1, -1, b[i]:get(-1, -1) + 2)
      assert.is_false(a:allClose(b))
      assert.is_true(a:allClose(b, { atol = 2.1 }))
    end
  end)

  it("may be empty", function()
    local empty = sp.State.empty()
    assert.same({ 0, 0, true }, { empty:norm(), empty:dot(empty), empty:allClose(empty) })
  end)

  it("is matched by name, and names the entry at fault", function()
    local x, y = sp.tensor { 1, 2 }, sp.tensor { 3 }
    local a = sp.State { { "x", x }, { "y", y } }
    assert.equal(14, a:dot(sp.State { { "y", y }, { "x", x } }))
    assertFails('dot: entry 2 "y": expected [1], got [2]', function() a:dot(sp.State { x = x, y = x }) end)
    assertFails(
      'norm: entry 2 "y": f8_e4m3 values do not compute',
      function() sp.State({ x = x, y = y:to "f8_e4m3" }):norm() end
    )
  end)
end)
