--- Sorts a model's entries into layers by their names.
local layers = require "statepack.model.layers"
local names = require "statepack.model.names"

--- Entries by name, with the names in order.
---@alias statepack.recipe.Group {[integer]: string, entries: table<string, statepack.merge.Entry>}

--- Its layers count from 0, and their entries are named by what follows the number.
---@class statepack.recipe.Stack: statepack.model.Origin
---@field prefix string
---@field isTower boolean It reads images or sound for the rest of the model, and slices leave it whole.
---@field isCounted boolean A key of config.json counts it.
---@field [integer] statepack.recipe.Group

---@class statepack.recipe.Model: statepack.merge.Source
---@field stacks {[integer]: statepack.recipe.Stack, [string]: statepack.recipe.Stack}
---@field before statepack.recipe.Group What comes before the layers: the embeddings.
---@field after statepack.recipe.Group All else, with any head last.
---@field embedding statepack.model.Entry?

local function comesBeforeLayers(name)
  local embeds = name:find "emb"
    or name:find "w[tp]e%."
    or name:find "%f[%w]shared%."
    or name:find "project_in%."
  return embeds and not name:find "embed_out%."
end

local function add(group, name, entry)
  group = group or { entries = {} }
  group[#group + 1], group.entries[name] = name, entry
  return group
end

local function findStacks(source)
  local stacks, config = {}, source.model.config
  for _, found in ipairs(layers.stacks(source.entries)) do
    local keys, _, path = layers.countKeys(config or {}, found.prefix)
    local stack = { prefix = found.prefix, count = found.count, label = source.label, config = config }
    stack.layouts = layers.layouts(source.entries, found.prefix)
    stack.isTower = path:find "^vision" ~= nil or path:find "^audio" ~= nil or path:find "^qformer" ~= nil
    stack.isCounted = keys[1] ~= nil
    if found.last < found.count then
      stacks[#stacks + 1], stacks[found.prefix] = stack, stack
    end
  end
  return stacks
end

--- Adds the fields of a recipe's model to a source whose names are aligned.
---@param source statepack.merge.Source
---@return statepack.recipe.Model
return function(source)
  local model = source --[[@as statepack.recipe.Model]]
  model.stacks, model.embedding = findStacks(source), names.embedding(source.entries)
  model.before, model.after = { entries = {} }, { entries = {} }
  local head = names.head(source.entries, model.embedding)
  for _, entry in ipairs(source.entries) do
    local prefix, number, rest = layers.split(entry.name)
    local stack = model.stacks[prefix or false]
    if stack and number and number < stack.count then
      stack[number] = add(stack[number], rest, entry)
    elseif entry ~= head then
      add(comesBeforeLayers(entry.name) and model.before or model.after, entry.name, entry)
    end
  end
  if head then add(model.after, head.name, head) end
  return model
end
