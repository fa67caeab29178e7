--- Normalizing layers.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local sp = require("statepack.core").public

local norms = {}

local like, widened = operands.like, operands.widened

local KEYS, LAYER_KEYS, BATCH_KEYS = { "eps" }, { "eps", "dims" }, { "eps", "training", "momentum" }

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
  local options, w, b = operands.optional(LAYER_KEYS, 2, ...)
  local eps, dims =
    numeric.nonNegative("eps", options.eps, 1e-5), operands.sizes("dims", options.dims, 1, 1, 1)[1]
  if dims == 1 then return normalize(x, w, b, eps, true) end
  local shape = operands.shapeOf("x", x, dims)
  local function flat(name, parameter)
    if parameter == nil then return nil end
    local expected = operands.shapeOf(name, parameter, dims)
    for back = 0, dims - 1 do
      expected[#expected - back] = shape[#shape - back]
    end
    operands.expectShape(name, parameter, expected)
    return parameter:flatten(-dims)
  end
  return normalize(x:flatten(-dims), flat("w", w), flat("b", b), eps, true):reshape(shape)
end

--- A weight or statistic for the channels of x, which are its dimension 2.
local function perChannel(name, values, x)
  operands.expectShape(name, values, { x:size(2) })
  return widened(operands.along(values, x, 2))
end

function norms.groupNorm(x, groups, ...)
  local options, w, b = operands.optional(KEYS, 2, ...)
  local shape = operands.shapeOf("x", x, 2)
  groups = operands.sizes("groups", groups, 1, 1)[1]
  if shape[2] % groups ~= 0 then check.fail("groups: %d does not divide %d channels", groups, shape[2]) end
  local rows = widened(x):flatten(2)
  rows = rows:reshape { shape[1], groups, rows:size(2) / groups }
  local y = internal.normalize(rows, numeric.nonNegative("eps", options.eps, 1e-5), true):reshape(shape)
  if w ~= nil then y = y * perChannel("w", w, x) end
  if b ~= nil then y = y + perChannel("b", b, x) end
  return like(x, y)
end

function norms.rmsNorm(x, ...)
  local options, w = operands.optional(KEYS, 1, ...)
  operands.shapeOf("x", x, 1)
  local epsilon = x:dtype() == "f64" and 2 ^ -52 or 2 ^ -23
  return normalize(x, w, nil, numeric.nonNegative("eps", options.eps, epsilon), false)
end

--- Each channel's mean and variance over the batch, which running ones, if there are any, move towards.
local function batchStatistics(x, runningMean, runningVar, momentum)
  local others, count = { 1 }, x:size(1)
  for d = 3, x:nDimension() do
    others[d - 1], count = d, count * x:size(d)
  end
  if count < 2 then check.fail("x: training needs more than one value for each channel, got %d", count) end
  local mean, var = x:mean(others), x:var(others)
  if runningMean then
    sp.TensorPack({ runningMean, runningVar }):lerp_({ mean:detach(), var:detach() }, momentum)
  end
  return mean, var * ((count - 1) / count)
end

function norms.batchNorm(x, mean, var, ...)
  local options, w, b = operands.optional(BATCH_KEYS, 2, ...)
  local shape = operands.shapeOf("x", x, 2)
  local eps = numeric.nonNegative("eps", options.eps, 1e-5)
  local momentum = numeric.fraction("momentum", options.momentum, 0.1)
  local training = numeric.flag("training", options.training)
  w, b = w ~= nil and perChannel("w", w, x), b ~= nil and perChannel("b", b, x)
  if training then
    if mean ~= nil or var ~= nil then
      operands.expectShape("mean", mean, { shape[2] })
      operands.expectShape("var", var, { shape[2] })
    end
    mean, var = batchStatistics(widened(x), mean, var, momentum)
  end
  var, mean = perChannel("var", var, x), perChannel("mean", mean, x)
  if not training then -- Running statistics are not parameters, so they get no gradient.
    mean, var = mean:detach(), var:detach()
  end
  local scale = (var + eps):rsqrt()
  if w then scale = scale * w end
  if training then -- A batch's mean may dwarf its spread.
    local y = (widened(x) - mean) * scale
    return like(x, b and y + b or y)
  end
  local shift = -mean * scale
  return like(x, x * scale + (b and shift + b or shift))
end

return norms
