local expect = require "spec.support.expect"
local sp = require "statepack"
local support = require "spec.support.reduction_support"

local NAN, INF = 0 / 0, math.huge
local FLOATS, randomTensor = support.FLOATS, support.randomTensor
local numbers, assertClose = support.numbers, support.assertClose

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
    expect.refuses("dot: expected [2,3], got [3]", function() sp.ones({ 2, 3 }):dot(sp.ones { 3 }) end)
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
    expect.refuses("tol", function() close(1, 1, { tol = 1 }) end)
    expect.refuses(
      "expected a number of at least 0 for atol, got -1",
      function() close(1, 1, { atol = -1 }) end
    )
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
    expect.refuses('dot: entry 2 "y": expected [1], got [2]', function() a:dot(sp.State { x = x, y = x }) end)
    expect.refuses(
      'norm: entry 2 "y": f8_e4m3 values do not compute',
      function() sp.State({ x = x, y = y:to "f8_e4m3" }):norm() end
    )
  end)
end)
