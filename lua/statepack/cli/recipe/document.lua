--- A YAML document, and checks of its parts whose errors say where they are, as in `models[2].parameters`.
--- Scalars stay text until it is known what they should be, so that a model named `007` keeps its name.
local check = require "statepack.check"
local lyaml = require "lyaml"
local set = require("statepack.merge.names").set

local document = {}

local NULLS, TRUE, FALSE = set "~ null Null NULL", set "true yes on", set "false no off"

local function scalar(text) return (text == "" or NULLS[text]) and lyaml.null or text end

local function kindOf(node)
  if node == nil or node == lyaml.null then return "nothing" end
  if type(node) ~= "table" then return "scalar" end
  return next(node) == nil and "empty" or node[1] ~= nil and "list" or "mapping"
end

--- Raises "PLACE: expected WHAT, got ...".
---@param place string
---@param what string
function document.fail(place, what, node)
  local kind = kindOf(node)
  local got = kind == "scalar" and check.describe(node)
    or (kind == "list" or kind == "mapping") and "a " .. kind
    or "nothing"
  check.fail("%s: expected %s, got %s", place, what, got)
end

--- The one document in a file.
---@param path string
---@return any
function document.read(path)
  local file, problem = io.open(path, "rb")
  if not file then return check.fail("cannot open %s", problem) end
  local text, trouble = file:read "*a"
  file:close()
  if not text then check.fail("cannot read %s: %s", path, trouble) end

  local parsed, documents = pcall(lyaml.load, text, { all = true, implicit_scalar = scalar })
  if not parsed then check.fail("%s is not valid YAML, after %s", path, documents) end
  if #documents ~= 1 then check.fail("%s: expected one YAML document, got %d", path, #documents) end
  return documents[1]
end

function document.isList(node) return kindOf(node) == "list" end
function document.isMapping(node) return kindOf(node) == "mapping" end

--- A mapping without its null values; nothing counts as an empty one. Raises on a key that is not in `keys`.
---@param place string
---@param keys string[]
---@return table<string, any>
function document.mapping(node, place, keys)
  local kind, known, values, unknown = kindOf(node), set(table.concat(keys, " ")), {}, {}
  if kind == "scalar" or kind == "list" then document.fail(place, "a mapping", node) end
  for key, value in pairs(kind == "mapping" and node or {}) do
    if not known[key] then unknown[#unknown + 1] = check.describe(key) end
    if value ~= lyaml.null then values[key] = value end
  end
  if unknown[1] then
    table.sort(unknown)
    check.fail(
      "%s: cannot use %s; the keys here are %s",
      place,
      table.concat(unknown, ", "),
      table.concat(keys, ", ")
    )
  end
  return values
end

--- What `convert(item, itsPlace)` gives for each item of a list of one or more.
---@param place string
---@param convert fun(item: any, place: string): any
---@return any[]
function document.list(node, place, convert)
  if not document.isList(node) then document.fail(place, "a list", node) end
  local items = {}
  for i, item in ipairs(node) do
    items[i] = convert(item, ("%s[%d]"):format(place, i))
  end
  return items
end

---@return string
function document.text(node, place)
  if type(node) ~= "string" then document.fail(place, "a name", node) end
  return node
end

---@return number
function document.number(node, place)
  local number = kindOf(node) == "scalar" and tonumber(node)
  if not (number and math.abs(number) < math.huge) then document.fail(place, "a number", node) end
  return number + 0.0
end

---@return boolean
function document.boolean(node, place)
  local word = kindOf(node) == "scalar" and tostring(node):lower() or ""
  if TRUE[word] or tonumber(word) == 1 then return true end
  if not (FALSE[word] or tonumber(word) == 0) then document.fail(place, "true or false", node) end
  return false
end

return document
