local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local sp = require "statepack"
local support = require "spec.support.reduction_support"

local NAN, INF = 0 / 0, math.huge
local randomTensor, linesAlong = support.randomTensor, support.linesAlong

local function stableOrder(line, descending)
  local order = {}
  for i = 1, #line do
    order[i] = i
  end
  table.sort(order, function(i, j)
    if line[i] == line[j] then return i < j end
    return (line[i] > line[j]) == descending
  end)
  return order
end

local function checkSorted(t, d, descending, values, indices)
  assert.same({ t:dtype(), "i64" }, { values:dtype(), indices:dtype() })
  local k, gotValues, gotIndices = values:size(d), linesAlong(values, d), linesAlong(indices, d)
  for j, line in ipairs(linesAlong(t, d)) do
    local order = stableOrder(line, descending)
    for i = 1, k do
      if gotIndices[j][i] ~= order[i] or gotValues[j][i] ~= line[order[i]] then
        error(("line %d, place %d: expected index %d, got %d"):format(j, i, order[i], gotIndices[j][i]))
      end
    end
  end
end

describe("sort, argsort and topk", function()
  for _, dtype in ipairs(formats.computing) do
    it("of " .. dtype .. " agree with a stable sort in plain Lua", function()
      for _, shape in ipairs { { 1 }, { 700 }, { 3, 5, 4 }, { 17, 60 } } do
        local t = randomTensor(shape, dtype):transpose(1, -1)
        for d = 1, #shape do
          for _, descending in ipairs { false, true } do
            local values, indices = t:sort(d, { descending = descending })
            assert.same(t:shape(), values:shape())
            checkSorted(t, d, descending, values, indices)
            assert.equal(indices, t:argsort(d, { descending = descending }))
            local k = math.ceil(t:size(d) / 20)
            local top, at = t:topk(k, d, { largest = descending })
            assert.equal(values:narrow(d, 1, k), top)
            assert.equal(indices:narrow(d, 1, k), at)
          end
        end
      end
    end)
  end

  it("go up for sort and down for topk, unless told otherwise", function()
    local t = sp.tensor { 2, 3, 1 }
    assert.same({ 1, 2, 3 }, t:sort(1):toTable())
    assert.same({ 3, 2 }, t:topk(2, 1):toTable())
  end)

  it("take NaN of either sign as the greatest, and the zeros as equal", function()
    for _, dtype in ipairs(support.FLOATS) do
      local t = sp.tensor({ -NAN, 0, INF, -1 / INF, NAN, -INF, 0 }, dtype)
      assert.same({ 6, 2, 4, 7, 3, 1, 5 }, t:argsort(1):toTable())
      assert.same({ 1, 5, 3, 2, 4, 7, 6 }, t:argsort(1, { descending = true }):toTable())
      assert.equal(-INF, 1 / t:sort(1)[3])
    end
  end)

  it("keep the first of equal extremes, at the ends of a type's range", function()
    for dtype, least in pairs { i64 = -2 ^ 63, i8 = -128, u8 = 0, f64 = NAN } do
      local _, at = sp.full({ 900 }, least, dtype):topk(3, 1, { largest = dtype == "f64" })
      assert.same({ 1, 2, 3 }, at:toTable())
    end
  end)

  it("find the top of a line that keeps rising", function()
    local _, at = sp.arange(5000):topk(2, 1)
    assert.same({ 5000, 4999 }, at:toTable())
  end)

  it("give one answer when threads share a long line", function()
    local t = (sp.rng(1):normal { 2, 150001 } * 300):round()
    local function results()
      local values, indices = t:sort(2)
      local _, top = t:topk(40000, 2)
      local _, few = t:flatten():topk(5, 1)
      return sp.TensorPack { values, indices, top, few }
    end
    local expected = dense.withThreads(1, results)
    local sorted = expected:get(1)
    assert.is_true(sorted:narrow(2, 1, 150000):le(sorted:narrow(2, 2, 150000)):all())
    for _, count in ipairs { 3, 5 } do
      assert.is_true(expected == dense.withThreads(count, results))
    end
  end)

  it("take empty tensors, and a k of 0", function()
    assert.same({ 0, 3 }, sp.zeros({ 0, 3 }):sort(1):shape())
    assert.same({ 0, 3 }, sp.zeros({ 0, 3 }):argsort(2):shape())
    assert.same({ 2, 0 }, sp.zeros({ 2, 3 }):topk(0, 2):shape())
  end)

  it("say what is wrong", function()
    local t = sp.zeros { 2, 3 }
    expect.refuses("topk: expected k from 0 to 3, got 4", function() t:topk(4, 2) end)
    expect.refuses("topk: expected k from 0 to 3, got -1", function() t:topk(-1, 2) end)
    expect.refuses("sort: expected a dimension", function() t:sort() end)
    expect.refuses("true or false for descending", function() t:argsort(1, { descending = 1 }) end)
    expect.refuses("largest", function() t:sort(1, { largest = true }) end)
    expect.refuses("u16 values do not compute", function() t:to("u16"):sort(1) end)
  end)
end)

