--- `sp.diff(a, b)`: how two containers or checkpoints differ, in layout and in values.
local check = require "statepack.check"
local files = require "statepack.files"
local listing = require "statepack.listing"
local core = require "statepack.core"
local numeric = require "statepack.numeric"

local KINDS = { "missing", "unexpected", "mismatched", "changed" }

local function form(dtype, shape) return (dtype or "") .. listing.shape(shape) end

local function distance(record)
  return ("relative %s, maxAbs %s"):format(listing.number(record.relative), listing.number(record.maxAbs))
end

local details = {}

function details.missing(record) return form(record.dtype, record.shape) .. " in the first only" end

function details.unexpected(record) return form(record.dtype, record.shape) .. " in the second only" end

function details.mismatched(record)
  local forms = form(record.dtype, record.shape) .. " against " .. form(record.otherDtype, record.otherShape)
  return record.maxAbs and forms .. ", " .. distance(record) or forms
end

function details.changed(record)
  if not record.count then return "bytes differ" end
  if record.count == 0 then return "only in the sign of a zero or the bits of a NaN" end
  return distance(record) .. ", in " .. listing.counted(record.count, "value", "values")
end

local Diff = { __name = "Diff" }

---@param diff table<string, table>
function Diff.__tostring(diff)
  local rows, counts = {}, {}
  for _, kind in ipairs(KINDS) do
    for _, record in ipairs(diff[kind]) do
      rows[#rows + 1] = { kind, listing.key(record.name), details[kind](record) }
    end
    if #diff[kind] > 0 then counts[#counts + 1] = listing.count(#diff[kind]) .. " " .. kind end
  end
  local lines = listing.align(rows, "lll")
  if diff.prefix then
    local first, second = check.describe(diff.prefix.first), check.describe(diff.prefix.second)
    table.insert(lines, 1, ("prefix: %s in the first is %s in the second"):format(first, second))
    table.insert(counts, 1, "another prefix")
  end
  if #lines == 0 then return "no differences" end
  lines[#lines + 1] = "total: " .. table.concat(counts, ", ")
  return table.concat(lines, "\n")
end

local function checkTolerance(options)
  local tolerance = { atol = options.atol, rtol = options.rtol }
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

local subtract = core.public.kernel(function(x, y)
  local wide = x:isFloat() and numeric.wideType(x) == "f32" and numeric.wideType(y) or "f64"
  return y:to(wide) - x:to(wide)
end)

--- The norm of the change, over that of `x`.
local function relativeChange(x, y)
  x = numeric.computable(x)
  local change = subtract(x, numeric.computable(y))
  local norm = change:norm()
  change:free()
  return norm == 0 and 0 or norm / x:norm()
end

--- Notes how far apart two tensors of one shape are: NaN if the values of either cannot be converted. Returns how many
--- values are not close.
local function measure(record, x, y, tolerance)
  local count, maxAbs = core.internal.compare(x, y, tolerance)
  record.maxAbs = maxAbs or (0 / 0)
  record.relative = record.maxAbs > 0 and relativeChange(x, y) or record.maxAbs
  return count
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
    record.otherDtype, record.otherShape = other.dtype, other.shape
    if x then measure(record, x, y) end
    table.insert(result.mismatched, record)
  elseif x and x ~= y then
    record.count = measure(record, x, y, tolerance)
    if not (tolerance and record.count == 0) then table.insert(result.changed, record) end
  end
  if x then
    x:free()
    y:free()
  end
end

-- Calls `f(prefix, rest)` for each way to take up to three leading parts off a name, or none. A number ends a prefix.
local function eachSplit(name, f)
  local at = 1
  for _ = 0, 3 do
    f(name:sub(1, at - 1), name:sub(at))
    at = name:match("^%d*[^.%d][^.]*%.()", at)
    if not at then return end
  end
end

-- The exchange of prefixes that pairs the most entries, if it is more than half of one side's and more than none does.
local function findPrefix(ours, theirs)
  local prefixes, votes, best = {}, {}, { count = math.min(#ours, #theirs) / 2 }
  for _, entry in ipairs(theirs) do
    eachSplit(
      entry.name,
      function(prefix, rest)
        prefixes[rest] = prefix == "" and ""
          or prefixes[rest] == "" and ""
          or prefixes[rest] == nil and prefix
      end
    )
  end
  for _, entry in ipairs(ours) do
    eachSplit(entry.name, function(first, rest)
      local second = prefixes[rest]
      if not second or first ~= "" and second ~= "" and not rest:find "%." then return end
      local key = first .. "\0" .. second
      local vote = votes[key] or { first = first, second = second, count = 0 }
      votes[key], vote.count = vote, vote.count + 1
      if vote.count > best.count then best = vote end
    end)
  end
  return best.first ~= best.second and { first = best.first, second = best.second } or nil
end

local function diffEntries(ours, theirs, options)
  local tolerance, isWanted = checkTolerance(options), listing.selector(options.only, "only")
  local byName, unmatched, selected = isNamed(ours) and isNamed(theirs), {}, false
  for i, entry in ipairs(theirs) do
    unmatched[byName and entry.name or i] = entry
  end
  local prefix = options.acrossPrefix and byName and findPrefix(ours, theirs) or nil
  local result = { missing = {}, unexpected = {}, mismatched = {}, changed = {}, prefix = prefix }
  for i, entry in ipairs(ours) do
    local key = byName and entry.name or i ---@type any
    local renamed = prefix
      and key:sub(1, #prefix.first) == prefix.first
      and prefix.second .. key:sub(#prefix.first + 1)
    key = renamed and unmatched[renamed] and renamed or key
    if isWanted(entry.name) or unmatched[key] and isWanted(unmatched[key].name) then
      selected = true
      if unmatched[key] then
        compare(result, entry, unmatched[key], tolerance)
      else
        table.insert(result.missing, describe(entry))
      end
    end
    unmatched[key] = nil
  end
  for i, entry in ipairs(theirs) do
    if unmatched[byName and entry.name or i] and isWanted(entry.name) then
      table.insert(result.unexpected, describe(entry))
    end
  end
  if options.only and not (selected or result.unexpected[1]) then
    local patterns = type(options.only) == "table" and table.concat(options.only, " or ") or options.only
    check.fail("%s matches no entry", check.describe(patterns))
  end
  return setmetatable(result, Diff)
end

local function checkOperand(value)
  local isKnown = type(value) == "string" or check.typeOf(value) == "Layout" or check.isContainer(value)
  check.expect(isKnown, "a State, a TensorPack, a Layout or a path", value)
end

---@param a statepack.Container|statepack.Layout|string
---@param b statepack.Container|statepack.Layout|string
---@param options? statepack.DiffOptions
---@return statepack.Diff
local function diff(a, b, options)
  checkOperand(a)
  checkOperand(b)
  options = check.options(options, { "atol", "rtol", "only", "acrossPrefix" })
  numeric.flag("acrossPrefix", options.acrossPrefix)
  return withEntries(a, function(ours)
    return withEntries(b, function(theirs) return diffEntries(ours, theirs, options) end)
  end)
end

return check.export("diff", diff)
