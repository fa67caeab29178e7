local expect = require "spec.support.expect"
local sp = require "statepack"

local unpack = table.unpack or unpack

describe("a refusal says what is wrong", function()
  local x = sp.ones { 2 }

  local function copies(value, count)
    local list = {}
    for i = 1, count do
      list[i] = value
    end
    return list
  end

  for text, f in pairs {
    ["65 arguments are past the limit of 64"] = function() sp.kernel(print)(unpack(copies(x, 65))) end,
    ["rank 33 is past the limit of 32"] = function() sp.ones(copies(1, 32)):unsqueeze(1) end,
    ['entry "w": expected a Tensor, got 1'] = function() sp.State { w = 1 } end,
    ["expected a table to fill"] = function() x:toList(1) end,
    ["expected a Tensor, got"] = function() x:dot(sp.rng(1)) end,
    ["bf16 cannot hold every index up to 257"] = function() sp.zeros({}, "bf16"):argmax_(sp.ones { 257 }, 1) end,
    ["f16 cannot hold every index up to 2049"] = function() sp.zeros({}, "f16"):argmax_(sp.ones { 2049 }, 1) end,
    ["bool cannot hold every index"] = function() sp.zeros({}, "bool"):argmax_(x, 1) end,
    ['slot "w.momentum_buffer": expected a floating type, got i64'] = function()
      sp.optim
        .sgd({ momentum = 0.5 })
        :load(sp.State { ["sgd.step"] = sp.tensor(1, "i64"), ["w.momentum_buffer"] = x:to "i64" })
    end,
    ['into: entry 1 "w": '] = function()
      local halve = sp.kernel(function(y) return y / 2 end)
      halve:into(sp.State { w = x:to "i32" }, sp.State { w = x })
    end,
  } do
    it(text, function() expect.error(text, f) end)
  end
end)
