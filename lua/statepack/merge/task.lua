--- Merges that add task vectors, the models' differences from a base, to that base.
local check = require "statepack.check"
local driver = require "statepack.merge.driver"
local fold = require "statepack.merge.fold"
local numeric = require "statepack.numeric"
local parameters = require "statepack.merge.parameters"
local sources = require "statepack.merge.sources"
local sp = require("statepack.core").public
local trimThreshold = require "statepack.merge.trim"

-- Equal infinities, as in an attention mask, differ by nothing.
local function change(base, x) return sp.where(x:eq(base), 0, x - base) end

-- Adding a zero would drop the sign of -0.
local function shifted(base, shift) return sp.where(shift:eq(0), base, base + shift) end

local function startAtZero() return { 0 } end
local function addToBase(sums, base, scale) return shifted(base, sums[1] * scale) end

local sumChanges = fold({
  sums = 1,
  start = startAtZero,
  add = function(sums, base, x, weight) return { sums[1] + change(base, x) * weight } end,
  finish = addToBase,
})

local sumKeptChanges = fold({
  sums = 1,
  start = startAtZero,
  add = function(sums, base, x, weight, kept)
    return { sums[1] + sp.where(kept, change(base, x), 0) * weight }
  end,
  finish = addToBase,
})

-- The sign is not known until every model is in, so both signs get their sum and their total weight.
local meanOfAgreeing = fold({
  sums = 4,
  start = function() return { 0, 0, 0, 0 } end,
  add = function(sums, base, x, weight, threshold)
    local full = change(base, x)
    local trimmed = sp.where(full:abs():lt(threshold), 0, full)
    return {
      sums[1] + trimmed:maximum(0) * weight,
      sums[2] + trimmed:gt(0):to(base:dtype()) * weight,
      sums[3] + trimmed:minimum(0) * weight,
      sums[4] + trimmed:lt(0):to(base:dtype()) * weight,
    }
  end,
  finish = function(sums, base, scale)
    local vote = sums[1] + sums[3]
    local up = vote:gt(0)
    local mean = sp.where(up, sums[1], sums[3]) / sp.where(up, sums[2], sums[4])
    return shifted(base, sp.where(vote:eq(0), 0, mean) * scale)
  end,
})

-- NaN counts as the largest change, so that it shows in the result.
local magnitude = sp.kernel(function(base, x)
  local wide = numeric.wideType(base)
  local size = change(numeric.as(base, wide), numeric.as(x, wide)):abs()
  return sp.where(size:isNan(), math.huge, size)
end)

-- The entries that share a density are trimmed together. Returns each density's threshold.
---@param densities table<integer, number>
---@return table<number, number>
local function modelThresholds(base, model, densities)
  local groups, thresholds = {}, {}
  for index, entry in ipairs(base.entries) do
    if entry.floating then
      local group = groups[densities[index]] or { total = 0 }
      groups[densities[index]], group[#group + 1], group.total = group, index, group.total + entry.count
    end
  end
  for density, group in pairs(groups) do
    local function eachPair(visit)
      for _, index in ipairs(group) do
        local from, to = base.read(index), model.read(index)
        visit(from, to)
        from:free()
        to:free()
      end
    end
    thresholds[density] = trimThreshold(magnitude, eachPair, group.total, density)
  end
  return thresholds
end

local function entryThreshold(base, x, density)
  return trimThreshold(magnitude, function(visit) visit(base, x) end, base:nElement(), density)
end

-- They stay unscaled, which leaves an even vote exactly even.
local function votingWeights(weights, place)
  parameters.shares(weights, place)
  for i, weight in ipairs(weights) do
    numeric.nonNegative(("%sweights[%d]"):format(place, i), weight)
  end
  return weights
end

local function arguments(base, list, given, ...)
  local models, options = sources.list(list), driver.options(given, "weights", "scale", ...)
  models.from, models[0] = 0, base
  return models, options
end

-- Runs a merge whose `prepare` also gets the values of the weights and the scale for each entry.
local function run(models, options, refineWeights, prepare)
  local weights = parameters.weights(options.weights, models.to, refineWeights)
  local scale = parameters.number("scale", options.scale, numeric.finite, 1)
  return driver.run(models, options, function(base, others)
    local entries = base.entries
    return prepare(base, others, parameters.evaluate(weights, entries), parameters.evaluate(scale, entries))
  end)
end

local task = {}

function task.taskArithmetic(baseModel, list, given)
  local models, options = arguments(baseModel, list, given)
  return run(models, options, nil, function(_, others, weights, scales)
    return function(x, index)
      return sumChanges(x, index, others, function(i) return weights[index][i] end, scales[index])
    end
  end)
end

function task.ties(baseModel, list, given)
  local models, options = arguments(baseModel, list, given, "density", "perEntry")
  local density = parameters.number("density", options.density, numeric.aboveZero, 0.2)
  local perEntry = numeric.flag("perEntry", options.perEntry)

  return run(models, options, votingWeights, function(base, others, weights, scales)
    local densities, thresholds = parameters.evaluate(density, base.entries), {}
    for i = 1, perEntry and 0 or #others do
      thresholds[i] = modelThresholds(base, others[i], densities)
    end
    return function(x, index)
      local kept = densities[index]
      local function operands(i, y)
        return weights[index][i], perEntry and entryThreshold(x, y, kept) or thresholds[i][kept]
      end
      return meanOfAgreeing(x, index, others, operands, scales[index])
    end
  end)
end

function task.dare(baseModel, list, given)
  local models, options = arguments(baseModel, list, given, "density", "rng")
  local density = parameters.number("density", options.density, numeric.aboveZero, 0.1)
  -- The draws come from a copy, so that a merge that fails leaves the caller's generator as it was.
  local rng = sp.rng(0)
  if options.rng ~= nil then
    check.expect(check.typeOf(options.rng) == check.typeOf(rng), "a generator from sp.rng", options.rng)
    rng:load(options.rng:state())
  end

  local merged = run(models, options, nil, function(base, others, weights, scales)
    local densities = parameters.evaluate(density, base.entries)
    return function(x, index)
      local chance = densities[index]
      local function operands(i) return weights[index][i] / chance, rng:bernoulli(x:shape(), chance) end
      return sumKeptChanges(x, index, others, operands, scales[index])
    end
  end)
  if options.rng then options.rng:load(rng:state()) end
  return merged
end

return task
