local expect = require "spec.support.expect"
local sp = require "statepack"
local support = require "spec.support.reduction_support"

local normalize = require("statepack.core").internal.normalize
local randomTensor, linesAlong = support.randomTensor, support.linesAlong

local NAN, INF = 0 / 0, math.huge
local TOLERANCE = { f64 = 1e-13, f32 = 2e-6, f16 = 2 ^ -10, bf16 = 2 ^ -7 }

local function map(line, f)
  local results = {}
  for i, x in ipairs(line) do
    results[i] = f(x)
  end
  return results
end

local function mean(line)
  local total = 0
  for _, x in ipairs(line) do
    total = total + x
  end
  return total / #line
end

local function logSoftmax(line)
  local logSum = math.log(mean(map(line, math.exp)) * #line)
  return map(line, function(x) return x - logSum end)
end

local function softmax(line) return map(logSoftmax(line), math.exp) end

local function standardized(centered)
  return function(line)
    local center = centered and mean(line) or 0
    local variance = mean(map(line, function(x) return (x - center) ^ 2 end))
    return map(line, function(x) return (x - center) / math.sqrt(variance + 0.01) end)
  end
end

-- Errors are relative to the result, or to `floor` if that is greater.
local function check(result, t, d, oracle, floor)
  assert.same({ t:dtype(), t:shape() }, { result:dtype(), result:shape() })
  local got, tolerance = linesAlong(result, d), TOLERANCE[t:dtype()]
  for j, line in ipairs(linesAlong(t, d)) do
    for i, expected in ipairs(oracle(line)) do
      local close = math.abs(got[j][i] - expected) <= tolerance * math.max(math.abs(expected), floor)
      if not close then
        error(("line %d, value %d: expected %g, got %g"):format(j, i, expected, got[j][i]))
      end
    end
  end
end

local SHAPES = { { 1 }, { 300, 3 }, { 5, 9, 16 }, { 37, 41 }, { 2, 2101 } }

describe("softmax and logSoftmax", function()
  for _, dtype in ipairs(support.FLOATS) do
    it("of " .. dtype .. " agree with plain Lua along each dimension", function()
      for _, shape in ipairs(SHAPES) do
        local t = randomTensor(shape, dtype) * 3
        for d = 1, #shape do
          check(t:softmax(d), t, d, softmax, 1e-4)
          check(t:logSoftmax(d), t, d, logSoftmax, 1)
        end
      end
    end)
  end

  it("give a line the same bits in any batch, and with any strides", function()
    for _, length in ipairs { 1, 2, 6, 7, 8, 12, 13, 16, 17, 18, 50, 1100 } do
      local t = randomTensor({ 90, length }, length % 2 == 0 and "f32" or "f64") * 9
      for _, name in ipairs { "softmax", "logSoftmax" } do
        local all = t[name](t, 2)
        assert.equal(all[40], t[name](t[40], 1))
        assert.equal(all, t[name](t:transpose(1, 2):clone(), 1):transpose(1, 2))
      end
    end
  end)

  it("neither overflow nor mind a masked value", function()
    assert.same({ 0.5, 0, 0.5 }, sp.tensor({ 1e30, -INF, 1e30 }):softmax(1):toTable())
    assert.same({ 0, -INF, -2000 }, sp.tensor({ -1000, -INF, -3000 }):logSoftmax(1):toTable())
  end)

  it("give NaN for a whole line with NaN, infinity or only -inf, and for no other", function()
    local t = sp.tensor { { 1, NAN, 2 }, { INF, 0, 0 }, { 1, 2, 3 }, { -INF, -INF, -INF } }
    assert.same({ 3, 3, 0, 3 }, t:softmax(2):isNan():sum(2):toTable())
    assert.same({ 3, 3, 0, 3 }, t:logSoftmax(2):isNan():sum(2):toTable())
  end)

  it("take integers as f32, and empty tensors", function()
    assert.equal(sp.full({ 4 }, 0.25), sp.ones({ 4 }, "i16"):softmax(-1))
    assert.same({ 3, 0 }, sp.zeros({ 3, 0 }):softmax(2):shape())
    assert.same({ 3, 0 }, sp.zeros({ 3, 0 }):logSoftmax(1):shape())
  end)

  it("say what is wrong", function()
    expect.refuses("softmax: expected a dimension", function() sp.ones({ 2 }):softmax() end)
    expect.refuses("u16 values do not compute", function() sp.ones({ 2 }, "u16"):logSoftmax(1) end)
  end)
end)

describe("the operator behind the row norms", function()
  for _, dtype in ipairs(support.FLOATS) do
    it("agrees with plain Lua on " .. dtype, function()
      for _, shape in ipairs(SHAPES) do
        local base = randomTensor(shape, dtype) + 0.5
        for _, t in ipairs { base, base:transpose(1, -1) } do
          check(normalize(t, 0.01, true), t, #shape, standardized(true), 1)
          check(normalize(t, 0.01, false), t, #shape, standardized(false), 1)
        end
      end
    end)
  end

  it("needs a dimension", function()
    expect.refuses("expected at least one dimension", function() normalize(sp.tensor(1), 0, true) end)
  end)
end)
