--- Finds where TIES cuts a task vector.
local eachBlock = require "statepack.merge.blocks"
local kthLargest = require "statepack.merge.select"

--- The smallest magnitude that is among the largest `density` of `total`. At least one value is kept.
---@param magnitude any A kernel from the base's values and the model's to the sizes of the changes, without NaN.
---@param eachPair fun(visit: fun(base: any, x: any)) Visits the entries, and is called up to a few times.
---@param total integer How many values they have.
---@param density number
---@return number
return function(magnitude, eachPair, total, density)
  if density == 1 or total == 0 then return 0.0 end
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
