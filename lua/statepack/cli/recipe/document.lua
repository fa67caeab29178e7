--- A YAML document, and checks of its parts whose errors say where they are, as in `models[2].parameters`.
--- Scalars stay text until it is known what they should be, so that a model named `007` keeps its name.
local check = require "statepack.check"
local lyaml = require "lyaml"
local set = require("statepack.model.names").set
local yaml = require "yaml"

local document = {}

local MAX_BYTES, MAX_NESTING, MAX_VALUES = 1000000, 32, 200000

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

-- Goes through the parser's events, since an alias stands for all of its anchor and a few can make a huge document.
-- What does not parse is left for the loader to report. Returns the outermost keys with an anchor below them.
local function survey(text, path)
  local nextEvent, open, anchors, count = yaml.parser(text), {}, {}, 0
  local anchored, key = {}, nil
  while true do
    local parsed, event = pcall(nextEvent)
    if not (parsed and event) or event.type == "STREAM_END" then return anchored end
    if #open == 1 and event.type == "SCALAR" and not event.anchor then key = event.value end
    if key and event.anchor and event.type ~= "ALIAS" then anchored[key] = true end
    local ended
    if event.type == "SEQUENCE_START" or event.type == "MAPPING_START" then
      open[#open + 1], anchors[event.anchor or false] = { anchor = event.anchor, from = count }, MAX_VALUES
    elseif event.type == "SEQUENCE_END" or event.type == "MAPPING_END" then
      ended = table.remove(open)
    elseif event.type == "SCALAR" then
      ended = { anchor = event.anchor, from = count }
    elseif event.type == "ALIAS" then
      count = count + (anchors[event.anchor] or 0)
    end
    if ended then
      count = count + 1
      anchors[ended.anchor or false] = count - ended.from
    end
    if #open > MAX_NESTING then check.fail("%s nests past the limit of %d levels", path, MAX_NESTING) end
    if count > MAX_VALUES then
      check.fail("%s, with its aliases written out, is past the limit of %d values", path, MAX_VALUES)
    end
  end
end

---@return string
local function readText(path)
  local file = io.stdin
  if path ~= "-" then
    local opened, problem = io.open(path, "rb")
    if not opened then check.fail("cannot open %s", problem) end
    file = assert(opened)
  end
  local text, trouble = file:read(MAX_BYTES + 1)
  if path ~= "-" then file:close() end
  if trouble then check.fail("cannot read %s: %s", path, trouble) end
  return text or ""
end

--- The one document in a file, its text in UTF-8, and the outermost keys that have an anchor in their values.
---@param path string Or "-" for the standard input.
---@return any, string, table<string, true>
function document.read(path)
  local text, name = readText(path), path == "-" and "the standard input" or path
  if #text > MAX_BYTES then check.fail("%s is past the limit of %d bytes for a recipe", name, MAX_BYTES) end
  local anchored = survey(text, name)
  local parsed, documents = pcall(lyaml.load, text, { all = true, implicit_scalar = scalar })
  if not parsed then check.fail("%s is not valid YAML, after %s", name, documents) end
  if #documents > 1 and documents[#documents] == lyaml.null then table.remove(documents) end
  if #documents ~= 1 then check.fail("%s: expected one YAML document, got %d", name, #documents) end
  text = text:find("\0", 1, true) and lyaml.dump(documents) or text:gsub("^\239\187\191", "")
  return documents[1], text, anchored
end

function document.isList(node) return kindOf(node) == "list" end
function document.isMapping(node) return kindOf(node) == "mapping" end

--- Nil for a null, and any other node as it is.
function document.value(node) return node ~= lyaml.null and node or nil end

--- The keys of a mapping, sorted. Nothing counts as an empty one.
---@param place string
---@return string[]
function document.keys(node, place)
  local kind, keys = kindOf(node), {}
  if kind == "scalar" or kind == "list" then document.fail(place, "a mapping", node) end
  for key in pairs(kind == "mapping" and node or {}) do
    keys[#keys + 1] = document.text(key, place)
  end
  table.sort(keys)
  return keys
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
