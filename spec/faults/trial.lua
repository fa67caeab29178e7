--- One case under one fault. Either it gives the right result, or it raises, has changed nothing, and gives the
--- right result when it is run again.
local host, attempt, folder, prepare, code, mustSucceed, before, expected = ...

local searchers = package.searchers or package.loaders
package.preload["statepack.core"] = host.core
searchers[2] = function(name) return host.chunk(assert(package.searchpath(name, "lua/?.lua;lua/?/init.lua"))) end

-- Most of a trial's time would go to loading these, so each is left out unless the case has one of its words.
local PARTS = { grad = "grad", merge = "merge", nn = "nn onnx grad", onnx = "onnx", optim = "optim" }
for part, words in pairs(PARTS) do
  local needed = false
  for word in words:gmatch "%S+" do
    needed = needed or ((prepare or "") .. code):find("sp." .. word, 1, true)
  end
  if not needed then package.loaded["statepack." .. part] = {} end
end

local function read(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read "*a"
  file:close()
  return bytes
end

local function write(path, bytes)
  local file = assert(io.open(path, "wb"))
  file:write(bytes)
  file:close()
end

--- The globals that the case's own code assigns, which are what a failure must leave as it was.
local world = {}
local given =
  { host = host, read = read, write = write, folder = folder, path = folder .. "/model.safetensors" }
setmetatable(world, { __index = setmetatable(given, { __index = _G }) })

local function compile(text) return assert(load(text, "=case", "t", world)) end

local function hash(bytes)
  local sum, step = 0, math.ceil(#bytes / 4096)
  for i = 1, #bytes, math.max(step, 1) do
    sum = (sum * 65599 + bytes:byte(i)) % 68719476731
  end
  return ("%d bytes %.0f"):format(#bytes, sum)
end

local describe

local function describeTable(value)
  local parts = {}
  for key, item in pairs(value) do
    parts[#parts + 1] = tostring(key) .. " = " .. describe(item)
  end
  table.sort(parts)
  return "{\n" .. table.concat(parts, "\n") .. "\n}"
end

function describe(value)
  local kind = type(value)
  if kind == "string" then return hash(value) end
  if kind == "function" then return kind end
  if kind ~= "table" and kind ~= "userdata" then return tostring(value) end
  local usable, state = pcall(function() return value.state end)
  if usable and type(state) == "function" then return describe(state(value)) end
  if kind == "table" then return describeTable(value) end
  local hasBytes, text = pcall(
    function() return value:sizeDesc() .. value:dtype() .. hash(value:toBytes()) end
  )
  if hasBytes then return text end
  local hasEntries, entries = pcall(function()
    local list = {}
    for key, tensor in value:entries() do
      list[#list + 1] = key .. describe(tensor)
    end
    return table.concat(list, ", ")
  end)
  return hasEntries and entries or (select(2, pcall(tostring, value)):gsub("0x%x+", ""))
end

--- The paths of all that is in a folder, at any depth, each after what it holds; and the set of folders among them.
local function listAll(top, paths, folders)
  for _, name in ipairs(host.list(top)) do
    local path = top .. "/" .. name
    folders[path] = pcall(listAll, path, paths, folders)
    paths[#paths + 1] = path
  end
  return paths, folders
end

local function everything(result)
  local files, paths, folders = {}, listAll(folder, {}, {})
  for _, path in ipairs(paths) do
    files[path:sub(#folder + 2)] = folders[path] or read(path)
  end
  return "result "
    .. describe(result)
    .. "\nvariables "
    .. describeTable(world)
    .. "\nfiles "
    .. describeTable(files)
end

--- Fails, showing the lines that differ. With `leftovers`, there may be more lines than are wanted.
local function compare(problem, wanted, found, leftovers)
  local lines = {}
  for _, side in ipairs { { "-", wanted, found }, not leftovers and { "+", found, wanted } or nil } do
    for line in side[2]:gmatch "[^\n]+" do
      if not side[3]:find(line, 1, true) then lines[#lines + 1] = "\n    " .. side[1] .. " " .. line end
    end
  end
  if lines[1] or not leftovers and wanted ~= found then error(problem .. table.concat(lines), 0) end
end

for _, path in ipairs((listAll(folder, {}, {}))) do
  assert(os.remove(path))
end
if prepare then
  given.sp = require "statepack"
  host.useOneThread()
  compile(prepare)()
end
local run = compile(code)

if not expected then
  before = everything()
  return before, everything((run()))
end

local struck, succeeded, result = attempt(run)
if succeeded then return compare("a wrong result", expected, everything(result), struck == "unlink") end

assert(struck and not mustSucceed, result)
local saysWhy = type(result) == "string" and (result:find "[mM]emory" or result:find "Input/output error")
if not saysWhy then error("the error hides its cause: " .. tostring(result), 0) end
if result:find "^\1" then error("the error is unfinished: " .. result, 0) end
if result:find "the new checkpoint is whole" then
  assert(given.sp.load(given.path) == world.saved, "the new checkpoint is not whole")
else
  compare("something changed, despite: " .. result, before, everything())
end
compare("a wrong result on the second try", expected, everything((run())))
