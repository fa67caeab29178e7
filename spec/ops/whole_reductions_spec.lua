local sp = require "statepack"

describe("a whole reduction of a tensor that is cut into rows", function()
  -- Many rows, few rows, rows of several dimensions, rows of several spans, and a last size that is too short.
  local SHAPES = { { 131, 67 }, { 3, 2999 }, { 70, 11, 13 }, { 2, 40001 }, { 5, 3, 9, 64 }, { 4001, 3 } }

  --- The same values, with each dimension in turn the one that is packed in memory.
  local function layouts(tensor)
    local list, rank = { tensor }, tensor:nDimension()
    for d = 1, rank - 1 do
      list[#list + 1] = tensor:transpose(d, rank):clone():transpose(d, rank)
    end
    return list
  end

  local function oracle(values)
    local sum, squares, deviations, product, best = 0, 0, 0, 1, 1
    for i, x in ipairs(values) do
      sum, squares, product = sum + x, squares + x * x, product * x
      if x > values[best] then best = i end
    end
    for _, x in ipairs(values) do
      deviations = deviations + (x - sum / #values) ^ 2
    end
    local var = deviations / (#values - 1)
    return { sum = sum, mean = sum / #values, norm = squares ^ 0.5, var = var, prod = product, argmax = best }
  end

  for _, dtype in ipairs { "f64", "f32", "f16" } do
    it("of " .. dtype .. " is right, and has the same bits for any strides", function()
      local rng = sp.rng(5)
      for _, shape in ipairs(SHAPES) do
        -- Near 1, so that the product is finite, and coarse, so that the greatest value occurs many times.
        local tensor = ((rng:uniform(shape) * 40):floor() / 1000 + 0.9805):to(dtype)
        for name, want in pairs(oracle(tensor:toList())) do
          local got = tensor[name](tensor)
          assert.near(want, got, 1e-10 * want, name)
          for _, view in ipairs(layouts(tensor)) do
            assert.equal(got, view[name](view), name)
          end
        end
      end
    end)
  end

  it("finds a norm whose rows' squares overflow and vanish", function()
    local tensor = sp.zeros({ 200, 100 }, "f64")
    tensor[1]:fill_(1e-200)
    tensor[150]:fill_(3e200)
    for _, view in ipairs(layouts(tensor)) do
      assert.near(3e201, view:norm(), 1e187)
    end
  end)
end)
