--- Checkpoints read one entry at a time, for streams, merges and `sp.diff`. It is private, and its functions are to be
--- called from inside an exported one.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local files = {}

---@class statepack.StoredEntry
---@field name string|integer
---@field shape integer[] empty also if it is unknown
---@field dtype string? the type that it loads as
---@field stored string? the type that the file has: the same, or blocks such as "Q8_0"
---@field unreadable string? in place of both types, what it is: "a sparse tensor", "of type F4"
---@field sameAs integer? the position of an earlier entry that is the same view of the same memory

--- Every entry of a checkpoint, its metadata, its format's name, and whether it holds more than a flat table of
--- tensors. No values are read.
---@type fun(path: string): statepack.StoredEntry[], table, string, boolean
files.describe = internal.describeEntries

--- A JSON object as a table, or nil if there is no such file.
---@type fun(path: string): table?
files.readJson = internal.readJson

--- An open checkpoint, or a container that stands for one.
---@class statepack.Source
---@field layout any
---@field metadata table
---@field stored table<string|integer, string> the blocks of each quantized entry, which is read as f32
---@field keys (string|integer)[]
---@field package positions table<string|integer, integer>
---@field package reader userdata?
---@field package container any
local Source = {}
Source.__index = Source

--- Entries that are computed from those of another input as they are read.
---@class statepack.Derived
---@field package input any
---@field package layout any
---@field package compute fun(source: statepack.Source, position: integer): any
local Derived = {}

--- An input for `files.using`, whose entry at a position is `compute(source, position)` of the opened `input`.
---@return statepack.Derived
function files.derived(input, layout, compute)
  return setmetatable({ input = input, layout = layout, compute = compute }, Derived)
end

---@return statepack.Source
local function open(input, options)
  local source = setmetatable({ positions = {}, stored = {} }, Source)
  if type(input) == "string" then
    source.reader, source.layout, source.metadata, source.stored = internal.openReader(input, options)
  elseif getmetatable(input) == Derived then
    local inner = open(input.input)
    source.reader, source.layout, source.metadata = inner.reader, input.layout, inner.metadata
    source.container = { get = function(_, position) return input.compute(inner, position) end }
  else
    check.expect(check.isContainer(input), "a path or a State", input)
    for _, key in ipairs { "only", "dtype" } do
      if options and options[key] ~= nil then
        check.fail("%s is for reading a file, and the input is a State", key)
      end
    end
    source.container, source.layout, source.metadata = input, input:layout(), {}
  end
  source.keys = internal.listKeys(source.layout)
  for position, key in ipairs(source.keys) do
    source.positions[key] = position
  end
  return source
end

---@param key string|integer
---@return boolean
function Source:has(key) return self.positions[key] ~= nil end

--- A fresh handle on the entry with this name or position.
---@param key string|integer
function Source:get(key)
  local position = type(key) == "number" and key or self.positions[key]
  if not position then check.fail("no entry is named %s", check.describe(key)) end
  if self.container then return self.container:get(position) end
  return internal.readEntry(self.reader, position)
end

--- What a writer of GGUF takes in place of a tensor, to copy the entry at this position without reading its values.
---@param position integer
---@return {reader: userdata, position: integer}
function Source:asStored(position) return { reader = self.reader, position = position } end

--- Closes sources early. That may be repeated.
---@param sources statepack.Source[]
function files.close(sources)
  for _, source in ipairs(sources) do
    if source.reader then internal.closeReader(source.reader) end
  end
end

--- Opens each path or container, calls `f` with the list of sources, and closes them however it ends.
---@generic T
---@param inputs any[]
---@param f fun(sources: statepack.Source[]): T?
---@param options table? `only` and `dtype`, as for `sp.load`; and `copies`, to keep entries that can only be copied
---@return T
function files.using(inputs, f, options)
  local sources = {}
  return check.finally(function() files.close(sources) end, function()
    for i, input in ipairs(inputs) do
      sources[i] = open(input, options)
    end
    return f(sources)
  end)
end

return files