describe("cumsum", function()
  for _, dtype in ipairs(formats.computing) do
    it("of " .. dtype .. " gives the running sums of plain Lua, each rounded once", function()
      for _, shape in ipairs { { 4500 }, { 3, 5, 4 }, { 37, 41 } } do
        local t = randomTensor(shape, dtype):transpose(1, -1)
        for d = 1, #shape do
          local result = t:cumsum(d)
          assert.same({ t:shape(), t:isFloat() and dtype or "i64" }, { result:shape(), result:dtype() })
          local lines = linesAlong(t, d)
          for _, line in ipairs(lines) do
            for i = 2, #line do
              line[i] = line[i - 1] + line[i]
            end
          end
          assert.same(sp.tensor(lines, "f64"):to(result:dtype()):toTable(), linesAlong(result, d))
        end
      end
    end)
  end

  it("passes NaN on, and takes empty tensors", function()
    assert.same({ false, true, true }, sp.tensor({ 1, NAN, 2 }):cumsum(1):isNan():toTable())
    assert.same({ 2, 0 }, sp.zeros({ 2, 0 }):cumsum(2):shape())
  end)
end)

describe("histogram", function()
  it("agrees with plain Lua on every type and any number of bins", function()
    for _, dtype in ipairs(formats.computing) do
      local t = randomTensor({ 70, 61 }, dtype):transpose(1, 2)
      local values, min, max = support.numbers(t), support.number(t:min()), support.number(t:max())
      for _, bins in ipairs { 1, 7, 1500 } do
        local counts = sp.zeros({ bins }, "i64"):toTable()
        for _, x in ipairs(values) do
          local bin = math.min(math.floor((x - min) * bins / (max - min)) + 1, bins)
          counts[bin] = counts[bin] + 1
        end
        assert.equal(sp.tensor(counts, "i64"), t:histogram(bins))
      end
    end
  end)

  it("counts what is within its bounds, which are by default those of the finite values", function()
    local t = sp.tensor { -INF, 0, 1, 2, 3, 4, NAN, INF }
    assert.same({ 2, 3 }, t:histogram(2):toTable())
    assert.same({ 1, 2 }, t:histogram(2, { min = 1, max = 3 }):toTable())
    assert.same({ 1, 2 }, t:histogram(2, { min = 2 }):toTable())
    assert.same({ 0, 0 }, t:histogram(2, { max = -1 }):toTable())
  end)

  it("counts the values that were clamped to its bounds", function()
    for _, dtype in ipairs { "f64", "f32", "f16", "bf16" } do
      local clamped = sp.tensor({ -1, 0, 1 }, dtype):clamp(-0.1, 0.1)
      assert.same({ 1, 2 }, clamped:histogram(2, { min = -0.1, max = 0.1 }):toTable())
    end
    assert.same({ 1, 0 }, sp.ones({ 1 }, "f16"):histogram(2, { min = 0, max = 1e6 }):toTable())
  end)

  it("takes equal values, no values, and the widest range", function()
    assert.same({ 0, 4, 0 }, sp.full({ 4 }, 1e30):histogram(3):toTable())
    assert.same({ 0, 0 }, sp.zeros({ 0 }):histogram(2):toTable())
    assert.same({ 1, 1, 1 }, sp.tensor({ -1.7e308, 0, 1.7e308 }, "f64"):histogram(3):toTable())
  end)

  it("adds up the counts of every thread", function()
    local t = sp.arange(300000, "i32") % 5
    dense.withThreads(3, function() assert.equal(sp.full({ 5 }, 60000, "i64"), t:histogram(5)) end)
  end)

  it("says what is wrong", function()
    local t = sp.zeros { 3 }
    expect.refuses("histogram: expected from 1 to 16777216 bins, got 0", function() t:histogram(0) end)
    expect.refuses("min to be at most max, got 2", function() t:histogram(2, { min = 2, max = 1 }) end)
    expect.refuses("a finite number for max", function() t:histogram(2, { max = INF }) end)
  end)
end)

