--- The rules that pick which changes to take by a measure of their own: NearSwap, Arcee Fusion and SCE.
local changes = require "statepack.merge.changes"
local eachBlock = require "statepack.merge.blocks"
local fold = require "statepack.merge.fold"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

local CACHED_VALUES = 65536 -- so that the steps of a score find each other's results in the cache

local function freeing(tensor, result)
  tensor:free()
  return result
end

-- The rule for a base and one model, whose values `f(base, x, ...)` gives from the operands.
local function pairwise(f)
  return fold({
    sums = 1,
    start = function() return {} end,
    add = function(_, ...) return { f(...) } end,
    finish = function(sums) return sums[1] end,
  })
end

---@type table<string, statepack.merge.Rule>
local salient = {}

-- The model's weight is t / |change|, and at most 1: so a value moves by no more than t.
local swapNear = pairwise(
  function(base, x, t) return changes.addTo(base, changes.of(base, x):clamp(-t, t)) end
)

function salient.nearswap(base, models, settings)
  return swapNear(base, models, settings.dtype, function() return math.max(settings.t, 0.0) end)
end

-- The terms of KL(p, q). Taking off p - q, which sums to zero, also takes off the rounding error of the softmaxes.
local divergenceTerms = sp.kernel(function(p, q)
  p, q = p + 1e-8, q + 1e-8
  return p * (p / q):log() - (p - q)
end)

local importance = sp.kernel(function(base, x, divergence)
  base, x = numeric.as(base, divergence:dtype()), numeric.as(x, divergence:dtype())
  return sp.where(x:eq(base), 0, changes.rankable((x - base):abs() * divergence))
end)

-- Each change's magnitude, times how far the softmax of its row has moved.
local function importances(base, x)
  local wide = numeric.wideType(base)
  local scores = sp.zeros(x:shape(), wide)
  local function score(ofBase, ofX, ofScores)
    local function softmax(values)
      local widened = values:to(wide)
      return freeing(widened, widened:softmax(-1))
    end
    local p, q = softmax(ofX), softmax(ofBase)
    importance:into(
      ofScores,
      ofBase,
      ofX,
      divergenceTerms:into(p, p, q):sum(-1, { keepDim = true }):maximum(0)
    )
    p:free()
    q:free()
  end
  if x:nDimension() == 1 then
    score(base, x, scores)
  elseif x:nDimension() > 1 then
    eachBlock({ base, x, scores }, score, CACHED_VALUES)
  end
  return scores
end

local takeWhere = pairwise(function(base, x, score, least) return sp.where(score:lt(least), base, x) end)

-- Takes the model's value where the importance is 1.5 interquartile ranges or more above the median.
function salient.arceeFusion(base, models, settings)
  if base:nElement() == 0 then return base:to(settings.dtype) end
  return takeWhere(base, models, settings.dtype, function(_, x)
    local scores, count = importances(base, x), x:nElement()
    local function quantile(q) return scores:kthValue(1 + math.floor(q * (count - 1))) end
    return scores, quantile(0.5) + 1.5 * (quantile(0.75) - quantile(0.25))
  end)
end

-- About the first model, so that the variance of equal values is exactly zero.
local varianceOf = fold({
  sums = 2,
  start = function() return { 0, 0 } end,
  add = function(sums, first, x)
    local change = changes.of(first, x)
    return { sums[1] + change * change, sums[2] + change }
  end,
  finish = function(sums, _, n) return changes.rankable((sums[1] / n - (sums[2] / n) ^ 2):maximum(0)) end,
})

-- Of the places where the models differ, the `density` at which they vary most. Nil if that is none.
local function mostVaried(models, density)
  if #models == 1 then return nil end
  local first = models[1].read()
  local function none() end
  local variances = varianceOf(first, { unpack(models, 2) }, numeric.wideType(first), none, #models + 0.0)
  first:free()
  local differing = variances:gt(0)
  local count = math.floor(density * freeing(differing, differing:sum()))
  return freeing(
    variances,
    count > 0 and variances:ge(variances:kthValue(variances:nElement() - count + 1)) or nil
  )
end

local selectedChanges = sp.kernel(
  function(base, x, selected) return sp.where(selected, changes.of(base, x), 0) end
)

local function meanSquare(base, x, selected)
  local sum = 0
  eachBlock({ base, x, selected }, function(...)
    local values = selectedChanges(...)
    sum = sum + freeing(values, values:dot(values))
  end)
  return sum / math.max(x:nElement(), 1)
end

-- Unlike in TIES, the vote on a sign is not weighted.
local meanOfAgreeing = fold({
  sums = 5,
  start = function() return { 0, 0, 0, 0, 0 } end,
  add = function(sums, base, x, weight)
    local change = changes.of(base, x)
    return {
      sums[1] + change,
      sums[2] + change:maximum(0) * weight,
      sums[3] + change:minimum(0) * weight,
      sums[4] + change:gt(0):to(change:dtype()) * weight,
      sums[5] + change:lt(0):to(change:dtype()) * weight,
    }
  end,
  finish = function(sums, base, selected, leastWeight)
    local up = sums[1]:ge(0)
    local mean = sp.where(up, sums[2], sums[3]) / sp.where(up, sums[4], sums[5]):maximum(leastWeight)
    return changes.addTo(base, sp.where(selected, mean, 0))
  end,
})

-- Selects the places, calculates each model's weight from its mean square there, and erases the changes of the losing
-- sign. Mean squares that sum to no more than `eps` count as equal.
function salient.sce(base, models, settings)
  changes.refuseTracing()
  local selected = settings.density == 1 and sp.ones(base:shape(), "bool")
    or mostVaried(models, settings.density)
  if not selected then return base:to(settings.dtype) end
  local squares, total, eps = {}, 0, settings.eps or 1e-30
  for i, model in ipairs(models) do
    local x = model.read()
    squares[i] = freeing(x, meanSquare(base, x, selected))
    total = total + squares[i]
  end
  local function weight(_, _, i)
    return total > eps and total < math.huge and squares[i] / total or 1 / #models
  end
  return freeing(selected, meanOfAgreeing(base, models, settings.dtype, weight, selected, eps))
end

return salient
