--- Writing JSON. It is private, and its functions are to be called from inside an exported one.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local json = {}

local MAX_NESTING = 64
local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\t"] = "\\t" }

local function encodeString(text)
  return '"'
    .. text:gsub(
      '[%c"\\]',
      function(c) return ESCAPES[c] or c:byte() < 128 and ("\\u%04x"):format(c:byte()) or c end
    )
    .. '"'
end

--- The shortest text that reads back as the number, with Python's words for those that JSON lacks.
local function encodeNumber(x)
  if x ~= x then return "NaN" end
  if x == math.huge or x == -math.huge then return x > 0 and "Infinity" or "-Infinity" end
  if math.type and math.type(x) == "integer" or not math.type and x % 1 == 0 and math.abs(x) <= 2 ^ 53 then
    return ("%d"):format(x)
  end
  local text
  for digits = 15, 17 do
    text = ("%." .. digits .. "g"):format(x)
    if tonumber(text) == x then break end
  end
  text = text:gsub("[^%d+e-]+", ".") -- whatever the locale's decimal point is
  return text:find "[.e]" and text or text .. ".0"
end

local function sortedKeys(object)
  local keys = {}
  for key in pairs(object) do
    check.expect(type(key) == "string", "a list, or a table with strings as keys, for JSON", key)
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

local function enclose(open, items, close, indent, depth)
  if not (indent and items[1]) then return open .. table.concat(items, ", ") .. close end
  local outer = "\n" .. (" "):rep(indent * depth)
  local inner = outer .. (" "):rep(indent)
  return open .. inner .. table.concat(items, "," .. inner) .. outer .. close
end

local Verbatim = {}

--- A value that is written as this text, which is valid JSON: a null, say.
---@param text string
---@return table
function json.verbatim(text) return setmetatable({ text = text }, Verbatim) end

local function encode(value, indent, depth)
  local kind = type(value)
  if getmetatable(value) == Verbatim then return value.text end
  if kind == "string" then return encodeString(value) end
  if kind == "number" then return encodeNumber(value) end
  if kind == "boolean" then return tostring(value) end
  if kind == "nil" then return "null" end
  check.expect(kind == "table", "a string, number, boolean or table for JSON", value)
  if depth == MAX_NESTING then
    check.fail("the table contains itself, or nests past the limit of %d levels", MAX_NESTING)
  end
  local items = {}
  if value[1] ~= nil or next(value) == nil then
    for i = 1, check.list(value, "a list, or a table with strings as keys, for JSON") do
      items[i] = encode(value[i], indent, depth + 1)
    end
    return enclose("[", items, "]", indent, depth)
  end
  for i, key in ipairs(sortedKeys(value)) do
    items[i] = encodeString(key) .. ": " .. encode(value[key], indent, depth + 1)
  end
  return enclose("{", items, "}", indent, depth)
end

--- Keys are sorted, and an empty table is a list. Without `indent`, a number of spaces, the text is one line.
---@param value any
---@param indent integer?
---@return string
function json.encode(value, indent) return encode(value, indent, 0) end

--- A value from a command line: JSON, or else a string, so that neither 4096 nor gelu needs quotes. null is nil.
---@param text string
---@return any
function json.fromArgument(text)
  local list = check.attempt(internal.parseJson, "[" .. text .. ", 0]")
  if list and list[2] and not list[3] then return list[1] end
  return text
end

--- The position of the quote that closes the string which opens at `at`.
local function endOfString(text, at)
  repeat
    at = text:find('["\\]', at + 1)
    local escape = text:sub(at, at) == "\\"
    if escape then at = at + 1 end
  until not escape
  return at
end

--- The text of each member, `"key": value`, of a valid JSON object.
local function splitMembers(text)
  local members, depth, at, first = {}, 0, 0, nil
  repeat
    at = text:find('[][{}",]', at + 1)
    local mark = text:sub(at, at)
    if mark == '"' then
      first, at = first or at, endOfString(text, at)
    elseif mark == "{" or mark == "[" then
      depth = depth + 1
    elseif depth == 1 and first then
      members[#members + 1], first = text:sub(first, at - 1):match "^.*%S", nil
    end
    if mark == "}" or mark == "]" then depth = depth - 1 end
  until depth == 0
  return members
end

--- As the value of an override, it removes the key.
json.absent = {}

local function override(text, overrides, depth)
  local members, rest = {}, {}
  for key, value in pairs(overrides) do
    rest[key] = value
  end
  local function put(key, value)
    members[#members + 1] = value ~= json.absent and encodeString(key) .. ": " .. encode(value, 2, depth + 1)
      or nil
  end
  local names = sortedKeys(overrides)
  for _, old in ipairs(splitMembers(text)) do
    local keyEnd = endOfString(old, 1)
    local key, inner = internal.parseJson("[" .. old:sub(1, keyEnd) .. "]")[1], {}
    local start = overrides[key] == nil and old:match("^%s*:%s*(){", keyEnd + 1)
    for _, name in ipairs(start and names or {}) do
      if name:sub(1, #key + 1) == key .. "." then
        inner[name:sub(#key + 2)], rest[name] = overrides[name], nil
      end
    end
    if overrides[key] ~= nil then
      put(key, overrides[key])
    else
      members[#members + 1] = next(inner)
          and old:sub(1, start - 1) .. override(old:sub(start), inner, depth + 1)
        or old
    end
    rest[key] = nil
  end
  for _, key in ipairs(sortedKeys(rest)) do
    put(key, rest[key])
  end
  return enclose("{", members, "}", 2, depth)
end

--- The text of a valid JSON object with some keys set. "a.b" is the key "b" of the object "a", if there is such an
--- object. The other keys keep their text and order, since a Lua table could not hold a null or tell `[]` from `{}`.
---@param text string
---@param overrides table<string, any>
---@return string
function json.override(text, overrides) return override(text, overrides, 0) .. "\n" end

return json
