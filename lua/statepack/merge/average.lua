--- The rules that give a weighted sum of the models: the mean and SLERP.
local fold = require "statepack.merge.fold"
local parameters = require "statepack.merge.parameters"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

-- Nearer to parallel than this, the sines that SLERP divides are mostly rounding error.
local PARALLEL_COSINE = 0.9995

-- A value on which all the models agree is multiplied once, by the total: rounding would move it, and a weight
-- of 0 would make NaN of an infinity.
local weightedSum = fold({
  sums = 2,
  start = function(first, weight) return { first * weight, first:eq(first) } end,
  add = function(sums, first, x, weight) return { sums[1] + x * weight, sums[2]:band(x:eq(first)) } end,
  finish = function(sums, first, _, total) return sp.where(sums[2], first * total, sums[1]) end,
})

local function combine(first, others, weights, dtype)
  local total = 0.0
  for _, weight in ipairs(weights) do
    total = total + weight
  end
  if math.abs(total - 1) < 1e-12 then total = 1.0 end
  return weightedSum(first, others, dtype, function(_, _, i) return weights[i + 1] end, weights[1], total)
end

---@type table<string, statepack.merge.Rule>
local average = {}

function average.linear(_, models, settings)
  local weights = {}
  for i, model in ipairs(models) do
    weights[i] = model.weight
  end
  if settings.normalize then weights = parameters.shares(weights, settings.place) end
  local first = models[1].read()
  local merged = combine(first, { unpack(models, 2) }, weights, settings.dtype)
  first:free()
  return merged
end

function average.slerp(a, models, settings)
  local b, t = models[1].read(), settings.t
  local cosine = a:dot(b) / math.max(a:norm() * b:norm(), settings.eps or 0)
  local weights = { 1 - t, t }
  if math.abs(cosine) <= PARALLEL_COSINE then
    local angle = math.acos(cosine)
    weights = { math.sin((1 - t) * angle) / math.sin(angle), math.sin(t * angle) / math.sin(angle) }
  end
  return combine(a, { { read = function() return b end } }, weights, settings.dtype)
end

return average
