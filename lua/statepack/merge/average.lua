--- Merges that are a weighted sum of the models: the mean and SLERP.
local fold = require "statepack.merge.fold"
local job = require "statepack.merge.job"
local numeric = require "statepack.numeric"
local sources = require "statepack.merge.sources"
local sp = require("statepack.core").public

-- Nearer to parallel than this, the sines that SLERP divides are mostly rounding error.
local PARALLEL_COSINE = 0.9995

local weightedSum = fold({
  start = function(first, weight) return { first * weight } end,
  add = function(sums, _, x, weight) return { sums[1] + x * weight } end,
  finish = function(sums) return sums[1] end,
})

local average = {}

function average.mean(list, given)
  local models, options = sources.list(list), job.options(given, "weights")
  local weights = job.shares(job.weights(options.weights, models.to))
  local function term(i) return weights[i + 1] end
  return job.run(models, options, function(_, others)
    return function(first, index) return weightedSum(first, index, others, weights[1], term) end
  end)
end

local function slerpWeights(a, b, t)
  local cosine = sp.TensorPack({ a }):dot(sp.TensorPack({ b })) / (a:norm() * b:norm())
  -- A tensor of zeros gives NaN, which fails the test too.
  if math.abs(cosine) <= PARALLEL_COSINE then
    local angle = math.acos(cosine)
    return math.sin((1 - t) * angle) / math.sin(angle), math.sin(t * angle) / math.sin(angle)
  end
  return 1 - t, t
end

function average.slerp(a, b, t, options)
  t, options = numeric.finite("t", t), job.options(options)
  return job.run({ from = 1, to = 2, a, b }, options, function(_, others)
    return function(x, index)
      local y = others[1].read(index)
      local ofX, ofY = slerpWeights(x, y, t)
      local held = { read = function() return y end }
      return weightedSum(x, index, { held }, ofX, function() return ofY end)
    end
  end)
end

return average
