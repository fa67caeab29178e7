--- mergekit's `task_arithmetic`, `ties`, `dare_linear` and `dare_ties`. They are one method: thin out each task
--- vector, perhaps rescale and weigh it, perhaps elect signs, and add the sum to the base.
local eachBlock = require "statepack.merge.blocks"
local fold = require "statepack.merge.fold"
local forPrecision = require "statepack.cli.recipe.precision"
local sp = require("statepack.core").public
local trimThreshold = require "statepack.merge.trim"

-- A sum of weights, or of magnitudes, that is smaller than this is not divided by.
local TINY_WEIGHT, TINY_MAGNITUDE = 1e-8, 1e-7

-- Each keeps some of the changes, given its selector: nothing, a threshold, or a mask.
local THINNING = {
  none = function(change) return change end,
  magnitude = function(change, threshold) return sp.where(change:abs():lt(threshold), 0, change) end,
  random = function(change, kept) return sp.where(kept, change, 0) end,
}

local function summed(round)
  return {
    sums = 1,
    start = function() return { 0 } end,
    add = function(sums, term) return { sums[1] + term } end,
    mix = function(sums, totalWeight) return round(round(sums[1]) / totalWeight) end,
  }
end

-- The sign is not known until every model is in, so both signs get their sum, and their weight if it is needed.
local function elected(round, normalize)
  return {
    sums = normalize and 5 or 3,
    start = function() return { 0, 0, 0, 0, 0 } end,
    add = function(sums, term, weight)
      local new = { sums[1] + term, sums[2] + term:maximum(0), sums[3] + term:minimum(0) }
      if normalize then
        new[4] = sums[4] + term:gt(0):to(term:dtype()) * weight
        new[5] = sums[5] + term:lt(0):to(term:dtype()) * weight
      end
      return new
    end,
    mix = function(sums, _)
      local up = sums[1]:ge(0)
      local sum = round(sp.where(up, sums[2], sums[3]))
      if not normalize then return sum end
      local weight = round(sp.where(up, sums[4], sums[5]))
      return round(sum / sp.where(weight:eq(0), 1, weight))
    end,
  }
end

local toolsFor = forPrecision(function(precision, outDtype, thinning, elects, normalize)
  local round, thin = precision.round, THINNING[thinning]
  local function change(base, x) return round(x - base) end
  local mixer = elects and elected(round, normalize) or summed(round)
  return {
    constant = precision.constant,
    magnitude = sp.kernel(function(base, x)
      local size = change(round(base), round(x)):abs()
      return sp.where(size:isNan(), math.huge, size)
    end),
    sizesBeforeAndAfter = sp.kernel(function(base, x, selector)
      local size = change(round(base), round(x)):abs()
      return size, thin(size, selector)
    end),
    merge = fold({
      sums = mixer.sums,
      widen = round,
      dtype = outDtype,
      start = mixer.start,
      add = function(sums, base, x, weight, selector, gain)
        local kept = thin(change(base, x), selector)
        if thinning ~= "none" then kept = round(kept * gain) end
        return mixer.add(sums, round(kept * weight), weight)
      end,
      finish = function(sums, base, lambda, totalWeight)
        return round(base + round(mixer.mix(sums, totalWeight) * lambda))
      end,
    }),
  }
end)

-- What gives a thinned task vector the sum of magnitudes that it had before.
local function restoringGain(tools, base, x, selector)
  local before, after, mask = 0, 0, type(selector) ~= "number" and selector or nil
  eachBlock({ base, x, mask }, function(ofBase, ofX, ofMask)
    local all, kept = tools.sizesBeforeAndAfter(ofBase, ofX, ofMask or selector)
    before, after = before + all:sum(), after + kept:sum()
    all:free()
    kept:free()
  end)
  if after < TINY_MAGNITUDE then return 1.0 end
  return tools.constant(before / after)
end

local function selectorFor(thinning, tools, base, x, density, rng)
  if thinning == "random" then return rng:bernoulli(x:shape(), density) end
  if thinning == "none" then return 0.0 end
  if density == 0 then return math.huge end
  return trimThreshold(tools.magnitude, function(visit) visit(base, x) end, base:nElement(), density)
end

--- Returns the function that merges an entry.
---@param thinning "none"|"magnitude"|"random"
---@param elects boolean
return function(thinning, elects)
  ---@param step statepack.recipe.Step
  return function(step, base, others, rng)
    local shared = step.shared --[[@as table]]
    local tools = toolsFor(step.dtype, step.outDtype, thinning, elects, elects and shared.normalize)
    if #others == 0 then return base:to(step.dtype):to(step.outDtype) end

    local total = 0
    for _, values in ipairs(step.perModel) do
      total = total + tools.constant(values.weight)
    end
    total = shared.normalize and math.abs(total) >= TINY_WEIGHT and tools.constant(total) or 1.0

    local function operands(i, x)
      local values = step.perModel[i]
      local selector = selectorFor(thinning, tools, base, x, values.density, rng)
      local gain = shared.rescale and values.density < 1 and restoringGain(tools, base, x, selector) or 1.0
      return tools.constant(values.weight), selector, gain
    end
    return tools.merge(base, 0, others, operands, shared.lambda, total)
  end
end
