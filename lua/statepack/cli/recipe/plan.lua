--- Turns a recipe into a step for each entry of the result. Names, shapes and parameters are all checked here,
--- before any value is read.
local check = require "statepack.check"
local names = require "statepack.model.names"
local parameters = require "statepack.cli.recipe.parameters"
local restack = require "statepack.model.restack"
local steps = require "statepack.merge.steps"

---@class statepack.recipe.Plan
---@field recipe statepack.recipe.Recipe
---@field models table<string, statepack.recipe.Model>
---@field reference statepack.recipe.Model The model whose names and other files the result takes.
---@field steps statepack.merge.Step[]
---@field hasHead boolean The result stores one.
---@field config table<string, any> The keys of config.json that the slices change.
---@field sliced table<string, (integer|false)[]> As for the writer. A layer from a stack of another depth has false.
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

local function checkVocabularies(inputs)
  local first = inputs[1]
  for _, input in ipairs(first.entry.name == (first.source.embedding or {}).name and inputs or {}) do
    local ours, theirs = first.entry.shape, input.entry.shape
    if ours[1] ~= theirs[1] and ours[2] == theirs[2] then
      check.fail(
        "%s is [%d,%d] in %s, but [%d,%d] in %s: give the recipe a tokenizer_source, to match the rows by token",
        check.describe(first.entry.name),
        theirs[1],
        theirs[2],
        input.source.label,
        ours[1],
        ours[2],
        first.source.label
      )
    end
  end
end

