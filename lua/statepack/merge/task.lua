--- The rules that add task vectors, the models' differences from a base, to that base. They are one method: thin
--- out each task vector, perhaps rescale it, weigh it, perhaps elect signs, and add the sum.
local changes = require "statepack.merge.changes"
local eachBlock = require "statepack.merge.blocks"
local fold = require "statepack.merge.fold"
local sp = require("statepack.core").public
local thinnings = require "statepack.merge.thinning"

-- A sum of weights, or of magnitudes, that is smaller than this is not divided by.
local TINY_WEIGHT, TINY_MAGNITUDE = 1e-8, 1e-7

local function summed(keep)
  return fold({
    sums = 1,
    start = function() return { 0 } end,
    add = function(sums, base, x, choice, factor)
      return { sums[1] + keep(changes.of(base, x), choice) * factor }
    end,
    finish = function(sums, base, scale) return changes.addTo(base, sums[1] * scale) end,
  })
end

-- The sign is not known until every model is in. So the sums are the vote, its positive part, and for a mean the
-- weights on either side.
local function elected(keep, normalize)
  return fold({
    sums = normalize and 4 or 2,
    start = function() return { 0, 0, 0, 0 } end,
    add = function(sums, base, x, choice, factor, weight)
      local term = keep(changes.of(base, x), choice) * factor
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
      return changes.addTo(base, sp.where(vote:eq(0), agreed * evenVote, agreed) * scale)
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
    local size = changes.of(base, x):abs()
    return size, thinning.keep(size, choice)
  end)

  return function(base, models, settings)
    local scale, total = settings.scale, 0
    for _, model in ipairs(settings.normalize and not elects and models or {}) do
      total = total + model.weight
    end
    if math.abs(total) >= TINY_WEIGHT then scale = scale / total end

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

---@type table<string, statepack.merge.Rule>
return {
  arithmetic = rule(thinnings.none, false),
  ties = rule(thinnings.largest, true),
  dare = rule(thinnings.random, false),
  dareTies = rule(thinnings.random, true),
  dellaLinear = rule(thinnings.ranked, false),
  della = rule(thinnings.ranked, true),
  breadcrumbs = rule(thinnings.middle, false),
  breadcrumbsTies = rule(thinnings.middle, true),
}
