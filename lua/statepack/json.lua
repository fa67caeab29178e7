--- Writing JSON. It is private, and its functions are to be called from inside an exported one.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local json = {}

--- One line of text. Keys are sorted, and an empty table is a list.
---@type fun(value: any): string
json.encode = internal.encodeJson

--- A value from a command line: JSON, or else a string, so that neither 4096 nor gelu needs quotes. null is nil.
---@param text string
---@return any
function json.fromArgument(text)
  local list = check.attempt(internal.parseJson, "[" .. text .. ", 0]")
  if list and list[2] and not list[3] then return list[1] end
  return text
end

local Verbatim = {}

--- As the value of an override, it stands for this valid JSON: a null, say.
---@param text string?
---@return table
function json.verbatim(text) return setmetatable({ text = text }, Verbatim) end

--- As the value of an override, it removes the key.
json.absent = json.verbatim(nil)

--- The text of a valid JSON object with some keys set. "a.b" is the key "b" of the object "a", if there is such an
--- object. The rest never becomes a Lua table, which could not keep its order, its nulls or the digits of its numbers.
---@param text string
---@param overrides table<string, any>
---@return string
function json.override(text, overrides)
  local keys = {}
  for key in pairs(overrides) do
    check.expect(type(key) == "string", "a table with strings as keys, for JSON", key)
    keys[#keys + 1] = key
  end
  table.sort(keys)
  for _, key in ipairs(keys) do
    local value = overrides[key]
    if getmetatable(value) ~= Verbatim then value = json.verbatim(json.encode(value)) end
    text = internal.setInJson(text, key, value.text) .. "\n"
  end
  return text
end

return json
