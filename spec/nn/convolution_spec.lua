local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local pooling = require "statepack.nn.pooling"
local sp = require "statepack"

local nn, random, refuses = sp.nn, math.random, expect.refuses

local rng = sp.rng(11)

local function pick(list) return list[random(#list)] end
local function pair(list) return { pick(list), pick(list) } end

--- Small whole numbers, whose sums are exact in any order, laid out in one of three ways.
local function whole(shape, dtype)
  local values, style = (rng:uniform(shape) * 5):floor():to(dtype) - 2, random(4)
  if style == 1 then return values:permute({ 1, 3, 4, 2 }):clone():permute { 1, 4, 2, 3 } end
  return style == 2 and sp.stack({ values, values }, 5):select(5, 2) or values
end

--- The windows of x, as {batch, groups, taps, windows}.
local function windowsOf(x, kernel, options)
  for d = 1, 2 do
    local reach, padding = options.dilation[d] * (kernel[d] - 1) + 1, options.padding[d]
    x = x:pad(2 + d, padding, padding):unfold(2 + d, reach, options.stride[d])
    x = x:unfold(-1, 1, options.dilation[d]):select(-1, 1)
  end
  return x:rearrange("b (g c) y x i j -> b g (c i j) (y x)", { g = options.groups }), x:size(3), x:size(4)
end

--- A random convolution: its options, and the shapes of its images and its filters.
local function draw(round)
  local large, kernel = round % 6 == 0, pair { 1, 1, 2, 3, 3, 5 }
  local options = {
    stride = pair { 1, 1, 1, 2, 2, 3, 4 },
    padding = pair { 0, 0, 1, 2, 5 },
    dilation = pair { 1, 1, 1, 2, 3 },
    groups = pick { 1, 1, 2, 7 },
  }
  local channels, filters, size =
    pick { 1, 2, 5, large and 2 or 70 }, pick { 1, 3, 8, 13, large and 5 or 70 }, {}
  if round % 5 == 0 then -- the usual depthwise layer
    channels, filters, kernel = 1, 1, { 3, 3 }
    options.stride, options.dilation = pick { { 1, 1 }, { 2, 2 } }, { 1, 1 }
  end
  for d = 1, 2 do
    local least = math.max(options.dilation[d] * (kernel[d] - 1) + 1 - 2 * options.padding[d], 1)
    size[d] = least + (large and pick { 0, 47, 63, d == 2 and 300 or 20 } or random(0, 9))
  end
  return options,
    { pick { 1, 2, large and 1 or 11 }, options.groups * channels, size[1], size[2] },
    { options.groups * filters, channels, kernel[1], kernel[2] }
end

describe("max pooling", function()
  it(
    "gives the greatest of each window, for any options, types, sizes and strides",
    expect.always(150, function(round)
      local shape, windows = { pick { 1, 2 }, pick { 1, 3, round % 10 == 0 and 1 or 40 } }, {}
      for d = 1, 2 do
        local window = { size = pick { 1, 2, 2, 3, 3, 5, 17 }, stride = pick { 1, 2, 2, 3, 7 } }
        window.dilation, window.before, window.after = pick { 1, 1, 3 }, random(0, 2), random(0, 2)
        local least = math.max(window.dilation * (window.size - 1) + 1 - window.before - window.after, 1)
        windows[d], shape[2 + d] = window, least + (d == 2 and round % 10 == 0 and 4500 or random(0, 12))
      end
      local dtype = pick { "f32", "f32", "f64", "bf16", "i8", "i64", "bool" }
      local x = dtype == "f32" and whole(shape, dtype):set_(1, 1, 1, 1, 0 / 0)
        or whole(shape, "f32"):to(dtype)
      local expected = x
      for d, window in ipairs(windows) do
        expected = expected:pad(2 + d, window.before, window.after, numeric.lowest(dtype))
        expected = expected:unfold(2 + d, window.dilation * (window.size - 1) + 1, window.stride)
        expected = expected:unfold(-1, 1, window.dilation):select(-1, 1):max(-1)
      end
      local function f() return pooling.max(x, windows) end
      for _, y in ipairs { dense.withThreads(pick { 1, 3 }, f), sp.compile(f)() } do
        assert.same({ dtype, expected:shape() }, { y:dtype(), y:shape() })
        assert(sp.where(expected:isNan(), y:isNan(), expected:eq(y)):all())
      end
    end)
  )
end)

describe("convolution", function()
  it(
    "has the bits of a product with its windows, for any options, sizes and strides",
    expect.always(120, function(round)
      local options, shape, filterShape = draw(round)
      local dtype = pick { "f32", "f32", "f64" }
      local x, w, b =
        whole(shape, dtype):mul_(0.3),
        whole(filterShape, dtype):mul_(0.7),
        rng:normal({ filterShape[1] }):to(dtype)
      local windows, height, width = windowsOf(x, { w:size(3), w:size(4) }, options)
      local sums = w:rearrange("(g f) c i j -> g f (c i j)", { g = options.groups }):matmul(windows)
      local expected = sums:view { shape[1], w:size(1), height, width } + b:view { -1, 1, 1 }
      local function f() return nn.conv2d(x, w, b, options) end
      expect.same(expected, dense.withThreads(pick { 1, 3 }, f))
      expect.same(expected * 3 + 1, sp.compile(function() return f() * 3 + 1 end)())
    end)
  )

  it(
    "is transposed by convTranspose2d, and gives its filters' gradient",
    expect.always(120, function(round)
      local options, shape, filterShape = draw(round)
      local dtype = pick { "f32", "f32", "f64" }
      local x, w = whole(shape, dtype), whole(filterShape, dtype)
      local windows, height, width = windowsOf(x, { w:size(3), w:size(4) }, options)
      local y = whole({ shape[1], w:size(1), height, width }, dtype)
      local rows = y:rearrange("b (g f) y x -> b g f (y x)", { g = options.groups })
      local attributes = {
        groups = options.groups,
        strideY = options.stride[1],
        strideX = options.stride[2],
        dilationY = options.dilation[1],
        dilationX = options.dilation[2],
        top = options.padding[1],
        left = options.padding[2],
      }
      local function gradient() return internal.filterGradient(x, y, attributes, w:size(3), w:size(4)) end
      local expected = rows:matmul(windows:transpose(3, 4)):sum(1):view(filterShape)
      assert(expected:eq(dense.withThreads(pick { 1, 3 }, gradient)):all())

      -- A transpose T of a linear map C is what makes (C x) . y equal x . (T y) for every x.
      local product = (nn.conv2d(x, w, options):to "f64" * y):sum()
      options.outputPadding = {}
      for d = 1, 2 do
        local reach = options.dilation[d] * (w:size(2 + d) - 1) + 1
        options.outputPadding[d] = (shape[2 + d] + 2 * options.padding[d] - reach) % options.stride[d]
      end
      local function f() return nn.convTranspose2d(y, w, options) end
      local transposed = dense.withThreads(pick { 1, 3 }, f)
      assert.same(shape, transposed:shape())
      assert.equal(product, (transposed:to "f64" * x):sum())
      expect.same(transposed * 3 + 1, sp.compile(function() return f() * 3 + 1 end)())
    end)
  )

  it("spreads each input over a window when it is transposed", function()
    local x, w = sp.matrix { { 1, 2, 3 } }, sp.cuboid { { { 1, 10 }, { 2, 0 } } }
    assert.same({ { 1, 12, 23, 30 }, { 2, 4, 6, 0 } }, nn.convTranspose1d(x, w):toTable())
    local options = { stride = 3, padding = 1, outputPadding = 2 }
    assert.same(
      { { 110, 100, 102, 120, 100, 103, 130, 100 }, { 0, 0, 4, 0, 0, 6, 0, 0 } },
      nn.convTranspose1d(x, w, sp.vector { 100, 0 }, options):toTable()
    )
  end)

  it("sums its filters' gradient in one order at any thread count", function()
    local x, y = rng:normal { 9, 40, 20, 20 }, rng:normal { 9, 30, 20, 20 }
    local attributes =
      { groups = 1, strideY = 1, strideX = 1, dilationY = 1, dilationX = 1, top = 1, left = 1 }
    local function gradient() return internal.filterGradient(x, y, attributes, 3, 3) end
    expect.same(dense.withThreads(1, gradient), dense.withThreads(5, gradient))
  end)

  it("says what is wrong with a transposed one", function()
    local x, w = sp.ones { 1, 4, 5, 5 }, sp.ones { 4, 3, 2, 2 }
    refuses("the weight takes 3 channels, but the input has 4", nn.convTranspose2d, x, w:transpose(1, 2))
    refuses("b: expected shape [6], got [3]", nn.convTranspose2d, x, w, sp.ones { 3 }, { groups = 2 })
    refuses("4 channels cannot form 3 groups", nn.convTranspose2d, x, w, { groups = 3 })
    refuses("outputPadding: expected less than", nn.convTranspose2d, x, w, { stride = 2, outputPadding = 2 })
    refuses("leaves no result with a padding of 3", nn.convTranspose2d, x, w, { padding = 3 })
    refuses("padding: expected an integer", nn.convTranspose2d, x, w, { padding = "same" })
  end)
end)
