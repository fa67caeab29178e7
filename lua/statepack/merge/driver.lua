--- What every merge does: check its options, and send the result to memory or to a file.
local check = require "statepack.check"
local model = require "statepack.model"
local sp = require("statepack.core").public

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

--- A tensor that was read from `source`, in memory that no input shares.
---@param source statepack.merge.Source
function driver.own(source, tensor) return source.onDisk and tensor or tensor:clone() end

-- The first model's layout, with any named entries that a merge has appended.
local function layoutOf(first)
  if #first.entries == #first.opened[1].layout then return first.opened[1].layout end
  local layout = {}
  for i, entry in ipairs(first.entries) do
    layout[i] = { entry.name, entry.shape, entry.dtype }
  end
  return sp.Layout(layout)
end

local function write(first, options, make)
  local function produce(_, index) return make(index) end
  model.write(
    options.out,
    model.withOptions({ layout = layoutOf(first), produce = produce, sources = first.opened }, options)
  )
end

--- Returns the model of `make(index)` for each of `first.entries`, or writes it to `options.out`.
---@param first statepack.merge.Source
---@param make fun(index: integer): any
function driver.produce(first, options, make)
  if options.out then return write(first, options, make) end
  local list = {}
  for index, entry in ipairs(first.entries) do
    list[index] = entry.name and { entry.name, make(index) } or make(index)
  end
  return first.isPack and sp.TensorPack(list) or sp.State(list)
end

return driver
