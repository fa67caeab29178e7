--- The activations that are no method of a tensor. Each is written so that its gradient at a kink is PyTorch's.
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local sp = require("statepack.core").public

local activations = {}

--- Makes a layer of a function of one wide tensor.
local function activation(f)
  return function(x, setting)
    operands.shapeOf("x", x, 0)
    return operands.like(x, f(operands.widened(x), setting))
  end
end

-- Unlike `clamp`, `relu` passes no gradient at its kink.
local function hardsigmoid(x) return (1 - (0.5 - x * (1 / 6)):relu()):relu() end

activations.hardsigmoid = activation(hardsigmoid)
activations.hardswish = activation(function(x) return x * hardsigmoid(x) end)

activations.leakyRelu = activation(
  function(x, slope) return sp.where(x:gt(0), x, x * numeric.finite("slope", slope, 0.01)) end
)

-- Without the bound, a large x would overflow in the branch that is not taken, and make its gradient NaN.
activations.elu = activation(
  function(x, alpha) return sp.where(x:gt(0), x, x:clamp(nil, 0):expm1() * numeric.finite("alpha", alpha, 1)) end
)

return activations
