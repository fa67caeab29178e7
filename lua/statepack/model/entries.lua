--- A model's entries, as records without values.
local entries = {}

local FLOATING = require("statepack.model.names").set "f64 f32 f16 bf16 f8_e4m3 f8_e5m2"

---@class statepack.model.Entry
---@field index integer
---@field name string?
---@field shape integer[]
---@field dtype string The type that it loads as.
---@field floating boolean
---@field count integer
---@field stored string? Of a file's entry, the type that the file has: the same, or blocks such as "Q8_0".
---@field isComputed boolean? Of a file's entry, that its architecture needs no values for it.
---@field sameAs integer? Of a file's entry, the earlier one whose memory it shares.

--- The record of one entry. A key that is a position gives no name.
---@param index integer
---@param key string|integer|nil
---@param shape integer[]
---@param dtype string
---@return statepack.model.Entry
function entries.new(index, key, shape, dtype)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  local name, floating = type(key) == "string" and key or nil, FLOATING[dtype] or false
  return { index = index, name = name, shape = shape, dtype = dtype, floating = floating, count = count }
end

--- The records of a Layout's entries.
---@param layout any
---@return statepack.model.Entry[]
function entries.of(layout)
  local list = {}
  for index = 1, #layout do
    local shape, dtype, name = layout:get(index)
    list[index] = entries.new(index, name, shape, dtype or "")
  end
  return list
end

return entries
