--- The models of a merge, matched with the first and read one entry at a time.
local check = require "statepack.check"
local files = require "statepack.files"
local internal = require("statepack.core").internal
local names = require "statepack.merge.names"
local refuseQuantized = require("statepack.model.quantized").refuse
local sp = require("statepack.core").public

-- Any further files are opened anew for each entry, since a process may hold only so many, shards included.
local HELD_OPEN = 16

--- An entry of the first model.
---@class statepack.merge.Entry
---@field index integer
---@field name string?
---@field shape integer[]
---@field dtype string
---@field floating boolean
---@field count integer
---@field replacement any What an adapter has in its place.

---@class statepack.merge.Source
---@field onDisk boolean
---@field read fun(index: integer): any The partner of the first model's entry, in a handle that the caller may free.
---@field entries statepack.merge.Entry[] The first model's only, as are the next two.
---@field opened statepack.Source[] The files that are held open, starting with its own.
---@field isPack boolean

--- The models as the caller gave them, with a base at 0. Any of them may be nil by mistake.
---@alias statepack.merge.Models {from: integer, to: integer, [integer]: any}

local sources = {}

--- Checks that `list` is a list of one or more, and copies it.
---@return statepack.merge.Models
function sources.list(list)
  local models = { from = 1, to = check.list(list, "a list of models") }
  if models.to == 0 then check.fail("expected at least one model") end
  for i = 1, models.to do
    models[i] = list[i]
  end
  return models
end

--- Describes each entry of a layout.
---@return statepack.merge.Entry[]
function sources.entries(layout)
  local entries, floating = {}, {}
  for index = 1, #layout do
    local shape, dtype, name = layout:get(index)
    if floating[dtype] == nil then floating[dtype] = sp.zeros({ 0 }, dtype):isFloat() end
    local count = 1
    for _, size in ipairs(shape) do
      count = count * size
    end
    entries[index] =
      { index = index, name = name, shape = shape, dtype = dtype, floating = floating[dtype], count = count }
  end
  return entries
end

local function isNamed(file) return type(file.keys[1]) == "string" end

-- The keys in `file` of the partners of `first`'s entries: by name if both have names, or else by position.
local function match(first, firstLabel, file, label)
  local entries, byName = sources.entries(file.layout), isNamed(first) and isNamed(file)
  refuseQuantized({ entries = entries }, label)
  local matched, problem = pcall(internal.matchLayouts, first.layout, file.layout)
  if not matched then
    local advice = byName and names.advice(sources.entries(first.layout), entries, firstLabel)
    problem = problem:gsub("^" .. internal.errorMark, "")
    check.fail("%s: %s%s", label, problem, advice and "; " .. advice or "")
  end
  return byName and first.keys or file.keys
end

local function withFile(path, f)
  return files.using({ path }, function(opened) return f(opened[1]) end)
end

--- Returns `f(first, others)`, once every layout has been checked.
---@param models statepack.merge.Models
---@param f fun(first: statepack.merge.Source, others: statepack.merge.Source[]): any
function sources.using(models, f)
  local inputs, held, paths = {}, {}, 0
  for i = models.from, models.to do
    local model = models[i]
    local input =
      { model = model, label = i == 0 and "the base" or "model " .. i, onDisk = type(model) == "string" }
    check.expect(input.onDisk or check.isContainer(model), "a State or a path as " .. input.label, model)
    paths = paths + (input.onDisk and 1 or 0)
    if not input.onDisk or paths <= HELD_OPEN then
      held[#held + 1], input.place = model, #held + 1
    end
    inputs[#inputs + 1] = input
  end

  return files.using(held, function(opened)
    local entries, all = sources.entries(opened[1].layout), {}
    for i, input in ipairs(inputs) do
      local function use(g)
        if input.place then return g(opened[input.place]) end
        return withFile(input.model, g)
      end
      local keys = use(function(file) return match(opened[1], inputs[1].label, file, input.label) end)
      local function read(index)
        return use(function(file) return file:get(keys[index]) end)
      end
      all[i] = { onDisk = input.onDisk, read = read }
    end
    local first = table.remove(all, 1)
    first.entries, first.opened = entries, opened
    first.isPack = check.typeOf(held[1]) == "TensorPack"
    return f(first, all)
  end)
end

return sources
