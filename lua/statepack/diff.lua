--- `sp.diff(a, b)`: how two containers differ, in layout and in values.
local check = require "statepack.check"
local listing = require "statepack.listing"
local core = require "statepack.core"

local KINDS = { "missing", "unexpected", "mismatched", "changed" }

local function form(dtype, shape) return (dtype or "") .. listing.shape(shape) end

local details = {}

function details.missing(record) return form(record.dtype, record.shape) .. " in the first only" end

function details.unexpected(record) return form(record.dtype, record.shape) .. " in the second only" end

function details.mismatched(record)
  return form(record.dtype, record.shape) .. " against " .. form(record.otherDtype, record.otherShape)
end

function details.changed(record)
  if not record.count then return "bytes differ" end
  if record.count == 0 then return "only in the sign of a zero or the bits of a NaN" end
  return ("maxAbs %s, in %s"):format(
    listing.number(record.maxAbs),
    listing.counted(record.count, "value", "values")
  )
end

local Diff = { __name = "Diff" }

---@param diff table<string, table[]>
function Diff.__tostring(diff)
  local rows, counts = {}, {}
  for _, kind in ipairs(KINDS) do
    for _, record in ipairs(diff[kind]) do
      rows[#rows + 1] = { kind, listing.key(record.name), details[kind](record) }
    end
    if #diff[kind] > 0 then counts[#counts + 1] = listing.count(#diff[kind]) .. " " .. kind end
  end
  if #rows == 0 then return "no differences" end
  local lines = listing.align(rows, "lll")
  lines[#lines + 1] = "total: " .. table.concat(counts, ", ")
  return table.concat(lines, "\n")
end

local function checkTolerance(options)
  local tolerance = check.options(options, { "atol", "rtol" })
  for key, bound in pairs(tolerance) do
    check.expect(type(bound) == "number" and bound >= 0, "a number of at least 0 for " .. key, bound)
  end
  return next(tolerance) and tolerance
end

local function entriesOf(value)
  local isLayout = check.typeOf(value) == "Layout"
  check.expect(isLayout or check.isContainer(value), "a State, a TensorPack or a Layout", value)
  local layout, entries = core.public.Layout(value), {}
  for i = 1, #layout do
    local shape, dtype, name = layout:get(i)
    entries[i] = { name = name or i, dtype = dtype, shape = shape, tensor = not isLayout and value:get(i) }
  end
  return entries
end

local function isNamed(entries) return entries[1] ~= nil and type(entries[1].name) == "string" end

local function describe(entry) return { name = entry.name, dtype = entry.dtype, shape = entry.shape } end

local function mismatch(entry, other)
  if entry.dtype and other.dtype and entry.dtype ~= other.dtype then return true end
  return table.concat(entry.shape, ",") ~= table.concat(other.shape, ",")
end

local function compare(result, entry, other, tolerance)
  local x, y, record = entry.tensor, other.tensor, describe(entry)
  if type(record.name) ~= "string" then record.name = other.name end
  if mismatch(entry, other) then
    record.otherDtype, record.otherShape = other.dtype, other.shape
    table.insert(result.mismatched, record)
  elseif x and y and x ~= y then
    local count, maxAbs = core.internal.compare(x, y, tolerance)
    if tolerance and count == 0 then return end
    record.count, record.maxAbs = count, maxAbs or (0 / 0)
    table.insert(result.changed, record)
  end
end

---@param a statepack.Container|statepack.Layout
---@param b statepack.Container|statepack.Layout
---@param options? statepack.Tolerance
---@return statepack.Diff
local function diff(a, b, options)
  local ours, theirs, tolerance = entriesOf(a), entriesOf(b), checkTolerance(options)
  local byName, unmatched = isNamed(ours) and isNamed(theirs), {}
  for i, entry in ipairs(theirs) do
    unmatched[byName and entry.name or i] = entry
  end
  local result = { missing = {}, unexpected = {}, mismatched = {}, changed = {} }
  for i, entry in ipairs(ours) do
    local key = byName and entry.name or i
    if unmatched[key] then
      compare(result, entry, unmatched[key], tolerance)
    else
      table.insert(result.missing, describe(entry))
    end
    unmatched[key] = nil
  end
  for i, entry in ipairs(theirs) do
    if unmatched[byName and entry.name or i] then table.insert(result.unexpected, describe(entry)) end
  end
  return setmetatable(result, Diff)
end

return check.export("diff", diff)
