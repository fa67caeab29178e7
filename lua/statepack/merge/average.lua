--- Weighted sums of the models themselves.
local fold = require "statepack.merge.fold"
local parameters = require "statepack.merge.parameters"
local pass = require "statepack.grad.pass"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

-- A value on which all the models agree is multiplied once, by the total: rounding would move it, and a weight
-- of 0 would make NaN of an infinity.
local weightedSum = fold({
  sums = 2,
  start = function(first, weight) return { first * weight, first:eq(first) } end,
  add = function(sums, first, x, weight) return { sums[1] + x * weight, sums[2]:band(x:eq(first)) } end,
  finish = function(sums, first, _, total) return sp.where(sums[2], first * total, sums[1]) end,
})

-- Under sp.grad, that choice would give the first model all of such a value's gradient.
local plainSum = fold({
  sums = 1,
  start = function(first, weight) return { first * weight } end,
  add = function(sums, _, x, weight) return { sums[1] + x * weight } end,
  finish = function(sums) return sums[1] end,
})

local average = {}

--- The models' weights, over their sum if `settings.normalize`.
---@param models statepack.merge.Input[]
---@param settings table
---@return number[]
function average.weights(models, settings)
  local weights = {}
  for i, model in ipairs(models) do
    weights[i] = model.weight
  end
  return settings.normalize and parameters.shares(weights, settings.place) or weights
end

--- The sum of the weights, which is exactly 1 if they were meant to add up to that.
---@param weights number[]
---@return number
function average.total(weights)
  local total = 0.0
  for _, weight in ipairs(weights) do
    total = total + weight
  end
  return math.abs(total - 1) < 1e-12 and 1.0 or total
end

--- Each model times its weight, which like `total` is a number or a tensor that broadcasts.
---@param models statepack.merge.Input[]
---@param dtype string
function average.sum(models, total, dtype)
  local first = models[1].read()
  local function operands(model) return model.weight end
  local sum = pass.open and plainSum or weightedSum
  local merged = sum(first, { unpack(models, 2) }, dtype, operands, models[1].weight, total)
  first:free()
  return merged
end

---@type statepack.merge.Rule
function average.linear(_, models, settings)
  local weights, weighted = average.weights(models, settings), {}
  for i, model in ipairs(models) do
    weighted[i] = { read = model.read, onDisk = model.onDisk, weight = weights[i] }
  end
  return average.sum(weighted, average.total(weights), settings.dtype)
end

return average
