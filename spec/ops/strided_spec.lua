local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local generate = require "spec.support.generate"
local sp = require "statepack"

local unpack = table.unpack or unpack

describe("elementwise work on views", function()
  -- Rows that are shorter than a vector, than a block, and than the room for a gathered row; and longer.
  local SHAPES =
    { { 700, 3 }, { 90, 47 }, { 9, 512 }, { 7, 1045 }, { 3, 7001 }, { 50, 3, 5 }, { 6, 11, 130 } }

  local function with(shape, d, size)
    local changed = { unpack(shape) }
    changed[d] = size
    return changed
  end

  local VIEWS = {
    function(shape, dtype) return generate.dense(shape, dtype) end,
    function(shape, dtype) return generate.dense({ shape[#shape] }, dtype) end,
    function(shape, dtype) return generate.dense(with(shape, 1, 1), dtype) end,
    function(shape, dtype) return generate.dense(with(shape, #shape, 1), dtype) end,
    function(_, dtype) return generate.dense({ 1 }, dtype) end,
    function(shape, dtype)
      return generate.dense(with(shape, #shape, shape[#shape] + 3), dtype):narrow(#shape, 2, shape[#shape])
    end,
    function(shape, dtype)
      return generate.dense(with(with(shape, 1, shape[#shape]), #shape, shape[1]), dtype):transpose(1, #shape)
    end,
  }

  -- For the steps' own loops, for the accumulator, and for the accumulator with calls.
  local KERNELS = {
    sp.kernel(function(a, b, c) return c / (a - b) end),
    sp.kernel(function(a, b, c) return (c - a:sign() / b):to(a:dtype()) end),
    sp.kernel(function(a, b, c)
      local sum = a
      for _, name in ipairs { "lt", "le", "gt", "ge", "eq", "ne" } do
        local early, rounded = a[name](a, b), c:round()
        sum = sp.where(early, sum * 2, c)
          + sp.where(a[name](a:round(), rounded * 1), b, 1)
          - sp.where(a[name](b, sum), 0, a)
      end
      return sum
    end),
    sp.kernel(function(a, b, c) return a:maximum(b):minimum(c) end),
    sp.kernel(function(a, b, c) return (a:lerp(b, c / 64) + b:lerp(a, 0.25)):abs():rsqrt():to(a:dtype()) end),
    sp.kernel(function(a, b, c) return a * b + c end),
    sp.kernel(function(a, b, c) return ((a - b):abs() * c):clamp(a, b):minimum(c) + a:maximum(b * 2) end),
    sp.kernel(
      function(a, b, c) return ((a * 3 - b):floor():tanh() * c - a:ceil()):relu() * 2 + b:minimum(c) end
    ),
  }

  it("gives arithmetic with a broadcast column the bits that it has with a copy", function()
    math.randomseed(1)
    for _, dtype in ipairs { "f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u8" } do
      local matrix, column = generate.dense({ 40, 301 }, dtype), generate.dense({ 40, 1 }, dtype)
      local copy = column:expand({ 40, 301 }):clone()
      for _, name in ipairs { "add", "sub", "mul", "div", "maximum" } do
        local operate = matrix[name]
        expect.same(operate(matrix, copy), operate(matrix, column), name)
        expect.same(operate(copy, matrix), operate(column, matrix), name)
      end
      expect.same(matrix - copy, matrix:sub_(column))
    end
  end)

  it(
    "gives what it gives on small pieces of their copies",
    expect.always(250, function(round)
      local shape, kernel = SHAPES[round % #SHAPES + 1], generate.pick(KERNELS)
      local dtype = generate.pick { "f32", "f32", "f64", "f16", "bf16", "u8" }
      local views, pieces, expected = {}, {}, {}
      for i = 1, 3 do
        views[i] = generate.pick(VIEWS)(shape, dtype)
        if i == 1 then views[i] = views[i]:expand(shape) end
        -- Too short for the accumulator, so each step takes its own loop.
        pieces[i] = views[i]:expand(shape):clone():flatten():split(31)
      end
      for i = 1, #pieces[1] do
        expected[i] = kernel(pieces[1][i], pieces[2][i], pieces[3][i])
      end
      expected = sp.cat(expected):view(shape)
      expect.same(expected, dense.withThreads(3, function() return kernel(unpack(views)) end))

      local out = VIEWS[generate.pick { 1, 6, 7 }](shape, expected:dtype())
      kernel:into(out, unpack(views))
      expect.same(expected, out)
    end)
  )
end)