-- A model's parameters go by the entry's name in that model, and the shared ones by its name in the result.
function Plan:addStep(slice, step, depth)
  checkVocabularies(step.inputs)
  steps.checkAlike(step.inputs)
  local recipe, method, entry = self.recipe, self.recipe.method, step.inputs[1].entry
  step.shape, step.dtype, step.tie = entry.shape, entry.dtype, self.reference.ties[step.name]
  self.steps[#self.steps + 1] = step
  if not entry.floating then return end

  step.inputType = recipe.dtype or commonType(step.inputs)
  step.dtype, step.settings = recipe.outDtype or step.inputType, {}
  parameters.resolve(
    step.settings,
    method.shared,
    { slice.parameters, recipe.parameters },
    step.name,
    depth,
    "the recipe"
  )
  if method.adapt then method.adapt(step.settings) end
  for _, input in ipairs(step.inputs) do
    local levels = { input.parameters, slice.parameters, recipe.parameters }
    input.weight = 1.0
    if not input.isBase then
      parameters.resolve(input, method.perModel, levels, input.entry.name, depth, input.source.label)
    end
  end
end

-- Adds a step for each entry of a group. `groupOf(model, source)` gives the group, and the prefix of its names in
-- that model.
function Plan:addGroup(slice, groupOf, outPrefix, depth)
  local parts, keys, having = {}, {}, {}
  for i, source in ipairs(slice.sources) do
    local model = self.models[source.model]
    local group, prefix = groupOf(model, source)
    parts[i] = { model = model, group = group, prefix = prefix or "" }
    for _, key in ipairs(group) do
      keys[#keys + 1], having[key] = not having[key] and key or nil, having[key] or model
    end
  end
  for _, key in ipairs(keys) do
    local step = { name = outPrefix .. key, inputs = {} }
    for i, part in ipairs(parts) do
      local entry, source = part.group.entries[key], slice.sources[i]
      if entry then
        table.insert(
          step.inputs,
          { source = part.model, entry = entry, isBase = source.isBase, parameters = source.parameters }
        )
      elseif self.recipe.keepsMissing then
        step.lacks = step.lacks or source.isBase and "base" or "model"
      else
        local problem = "%s has no %s, which %s has: `missing: keep` would keep it"
        check.fail(problem, part.model.label, check.describe(part.prefix .. key), having[key].label)
      end
    end
    self:addStep(slice, step, depth)
  end
end

-- How many layers of a stack the slice takes.
function Plan:countLayers(slice, stack, whole)
  for _, source in ipairs(slice.sources) do
    local model, prefix = self.models[source.model], check.describe(stack.prefix)
    local count = model.stacks[stack.prefix] and model.stacks[stack.prefix].count or 0
    if not whole and source.first + source.count > count then
      local problem = "%s: layer_range ends at %d, but %s has %d layers in %s"
      check.fail(problem, slice.place, source.first + source.count, model.label, count, prefix)
    elseif whole and count ~= stack.count and not (count == 0 and self.recipe.keepsMissing) then
      check.fail(
        "%s has %d layers in %s, but %s has %d",
        model.label,
        count,
        prefix,
        stack.label,
        stack.count
      )
    end
  end
  return whole and stack.count or slice.sources[1].count
end

-- A stack that is not sliced comes whole from the first slice.
function Plan:addStack(stack, sliced)
  local prefix, picks = stack.prefix, {}
  for _, slice in ipairs(sliced and self.recipe.slices or { self.recipe.slices[1] }) do
    local count, lead = self:countLayers(slice, stack, not sliced), slice.sources[1]
    for offset = 0, count - 1 do
      local function layerOf(model, source)
        local number = (sliced and source.first or 0) + offset
        return (model.stacks[prefix] or {})[number] or { entries = {} }, ("%s%d."):format(prefix, number)
      end
      self:addGroup(
        slice,
        layerOf,
        ("%s%d."):format(prefix, #picks),
        count == 1 and 1 or offset / (count - 1)
      )
      picks[#picks + 1] =
        { from = self.models[lead.model].stacks[prefix], number = (lead.first or 0) + offset }
    end
  end
  if not picks[1] then check.fail "the slices have no layers" end
  if not sliced then return end
  restack(self.config, stack, prefix, picks)
  self.sliced[prefix] = {}
  for i, pick in ipairs(picks) do
    self.sliced[prefix][i] = pick.from.count == stack.count and pick.number
  end
end

-- The stacks that a layer_range is about: those that config.json counts, but for a tower, or else the only one.
function Plan:slicedStacks()
  local stacks, sliced = self.reference.stacks, {}
  if not self.recipe.slices[1].sources[1].first then return sliced end
  for _, stack in ipairs(stacks) do
    sliced[stack] = #stacks == 1 or stack.isCounted and not stack.isTower or nil
  end
  if not next(sliced) then
    check.fail(
      "slices need a stack of layers, and cannot tell which of the %d in %s to take",
      #stacks,
      self.reference.label
    )
  end
  return sliced
end

-- Every model's stacks. Slices are not merged with each other, so nothing else would notice that they do not fit.
function Plan:allStacks()
  local reference, slices, stacks = self.reference, self.recipe.slices, {}
  local function add(stack)
    stacks[#stacks + 1], stacks[stack.prefix] = not stacks[stack.prefix] and stack or nil, true
  end
  for _, stack in ipairs(reference.stacks) do
    add(stack)
  end
  for s, slice in ipairs(slices) do
    for _, source in ipairs(slice.sources) do
      local model = self.models[source.model]
      for _, stack in ipairs(model.stacks) do
        if not (stacks[stack.prefix] or self.recipe.keepsMissing) then
          check.fail(
            "%s has no layers in %s, as %s has",
            reference.label,
            check.describe(stack.prefix),
            model.label
          )
        end
        add(stack)
      end
      local ours, theirs = reference.embedding, model.embedding
      local atEnd = s == 1 or s == #slices and self.hasHead
      if ours and theirs and (atEnd or ours.shape[2] ~= theirs.shape[2]) then
        local inputs = { { source = reference, entry = ours }, { source = model, entry = theirs } }
        checkVocabularies(inputs)
        steps.checkAlike(inputs)
      end
    end
  end
  return stacks
end

-- The ends come from the first and the last slice, which must then have all that the configuration describes.
function Plan:checkComplete()
  local planned = {}
  for _, step in ipairs(self.steps) do
    planned[step.name] = true
  end
  for _, group in ipairs { self.reference.before, self.reference.after } do
    for _, name in ipairs(group) do
      if not planned[name] then
        check.fail(
          "the slice that %s comes from lacks it, and %s has it",
          check.describe(name),
          self.reference.label
        )
      end
    end
  end
end

---@param recipe statepack.recipe.Recipe
---@param models table<string, statepack.recipe.Model> By their names in the recipe.
---@param reference statepack.recipe.Model
---@return statepack.recipe.Plan
return function(recipe, models, reference)
  local plan = setmetatable(
    { recipe = recipe, models = models, reference = reference, steps = {}, config = {}, sliced = {} },
    Plan
  )
  plan.hasHead = names.head(reference.entries, reference.embedding) ~= nil
  local stacks, sliced = plan:allStacks(), plan:slicedStacks()
  plan:addGroup(recipe.slices[1], function(model) return model.before end, "", 0)
  for _, stack in ipairs(stacks) do
    plan:addStack(stack, sliced[stack])
  end
  plan:addGroup(recipe.slices[#recipe.slices], function(model) return model.after end, "", 0)
  plan:checkComplete()
  return plan
end
