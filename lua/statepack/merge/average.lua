--- Merges that are a weighted sum of the models: the mean and SLERP.
local arcWeights = require "statepack.merge.arc"
local driver = require "statepack.merge.driver"
local fold = require "statepack.merge.fold"
local numeric = require "statepack.numeric"
local parameters = require "statepack.merge.parameters"
local sources = require "statepack.merge.sources"
local sp = require("statepack.core").public

-- For weights that sum to 1. A value on which all the models agree is kept: rounding would move it, and a
-- weight of 0 would make NaN of an infinity.
local weightedMean = fold({
  sums = 2,
  start = function(first, weight) return { first * weight, first:eq(first) } end,
  add = function(sums, first, x, weight) return { sums[1] + x * weight, sums[2]:band(x:eq(first)) } end,
  finish = function(sums, first) return sp.where(sums[2], first, sums[1]) end,
})

local weightedSum = fold({
  sums = 1,
  start = function(first, weight) return { first * weight } end,
  add = function(sums, _, x, weight) return { sums[1] + x * weight } end,
  finish = function(sums) return sums[1] end,
})

local average = {}

function average.mean(list, given)
  local models, options = sources.list(list), driver.options(given, "weights")
  local weights = parameters.weights(options.weights, models.to, parameters.shares)
  return driver.run(models, options, function(first, others)
    local shares = parameters.evaluate(weights, first.entries)
    return function(x, index)
      return weightedMean(x, index, others, function(i) return shares[index][i + 1] end, shares[index][1])
    end
  end)
end

function average.slerp(a, b, t, options)
  t, options = parameters.number("t", t, numeric.finite), driver.options(options)
  return driver.run({ from = 1, to = 2, a, b }, options, function(first, others)
    local positions = parameters.evaluate(t, first.entries)
    return function(x, index)
      local y = others[1].read(index)
      local cosine = x:dot(y) / (x:norm() * y:norm()) -- NaN if either is all zeros, or is not finite
      local ofX, ofY, straight = arcWeights(cosine, positions[index])
      local held = { read = function() return y end }
      return (straight and weightedMean or weightedSum)(x, index, { held }, function() return ofY end, ofX)
    end
  end)
end

return average
