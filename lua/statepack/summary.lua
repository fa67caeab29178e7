--- `state:summary()`: a table of a State's entries and their values. The command also prints the figures as JSON.
local check = require "statepack.check"
local listing = require "statepack.listing"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"

local summary = {}

local HEADINGS = { "name", "type", "shape", "bytes", "min", "mean", "max", "std", "NaN", "inf", "histogram" }
local ALIGNMENT = "lllrrrrrrrl"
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

local function row(entry)
  local integral = not entry.dtype:find "^b?f"
  return {
    listing.key(entry.name),
    entry.dtype,
    listing.shape(entry.shape),
    byteText(entry.bytes),
    valueText(entry.min, integral),
    valueText(entry.mean, integral),
    valueText(entry.max, integral),
    valueText(entry.std, integral),
    countText(entry.nans),
    countText(entry.infinities),
    histogram(entry),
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

local function deviation(tensor, entry)
  if not entry.min or entry.values - entry.nans - entry.infinities < 2 then return nil end
  local values = numeric.computable(tensor)
  if entry.nans + entry.infinities > 0 then values = values:maskedSelect(values:isFinite()) end
  return values:std()
end

--- A record for each entry, and the totals.
---@param state statepack.State
---@return table[], table<string, integer>
function summary.figures(state)
  local entries, totals = {}, { values = 0, bytes = 0, nans = 0, infinities = 0 }
  for key, tensor in state:entries() do
    local entry = internal.statistics(tensor)
    entry.name, entry.dtype, entry.shape, entry.values =
      key, tensor:dtype(), tensor:shape(), tensor:nElement()
    entry.std = deviation(tensor, entry)
    entries[#entries + 1] = entry
    for field, total in pairs(totals) do
      totals[field] = total + (entry[field] or 0)
    end
  end
  return entries, totals
end

---@type fun(state: statepack.State): string
summary.text = check.export("summary", function(state)
  check.expect(check.typeOf(state) == "State", "a State", state)
  local rows, entries, totals = { HEADINGS }, summary.figures(state)
  for i, entry in ipairs(entries) do
    rows[i + 1] = row(entry)
  end
  local lines = listing.align(rows, ALIGNMENT)
  lines[#lines + 1] = totalText(#entries, totals)
  return table.concat(lines, "\n")
end)

return summary
