--- `state:summary()`: a table of a State's entries and their values.
local check = require "statepack.check"
local listing = require "statepack.listing"
local internal = require("statepack.core").internal

local HEADINGS = { "name", "type", "shape", "bytes", "min", "mean", "max", "NaN", "inf", "histogram" }
local ALIGNMENT = "lllrrrrrrl"
local BARS = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" }
local UNITS = { "KiB", "MiB", "GiB", "TiB", "PiB" }
local NONE = "-"

local function byteText(bytes)
  if bytes < 1024 then return ("%d B"):format(bytes) end
  local unit, amount = 1, bytes / 1024
  while amount >= 1023.95 and unit < #UNITS do
    unit, amount = unit + 1, amount / 1024
  end
  return ("%.1f"):format(amount):gsub(",", ".") .. " " .. UNITS[unit]
end

-- Only an empty bin is blank, so that a lone outlier shows.
local function histogram(statistics)
  if not statistics.bins then return NONE end
  if statistics.min == statistics.max then return "constant" end
  local tallest, bars = 0, {}
  for _, count in ipairs(statistics.bins) do
    tallest = math.max(tallest, count)
  end
  for i, count in ipairs(statistics.bins) do
    bars[i] = count == 0 and " " or BARS[math.ceil(count / tallest * #BARS)]
  end
  return table.concat(bars)
end

local function valueText(x, integral)
  if not x then return NONE end
  return integral and x % 1 == 0 and math.abs(x) < 2 ^ 53 and ("%.0f"):format(x) or listing.number(x)
end

local function countText(n) return n and listing.count(n) or NONE end

local function row(key, tensor, statistics)
  local integral = not tensor:isFloat()
  return {
    listing.key(key),
    tensor:dtype(),
    listing.shape(tensor:shape()),
    byteText(statistics.bytes),
    valueText(statistics.min, integral),
    valueText(statistics.mean, integral),
    valueText(statistics.max, integral),
    countText(statistics.nans),
    countText(statistics.infinities),
    histogram(statistics),
  }
end

local function totalText(entries, totals)
  return ("total: %s, %s, %s, %s NaN, %s inf"):format(
    listing.counted(entries, "entry", "entries"),
    listing.counted(totals.values, "value", "values"),
    byteText(totals.bytes),
    listing.count(totals.nans),
    listing.count(totals.infinities)
  )
end

---@param state statepack.State
---@return string
local function summary(state)
  check.expect(check.typeOf(state) == "State", "a State", state)
  local rows, totals = { HEADINGS }, { values = 0, bytes = 0, nans = 0, infinities = 0 }
  for key, tensor in state:entries() do
    local statistics = internal.statistics(tensor)
    statistics.values = tensor:nElement()
    rows[#rows + 1] = row(key, tensor, statistics)
    for field, total in pairs(totals) do
      totals[field] = total + (statistics[field] or 0)
    end
  end
  local lines = listing.align(rows, ALIGNMENT)
  lines[#lines + 1] = totalText(#state, totals)
  return table.concat(lines, "\n")
end

return check.export("summary", summary)
