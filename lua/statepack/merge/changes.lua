--- Task vectors, the models' differences from a base. `of` and `addTo` are parts of kernels.
local check = require "statepack.check"
local eachBlock = require "statepack.merge.blocks"
local internal = require("statepack.core").internal
local kthLargest = require "statepack.merge.select"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local changes = {}

--- `x - base`, in the type of the sums. Equal infinities, as in an attention mask, differ by nothing.
function changes.of(base, x)
  local wide = numeric.wideType(base)
  base, x = numeric.as(base, wide), numeric.as(x, wide)
  -- Only equal infinities are chosen apart, since no gradient passes a choice of 0.
  return sp.where(sp.where(x:eq(base), x:abs(), 0):eq(math.huge), 0, x - base)
end

--- `base + shift`, but that adding a zero keeps the sign of -0.
function changes.addTo(base, shift) return base - (0 - shift) end

--- For a rule that works out its weights in Lua, from the models' values.
function changes.refuseTracing()
  if internal.isTracing() then check.fail "its weights depend on the values, so it cannot be traced" end
end

--- For what is to be ranked: NaN counts as the largest value, so that it shows in the result.
function changes.rankable(sizes) return sp.where(sizes:isNan(), math.huge, sizes) end

--- A kernel from `base` and `x` to the magnitudes of the changes, for ranking.
changes.magnitudes = sp.kernel(function(base, x) return changes.rankable(changes.of(base, x):abs()) end)

--- The k-th largest magnitude of a change.
---@param eachPair fun(visit: fun(base: any, x: any)) Visits the entries, and is called up to a few times.
---@param total integer How many values they have.
---@param k integer
---@return number
function changes.kthLargest(eachPair, total, k)
  return kthLargest(function(visit)
    local function visitBlock(base, x)
      local sizes = changes.magnitudes(base, x)
      visit(sizes)
      sizes:free()
    end
    eachPair(function(base, x) eachBlock({ base, x }, visitBlock) end)
  end, total, k)
end

return changes
