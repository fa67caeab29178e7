--- A merge is a list of steps, one for each entry of the result. All are checked before the first one runs.
local average = require "statepack.merge.average"
local cast = require "statepack.model.cast"
local check = require "statepack.check"
local listing = require "statepack.listing"
local model = require "statepack.model"
local sp = require("statepack.core").public

--- One model's share in an entry. It also has the parameters that go by model, such as `weight` and `density`.
---@class statepack.merge.Input
---@field source statepack.merge.Source?
---@field entry statepack.merge.Entry?
---@field isBase boolean?
---@field read fun(): any Gives a handle that the caller frees.
---@field onDisk boolean?
---@field [string] any

--- Merges one entry into a new tensor of `settings.dtype`. An error starts with `settings.place`.
---@alias statepack.merge.Rule fun(base: any, models: statepack.merge.Input[], settings: table): any

---@class statepack.merge.Step
---@field name string?
---@field shape integer[]
---@field inputs statepack.merge.Input[] From each model that has the entry. A base comes first.
---@field dtype string The type of the result.
---@field inputType string? What the inputs are cast to.
---@field settings table? For the rule. Nil for an entry that is copied.
---@field lacks "base"|"model"|nil What does not have the entry.
---@field tie statepack.model.Tie?

local steps = {}

--- Raises unless the inputs have one shape, and are all floating or all not.
---@param inputs statepack.merge.Input[]
function steps.checkAlike(inputs)
  local first = inputs[1]
  for _, input in ipairs(inputs) do
    local expected, got = listing.shape(first.entry.shape), listing.shape(input.entry.shape)
    if expected ~= got or first.entry.floating ~= input.entry.floating then
      check.fail(
        "%s is %s in %s, but %s in %s",
        check.describe(input.entry.name),
        input.entry.dtype .. got,
        input.source.label,
        first.entry.dtype .. expected,
        first.source.label
      )
    end
  end
end

-- Takes `tensor` over.
local function castOrFail(tensor, dtype, name)
  local result = cast(tensor, dtype)
    or check.fail("%s has values too large for %s", check.describe(name), dtype)
  if not rawequal(result, tensor) then tensor:free() end
  return result
end

local function reader(step, input)
  return function()
    local x = (input.entry.read or input.source.get)(input.entry.key)
    -- Sums are in f32 at the least, so widening to that would change nothing.
    local isIdle = not step.inputType or step.inputType == "f32" and x:dtype() ~= "f64"
    return isIdle and x or castOrFail(x, step.inputType, step.name)
  end
end

-- Counters may differ. But the integer matrices of a model's folder, such as indices into a codebook, belong with
-- that model's other entries.
local function copy(step, inputs)
  local x = inputs[1].read()
  local isTable = #step.shape > 1 and step.dtype ~= "bool" and inputs[1].source.model.config
  for i = 2, isTable and #inputs or 0 do
    local other = inputs[i].read()
    if other:dtype() == x:dtype() and other ~= x then
      check.fail(
        "%s has other integers in %s, which cannot be merged",
        check.describe(step.name),
        inputs[i].source.label
      )
    end
    other:free()
  end
  return inputs[1].onDisk and x or x:clone()
end

local function alone(input, dtype) return average.sum({ { read = input.read, weight = 1.0 } }, 1.0, dtype) end

local function merge(step, method, rng, dtype)
  local inputs = {}
  for i, input in ipairs(step.inputs) do
    inputs[i] = setmetatable(
      { read = reader(step, input), onDisk = input.source.onDisk },
      { __index = input }
    )
  end
  if not step.settings then return copy(step, inputs) end
  if #inputs == 1 and (step.lacks or inputs[1].isBase) then return alone(inputs[1], dtype) end

  local settings = { dtype = dtype, rng = rng, place = step.name and check.describe(step.name) .. ": " or "" }
  for _, layer in ipairs { method.settings or {}, step.settings } do
    for key, value in pairs(layer) do
      settings[key] = value
    end
  end
  if not inputs[1].isBase then
    -- Weights that were chosen for all the models would shrink an entry that only some have.
    settings.normalize = settings.normalize or step.lacks ~= nil
    return (step.lacks == "base" and average.linear or method.rule)(nil, inputs, settings)
  end
  local base = table.remove(inputs, 1).read()
  local merged = method.rule(base, inputs, settings)
  base:free()
  return merged
end

-- Returns the function that makes the entry at an index.
local function producer(list, method, rng)
  local drawn = {}
  return function(_, index)
    local step, own = list[index], rng
    -- The names of a tied weight get the same draws, and so stay tied.
    if step.tie and drawn[step.tie] then
      own = sp.rng(0):load(drawn[step.tie])
    elseif step.tie then
      drawn[step.tie] = rng:state()
    end
    if step.dtype ~= "f16" or not step.inputType then return merge(step, method, own, step.dtype) end
    return castOrFail(merge(step, method, own, "f32"), "f16", step.name)
  end
end

--- Runs the steps, and returns the entries as a container takes them.
---@param list statepack.merge.Step[]
---@param method {rule: statepack.merge.Rule, settings: table?}
---@return table[]
function steps.collect(list, method, rng)
  local produce, entries = producer(list, method, rng), {}
  for index, step in ipairs(list) do
    entries[index] = step.name and { step.name, produce(nil, index) } or produce(nil, index)
  end
  return entries
end

--- Runs the steps, and writes the result as the model that `new` describes.
---@param list statepack.merge.Step[]
---@param method {rule: statepack.merge.Rule, settings: table?}
---@param out string|statepack.model.Place
---@param new statepack.model.New
function steps.write(list, method, rng, out, new)
  local layout = {}
  for i, step in ipairs(list) do
    layout[i] = { step.name, step.shape, step.dtype }
  end
  -- Without names, the steps are the first model's entries as they are.
  new.layout = list[1] and list[1].name and sp.Layout(layout) or new.sources[1].layout
  new.produce = producer(list, method, rng)
  model.write(out, new)
end

return steps
