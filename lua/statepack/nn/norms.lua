--- Normalizing layers.
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"

local norms = {}

local like, widened = operands.like, operands.widened

local KEYS = { "eps" }

--- A weight or bias for the rows of x, with a size of 1 for each dimension of a population's batch.
local function perRow(name, parameter, xShape)
  local shape = operands.shapeOf(name, parameter, 1)
  operands.checkFit("x", xShape, name, shape, #shape - 1)
  for _ = #shape + 1, #shape > 1 and #xShape or 0 do
    parameter = parameter:unsqueeze(-2)
  end
  return parameter
end

local function normalize(x, w, b, eps, centered)
  local shape = operands.shapeOf("x", x, 1)
  local y = internal.normalize(widened(x), eps, centered)
  if w ~= nil then y = y * perRow("w", w, shape) end
  if b ~= nil then y = y + perRow("b", b, shape) end
  return like(x, y)
end

function norms.layerNorm(x, ...)
  local options, w, b = operands.optional(KEYS, 2, ...)
  return normalize(x, w, b, numeric.nonNegative("eps", options.eps, 1e-5), true)
end

function norms.rmsNorm(x, ...)
  local options, w = operands.optional(KEYS, 1, ...)
  operands.shapeOf("x", x, 1)
  local epsilon = x:dtype() == "f64" and 2 ^ -52 or 2 ^ -23
  return normalize(x, w, nil, numeric.nonNegative("eps", options.eps, epsilon), false)
end

function norms.batchNorm(x, mean, var, ...)
  local options, w, b = operands.optional(KEYS, 2, ...)
  local shape = operands.shapeOf("x", x, 2)
  local function perChannel(name, values)
    operands.expectShape(name, values, { shape[2] })
    for _ = 3, #shape do
      values = values:unsqueeze(-1)
    end
    return widened(values)
  end
  local scale = (perChannel("var", var) + numeric.nonNegative("eps", options.eps, 1e-5)):rsqrt()
  if w ~= nil then scale = scale * perChannel("w", w) end
  local shift = -perChannel("mean", mean) * scale
  if b ~= nil then shift = shift + perChannel("b", b) end
  return like(x, x * scale + shift)
end

return norms
