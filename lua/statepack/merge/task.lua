--- Merges that add task vectors, the models' differences from a base, to that base.
local check = require "statepack.check"
local fold = require "statepack.merge.fold"
local job = require "statepack.merge.job"
local kthLargest = require "statepack.merge.select"
local numeric = require "statepack.numeric"
local sources = require "statepack.merge.sources"
local sp = require("statepack.core").public

-- Equal infinities, as in an attention mask, differ by nothing.
local function change(base, x) return sp.where(x:eq(base), 0, x - base) end

local function startAtZero() return { 0 } end
local function addToBase(sums, base, scale) return base + sums[1] * scale end

local sumChanges = fold({
  start = startAtZero,
  add = function(sums, base, x, weight) return { sums[1] + change(base, x) * weight } end,
  finish = addToBase,
})

local sumKeptChanges = fold({
  start = startAtZero,
  add = function(sums, base, x, weight, kept)
    return { sums[1] + sp.where(kept, change(base, x), 0) * weight }
  end,
  finish = addToBase,
})

-- The sign is not known until every model is in, so both signs get their sum and their total weight.
local meanOfAgreeing = fold({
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
    return base + sp.where(vote:eq(0), 0, mean) * scale
  end,
})

-- NaN counts as the largest change, so that it shows in the result.
local magnitude = sp.kernel(function(base, x)
  local wide = numeric.wideType(base)
  local size = change(numeric.as(base, wide), numeric.as(x, wide)):abs()
  return sp.where(size:isNan(), math.huge, size)
end)

local function keptCount(density, total) return math.max(1, math.floor(density * total)) end

-- The least magnitude that survives trimming, over the whole of a model's task vector.
local function modelThreshold(base, model, density)
  local total = 0
  for _, entry in ipairs(base.entries) do
    if entry.floating then total = total + entry.count end
  end
  if density == 1 or total == 0 then return 0.0 end

  return kthLargest(function(visit)
    for index, entry in ipairs(base.entries) do
      if entry.floating then
        local from, to = base.read(index), model.read(index)
        local sizes = magnitude(from, to)
        local values = sizes:flatten()
        from:free()
        to:free()
        sizes:free()
        visit(values)
        values:free()
      end
    end
  end, total, keptCount(density, total))
end

local function entryThreshold(base, x, density)
  local total = base:nElement()
  if density == 1 or total == 0 then return 0.0 end
  return magnitude(base, x):flatten():kthValue(total - keptCount(density, total) + 1)
end

local function settings(base, list, given, ...)
  local models, options = sources.list(list), job.options(given, "weights", "scale", ...)
  models.from, models[0] = 0, base
  return models, options, job.weights(options.weights, models.to), numeric.finite("scale", options.scale, 1)
end

local task = {}

function task.taskArithmetic(base, list, given)
  local models, options, weights, scale = settings(base, list, given)
  local function term(i) return weights[i] end
  return job.run(models, options, function(_, others)
    return function(x, index) return sumChanges(x, index, others, scale, term) end
  end)
end

function task.ties(base, list, given)
  local models, options, weights, scale = settings(base, list, given, "density", "perEntry")
  local density = numeric.aboveZero("density", options.density, 0.2)
  local perEntry = numeric.flag("perEntry", options.perEntry)
  job.shares(weights) -- For its check alone: unscaled weights leave an even vote exactly even.
  for i, weight in ipairs(weights) do
    numeric.nonNegative(("weights[%d]"):format(i), weight)
  end

  return job.run(models, options, function(first, others)
    local thresholds = {}
    for i = 1, perEntry and 0 or #others do
      thresholds[i] = modelThreshold(first, others[i], density)
    end
    return function(x, index)
      local function term(i, y) return weights[i], thresholds[i] or entryThreshold(x, y, density) end
      return meanOfAgreeing(x, index, others, scale, term)
    end
  end)
end

function task.dare(base, list, given)
  local models, options, weights, scale = settings(base, list, given, "density", "rng")
  local density = numeric.aboveZero("density", options.density, 0.1)
  -- The draws come from a copy, so that a merge that fails leaves the caller's generator as it was.
  local rng = sp.rng(0)
  if options.rng ~= nil then
    check.expect(check.typeOf(options.rng) == check.typeOf(rng), "a generator from sp.rng", options.rng)
    rng:load(options.rng:state())
  end

  local function term(i, x) return weights[i] / density, rng:bernoulli(x:shape(), density) end
  local merged = job.run(models, options, function(_, others)
    return function(x, index) return sumKeptChanges(x, index, others, scale, term) end
  end)
  if options.rng then options.rng:load(rng:state()) end
  return merged
end

return task
