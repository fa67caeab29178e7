--- Turns a recipe into a step for each entry of the result. Names, shapes and parameters are all checked here,
--- before any value is read.
local check = require "statepack.check"
local listing = require "statepack.listing"
local parameters = require "statepack.cli.recipe.parameters"

---@class statepack.recipe.Step
---@field name string
---@field inputs {model: statepack.recipe.Model, entry: statepack.merge.Entry, name: string}[] One for each source.
---@field dtype string The type that the inputs are cast to.
---@field outDtype string
---@field perModel table<string, any>[]? The parameters of each source but a base. Nil for an entry that is copied.
---@field shared table<string, any>?

---@class statepack.recipe.Plan
---@field recipe statepack.recipe.Recipe
---@field models table<string, statepack.recipe.Model>
---@field steps statepack.recipe.Step[]
---@field layers {model: statepack.recipe.Model, number: integer}[] Where each layer comes from, if there are slices.
---@field untied boolean? The head is no longer the embedding.
local Plan = {}
Plan.__index = Plan

local function commonType(inputs)
  local dtype = inputs[1].entry.dtype
  for _, input in ipairs(inputs) do
    local other = input.entry.dtype
    if other ~= dtype then dtype = (other == "f64" or dtype == "f64") and "f64" or "f32" end
  end
  return dtype
end

local function checkAlike(inputs)
  local first = inputs[1]
  for _, input in ipairs(inputs) do
    local expected, got = listing.shape(first.entry.shape), listing.shape(input.entry.shape)
    if expected ~= got or first.entry.floating ~= input.entry.floating then
      check.fail(
        "%s is %s in %s, but %s in %s",
        check.describe(input.name),
        input.entry.dtype .. got,
        input.model.label,
        first.entry.dtype .. expected,
        first.model.label
      )
    end
  end
end

