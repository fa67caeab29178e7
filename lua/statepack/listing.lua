--- The pieces of text that `summary` and `diff` print. None depends on the locale.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local listing = {}

-- One very long name should not push every other row off the screen.
local WIDEST_COLUMN = 100

--- An entry's name or position, on one line.
---@param key string|integer
---@return string
function listing.key(key) return type(key) == "string" and internal.escape(key) or ("%d"):format(key) end

--- As in `[2,3]`.
---@param shape integer[]
---@return string
function listing.shape(shape)
  local sizes = {}
  for d, size in ipairs(shape) do
    sizes[d] = ("%d"):format(size)
  end
  return "[" .. table.concat(sizes, ",") .. "]"
end

--- To four digits.
---@param x number
---@return string
function listing.number(x) return x ~= x and "nan" or (("%.4g"):format(x):gsub(",", ".")) end

--- As in `1,234,567`.
---@param n number
---@return string
function listing.count(n) return (("%.0f"):format(n):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", "")) end

--- As in `1 entry` and `2 entries`.
---@param n number
---@param one string
---@param many string
---@return string
function listing.counted(n, one, many) return listing.count(n) .. " " .. (n == 1 and one or many) end

--- Sorts records by the numbers in their names, so that layer 2 comes before layer 10. Otherwise names keep the order
--- in which their beginnings first appear.
---@param records {name: string|integer}[]
function listing.sortLayers(records)
  local root, count, keys = {}, 0, {}
  local function child(node, part)
    if not node[part] then
      count = count + 1
      node[part] = { count }
    end
    return node[part]
  end
  for _, record in ipairs(records) do
    local node, parts = root, {}
    for text, digits in (record.name .. "."):gmatch "(%D*)(%d*)" do
      node = child(node, text)
      parts[#parts + 1] = ("%010d%s%s"):format(node[1], ("0"):rep(20 - #digits), digits)
      node = child(node, digits)
    end
    keys[record] = table.concat(parts)
  end
  table.sort(records, function(a, b) return keys[a] < keys[b] end)
end

--- A function that says whether an entry's name or position matches a Lua pattern, or one in a list, if any is given.
---@param patterns any
---@param option string Names them in messages.
---@return fun(key: string|integer): boolean
function listing.selector(patterns, option)
  if type(patterns) ~= "table" then patterns = { patterns } end
  for i = 1, check.list(patterns, "a pattern, or a list of them, as " .. option) do
    check.expect(type(patterns[i]) == "string", "a pattern as " .. option, patterns[i])
  end
  return function(key)
    for _, pattern in ipairs(patterns) do
      local valid, found = pcall(string.match, tostring(key), pattern)
      if not valid then check.fail("%s: %s", option, found) end
      if found then return true end
    end
    return not patterns[1]
  end
end

local function width(text) return #text:gsub("[\128-\191]", "") end

--- Lines up rows of cells, and returns a line for each.
---@param rows string[][]
---@param alignment string "l" or "r" for each column
---@return string[]
function listing.align(rows, alignment)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for c, cell in ipairs(row) do
      widths[c] = math.max(widths[c] or 0, math.min(width(cell), WIDEST_COLUMN))
    end
  end
  for r, row in ipairs(rows) do
    local cells = {}
    for c, cell in ipairs(row) do
      local padding = (" "):rep(widths[c] - width(cell))
      cells[c] = alignment:sub(c, c) == "r" and padding .. cell or c < #row and cell .. padding or cell
    end
    lines[r] = table.concat(cells, "  ")
  end
  return lines
end

return listing
