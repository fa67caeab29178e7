--- What every call of `sp.merge` does: match the models, plan the steps, and send the result to memory or to a file.
local card = require "statepack.merge.card"
local check = require "statepack.check"
local describe = require "statepack.adapter.describe"
local inputs = require "statepack.merge.inputs"
local internal = require("statepack.core").internal
local match = require "statepack.merge.match"
local model = require "statepack.model"
local names = require "statepack.model.names"
local parameters = require "statepack.merge.parameters"
local read = require "statepack.model.read"
local sp = require("statepack.core").public
local steps = require "statepack.merge.steps"

local driver = {}

--- Checks the options of a merge, whose own keys are `...`.
---@param ... string
---@return table
function driver.options(options, ...)
  local keys = { "out", ... }
  for _, key in ipairs(model.writeOptions) do
    keys[#keys + 1] = key
  end
  options = check.options(options, keys)
  check.expect(options.out == nil or type(options.out) == "string", "a path as out", options.out)
  for _, key in ipairs(model.writeOptions) do
    if options[key] ~= nil and not options.out then
      check.fail("%s is for writing a file, and needs out", key)
    end
  end
  return options
end

--- The models as the caller gave them, with a base at 0. Any of them may be nil by mistake.
---@alias statepack.merge.Models {from: integer, to: integer, [integer]: any}

--- What a call makes of a rule.
---@class statepack.merge.Method
---@field rule statepack.merge.Rule
---@field settings table?
---@field parameters table<string, statepack.merge.Parameter> `weights`, and the settings that may vary by entry.
---@field prepare fun(list: statepack.merge.Step[])? Adds to the steps what depends on whole models.

local function layoutOf(entries)
  local layout = {}
  for i, entry in ipairs(entries) do
    layout[i] = entry.name and { entry.name, entry.shape, entry.dtype } or entry.shape
  end
  return sp.Layout(layout)
end

-- Old buffers need no partner where there is a config.json, which shows that Transformers is to read the result.
local function withoutStale(source, first)
  local kept = {}
  for _, entry in ipairs(source.entries) do
    kept[#kept + 1] = not (first.model.config and names.isStaleBuffer(entry)) and entry or nil
  end
  return layoutOf(kept)
end

local function checkLayouts(sources)
  local first = sources[1]
  local layout = withoutStale(first, first)
  for i = 2, #sources do
    local _, problem = check.attempt(internal.matchLayouts, layout, withoutStale(sources[i], first))
    if problem then check.fail("%s: %s%s", sources[i].label, problem, match.advice(first, sources[i])) end
  end
end

local function makeStep(entry, index, sources, hasBase, values)
  local step = { name = entry.name, shape = entry.shape, dtype = entry.dtype, inputs = {} }
  step.settings, step.tie = entry.floating and values or nil, sources[1].ties[entry.name or false]
  for i, source in ipairs(sources) do
    local partner = source.entries[index]
    if entry.name and next(source.byName) then partner = source.byName[entry.name] end
    local isBase, weight = hasBase and i == 1, values.weights and values.weights[hasBase and i - 1 or i]
    if partner then
      local input = { source = source, entry = partner, isBase = isBase, weight = weight }
      table.insert(step.inputs, setmetatable(input, { __index = values }))
    else
      step.lacks = step.lacks or isBase and "base" or "model"
    end
  end
  return step
end

local function plan(sources, method, hasBase, keeps)
  local entries, list = match.align(sources, { prefixes = keeps }), {}
  for _, source in ipairs(keeps and sources or {}) do
    if not next(source.byName) then
      check.fail('missing = "keep" needs names, which %s lacks', source.label)
    end
  end
  if not keeps then checkLayouts(sources) end
  local values, shared = parameters.evaluate(method.parameters, entries), false
  for index, entry in ipairs(entries) do
    local step = makeStep(entry, index, sources, hasBase, values[index])
    if keeps then steps.checkAlike(step.inputs) end
    list[#list + 1] = (keeps or step.inputs[1].source == sources[1]) and step or nil
    shared = shared or not step.lacks
  end
  if keeps and not shared then check.fail "the models have no entry in common" end
  if method.prepare then method.prepare(list) end
  return list
end

-- The model whose files the result gets, with a card of the merge's own in place of any that it has.
local function likeOf(like, descriptions, models)
  local own, given = read.template(like), {}
  for i, description in ipairs(descriptions) do
    if description.folder == own.folder then own = description end
    given[i] = description.container and "a State" or models[models.from + i - 1]
  end
  if card.remove(own.files) then own.files["README.md"] = card.new("statepack", given) end
  return own
end

--- Merges the models, and returns the result or writes it to `options.out`.
---@param method statepack.merge.Method
---@param models statepack.merge.Models
---@param options table
function driver.run(method, models, options)
  check.expect(options.missing == nil or options.missing == "keep", '"keep" for missing', options.missing)
  -- The draws come from a copy, so that a merge that fails leaves the caller's generator as it was.
  local rng, descriptions, labels, hasParts = sp.rng(0), {}, {}, false
  if options.rng ~= nil then
    check.expect(check.typeOf(options.rng) == check.typeOf(rng), "a generator from sp.rng", options.rng)
    rng:load(options.rng:state())
  end
  for i = models.from, models.to do
    labels[#labels + 1] = i == 0 and "the base" or "model " .. i
    descriptions[#labels] = describe(models[i], labels[#labels])
    hasParts = hasParts or descriptions[#labels].parts[1] ~= nil
  end

  local isFolder = options.out and model.isFolder(options.out)
  local like = isFolder and type(options.like) == "string" and likeOf(options.like, descriptions, models)
    or nil
  local function mergePart(parts, out)
    return inputs.using(parts, labels, function(sources, opened)
      local list = plan(sources, method, models.from == 0, options.missing == "keep")
      if not out then
        local isPack = check.typeOf(parts[1].container) == "TensorPack"
        return (isPack and sp.TensorPack or sp.State)(steps.collect(list, method, rng))
      end
      local new = model.withOptions({ sources = opened, like = parts[1].name and parts[1] or like }, options)
      if parts[1].name then new.config = nil end
      steps.write(list, method, rng, out, new)
    end)
  end

  local merged
  if hasParts and isFolder then
    for i, description in ipairs(descriptions) do
      if description.container then
        check.fail("%s is a State, and the others are folders of parts", labels[i])
      end
    end
    model.eachPart(descriptions, options.out, mergePart)
  else
    merged = mergePart(descriptions, options.out)
  end
  if options.rng then options.rng:load(rng:state()) end
  return merged
end

return driver
