--- A model of a recipe, with its entries sorted into layers by their names.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local locate = require "statepack.cli.locate"
local names = require "statepack.merge.names"
local refuseQuantized = require("statepack.model.quantized").refuse
local sources = require "statepack.merge.sources"

--- Entries by name, with the names in order.
---@alias statepack.recipe.Group {[integer]: string, entries: table<string, statepack.merge.Entry>}

---@class statepack.recipe.Model
---@field label string
---@field file statepack.Source
---@field folder string? Where its config.json is.
---@field config table? Its config.json.
---@field entries statepack.merge.Entry[] Under the names that the reference model would give them.
---@field stacks {prefix: string, count: integer, [integer]: statepack.recipe.Group}[] Layers count from 0, and their
--- entries are named by what follows the number.
---@field before statepack.recipe.Group What comes before the layers: the embeddings.
---@field after statepack.recipe.Group All else, but for the head.
---@field embedding statepack.merge.Entry?
---@field head statepack.merge.Entry?

-- Older files have these, and newer ones do not. Transformers computes them, and does not read them.
local function isStaleBuffer(entry)
  local name = entry.name
  return name:find "rotary_emb%.inv_freq$"
    or name:find "%.masked_bias$"
    or name:find "embeddings%.position_ids$"
    or name:find "%.bias$" and #entry.shape == 4 and entry.shape[1] * entry.shape[2] == 1
end

-- "model.layers.3.mlp.up_proj.weight" gives "model.layers.", 3 and "mlp.up_proj.weight".
local function splitAtNumber(name)
  local prefix, number, rest = ("." .. name):match "^(.-%.)(%d+)%.(.+)$"
  if prefix then return prefix:sub(2), tonumber(number), rest end
end

local function comesBeforeLayers(name)
  local embeds = name:find "emb" or name:find "w[tp]e%." or name:find "^shared%." or name:find "project_in%."
  return embeds and not name:find "embed_out%."
end

local function add(group, name, entry)
  group = group or { entries = {} }
  group[#group + 1], group.entries[name] = name, entry
  return group
end

-- Numbered modules are layers if they count from 0 without a gap and have modules inside, unlike the steps of a
-- plain Sequential.
local function findStacks(entries)
  local families, list, stacks = {}, {}, {}
  for _, entry in ipairs(entries) do
    local prefix, number, rest = splitAtNumber(entry.name)
    if prefix then
      if not families[prefix] then
        families[prefix] = { prefix = prefix, count = 0, last = 0 }
        list[#list + 1] = families[prefix]
      end
      local family = families[prefix]
      family.count, family.last = family.count + (family[number] and 0 or 1), math.max(family.last, number)
      family[number], family.nested = add(family[number], rest, entry), family.nested or rest:find "%."
    end
  end
  for _, family in ipairs(list) do
    if family.nested and family.count == family.last + 1 then
      stacks[#stacks + 1], stacks[family.prefix] = family, family
    end
  end
  return stacks
end

local function outsideLaterLayers(entries)
  local kept = {}
  for _, entry in ipairs(entries) do
    if (select(2, splitAtNumber(entry.name)) or 0) == 0 then kept[#kept + 1] = entry end
  end
  return kept
end

-- A model may have been saved with or without a leading "transformer.", say.
local function adoptNames(entries, reference)
  local difference = names.difference(outsideLaterLayers(reference.entries), outsideLaterLayers(entries))
  if not (difference and difference.from) then return end
  local head = names.head(entries, names.embedding(entries))
  for _, entry in ipairs(entries) do
    if entry ~= head then entry.name = names.withPrefix(entry.name, difference.from, difference.to) end
  end
end

local function readEntries(file, label)
  local all, entries = sources.entries(file.layout), {}
  if not (all[1] and all[1].name) then check.fail("%s has no named entries", label) end
  refuseQuantized({ entries = all }, label)
  for _, entry in ipairs(all) do
    if not isStaleBuffer(entry) then entries[#entries + 1] = entry end
  end
  return entries
end

---@param name string As the recipe has it.
---@param path string
---@param file statepack.Source
---@param reference statepack.recipe.Model? Nil if this is the reference model.
---@return statepack.recipe.Model
return function(name, path, file, reference)
  local label, folder = "model " .. check.describe(name), locate.folder(path)
  local entries, config = readEntries(file, label), folder and internal.readJson(folder .. "config.json")
  if reference then adoptNames(entries, reference) end

  local stacks, embedding = findStacks(entries), names.embedding(entries)
  local head, before, after = names.head(entries, embedding), { entries = {} }, { entries = {} }
  for _, entry in ipairs(entries) do
    if entry ~= head and not stacks[splitAtNumber(entry.name) or false] then
      add(comesBeforeLayers(entry.name) and before or after, entry.name, entry)
    end
  end
  return {
    label = label,
    file = file,
    folder = folder,
    config = type(config) == "table" and config or nil,
    entries = entries,
    stacks = stacks,
    before = before,
    after = after,
    embedding = embedding,
    head = head,
  }
end
