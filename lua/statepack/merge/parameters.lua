--- The numbers that steer a merge. Each is given once for the whole model, or as a function of an entry's name.
local check = require "statepack.check"
local numeric = require "statepack.numeric"

local parameters = {}

--- Gives a parameter's checked value for an entry.
---@alias statepack.merge.Parameter fun(entry: statepack.model.Entry): any

-- A constant is checked at once. A function's results are checked as they come, and errors name the entry.
---@param validate fun(value: any, place: string): any
---@return statepack.merge.Parameter
local function perEntry(given, validate)
  if type(given) ~= "function" then
    local value = validate(given, "")
    return function() return value end
  end
  return function(entry)
    local place = check.entry(entry.index, entry.name) .. ": "
    local value = given(entry.name or entry.index)
    if value == nil then check.fail("%sa parameter's function returned nothing", place) end
    return validate(value, place)
  end
end

--- A number in one of the ranges of `statepack.numeric`.
---@param name string
---@param range function
---@param default number?
function parameters.number(name, given, range, default)
  return perEntry(given, function(value, place) return range(place .. name, value, default) end)
end

--- A list with a weight for each of `count` models; all 1 by default.
---@param count integer
---@param checkFurther fun(weights: number[], place: string)?
function parameters.weights(given, count, checkFurther)
  return perEntry(given, function(list, place)
    if list ~= nil and check.list(list, "a list of weights") ~= count then
      check.fail("%sexpected %d weights, one for each model, got %d", place, count, #list)
    end
    local weights = {}
    for i = 1, count do
      weights[i] = numeric.finite(("%sweights[%d]"):format(place, i), list and list[i], 1)
    end
    if checkFurther then checkFurther(weights, place) end
    return weights
  end)
end

--- The weights over their sum. Raises if that is zero, or only rounding error.
---@param weights number[]
---@param place string What an error starts with.
---@return number[]
function parameters.shares(weights, place)
  local sum, size, shares = 0, 0, {}
  for _, weight in ipairs(weights) do
    sum, size = sum + weight, size + math.abs(weight)
  end
  numeric.finite(place .. "the sum of the weights", size)
  if math.abs(sum) <= size * 1e-12 then check.fail("%sthe weights sum to zero", place) end
  for i, weight in ipairs(weights) do
    shares[i] = weight / sum
  end
  return shares
end

--- The parameters' values for each floating entry, by its index. Merges take them all before they read or write.
---@param byName table<string, statepack.merge.Parameter>
---@param entries statepack.model.Entry[]
---@return table<integer, table<string, any>>
function parameters.evaluate(byName, entries)
  local names, values = {}, {}
  for name in pairs(byName) do
    names[#names + 1] = name
  end
  table.sort(names)
  for index, entry in ipairs(entries) do
    values[index] = {}
    for _, name in ipairs(entry.floating and names or {}) do
      values[index][name] = byName[name](entry)
    end
  end
  return values
end

return parameters
