--- `sp.diff(a, b)`: how two containers or checkpoints differ, in layout and in values.
local check = require "statepack.check"
local files = require "statepack.files"
local listing = require "statepack.listing"
local core = require "statepack.core"

local KINDS = { "missing", "unexpected", "mismatched", "changed" }

local function form(dtype, shape) return (dtype or "") .. listing.shape(shape) end

local details = {}

function details.missing(record) return form(record.dtype, record.shape) .. " in the first only" end

function details.unexpected(record) return form(record.dtype, record.shape) .. " in the second only" end

function details.mismatched(record)
  local forms = form(record.dtype, record.shape) .. " against " .. form(record.otherDtype, record.otherShape)
  return record.maxAbs and forms .. ", maxAbs " .. listing.number(record.maxAbs) or forms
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

--- Each entry has a function `read`, which gives a fresh handle, unless `source` is nil.
local function entriesOf(layout, source)
  local entries = {}
  for i = 1, #layout do
    local shape, dtype, name = layout:get(i)
    local read = source and function() return source:get(i) end
    entries[i] = { name = name or i, dtype = dtype, shape = shape, read = read }
  end
  return entries
end

--- Calls `f` with the entries of a path, a container or a Layout.
local function withEntries(value, f)
  if check.typeOf(value) == "Layout" then return f(entriesOf(value)) end
  return files.using({ value }, function(sources) return f(entriesOf(sources[1].layout, sources[1])) end)
end

local function isNamed(entries) return entries[1] ~= nil and type(entries[1].name) == "string" end

local function describe(entry) return { name = entry.name, dtype = entry.dtype, shape = entry.shape } end

--- Of two tensors of one shape and different types, or NaN if the values of either cannot be converted.
local function maxDifference(x, y)
  local _, maxAbs = core.internal.compare(x, y)
  return maxAbs or (0 / 0)
end

local function compare(result, entry, other, tolerance)
  local record = describe(entry)
  if type(record.name) ~= "string" then record.name = other.name end
  local sameShape = table.concat(entry.shape, ",") == table.concat(other.shape, ",")
  local x, y
  if sameShape and entry.read and other.read then
    x, y = entry.read(), other.read()
  end
  if not sameShape or entry.dtype and other.dtype and entry.dtype ~= other.dtype then
    record.otherDtype, record.otherShape, record.maxAbs = other.dtype, other.shape, x and maxDifference(x, y)
    table.insert(result.mismatched, record)
  elseif x and x ~= y then
    local count, maxAbs = core.internal.compare(x, y, tolerance)
    record.count, record.maxAbs = count, maxAbs or (0 / 0)
    if not (tolerance and count == 0) then table.insert(result.changed, record) end
  end
  if x then
    x:free()
    y:free()
  end
end

local function diffEntries(ours, theirs, tolerance)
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

local function checkOperand(value)
  local isKnown = type(value) == "string" or check.typeOf(value) == "Layout" or check.isContainer(value)
  check.expect(isKnown, "a State, a TensorPack, a Layout or a path", value)
end

---@param a statepack.Container|statepack.Layout|string
---@param b statepack.Container|statepack.Layout|string
---@param options? statepack.Tolerance
---@return statepack.Diff
local function diff(a, b, options)
  checkOperand(a)
  checkOperand(b)
  local tolerance = checkTolerance(options)
  return withEntries(a, function(ours)
    return withEntries(b, function(theirs) return diffEntries(ours, theirs, tolerance) end)
  end)
end

return check.export("diff", diff)
