--- A recipe's parameters. Each is a list of cases, and a case is a gradient with a filter. A plain value is one
--- case, with no filter and a gradient of one point.
local check = require "statepack.check"
local document = require "statepack.cli.recipe.document"

local parameters = {}

---@alias statepack.recipe.Parameters table<string, {filter: string?, points: any[]}[]>

local function fraction(node, place)
  local number = document.number(node, place)
  if number < 0 or number > 1 then document.fail(place, "a number from 0 to 1", node) end
  return number
end

local function iterations(node, place)
  local number = document.number(node, place)
  if number < 0 or number > 1e6 then document.fail(place, "a number from 0 to 1000000", node) end
  return number
end

local CONVERTERS = {
  weight = document.number,
  density = fraction,
  scale = document.number,
  t = document.number,
  lambda = document.number,
  normalize = document.boolean,
  rescale = document.boolean,
  int8_mask = document.boolean,
  epsilon = fraction,
  gamma = fraction,
  select_topk = fraction,
  filter_wise = document.boolean,
  nuslerp_flatten = document.boolean,
  nuslerp_row_wise = document.boolean,
  normalize_weights = document.boolean,
  max_iter = iterations,
  tol = document.number,
}

-- What the rules call a parameter, where that differs.
local SETTINGS = {
  lambda = "scale",
  scale = "weight",
  select_topk = "density",
  normalize_weights = "normalize",
  max_iter = "maxIter",
}

local function readCases(keys, node, place, convert)
  local function points(value, where)
    return document.isList(value) and document.list(value, where, convert) or { convert(value, where) }
  end
  local function case(item, where)
    local fields = keys:read(item, where, { "filter", "value" })
    local filter = fields.filter and document.text(fields.filter, where .. ".filter")
    return { filter = filter ~= "*" and filter or nil, points = points(fields.value, where .. ".value") }
  end

  if document.isMapping(node) then return { case(node, place) } end
  if document.isList(node) and document.isMapping(node[1]) then return document.list(node, place, case) end
  return { { points = points(node, place) } }
end

--- Reads a `parameters` mapping that may have the keys of these tables of defaults.
---@param keys statepack.recipe.Keys
---@param place string
---@param perModel table<string, any>?
---@param shared table<string, any>?
---@return statepack.recipe.Parameters
function parameters.read(keys, node, place, perModel, shared)
  local wanted = { "int8_mask" } -- It only chooses how mergekit stores a mask, and changes no result.
  for _, defaults in ipairs({ perModel or {}, shared }) do
    for key in pairs(defaults) do
      wanted[#wanted + 1] = key
    end
  end
  table.sort(wanted)
  local fields, read = keys:read(node, place, wanted), {}
  for _, key in ipairs(wanted) do
    if fields[key] ~= nil then
      read[key] = readCases(keys, fields[key], place .. "." .. key, CONVERTERS[key])
    end
  end
  return read
end

-- The points lie evenly from depth 0 to depth 1. Numbers are interpolated, and booleans change in steps.
local function valueAt(points, depth)
  local position = depth * (#points - 1)
  local before = math.floor(position)
  local low, high, share = points[before + 1], points[before + 2], position - before
  if type(low) == "boolean" or high == nil then return low end
  return (1 - share) * low + share * high
end

local function lookUp(levels, key, name, depth)
  for _, level in ipairs(levels) do
    for _, case in ipairs(level[key] or {}) do
      if not case.filter or name:find(case.filter, 1, true) then return valueAt(case.points, depth) end
    end
  end
end

--- The default of a parameter that a recipe has to give.
parameters.REQUIRED = {}

--- Sets in `values` an entry's value of each key of `defaults`, from the first case that fits in the first level that has one.
---@param values table<string, any>
---@param defaults table<string, any>?
---@param levels statepack.recipe.Parameters[] The most specific first.
---@param name string
---@param depth number From 0 for a slice's first layer to 1 for its last.
---@param owner string Whose parameters these are, for a message.
function parameters.resolve(values, defaults, levels, name, depth, owner)
  for key, default in pairs(defaults or {}) do
    local value = lookUp(levels, key, name, depth)
    if value == nil then value = default end
    if value == parameters.REQUIRED then
      check.fail("%s needs the parameter `%s`, for %s", owner, key, check.describe(name))
    end
    values[SETTINGS[key] or key] = value
  end
end

return parameters
