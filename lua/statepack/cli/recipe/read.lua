--- Reads and checks a mergekit recipe. A recipe of `models` becomes one slice that has every layer.
local check = require "statepack.check"
local document = require "statepack.cli.recipe.document"
local dtypes = require "statepack.model.dtypes"
local methods = require "statepack.cli.recipe.methods"
local parameters = require "statepack.cli.recipe.parameters"

---@class statepack.recipe.Source
---@field model string
---@field parameters statepack.recipe.Parameters
---@field first integer? The first layer, from 0.
---@field count integer? How many layers; nil for all.

---@class statepack.recipe.Slice
---@field sources statepack.recipe.Source[] The base comes first, if the method has one.
---@field parameters statepack.recipe.Parameters
---@field place string

---@class statepack.recipe.Recipe
---@field method statepack.recipe.Method
---@field slices statepack.recipe.Slice[]
---@field parameters statepack.recipe.Parameters
---@field reference string The model whose names and other files the result takes.
---@field dtype string?
---@field outDtype string?

local KEYS = { "merge_method", "base_model", "models", "slices", "parameters", "dtype", "out_dtype" }

local function readMethod(node)
  if methods[node] then return methods[node] end
  local known = {}
  for name in pairs(methods) do
    known[#known + 1] = name
  end
  table.sort(known)
  document.fail("merge_method", "one of " .. table.concat(known, ", "), node)
end

local function readDtype(node, place)
  if node == nil then return nil end
  return dtypes.fromTorch(node) or document.fail(place, "float16, bfloat16, float32 or float64", node)
end

local function readLayer(node, place)
  local layer = document.number(node, place)
  if layer < 0 or layer % 1 ~= 0 or layer > 2 ^ 31 then
    document.fail(place, "a layer's number, from 0", node)
  end
  return math.floor(layer)
end

local function readSource(node, place, method, ranged)
  local fields = document.mapping(node, place, { "model", "parameters", ranged and "layer_range" or nil })
  local source = {
    model = document.text(fields.model, place .. ".model"),
    parameters = parameters.read(fields.parameters, place .. ".parameters", method.perModel),
  }
  if ranged then
    local range = document.list(fields.layer_range, place .. ".layer_range", readLayer)
    if #range ~= 2 or range[1] > range[2] then
      check.fail("%s.layer_range: expected [first, end], got [%s]", place, table.concat(range, ", "))
    end
    source.first, source.count = range[1], range[2] - range[1]
  end
  return source
end

local function positionOf(sources, model)
  for i, source in ipairs(sources) do
    if source.model == model then return i end
  end
end

-- Checks a slice's sources against each other and the method, and puts the base first.
local function arrange(slice, method, base)
  local sources, place = slice.sources, slice.place
  for i, source in ipairs(sources) do
    if positionOf(sources, source.model) ~= i then
      check.fail("%s: %s is there twice", place, check.describe(source.model))
    end
    if source.count ~= sources[1].count then
      check.fail("%s: the sources have %d and %d layers", place, sources[1].count, source.count)
    end
  end
  if method.models and #sources ~= method.models then
    check.fail(
      "%s: the method takes %s, counting a base_model, but got %d",
      place,
      method.models == 1 and "one model" or "two models",
      #sources
    )
  end
  if method.hasBase then
    if not base then check.fail "the method needs a base_model" end
    local position = positionOf(sources, base)
    if not position then check.fail("%s: the base_model %s is not a source", place, check.describe(base)) end
    table.insert(sources, 1, table.remove(sources, position))
  end
  return slice
end

local function readSlice(node, place, method, base)
  local fields = document.mapping(node, place, { "sources", "parameters", "base_model" })
  local function source(item, where) return readSource(item, where, method, true) end
  local slice = {
    sources = document.list(fields.sources, place .. ".sources", source),
    parameters = parameters.read(fields.parameters, place .. ".parameters", method.perModel, method.shared),
    place = place,
  }
  return arrange(
    slice,
    method,
    fields.base_model and document.text(fields.base_model, place .. ".base_model") or base
  )
end

local function readModels(node, method, base)
  local sources = document.list(
    node,
    "models",
    function(item, place) return readSource(item, place, method) end
  )
  if base and not positionOf(sources, base) then sources[#sources + 1] = { model = base, parameters = {} } end
  return arrange({ sources = sources, parameters = {}, place = "models" }, method, base)
end

---@param path string
---@return statepack.recipe.Recipe
return function(path)
  local root = document.read(path)
  -- An unknown method is the likelier cause of any unknown keys.
  if document.isMapping(root) and root.merge_method then readMethod(root.merge_method) end
  local fields = document.mapping(root, "the recipe", KEYS)
  local method = readMethod(fields.merge_method)
  local base = fields.base_model and document.text(fields.base_model, "base_model")
  if (fields.models == nil) == (fields.slices == nil) then
    check.fail "the recipe needs either models or slices"
  end

  local function slice(item, place) return readSlice(item, place, method, base) end
  local slices = fields.slices and document.list(fields.slices, "slices", slice)
    or { readModels(fields.models, method, base) }
  return {
    method = method,
    slices = slices,
    parameters = parameters.read(fields.parameters, "parameters", method.perModel, method.shared),
    reference = base or slices[1].sources[1].model,
    dtype = readDtype(fields.dtype, "dtype"),
    outDtype = readDtype(fields.out_dtype, "out_dtype"),
  }
end
