--- Checkpoints read and written one entry at a time, for `sp.stream` and the merges. It is private, and
--- its functions are to be called from inside an exported one.
local check = require "statepack.check"
local core = require "statepack.core"

local internal, sp = core.internal, core.public
local unpack = table.unpack or unpack

local files = {}

--- The keys that `files.write` and `files.stream` read from their options. They ignore any other.
files.writeOptions = { "metadata", "format", "maxShardSize", "progress" }

--- A JSON object as a table, or nil if there is no such file.
---@type fun(path: string): table?
files.readJson = internal.readJson

--- Runs `f`, and then `cleanUp` however that ended.
local function finally(cleanUp, f)
  local succeeded, result = pcall(f)
  cleanUp()
  if not succeeded then error(result, 0) end
  return result
end

--- An open checkpoint, or a container that stands for one.
---@class statepack.Source
---@field layout any
---@field metadata table
---@field keys (string|integer)[]
---@field package positions table<string|integer, integer>
---@field package reader userdata?
---@field package container any
local Source = {}
Source.__index = Source

---@return statepack.Source
local function open(input)
  local source = setmetatable({ positions = {} }, Source)
  if type(input) == "string" then
    source.reader, source.layout, source.metadata = internal.openReader(input)
  else
    check.expect(check.isContainer(input), "a path or a State", input)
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

local function closeAll(sources)
  for _, source in ipairs(sources) do
    if source.reader then internal.closeReader(source.reader) end
  end
end

--- Opens each path or container, calls `f` with the list of sources, and closes them however it ends.
---@generic T
---@param inputs any[]
---@param f fun(sources: statepack.Source[]): T?
---@return T
function files.using(inputs, f)
  local sources = {}
  return finally(function() closeAll(sources) end, function()
    for i, input in ipairs(inputs) do
      sources[i] = open(input)
    end
    return f(sources)
  end)
end

local BAR_WIDTH = 30

--- Returns a progress function that draws on standard error, and one that ends the bar's line.
local function progressBar()
  if not io then check.fail "progress = true needs Lua's io library; give a function instead" end
  local shown
  local function draw(done, total, _)
    local percent = math.floor(100 * done / total)
    if percent == shown then return end
    shown = percent
    local filled = math.floor(BAR_WIDTH * done / total)
    local bar = ("#"):rep(filled) .. ("."):rep(BAR_WIDTH - filled)
    io.stderr:write(("\r[%s] %3d%% of %d entries"):format(bar, percent, total))
    io.stderr:flush()
  end
  return draw, function()
    if shown then io.stderr:write "\n" end
  end
end

--- Saves, atomically, what `produce` returns for each entry of `layout`. Each result is then freed.
---@param path string
---@param layout any
---@param produce fun(key: string|integer, index: integer): any
---@param options table?
---@param sources statepack.Source[]? what `produce` reads; the first supplies metadata if the options have none
function files.write(path, layout, produce, options, sources)
  options, sources = options or {}, sources or {}
  ---@type any, function?
  local progress, endBar = options.progress, nil
  if progress == true then
    progress, endBar = progressBar()
  end
  check.expect(
    not progress or type(progress) == "function",
    "true, false or a function for progress",
    progress
  )

  local keys = internal.listKeys(layout)
  local writer = internal.openWriter(path, layout, options, sources[1] and sources[1].metadata)
  finally(function()
    internal.closeWriter(writer)
    if endBar then endBar() end
  end, function()
    for index, key in ipairs(keys) do
      local tensor = produce(key, index)
      internal.writeEntry(writer, tensor)
      tensor:free()
      if progress then progress(index, #keys, key) end
    end
    closeAll(sources) -- Windows cannot replace an open file, and the output may be one of the inputs.
    internal.finishWriter(writer)
  end)
end

local function freeAll(list)
  for _, item in ipairs(list) do
    item:free()
  end
end

--- Through packs of one entry, since only on containers does a kernel leave counters and masks alone.
local function applyKernel(kernel, tensors, key, index)
  local packs = {}
  for i, tensor in ipairs(tensors) do
    packs[i] = sp.TensorPack.singleton(tensor)
  end
  local succeeded, result = pcall(sp.zipWith, packs, kernel)
  freeAll(packs)
  if not succeeded then
    local problem = type(result) == "string" and result:match("^" .. internal.errorMark .. "entry 1: (.*)")
    if problem then check.fail("%s: %s", check.entry(index, key), problem) end
    error(result, 0)
  end
  check.expect(check.isContainer(result), "a kernel with one result", result)
  local tensor = result:get(1)
  result:free()
  return tensor
end

--- `zipWith` from paths or containers to a file.
---@param inputs any[]
---@param path string
---@param f any a function or a kernel
---@param options table?
function files.stream(inputs, path, f, options)
  files.using(inputs, function(sources)
    local first = sources[1]
    for i = 2, #sources do
      internal.matchLayouts(first.layout, sources[i].layout)
    end
    files.write(path, first.layout, function(key, index)
      local tensors = {}
      return finally(function() freeAll(tensors) end, function()
        for i, source in ipairs(sources) do
          tensors[i] = source:get(source:has(key) and key or index)
        end
        if type(f) ~= "function" then return applyKernel(f, tensors, key, index) end
        return internal.zipEntry(first.layout, index, f, unpack(tensors))
      end)
    end, options, sources)
  end)
end

return files