describe("rng:categorical", function()
  it("draws where the running sum of the softmax passes a uniform value", function()
    for _, dtype in ipairs { "f64", "f32", "bf16" } do
      local logits, rng, other = (randomTensor({ 9, 51 }, dtype) * 3):transpose(1, 2), sp.rng(7), sp.rng(7)
      local drawn, fractions = rng:categorical(logits), other:uniform({ 51 }, "f64")
      assert.equal(logits:to("f64"):softmax(2):cumsum(2):le(fractions:unsqueeze(2)):sum(2) + 1, drawn)
      assert.equal(other:state(), rng:state())
    end
  end)

  it("follows the probabilities, and never draws a masked logit", function()
    local logits = sp.tensor({ 0, 0.1, 0, 0.6, 0.3, 0 }):log() + 50
    local shares = sp.rng(3):categorical(logits:expand { 40000, 6 }):histogram(6, { min = 1, max = 6 })
      / 40000
    assert.is_true(shares:allClose(sp.tensor { 0, 0.1, 0, 0.6, 0.3, 0 }, { atol = 0, rtol = 0.05 }))
  end)

  it("drops the last dimension", function()
    assert.equal(sp.tensor(1, "i64"), sp.rng(1):categorical(sp.zeros { 1 }))
    assert.same({ 2, 0 }, sp.rng(1):categorical(sp.zeros { 2, 0, 3 }):shape())
  end)

  it("refuses logits without probabilities, and leaves the generator as it was", function()
    local rng = sp.rng(1)
    for _, row in ipairs { { 0, NAN }, { 0, INF }, { -INF, -INF } } do
      expect.refuses("row 2 of the logits", function() rng:categorical(sp.tensor { { 0, 0 }, row }) end)
    end
    expect.refuses("at least one logit", function() rng:categorical(sp.zeros { 2, 0 }) end)
    expect.refuses("at least one logit", function() rng:categorical(sp.tensor(1)) end)
    assert.equal(sp.rng(1):state(), rng:state())
  end)
end)

describe("a compiled function", function()
  it("sorts, sums and draws as eager code does, call after call", function()
    local function f(x, rng)
      local top, at = x:topk(3, 2)
      local noise = rng:normal(sp.TensorPack { x, top })
      return top:cumsum(1), at, x:histogram(4), x:var(1, { keepDim = true }), rng:categorical(x), noise
    end
    local compiled, eager, traced = sp.compile(f), sp.rng(5), sp.rng(5)
    for _ = 1, 2 do
      local x = randomTensor({ 6, 9 }, "f32")
      local got = { compiled(x, traced) }
      for i, expected in ipairs { f(x, eager) } do
        assert.is_true(expected == got[i])
      end
    end
  end)
end)