-- A model's parameters go by the entry's name in that model, and the shared ones by its name in the result.
function Plan:addStep(slice, name, inputs, depth)
  checkAlike(inputs)
  local recipe, method, stored = self.recipe, self.recipe.method, inputs[1].entry.dtype
  local step = { name = name, inputs = inputs, dtype = stored, outDtype = stored }
  self.steps[#self.steps + 1] = step
  if not inputs[1].entry.floating then return end

  step.dtype = recipe.dtype or commonType(inputs)
  step.outDtype, step.perModel = recipe.outDtype or step.dtype, {}
  step.shared =
    parameters.resolve(method.shared, { slice.parameters, recipe.parameters }, name, depth, "the recipe")
  for i = method.hasBase and 2 or 1, #inputs do
    local levels = { slice.sources[i].parameters, slice.parameters, recipe.parameters }
    table.insert(
      step.perModel,
      parameters.resolve(method.perModel, levels, inputs[i].name, depth, inputs[i].model.label)
    )
  end
end

-- Adds a step for each entry of a group, which every source must have in full. `groupOf(model, source)` gives the
-- group, and the prefix of its names in that model.
function Plan:addGroup(slice, groupOf, outPrefix, depth)
  local parts = {}
  for i, source in ipairs(slice.sources) do
    local model = self.models[source.model]
    local group, prefix = groupOf(model, source)
    parts[i] = { model = model, group = group, prefix = prefix or "" }
  end
  local function find(part, key, having)
    return part.group.entries[key]
      or check.fail(
        "%s has no %s, which %s has",
        part.model.label,
        check.describe(part.prefix .. key),
        having.model.label
      )
  end

  for _, part in ipairs(parts) do
    for _, key in ipairs(part.group) do
      find(parts[1], key, part)
    end
  end
  for _, key in ipairs(parts[1].group) do
    local inputs = {}
    for i, part in ipairs(parts) do
      inputs[i] = { model = part.model, entry = find(part, key, parts[1]), name = part.prefix .. key }
    end
    self:addStep(slice, outPrefix .. key, inputs, depth)
  end
end

-- How many layers of a stack the slice takes.
function Plan:countLayers(slice, prefix, reference)
  for _, source in ipairs(slice.sources) do
    local model = self.models[source.model]
    local count = model.stacks[prefix] and model.stacks[prefix].count or 0
    if source.count and source.first + source.count > count then
      check.fail(
        "%s: layer_range ends at %d, but %s has %d layers in %s",
        slice.place,
        source.first + source.count,
        model.label,
        count,
        check.describe(prefix)
      )
    elseif not source.count and count ~= reference.stacks[prefix].count then
      local expected = reference.stacks[prefix].count
      check.fail(
        "%s has %d layers in %s, but %s has %d",
        model.label,
        count,
        check.describe(prefix),
        reference.label,
        expected
      )
    end
  end
  return slice.sources[1].count or reference.stacks[prefix].count
end

local function hasLayout(layer, other)
  for _, key in ipairs(layer) do
    local partner = other.entries[key]
    if not partner or listing.shape(partner.shape) ~= listing.shape(layer.entries[key].shape) then
      return false
    end
  end
  return #layer == #other
end

-- Whether a list in config.json, such as `layer_types`, tells these two layers apart.
local function listsLayers(model, count, first, second)
  for key, value in pairs(model.config or {}) do
    local perLayer = type(value) == "table" and #value == count and tostring(key):find "layer"
    if perLayer and value[first + 1] ~= value[second + 1] then return true end
  end
  return false
end

-- The result has the reference model's config.json, which can only describe layers like that model's. Unless
-- it has a list with an item for each layer, it also fixes which kind of layer comes at each `place`.
local function checkLayer(model, prefix, number, reference, place)
  local stack, layer = reference.stacks[prefix], model.stacks[prefix][number]
  place = math.min(place, stack.count - 1)
  for i = 0, stack.count - 1 do
    if hasLayout(layer, stack[i]) then
      if hasLayout(layer, stack[place]) or listsLayers(reference, stack.count, i, place) then return end
      local problem =
        "layer %d of %s is of another kind than layer %d of %s, and config.json could not say so"
      check.fail(problem, number, model.label, place, reference.label)
    end
  end
  check.fail(
    "layer %d of %s has the names and shapes of no layer of %s",
    number,
    model.label,
    reference.label
  )
end

function Plan:addStack(prefix, reference)
  local done = 0
  for _, slice in ipairs(self.recipe.slices) do
    local count, lead = self:countLayers(slice, prefix, reference), slice.sources[1]
    for offset = 0, count - 1 do
      local function layerOf(model, source)
        local number = (source.first or 0) + offset
        return model.stacks[prefix][number], ("%s%d."):format(prefix, number)
      end
      self:addGroup(slice, layerOf, ("%s%d."):format(prefix, done), count == 1 and 1 or offset / (count - 1))
      done = done + 1
      if lead.first then
        checkLayer(self.models[lead.model], prefix, lead.first + offset, reference, done - 1)
        self.layers[done] = { model = self.models[lead.model], number = lead.first + offset }
      end
    end
  end
  if done == 0 then check.fail "the slices have no layers" end
end

local function isUntied(model) return model.head and not (model.config and model.config.tie_word_embeddings) end

-- The result has a head if a model of the last slice stores one, or the reference model's configuration needs one.
-- A model whose head is tied lends its embedding.
function Plan:addHead(slice, reference)
  local head, inputs = reference.head, {}
  for i, source in ipairs(slice.sources) do
    local model = self.models[source.model]
    head, inputs[i] = head or model.head, { model = model, entry = model.head or model.embedding }
    self.untied = self.untied or isUntied(model)
  end
  if not head then return end
  for _, input in ipairs(inputs) do
    input.name = head.name
    if not input.entry then check.fail("%s has no %s", input.model.label, check.describe(head.name)) end
  end
  self:addStep(slice, head.name, inputs, 0)
end

-- Slices are not merged with each other, so nothing else would notice that they do not fit together.
function Plan:checkFit(reference)
  local slices = self.recipe.slices
  for s, slice in ipairs(slices) do
    for _, source in ipairs(slice.sources) do
      local model = self.models[source.model]
      for _, stack in ipairs(model.stacks) do
        if not reference.stacks[stack.prefix] then
          check.fail(
            "%s has no layers in %s, as %s has",
            reference.label,
            check.describe(stack.prefix),
            model.label
          )
        end
      end
      local ours, theirs = reference.embedding, model.embedding
      if ours and theirs then
        local atEnd = s == 1 or s == #slices and (model.head or reference.head)
        if atEnd or ours.shape[2] ~= theirs.shape[2] then
          checkAlike({
            { model = reference, entry = ours },
            { model = model, entry = theirs, name = theirs.name },
          })
        end
      end
    end
  end
  if slices[1].sources[1].first and #reference.stacks ~= 1 then
    check.fail(
      "slices need a model with one stack of layers, but %s has %d",
      reference.label,
      #reference.stacks
    )
  end
end

---@param recipe statepack.recipe.Recipe
---@param models table<string, statepack.recipe.Model> By their names in the recipe.
---@return statepack.recipe.Plan
return function(recipe, models)
  local plan = setmetatable({ recipe = recipe, models = models, steps = {}, layers = {} }, Plan)
  local reference, first, last = models[recipe.reference], recipe.slices[1], recipe.slices[#recipe.slices]
  plan:checkFit(reference)
  plan:addGroup(first, function(model) return model.before end, "", 0)
  for _, stack in ipairs(reference.stacks) do
    plan:addStack(stack.prefix, reference)
  end
  plan:addGroup(last, function(model) return model.after end, "", 0)
  plan:addHead(last, reference)
  return plan
end
