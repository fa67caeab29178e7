--- Checkpoints read and written one entry at a time, for streams, merges and `sp.diff`. It is private, and
--- its functions are to be called from inside an exported one.
local check = require "statepack.check"
local core = require "statepack.core"
local folder = require "statepack.folder"

local internal, sp = core.internal, core.public
local unpack = table.unpack or unpack

local files = {}

local SAVE_OPTIONS =
  { "metadata", "format", "maxShardSize", "quantize", "metadataTypes", "like", "config", "variant" }

--- The keys that `files.write` reads from its options. It ignores any other.
files.writeOptions = { unpack(SAVE_OPTIONS) }
table.insert(files.writeOptions, "progress")

--- Whether saving to this path makes a model's folder.
files.isFolder = folder.isFolder

---@class statepack.StoredEntry
---@field name string|integer
---@field shape integer[] empty also if it is unknown
---@field dtype string? the type that it loads as
---@field stored string? the type that the file has: the same, or blocks such as "Q8_0"
---@field unreadable string? in place of both types, what it is: "a sparse tensor", "of type F4"

--- Every entry of a checkpoint, and its metadata. No values are read.
---@type fun(path: string): statepack.StoredEntry[], table
files.describe = internal.describeEntries

--- A JSON object as a table, or nil if there is no such file.
---@type fun(path: string): table?
files.readJson = internal.readJson

--- Called at the last moment at which a write has changed nothing. The command replaces it.
function files.beforeSwitch() end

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
---@field stored table<string|integer, string> the blocks of each quantized entry, which is read as f32
---@field keys (string|integer)[]
---@field package positions table<string|integer, integer>
---@field package reader userdata?
---@field package container any
local Source = {}
Source.__index = Source

---@return statepack.Source
local function open(input, options)
  local source = setmetatable({ positions = {}, stored = {} }, Source)
  if type(input) == "string" then
    source.reader, source.layout, source.metadata, source.stored = internal.openReader(input, options)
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

local function closeAll(sources)
  for _, source in ipairs(sources) do
    if source.reader then internal.closeReader(source.reader) end
  end
end

--- Opens each path or container, calls `f` with the list of sources, and closes them however it ends.
---@generic T
---@param inputs any[]
---@param f fun(sources: statepack.Source[]): T?
---@param options table? `only` and `dtype`, as for `sp.load`
---@return T
function files.using(inputs, f, options)
  local sources = {}
  return finally(function() closeAll(sources) end, function()
    for i, input in ipairs(inputs) do
      sources[i] = open(input, options)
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

--- `container:save`.
function files.save(container, path, options, ...)
  check.expect(check.isContainer(container), "a State or a TensorPack", container)
  check.expect(type(path) == "string", "a path", path)
  if next { ... } then check.fail("expected at most 3 arguments, got %d", 3 + select("#", ...)) end
  options = check.options(options, SAVE_OPTIONS)
  internal.saveContainer(container, options, folder.plan(path, options))
  return container
end

--- Calls `step(key, index, put)` for each entry of `layout`, and saves, atomically, what it gives to
--- `put(key, tensor)`. Each such tensor is freed. Unless `grows`, the file gets exactly the entries of `layout`.
local function writeSteps(path, layout, step, options, sources, grows)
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

  local keys, quantize = internal.listKeys(layout), options.quantize
  local file, plan = folder.plan(path, options)
  local writer = internal.openWriter(layout, options, file, plan, sources[1] and sources[1].metadata, grows)
  local function put(key, tensor)
    internal.writeEntry(writer, quantize, tensor, key)
    tensor:free()
  end
  finally(function()
    internal.closeWriter(writer)
    if endBar then endBar() end
  end, function()
    if plan then internal.addFiles(writer, plan.files) end
    for index, key in ipairs(keys) do
      step(key, index, put)
      if progress then progress(index, #keys, key) end
    end
    closeAll(sources) -- Windows cannot replace an open file, and the output may be one of the inputs.
    internal.sealWriters(writer)
    files.beforeSwitch()
    internal.publishWriters(writer)
  end)
end

--- Saves, atomically, what `produce` returns for each entry of `layout`. Each result is then freed.
---@param path string
---@param layout any
---@param produce fun(key: string|integer, index: integer): any
---@param options table?
---@param sources statepack.Source[]? what `produce` reads; the first supplies metadata if the options have none
function files.write(path, layout, produce, options, sources)
  local function step(key, index, put) put(key, produce(key, index)) end
  writeSteps(path, layout, step, options or {}, sources or {}, false)
end

local function freeAll(list)
  for _, item in ipairs(list) do
    item:free()
  end
end

--- Raises the error of a call on a container of one entry, with that entry's true position.
local function raiseAt(index, key, message)
  local problem = type(message) == "string" and message:match("^" .. internal.errorMark .. "entry 1(.*)")
  if not problem then error(message, 0) end
  if problem:sub(1, 1) == ":" then check.fail("%s%s", check.entry(index, key), problem) end
  check.fail("entry %d%s", index, problem)
end

--- Through packs of one entry, since only on containers does a kernel leave counters and masks alone.
local function applyKernel(kernel, tensors, key, index)
  local packs = {}
  for i, tensor in ipairs(tensors) do
    packs[i] = sp.TensorPack.singleton(tensor)
  end
  local succeeded, result = pcall(sp.zipWith, packs, kernel)
  freeAll(packs)
  if not succeeded then raiseAt(index, key, result) end
  check.expect(check.isContainer(result), "a kernel with one result", result)
  local tensor = result:get(1)
  result:free()
  return tensor
end

--- `zipWith` from paths or containers to a file.
---@param inputs any[]
---@param path string
---@param f any a function or a kernel
---@param options table the write options, `only` and `dtype`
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
  end, options)
end

--- `flatMap` from a path or a container to a file.
---@param input any
---@param path string
---@param f function
---@param options table the write options, `only` and `dtype`
function files.transform(input, path, f, options)
  files.using({ input }, function(sources)
    local source, written = sources[1], 0
    local function step(key, index, put)
      local tensor = source:get(index)
      local entry = sp.State { type(key) == "string" and { key, tensor } or tensor }
      tensor:free()
      local succeeded, results = pcall(entry.flatMap, entry, function(x) return f(x, key) end)
      entry:free()
      if not succeeded then raiseAt(index, key, results) end
      for name, result in results:entries() do
        written = written + 1
        put(type(name) == "string" and name or written, result)
      end
      results:free()
    end
    writeSteps(path, source.layout, step, options, sources, true)
  end, options)
end

return files
