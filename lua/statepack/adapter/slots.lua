--- The plan of a fold: a slot for each weight of the live model, on which is noted what the adapter does to it.
local cast = require "statepack.model.cast"
local check = require "statepack.check"
local entries = require "statepack.model.entries"
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local slots = {}

--- `scale * left * right`, which is added to a weight.
---@class statepack.adapter.Update
---@field left any
---@field right any
---@field scale number
---@field magnitude any DoRA's length for each output.
---@field transposed boolean? The outputs are the weight's columns.

--- Its values are `replacement` or those of `source`, then with `tokens`, and then with `update` or `shift`.
---@class statepack.adapter.Slot: statepack.model.Entry
---@field source string? The base's entry that has its values.
---@field tie statepack.model.Tie?
---@field omitted boolean? The result does not store it: it is tied to another, or is no part of the new model.
---@field replacement any
---@field isShared boolean? The replacement is also that of the weights that are tied to this one.
---@field tokens {indices: any, rows: any}?
---@field update statepack.adapter.Update?
---@field shift {bias: any, scale: number}?
---@field storedAs string? Its name in the result, if that is another.
---@field [string] any Extraction has notes of its own.
---@field padding integer? Zeros to add to its last dimension.

--- A slot for each entry of a model, and one that is omitted for each tied name that its file leaves out.
---@param model statepack.model.Description
---@param tieOf table<string, statepack.model.Tie>
---@return statepack.adapter.Slot[]
function slots.of(model, tieOf)
  local list, seen = {}, {}
  local function add(name, entry)
    local slot = entries.new(#list + 1, name, entry.shape, entry.dtype) --[[@as statepack.adapter.Slot]]
    slot.source, slot.tie, slot.omitted = entry.name, tieOf[name], name ~= entry.name
    list[#list + 1], seen[name] = slot, true
  end
  for _, entry in ipairs(model.entries) do
    if not entry.name then check.fail "the model's entries have no names" end
    add(entry.name, entry)
  end
  for _, entry in ipairs(model.entries) do
    for _, name in ipairs(tieOf[entry.name] or {}) do
      if not seen[name] then add(name, entry) end
    end
  end
  return list
end

--- Notes what is to become of a slot. Two of an adapter's entries can do the same to one slot only by mistake.
---@param slot statepack.adapter.Slot
---@param role "replacement"|"tokens"|"update"|"shift"
---@param value any
---@param entry string The adapter's.
function slots.assign(slot, role, value, entry)
  if slot[role] then
    check.fail(
      "adapter entry %s is unused: another changes %s",
      check.describe(entry),
      check.describe(slot.name)
    )
  end
  if role ~= "replacement" and not slot.floating then
    check.fail("%s: expected a floating type, got %s", check.entry(slot.index, slot.name), slot.dtype)
  end
  slot[role] = value
end

---@param entry string The adapter's.
---@param name string
---@return any
function slots.failUnused(entry, name)
  return check.fail(
    "adapter entry %s is unused: the base has no %s",
    check.describe(entry),
    check.describe(name)
  )
end

---@param slot statepack.adapter.Slot
---@param shape integer[]
---@param hint string?
function slots.failShape(slot, shape, hint)
  local name, expected = check.entry(slot.index, slot.name), listing.shape(slot.shape)
  check.fail("%s: expected %s, got %s from the adapter%s", name, expected, listing.shape(shape), hint or "")
end

local addScaled = sp.kernel(
  function(weight, change, scale) return weight:to(change:dtype()) + change * scale end
)

-- DoRA: each output's weights get a learnt length.
local function rescale(weight, update)
  local outputs = update.transposed and weight:transpose(1, 2) or weight
  local lengths, shape = outputs:flatten(2):norm(2), outputs:shape()
  for d = 2, #shape do
    shape[d] = 1
  end
  outputs:mul_((update.magnitude:flatten() / lengths):view(shape))
end

local function updated(weight, update)
  local wide = numeric.wideType(weight)
  local change = numeric.as(update.left, wide):matmul(numeric.as(update.right, wide)):view(weight:shape())
  addScaled:into(change, weight, change, update.scale)
  weight:free()
  if update.magnitude then rescale(change, update) end
  return change
end

--- A slot's values, in memory of their own.
---@param slot statepack.adapter.Slot
---@param base statepack.Source
---@param isOwn boolean Whether what is read from `base` is in memory of its own.
function slots.values(slot, base, isOwn)
  local x = slot.replacement and slot.replacement:clone() or base:get(slot.source)
  if not (isOwn or slot.replacement or slot.update and not slot.tokens) then x = x:clone() end
  if slot.padding then x = x:pad(-1, 0, slot.padding) end
  if slot.tokens then
    local rows = slot.tokens.rows:to(x:dtype())
    x:scatter_(1, slot.tokens.indices:unsqueeze(2):expand(rows:shape()), rows)
  end
  if slot.update then x = updated(x, slot.update) end
  if slot.shift then x = addScaled(x, slot.shift.bias:to(numeric.wideType(x)), slot.shift.scale) end
  local result = slot.floating and x:isFloat() and cast(x, slot.dtype)
  if result == nil then
    check.fail(
      "%s: the adapter gives values too large for %s",
      check.entry(slot.index, slot.name),
      slot.dtype
    )
  end
  result = result or numeric.as(x, slot.dtype)
  if not rawequal(result, x) then x:free() end
  return result
end

return slots
