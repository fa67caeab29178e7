--- The rules that add task vectors, the models' differences from a base, to that base. They are one method: thin
--- out each task vector, perhaps rescale it, weigh it, perhaps elect signs, and add the sum.
local eachBlock = require "statepack.merge.blocks"
local fold = require "statepack.merge.fold"
local kthLargest = require "statepack.merge.select"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

-- A sum of weights, or of magnitudes, that is smaller than this is not divided by.
local TINY_WEIGHT, TINY_MAGNITUDE = 1e-8, 1e-7

-- Equal infinities, as in an attention mask, differ by nothing.
local function change(base, x)
  local wide = numeric.wideType(base)
  base, x = numeric.as(base, wide), numeric.as(x, wide)
  return sp.where(x:eq(base), 0, x - base)
end

-- Adding a zero would drop the sign of -0.
local function shifted(base, shift) return sp.where(shift:eq(0), base, base + shift) end

-- NaN counts as the largest change, so that it shows in the result.
local magnitude = sp.kernel(function(base, x)
  local size = change(base, x):abs()
  return sp.where(size:isNan(), math.huge, size)
end)

local task = {}

--- The smallest magnitude of a change that is among the largest `density` of `total`: at least one, but for a
--- density of 0.
---@param eachPair fun(visit: fun(base: any, x: any)) Visits the entries, and is called up to a few times.
---@param total integer How many values they have.
---@param density number
---@return number
function task.threshold(eachPair, total, density)
  if density == 1 or total == 0 then return 0.0 end
  if density == 0 then return math.huge end
  local function eachMagnitude(visit)
    local function visitBlock(base, x)
      local sizes = magnitude(base, x)
      visit(sizes)
      sizes:free()
    end
    eachPair(function(base, x) eachBlock({ base, x }, visitBlock) end)
  end
  return kthLargest(eachMagnitude, total, math.max(1, math.floor(density * total)))
end

-- Ways to thin a task vector. `choose` gives a number or a mask, by which `keep` zeroes some of the changes.
local WHOLE = { choose = function() return 0.0 end, keep = function(changes) return changes end }

local LARGEST = {
  choose = function(base, x, model)
    return model.threshold or task.threshold(function(visit) visit(base, x) end, x:nElement(), model.density)
  end,
  keep = function(changes, least) return sp.where(changes:abs():lt(least), 0, changes) end,
}

local RANDOM = {
  choose = function(_, x, model, settings) return settings.rng:bernoulli(x:shape(), model.density) end,
  keep = function(changes, kept) return sp.where(kept, changes, 0) end,
}

local function summed(keep)
  return fold({
    sums = 1,
    start = function() return { 0 } end,
    add = function(sums, base, x, choice, factor) return { sums[1] + keep(change(base, x), choice) * factor } end,
    finish = function(sums, base, scale) return shifted(base, sums[1] * scale) end,
  })
end

-- The sign is not known until every model is in. So the sums are the vote, its positive part, and for a mean the
-- weights on either side.
local function elected(keep, normalize)
  return fold({
    sums = normalize and 4 or 2,
    start = function() return { 0, 0, 0, 0 } end,
    add = function(sums, base, x, choice, factor, weight)
      local term = keep(change(base, x), choice) * factor
      return {
        sums[1] + term,
        sums[2] + term:maximum(0),
        normalize and sums[3] + term:gt(0):to(term:dtype()) * weight or nil,
        normalize and sums[4] + term:lt(0):to(term:dtype()) * weight or nil,
      }
    end,
    finish = function(sums, base, scale, evenVote)
      local vote, up = sums[1], sums[1]:ge(0)
      local agreed = sp.where(up, sums[2], vote - sums[2])
      if normalize then
        local weight = sp.where(up, sums[3], sums[4])
        agreed = agreed / sp.where(weight:eq(0), 1, weight)
      end
      return shifted(base, sp.where(vote:eq(0), agreed * evenVote, agreed) * scale)
    end,
  })
end

-- What gives a thinned task vector the sum of magnitudes that it had before.
local function restoringGain(sizes, base, x, choice)
  local before, after, mask = 0, 0, type(choice) ~= "number" and choice or nil
  eachBlock({ base, x, mask }, function(ofBase, ofX, ofMask)
    local all, kept = sizes(ofBase, ofX, ofMask or choice)
    before, after = before + all:sum(), after + kept:sum()
    all:free()
    kept:free()
  end)
  return after < TINY_MAGNITUDE and 1.0 or before / after
end

---@return statepack.merge.Rule
local function rule(thinning, elects)
  local sum = elects and elected(thinning.keep, false) or summed(thinning.keep)
  local mean = elects and elected(thinning.keep, true) or sum
  local sizes = sp.kernel(function(base, x, choice)
    local size = change(base, x):abs()
    return size, thinning.keep(size, choice)
  end)

  return function(base, models, settings)
    if #models == 0 then return base:to(settings.dtype) end
    local scale, total = settings.scale, 0
    for _, model in ipairs(models) do
      total = total + model.weight
    end
    if settings.normalize and not elects and math.abs(total) >= TINY_WEIGHT then scale = scale / total end

    local function operands(model, x)
      local choice, factor = thinning.choose(base, x, model, settings), model.weight
      if settings.rescale == "byDensity" then
        factor = factor / model.density
      elseif settings.rescale and model.density < 1 then
        factor = factor * restoringGain(sizes, base, x, choice)
      end
      return choice, factor, model.weight
    end
    return (settings.normalize and mean or sum)(
      base,
      models,
      settings.dtype,
      operands,
      scale,
      settings.evenVote or 0.0
    )
  end
end

task.arithmetic = rule(WHOLE, false)
task.ties = rule(LARGEST, true)
task.dare, task.dareTies = rule(RANDOM, false), rule(RANDOM, true)

return task
