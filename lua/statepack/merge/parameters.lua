--- The numbers that steer a merge. Each is given once for the whole model, or as a function of an entry's name.
local check = require "statepack.check"
local numeric = require "statepack.numeric"

local parameters = {}

--- Gives a parameter's checked value for an entry.
---@alias statepack.merge.Parameter fun(entry: statepack.merge.Entry): any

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
---@param refine (fun(weights: number[], place: string): number[])? Checks further, and returns the list to use.
function parameters.weights(given, count, refine)
  return perEntry(given, function(list, place)
    if list ~= nil and check.list(list, "a list of weights") ~= count then
      check.fail("%sexpected %d weights, one for each model, got %d", place, count, #list)
    end
    local weights = {}
    for i = 1, count do
      weights[i] = numeric.finite(("%sweights[%d]"):format(place, i), list and list[i], 1)
    end
    return refine and refine(weights, place) or weights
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

--- A parameter's values for the floating entries, by index. Merges take them all before they read or write.
---@param parameter statepack.merge.Parameter
---@param entries statepack.merge.Entry[]
---@return table<integer, any>
function parameters.evaluate(parameter, entries)
  local values = {}
  for index, entry in ipairs(entries) do
    if entry.floating then values[index] = parameter(entry) end
  end
  return values
end

return parameters
