--- Between nested tables of tensors and a State with dotted names. Both ways share the tensors.
local check = require "statepack.check"
local sp = require("statepack.core").public

local MAX_DEPTH = 200

local function checkPrefix(prefix)
  check.expect(prefix == nil or type(prefix) == "string", "a prefix", prefix)
  return prefix ~= "" and prefix or nil
end

local function below(path, part) return path and path .. "." .. part or part end

local function failAt(path, format, ...)
  check.fail("%s%s", path and check.describe(path) .. ": " or "", format:format(...))
end

--- The part of a name that a key stands for.
local function spell(key, path)
  if type(key) == "string" then return key end
  if type(key) == "number" and key >= 0 and key < 1e15 and key % 1 == 0 then return ("%d"):format(key) end
  failAt(path, "expected a string or a whole number as a key, got %s", check.describe(key))
end

--- The inverse of `spell`.
local function keyOf(part)
  return (part == "0" or #part <= 15 and part:find "^[1-9]%d*$") and tonumber(part) or part
end

--- A table's keys as names in their natural order, and its values by those names.
local function sortedFields(nested, path)
  local values, placeholders, placeholder = {}, {}, sp.empty()
  for key, value in pairs(nested) do
    local part = spell(key, path)
    if placeholders[part] then
      check.fail("two values have the name %s", check.describe(below(path, part)))
    end
    values[part], placeholders[part] = value, placeholder
  end
  return next(values) and sp.State(placeholders):names() or {}, values
end

local function collect(entries, value, path, depth)
  if check.typeOf(value) == "Tensor" then
    if not path then check.fail "a tensor on its own needs a prefix to be its name" end
    entries[#entries + 1] = { path, value }
  elseif check.isContainer(value) then
    for key, tensor in value:entries() do
      entries[#entries + 1] = { below(path, spell(key)), tensor }
    end
  elseif type(value) ~= "table" then
    failAt(path, "expected a tensor, a container or a table, got %s", check.describe(value))
  elseif getmetatable(value) and type(value.flatten) == "function" then
    local flat = value:flatten(path or "")
    check.expect(check.isContainer(flat), "a State from the flatten method", flat)
    collect(entries, flat, nil, depth)
  else
    if depth == MAX_DEPTH then
      failAt(path, "tables nest more than %d deep; does one hold itself?", MAX_DEPTH)
    end
    local parts, values = sortedFields(value, path)
    for _, part in ipairs(parts) do
      collect(entries, values[part], below(path, part), depth + 1)
    end
  end
end

sp.flatten = check.export("flatten", function(nested, prefix)
  local entries = {}
  collect(entries, nested, checkPrefix(prefix), 0)
  return sp.State(entries)
end)

local function isListOf(list, holds)
  local count = 0
  for _, value in pairs(list) do
    count = count + 1
    if list[count] == nil or not holds(value) then return false end
  end
  return true
end

local function isTensor(value) return check.typeOf(value) == "Tensor" end

local function isNamedTensor(value) return type(value) == "table" and type(value[1]) == "string" end

--- Whether a table is one of the lists that `sp.State` takes. A list of tensors goes by position, unless the
--- container's names are those positions.
local function isEntryList(list, container)
  local named = #list > 0 and check.typeOf(container) == "State" and container:has "1"
  return isListOf(list, isNamedTensor)
    or isListOf(list, isTensor) and not (named and container:has(spell(#list)))
end

for _, kind in ipairs { "State", "TensorPack" } do
  local copy = check.methods[kind].copy_
  local copyNested = check.export(
    "copy_",
    function(container, nested, ...)
      return copy(container, isEntryList(nested, container) and nested or sp.flatten(nested), ...)
    end
  )
  check.methods[kind].copy_ = function(container, other, ...)
    return (type(other) == "table" and copyNested or copy)(container, other, ...)
  end
end

--- Puts a tensor at the path that `name` spells from its byte `start` on.
local function insert(root, name, start, tensor)
  local node = root
  while true do
    local dot = name:find(".", start, true)
    local key = keyOf(name:sub(start, dot and dot - 1))
    local child = node[key]
    if child ~= nil and (not dot or type(child) ~= "table") then
      check.fail(
        "%s is both an entry and the start of other names",
        check.describe(name:sub(1, dot and dot - 1))
      )
    end
    node[key] = child or dot and {} or tensor
    if not dot then return end
    node, start = node[key], dot + 1
  end
end

sp.unflatten = check.export("unflatten", function(state, prefix)
  check.expect(check.isContainer(state), "a State", state)
  prefix = checkPrefix(prefix)
  local root, start, leaf = {}, prefix and prefix .. "." or "", nil
  for key, tensor in state:entries() do
    local name = spell(key)
    if name == prefix then
      leaf = tensor
    elseif name:sub(1, #start) == start then
      insert(root, name, #start + 1, tensor)
    end
  end
  if leaf and next(root) ~= nil then
    check.fail("%s is both an entry and the start of other names", check.describe(prefix))
  end
  return leaf or root
end)
