--- The ways to thin out a task vector. `choose(base, x, model, settings)` gives a number or a mask, by which
--- `keep`, in a kernel, zeroes some of the changes.
local changes = require "statepack.merge.changes"
local check = require "statepack.check"
local eachBlock = require "statepack.merge.blocks"
local sp = require("statepack.core").public

local thinning = {}

local function masked(values, kept) return sp.where(kept, values, 0) end

local function pairOf(base, x)
  return function(visit) visit(base, x) end
end

thinning.none = { choose = function() return 0.0 end, keep = function(values) return values end }

--- The smallest magnitude among the largest `density` of `total` changes: at least one, but for a density of 0.
---@param eachPair fun(visit: fun(base: any, x: any)) Visits the entries.
---@param total integer
---@param density number
---@return number
function thinning.threshold(eachPair, total, density)
  if density == 1 or total == 0 then return 0.0 end
  if density == 0 then return math.huge end
  return changes.kthLargest(eachPair, total, math.max(1, math.floor(density * total)))
end

--- TIES keeps the largest changes.
thinning.largest = {
  choose = function(base, x, model)
    return model.threshold or thinning.threshold(pairOf(base, x), x:nElement(), model.density)
  end,
  keep = function(values, least) return sp.where(values:abs():lt(least), 0, values) end,
}

local within = sp.kernel(function(base, x, least, most)
  local sizes = changes.magnitudes(base, x)
  return sizes:ge(least):band(sizes:le(most))
end)

--- Model Breadcrumbs drops the largest `gamma` of the changes as outliers, and keeps the next largest.
thinning.middle = {
  choose = function(base, x, model)
    local total = x:nElement()
    local kept = math.floor(model.density * total)
    local outliers = math.min(math.floor(model.gamma * total), total - kept)
    if kept == 0 then return sp.zeros(x:shape(), "bool") end
    local least = changes.kthLargest(pairOf(base, x), total, outliers + kept)
    return within(base, x, least, changes.kthLargest(pairOf(base, x), total, outliers + 1))
  end,
  keep = masked,
}

--- DARE keeps each change with the chance `density`.
thinning.random = {
  choose = function(_, x, model, settings) return settings.rng:bernoulli(x:shape(), model.density) end,
  keep = masked,
}

-- DELLA's chance rises evenly with a change's rank in its row, from `low` to `high`. That is the chance that a draw
-- is below `low`, or is below `high` while the change beats a rival from its row that the draw picks. So nothing
-- has to be sorted.
local pickRival = sp.kernel(function(draw, position, low, high, others)
  local rival = ((draw - low) / (high - low) * others + 1):to("i64"):clamp(1, others)
  return rival + rival:ge(position):to "i64"
end)

local survives = sp.kernel(function(draw, position, low, high, size, rival, rivalSize)
  local wins = size:gt(rivalSize):bor(size:eq(rivalSize):band(position:gt(rival)))
  return draw:lt(low):bor(draw:lt(high):band(wins))
end)

thinning.ranked = {
  choose = function(base, x, model, settings)
    local low, high, d =
      model.density - model.epsilon, model.density + model.epsilon, math.min(2, x:nDimension())
    if model.density % 1 == 0 or d == 0 or x:size(d) < 2 then
      return thinning.random.choose(base, x, model, settings)
    elseif low < -1e-9 or high > 1 + 1e-9 then
      check.fail("%sdensity and epsilon give chances from %g to %g", settings.place, low, high)
    end
    local kept, position = sp.zeros(x:shape(), "bool"), sp.arange(x:size(d), "i64") + 1
    for _ = 3, x:nDimension() do
      position = position:unsqueeze(-1)
    end
    local function drawRows(ofBase, ofX, ofKept)
      local sizes, draws = changes.magnitudes(ofBase, ofX), settings.rng:uniform(ofX:shape(), "f32")
      local rivals = pickRival(draws, position, low, high, x:size(d) - 1)
      local rivalSizes = sizes:gather(d, rivals)
      survives:into(ofKept, draws, position, low, high, sizes, rivals, rivalSizes)
      for _, tensor in ipairs { sizes, draws, rivals, rivalSizes } do
        tensor:free()
      end
    end
    if d == 1 then
      drawRows(base, x, kept)
    else
      eachBlock({ base, x, kept }, drawRows)
    end
    return kept
  end,
  keep = masked,
}

return thinning
