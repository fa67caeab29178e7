local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local sp = require "statepack"

local nn, refuses = sp.nn, expect.refuses

local rng = sp.rng(7)

local function normal(...) return rng:normal({ ... }):to "f64" end

--- The tensor has this shape, and `f(index)` at each index, to within rounding.
local function expectValues(tensor, shape, f)
  assert.same(shape, tensor:shape())
  local expected = sp.fromList(shape, dense.tabulate(shape, f), "f64")
  assert(
    tensor:allClose(expected, { atol = 1e-9 }),
    ("expected %s\ngot %s"):format(tostring(expected), tostring(tensor))
  )
end

local function sum(count, f)
  local total = 0
  for i = 1, count do
    total = total + f(i)
  end
  return total
end

local function sigmoid(x) return 1 / (1 + math.exp(-x)) end
local function tanh(x) return 2 * sigmoid(2 * x) - 1 end

--- Element `o` of a linear layer's result for row `row` of x.
local function affine(x, row, w, b, o)
  return sum(x:size(2), function(i) return x:get(row, i) * w:get(o, i) end) + (b and b:get(o) or 0)
end

describe("nn", function()
  before_each(function() math.randomseed(7) end)

  it("linear applies PyTorch's weights to the last dimension", function()
    local x, w, b = normal(6, 5), normal(4, 5), normal(4)
    expectValues(nn.linear(x, w, b), { 6, 4 }, function(at) return affine(x, at[1], w, b, at[2]) end)
    expectValues(nn.linear(x[2], w), { 4 }, function(at) return affine(x, 2, w, nil, at[1]) end)
    expect.same(nn.linear(x, w, b):view { 2, 3, 4 }, nn.linear(x:view { 2, 3, 5 }, w, b))
  end)

  it("linear has the bits of a product and then a sum, whatever the bias's type and strides", function()
    for _, size in ipairs { { 1, 300, 70 }, { 9, 300, 70 }, { 20, 7, 1 }, { 3, 0, 5 }, { 1, 1400, 2 } } do
      local x, w = rng:normal { 2, size[1], size[2] }, rng:normal { 2, size[3], size[2] }
      local wide = rng:normal { 2, size[3], 2 }
      for _, b in ipairs { wide:select(3, 1), wide:select(3, 1):clone(), wide:select(3, 1):to "f16" } do
        expect.same(x[1]:matmul(w[1]:transpose(1, 2)) + b[1], nn.linear(x[1], w[1], b[1]))
        expect.same(x:matmul(w:transpose(2, 3)) + b:unsqueeze(2), nn.linear(x, w, b))
        local rows = w:transpose(2, 3):clone()
        expect.same(x:matmul(rows) + b:unsqueeze(2), nn.linear(x, rows:transpose(2, 3), b))
        local shared = w[1]:expand(w:shape())
        expect.same(x:matmul(shared:transpose(2, 3)) + b:unsqueeze(2), nn.linear(x, shared, b))
      end
    end
  end)

  it("embedding counts ids from 1", function()
    local w = sp.matrix { { 1, 2 }, { 3, 4 }, { 5, 6 } }
    assert.same({ { { 5, 6 }, { 1, 2 } } }, nn.embedding(sp.tensor({ { 3, 1 } }, "i64"), w):toTable())
    refuses("out of range", nn.embedding, { 0 }, w)
    refuses("out of range", nn.embedding, { 4 }, w)
    refuses("index -1 is out of range", nn.embedding, { -1 }, w)
    refuses("index -2 is out of range", sp.compile(nn.embedding), sp.tensor({ 1, -2 }, "i32"), w)
  end)

  it("gruCell and lstmCell have PyTorch's order of gates", function()
    local x, h, c = normal(2, 5), normal(2, 3), normal(2, 3)
    local wIh, wHh, bIh, bHh = normal(9, 5), normal(9, 3), normal(9), normal(9)
    local function input(at, gate) return affine(x, at[1], wIh, bIh, 3 * gate + at[2]) end
    local function hidden(at, gate) return affine(h, at[1], wHh, bHh, 3 * gate + at[2]) end
    local function both(at, gate) return input(at, gate) + hidden(at, gate) end
    expectValues(nn.gruCell(x, h, wIh, wHh, bIh, bHh), { 2, 3 }, function(at)
      local new, update = tanh(input(at, 2) + sigmoid(both(at, 0)) * hidden(at, 2)), sigmoid(both(at, 1))
      return (1 - update) * new + update * h:get(at[1], at[2])
    end)

    wIh, wHh, bIh, bHh = normal(12, 5), normal(12, 3), nil, nil
    local function cell(at)
      return sigmoid(both(at, 1)) * c:get(at[1], at[2]) + sigmoid(both(at, 0)) * tanh(both(at, 2))
    end
    local nextH, nextC = nn.lstmCell(x, h, c, wIh, wHh)
    expectValues(nextC, { 2, 3 }, cell)
    expectValues(nextH, { 2, 3 }, function(at) return sigmoid(both(at, 3)) * tanh(cell(at)) end)
  end)

  it("layerNorm and rmsNorm work along the last dimension", function()
    local x, w, b = normal(3, 5), normal(5), normal(5)
    local function normalized(at, eps, centered)
      local mean = centered and sum(5, function(i) return x:get(at[1], i) end) / 5 or 0
      local variance = sum(5, function(i) return (x:get(at[1], i) - mean) ^ 2 end) / 5
      return (x:get(at[1], at[2]) - mean) / math.sqrt(variance + eps)
    end
    expectValues(
      nn.layerNorm(x, w, b),
      { 3, 5 },
      function(at) return normalized(at, 1e-5, true) * w[at[2]] + b[at[2]] end
    )
    expectValues(nn.layerNorm(x, { eps = 0.5 }), { 3, 5 }, function(at) return normalized(at, 0.5, true) end)
    expectValues(
      nn.rmsNorm(x, w, { eps = 0.5 }),
      { 3, 5 },
      function(at) return normalized(at, 0.5) * w[at[2]] end
    )
    expect.same(nn.layerNorm(x, { eps = 0.5 }), nn.layerNorm(x, nil, nil, { eps = 0.5 }))
  end)

  it("batchNorm works along the channels", function()
    local x, mean, var, w, b = normal(2, 3, 4), normal(3), normal(3):abs(), normal(3), normal(3)
    expectValues(nn.batchNorm(x, mean, var, w, b), { 2, 3, 4 }, function(at)
      local c = at[2]
      return (x:get(at[1], c, at[3]) - mean[c]) / math.sqrt(var[c] + 1e-5) * w[c] + b[c]
    end)
  end)

  it("conv2d agrees with plain loops for any options and strides", function()
    local random = math.random
    local function pair(min, max) return { random(min, max), random(min, max) } end
    for round = 1, 40 do
      local groups, inputs, outputs, kernel =
        random(2), random(3), random(round % 8 == 0 and 20 or 3), pair(1, 3)
      local stride, padding, dilation, size = pair(1, 2), pair(0, 2), pair(1, 2), pair(5, 7)
      local dtype, shape = round % 2 == 0 and "f32" or "f64", { random(2), groups * outputs }
      local x = dense.random({ shape[1], groups * inputs, size[1], size[2] }, dtype)
      local w = dense.random({ shape[2], inputs, kernel[1], kernel[2] }, round % 3 == 0 and "bf16" or dtype)
      local b, image, filter = dense.random({ shape[2] }, dtype), dense.reader(x), dense.reader(w)
      for d = 1, 2 do
        shape[2 + d] = math.floor((size[d] + 2 * padding[d] - dilation[d] * (kernel[d] - 1) - 1) / stride[d])
          + 1
      end
      local options = { stride = stride, padding = padding, dilation = dilation, groups = groups }
      expectValues(nn.conv2d(x, w, b, options), shape, function(at)
        local total, first = b[at[2]], math.floor((at[2] - 1) / outputs) * inputs
        dense.tabulate({ inputs, kernel[1], kernel[2] }, function(tap)
          local row = (at[3] - 1) * stride[1] + (tap[2] - 1) * dilation[1] - padding[1] + 1
          local column = (at[4] - 1) * stride[2] + (tap[3] - 1) * dilation[2] - padding[2] + 1
          if row < 1 or row > size[1] or column < 1 or column > size[2] then return end
          total = total
            + image { at[1], first + tap[1], row, column } * filter { at[2], tap[1], tap[2], tap[3] }
        end)
        return total
      end)
    end
  end)

  it("conv2d has the bits of a product with its windows, at any size and thread count", function()
    for _, size in ipairs { { 31, 70, 9 }, { 2, 5, 27 }, { 1, 1, 40 }, { 30, 1, 7 } } do
      local inputs, outputs, side = size[1], size[2], size[3]
      local x, w = rng:normal { 2, inputs, side, side }, rng:normal { outputs, inputs, 3, 3 }
      local windows = x:unfold(3, 3, 1):unfold(4, 3, 1):rearrange "b c y x i j -> b (c i j) (y x)"
      local expected = w:flatten(2):matmul(windows):view { 2, outputs, side - 2, side - 2 }
      for _, threads in ipairs { 1, 3 } do
        expect.same(expected, dense.withThreads(threads, function() return nn.conv2d(x, w) end))
      end
      expect.same(expected[2], nn.conv2d(x[2], w))
      local function channelsLast(t) return t:rearrange("b c y x -> b y x c"):permute { 1, 4, 2, 3 } end
      expect.same(expected, nn.conv2d(channelsLast(x), channelsLast(w)))
    end
  end)

  it("conv1d pads to the same length, with the odd zero at the end", function()
    local x, w = sp.matrix { { 1, 2, 3 } }, sp.cuboid { { { 1, 10 } } }
    assert.same({ { 21, 32, 3 } }, nn.conv1d(x, w, { padding = "same" }):toTable())
    assert.same({ { { 131 } } }, nn.conv1d(x:unsqueeze(1), w, sp.vector { 100 }, { dilation = 2 }):toTable())
  end)

  it("pools agree with plain loops, for small windows and large", function()
    local x = normal(2, 7, 8) - 3
    for _, case in ipairs { { 2, 2, 0 }, { 3, 2, 1 }, { 1, 3, 0 }, { 6, 1, 3 } } do
      local size, stride, padding = case[1], case[2], case[3]
      local function fold(initial, f)
        return function(at)
          local total = initial
          dense.tabulate({ size, size }, function(tap)
            local row, column =
              (at[2] - 1) * stride + tap[1] - padding, (at[3] - 1) * stride + tap[2] - padding
            if row >= 1 and row <= 7 and column >= 1 and column <= 8 then
              total = f(total, x:get(at[1], row, column))
            end
          end)
          return total
        end
      end
      local function length(side) return math.floor((side + 2 * padding - size) / stride) + 1 end
      local shape, options = { 2, length(7), length(8) }, { stride = stride, padding = padding }
      expectValues(nn.maxPool2d(x, size, options), shape, fold(-math.huge, math.max))
      expectValues(nn.avgPool2d(x, size, options), shape, fold(0, function(a, b) return a + b / size ^ 2 end))
    end
    assert.same({ 2, 3, 2 }, nn.maxPool2d(x, { 2, 4 }):shape())
  end)

  it("attention weighs the values that each query may see", function()
    local q, k, v, bias = normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 2), normal(3, 5)
    local function attend(scale, added)
      return function(at)
        local function weight(key)
          local score = sum(4, function(d) return q:get(at[1], at[2], d) * k:get(at[1], key, d) end)
          return math.exp(score * scale + added(at[2], key))
        end
        local total = sum(5, weight)
        return total == 0 and 0
          or sum(5, function(key) return weight(key) * v:get(at[1], key, at[3]) end) / total
      end
    end
    local function onlyIf(test)
      return function(query, key) return test(query, key) and 0 or -math.huge end
    end
    local mask = sp.tensor({ { 1, 0, 1, 1, 0 }, { 0, 0, 0, 0, 0 }, { 0, 1, 0, 1, 1 } }):gt(0)
    for options, expected in pairs {
      [{}] = attend(0.5, function() return 0 end),
      [{ scale = 2, mask = bias }] = attend(2, function(query, key) return bias:get(query, key) end),
      [{ causal = true }] = attend(0.5, onlyIf(function(query, key) return key <= query end)),
      [{ mask = mask }] = attend(0.5, onlyIf(function(query, key) return mask:get(query, key) end)),
      [{ mask = mask[3], causal = true }] = attend(
        0.5,
        onlyIf(function(query, key) return key <= query and mask:get(3, key) end)
      ),
    } do
      expectValues(nn.attention(q, k, v, options), { 2, 3, 2 }, expected)
    end
  end)

  it("gives each member of a population the bits that it gets alone", function()
    local function each(...) return rng:normal { 2, 3, ... } end
    local function check(f, ...)
      local member = {}
      for i, tensor in ipairs { ... } do
        member[i] = tensor[2][3]
      end
      expect.same((f((table.unpack or unpack)(member))), f(...)[2][3])
    end
    for _, batch in ipairs { {}, { 4 }, { 3, 2 } } do
      local function input(size)
        return each(batch[1] or size, batch[2] or batch[1] and size, batch[2] and size)
      end
      check(nn.linear, input(5), each(7, 5), each(7))
      check(nn.layerNorm, input(5), each(5), each(5))
      check(nn.rmsNorm, input(5), each(5))
      check(nn.gruCell, input(5), input(2), each(6, 5), each(6, 2), each(6), each(6))
      check(nn.lstmCell, input(5), input(2), input(2), each(8, 5), each(8, 2), each(8), each(8))
    end
  end)

  it("computes halves in f32, and gives the type of the input", function()
    local x, w, b =
      rng:normal({ 3, 40 }):to "bf16", rng:normal({ 4, 40 }):to "bf16", rng:normal({ 4 }):to "bf16"
    local wide = nn.linear(x:to "f32", w:to "f32", b:to "f32")
    expect.same(wide:to "bf16", nn.linear(x, w, b))
    expect.same(wide, nn.linear(x:to "f32", w, b))
  end)

  it("gives a compiled function's epilogue every element once", function()
    local function check(layer, ...)
      local function f(...) return layer(...):abs() * 3 + 1 end
      for _, threads in ipairs { 1, 3 } do
        local arguments = { ... }
        local function run() return sp.compile(f)((table.unpack or unpack)(arguments)) end
        expect.same(f(...), dense.withThreads(threads, run))
      end
    end
    for _, size in ipairs { { 1, 9, 5000 }, { 7, 300, 270 }, { 700, 300, 20 }, { 700, 3, 1 }, { 3, 0, 2 } } do
      check(
        nn.linear,
        rng:normal { size[1], size[2] },
        rng:normal { size[3], size[2] },
        rng:normal { size[3] }
      )
    end
    check(nn.linear, rng:normal { 300, 5 }, rng:normal { 300, 9, 5 })
    check(sp.matmul, rng:normal({ 50, 40 }):to "bf16", rng:normal({ 40, 300 }):to "bf16")
    check(nn.conv2d, rng:normal { 2, 3, 30, 30 }, rng:normal { 20, 3, 3, 3 }, rng:normal { 20 })
    check(nn.conv2d, rng:normal { 2, 30, 4, 4 }, rng:normal { 270, 30, 3, 3 })
    check(
      function(x, w) return nn.conv2d(x, w, { groups = 4 }) end,
      rng:normal { 2, 4, 9, 21 },
      rng:normal { 4, 1, 3, 3 }
    )
  end)

  it("takes an empty batch", function()
    assert.same({ 0, 4 }, nn.linear(normal(0, 5), normal(4, 5), normal(4)):shape())
    assert.same({ 2, 0, 4 }, nn.linear(normal(2, 0, 5), normal(2, 4, 5)):shape())
    assert.same({ 0, 2, 4, 4 }, nn.conv2d(normal(0, 3, 4, 4), normal(2, 3, 3, 3), { padding = 1 }):shape())
    expect.same(sp.zeros({ 1, 2, 2, 2 }, "f64"), nn.conv2d(normal(1, 0, 4, 4), normal(2, 0, 3, 3)))
  end)

  it("says what is wrong", function()
    local x, w, image, filters = normal(2, 5), normal(4, 5), normal(1, 4, 5, 5), normal(2, 4, 3, 3)
    expect.error(
      "linear: w of shape [5,4] takes x of shape [...,4], got [2,5]",
      function() local _ = nn.linear(x, w:transpose(1, 2)) end
    )
    refuses("takes x of shape [3,...,5], got [1,5]", nn.linear, normal(1, 5), normal(3, 4, 5))
    refuses("b: expected shape [4], got [1]", nn.linear, x, w, normal(1))
    refuses("w: expected a Tensor, got nil", nn.linear, x)
    refuses("x: expected floats, got i32", nn.linear, x:to "i32", w)
    refuses("wIh: expected shape [9,5], got [4,5]", nn.gruCell, x, normal(2, 3), w, normal(9, 3))
    refuses("h: expected shape [2,3], got [1,3]", nn.gruCell, x, normal(1, 3), normal(9, 5), normal(9, 3))
    refuses("w of shape [1] takes x", nn.layerNorm, x, normal(1))
    refuses("eps: expected a finite, non-negative number", nn.rmsNorm, x, { eps = -1 })
    refuses("epsilon", nn.layerNorm, x, { epsilon = 1 })
    refuses("mean: expected shape [5], got [2]", nn.batchNorm, x, normal(2), normal(5))
    refuses(
      "the weight takes 4 channels in each group, but the input has 4",
      nn.conv2d,
      image,
      filters,
      { groups = 2 }
    )
    refuses("2 filters cannot form 4 groups", nn.conv2d, image, filters, { groups = 4 })
    refuses("does not fit in a padded size of 5", nn.conv2d, image, filters, { dilation = 3 })
    refuses("stride: expected an integer from 1", nn.conv2d, image, filters, { stride = { 1, 0 } })
    refuses('"same" needs a stride of 1', nn.conv2d, image, filters, { stride = 2, padding = "same" })
    refuses("x: expected [batch,channels,height,width]", nn.conv2d, x, filters)
    refuses("more than half", nn.maxPool2d, image, 2, { padding = 2 })
    refuses("a window of size 6 does not fit", nn.avgPool2d, image, 6)
    refuses("got [2,5], [4,5] and [2,5]", nn.attention, x, w, x)
    refuses("mask: shape [3,2,4] does not broadcast", nn.attention, x, w, w, { mask = normal(3, 2, 4) })
    refuses(
      "mask: expected a Tensor of bools or floats",
      nn.attention,
      x,
      w,
      w,
      { mask = sp.ones({ 4 }, "i64") }
    )
  end)
end)
