-- Usage: check-exports.lua FILE...
-- The module, the reference (the .md files) and the LuaLS definitions (the .lua files) must have the same calls.
-- Each is made into a set of names such as "sp.merge.ties" and "State:set", with the place where it has them.
local core = require "statepack.core"
local markdown = require "tools.markdown"
local sp = require "statepack"

-- What the reference calls a value of each type. A container is a State or a TensorPack.
local RECEIVERS = {
  centered = "CenteredState",
  compiled = "Compiled",
  job = "Job",
  container = "Container",
  kernel = "Kernel",
  layout = "Layout",
  opt = "Optimizer",
  pack = "TensorPack",
  plan = "Rearrange",
  rng = "Rng",
  state = "State",
  storage = "Storage",
  tensor = "Tensor",
}

-- Types that no script is given.
local PRIVATE = { Reader = true, Writer = true }

-- The LuaLS classes that stand for tables in `sp`.
local TABLES = {
  statepack = "sp.",
  ["statepack.merge"] = "sp.merge.",
  ["statepack.nn"] = "sp.nn.",
  ["statepack.onnx"] = "sp.onnx.",
  ["statepack.optim"] = "sp.optim.",
  ["statepack.StateConstructors"] = "sp.State.",
  ["statepack.TensorPackConstructors"] = "sp.TensorPack.",
}

local function add(set, name, place)
  local method = name:match "^Container:(.*)"
  if method then
    set["State:" .. method], set["TensorPack:" .. method] = place, place
  elseif not name:find "[.:]__" then
    -- One table holds this type's constructors and its methods.
    set[name:gsub("^sp%.optim%.CenteredState%.", "CenteredState:")] = place
  end
end

local function addTable(set, prefix, fields)
  for key, value in pairs(fields) do
    local isTable = type(value) == "table"
    local metatable = isTable and getmetatable(value)
    if not isTable or metatable and metatable.__call then add(set, prefix .. key, "the module") end
    if isTable and key ~= "__index" then addTable(set, prefix .. key .. ".", value) end
  end
end

-- Its __index is a function, and so the methods can only be listed through that.
local function optimizerMethods()
  local index = debug.getmetatable(sp.optim.sgd()).__index
  for i = 1, debug.getinfo(index, "u").nups do
    local name, value = debug.getupvalue(index, i)
    if name == "Optimizer" then return value end
  end
  error "the methods of an optimizer were not found"
end

local function exports()
  local set = {}
  addTable(set, "sp.", sp)
  addTable(set, "Optimizer:", optimizerMethods())
  for name, methods in pairs(core.internal.methods) do
    if not PRIVATE[name] then addTable(set, name .. ":", methods) end
  end
  return set
end

-- An entry is a call in the first cell of a table's row.
local function addEntries(set, path)
  for _, line in ipairs(markdown.prose(path)) do
    for name in (line.text:match "^| (`.-) |" or ""):gmatch "`(%a+[.:][%w._]+)%(" do
      add(set, (name:gsub("^%a+%f[:]", RECEIVERS)), path .. ":" .. line.number)
    end
  end
end

local function prefixOf(class)
  for _, name in pairs(RECEIVERS) do
    if class == "statepack." .. name then return name .. ":" end
  end
  return TABLES[class]
end

-- A definition is a function in the table of a public class, or a field of it with a function's type.
local function addDefinitions(set, path)
  local prefixes, class, callable, number = {}, nil, false, 0
  for text in io.lines(path) do
    number = number + 1
    if text:find "^%-%-%-" then
      class = text:match "^%-%-%-@class ([%w.]+)" or class
      callable = callable or text:find "^%-%-%-@type fun" or text:find "^%-%-%-@overload"
    else
      local target = text:match "^local (%w+) =" or text:match "^([%w._]+) ="
      if target and class then prefixes[target] = prefixOf(class) end
      local name = text:match "^function ([%w.:_]+)" or callable and target or ""
      local owner, key = name:match "^(.*)[.:](.*)$"
      if prefixes[owner] then add(set, prefixes[owner] .. key, path .. ":" .. number) end
      class, callable = nil, false
    end
  end
end

local real, entries, definitions = exports(), {}, {}
for _, path in ipairs(arg) do
  if path:find "%.md$" then
    addEntries(entries, path)
  else
    addDefinitions(definitions, path)
  end
end

local faults, count = {}, 0
for title, set in pairs { ["the reference"] = entries, ["the definitions"] = definitions } do
  for name in pairs(real) do
    if not set[name] then faults[#faults + 1] = ("%s is missing from %s"):format(name, title) end
  end
  for name, place in pairs(set) do
    if not real[name] then faults[#faults + 1] = ("%s: the module has no %s"):format(place, name) end
  end
end
for _ in pairs(real) do
  count = count + 1
end
table.sort(faults)
markdown.conclude(faults, ("The module, the reference and the definitions agree on %d calls."):format(count))
