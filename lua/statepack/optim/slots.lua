--- An optimizer's memory: how it is fitted to parameters, saved and loaded.
local check = require "statepack.check"
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

--- One State for each of a rule's slots, all with the same names in the same order: those of the floating
--- parameters, or their positions as text. Those from PyTorch go by position until they are fitted, and
--- `positions` says for how many parameters they are. If any parameter is a half, one more State follows, with
--- what rounding has taken from each.
---@alias statepack.optim.Slots {[integer]: any, positions: integer?, names: string[]?}

local slots = {}

local REMAINDER = "remainder"

local function suffixesOf(rule, hasHalves)
  local suffixes = { unpack(rule.slots) }
  suffixes[#suffixes + 1] = hasHalves and REMAINDER or nil
  return suffixes
end

local function slotName(key, suffix) return key .. "." .. suffix end

local function failMissing(key, suffix)
  check.fail("the optimizer's state lacks the slot %s", check.describe(slotName(key, suffix)))
end

local function expectShape(key, suffix, slot, shape)
  if slot:isSize(shape) then return end
  local name = check.describe(slotName(key, suffix))
  check.fail("slot %s: expected %s, got %s", name, listing.shape(shape), listing.shape(slot:shape()))
end

--- Zeroed slots.
---@param rule statepack.optim.Rule
---@param layout statepack.optim.Layout
---@return statepack.optim.Slots
function slots.new(rule, layout)
  local made = {}
  for i in ipairs(suffixesOf(rule, layout.hasHalves)) do
    made[i] = sp.State.zeros(layout.entries)
  end
  return made
end

--- Names in a state_dict need not be ours, but one that is must be in the same place.
local function checkOrder(names, layout)
  local places = {}
  for position, entry in ipairs(layout.entries) do
    places[entry[1]] = position
  end
  for position, name in pairs(names) do
    if (places[name] or position) ~= position then
      local problem =
        "%s is parameter %d in the state_dict, but %d here; give them in the order of param_groups"
      check.fail(problem, check.describe(name), position, places[name])
    end
  end
end

local function nameByPosition(rule, held, layout)
  if held.positions ~= #layout.entries then
    local problem =
      "the state_dict is for %d parameters, but there are %d floating ones; drop buffers and tied names"
    check.fail(problem, held.positions, #layout.entries)
  end
  if not held[1] then return slots.new(rule, layout) end
  checkOrder(held.names, layout)
  local named = {}
  for i, slot in ipairs(held) do
    local list = {}
    for position, entry in ipairs(layout.entries) do
      list[position] = { entry[1], slot:get(position) }
    end
    named[i] = sp.State(list)
  end
  return named
end

--- The slots of `held` in the order and types of `layout`. Raises unless they correspond.
---@param rule statepack.optim.Rule
---@param held statepack.optim.Slots
---@param layout statepack.optim.Layout
---@return statepack.optim.Slots fitted
---@return boolean same Whether they are just the tensors of `held`.
function slots.fit(rule, held, layout)
  if held.positions then held = nameByPosition(rule, held, layout) end
  local fitted, suffixes = {}, suffixesOf(rule, layout.hasHalves)
  local same = #suffixes == #held
  for i, suffix in ipairs(suffixes) do
    local list, given = {}, held[i] or sp.State.zeros(layout.entries)
    for j, entry in ipairs(layout.entries) do
      local key, shape, dtype = unpack(entry)
      if not given:has(key) then failMissing(key, suffix) end
      local slot = given:get(key)
      expectShape(key, suffix, slot, shape)
      list[j], same = { key, numeric.as(slot, dtype) }, same and slot:dtype() == dtype
    end
    fitted[i] = sp.State(list)
    if #given > #list then
      for key in given:entries() do
        if not fitted[i]:has(key) then
          check.fail("slot %s belongs to no floating parameter", check.describe(slotName(key, suffix)))
        end
      end
    end
  end
  return fitted, same
end

--- A copy of the slots and the step count, as one State.
---@param rule statepack.optim.Rule
---@param held statepack.optim.Slots?
---@param steps statepack.Tensor
function slots.save(rule, held, steps)
  local saved = { rule.counter and { rule.counter, steps:view({}):to "i64" } }
  local copies = {}
  for i, slot in ipairs(held or {}) do
    copies[i] = slot:clone()
  end
  for index, key in ipairs(copies[1] and copies[1]:names() or {}) do
    local tensors = {}
    for i, suffix in ipairs(suffixesOf(rule, #copies > #rule.slots)) do
      tensors[i] = copies[i]:get(index)
      saved[#saved + 1] = { slotName(key, suffix), tensors[i] }
    end
    if rule.derived then
      saved[#saved + 1] = { slotName(key, rule.derived.suffix), rule.derived.compute(unpack(tensors)) }
    end
  end
  return sp.State(saved)
end

local function readSteps(rule, state)
  if not rule.counter then return 0 end
  if not state:has(rule.counter) then
    check.fail("the state lacks %s: is it from another optimizer?", check.describe(rule.counter))
  end
  local count = state:get(rule.counter)
  if count:dtype() ~= "i64" or count:nElement() ~= 1 or count:item() < 0 then
    check.fail("%s: expected one non-negative i64", check.describe(rule.counter))
  end
  return count:item()
end

-- The parameter that a saved entry belongs to.
local function ownerOf(name, suffixes)
  for _, suffix in ipairs(suffixes) do
    if name:sub(-#suffix - 1) == "." .. suffix then return name:sub(1, -#suffix - 2) end
  end
end

-- The parameters that a saved state speaks of. Raises unless each has exactly the entries of `suffixes`.
local function readKeys(rule, state, suffixes)
  local keys, seen = {}, {}
  for name in state:entries() do
    if type(name) ~= "string" then check.fail("expected an optimizer's state, got a State without names") end
    local key = ownerOf(name, suffixes)
    if not key and name ~= rule.counter then
      local hint = "the state is from another optimizer, or one with other options"
      if name:find "^state%.%d+%." then hint = "with a state_dict of torch.optim, give its metadata too" end
      check.fail("this %s has no slot %s: %s", rule.name, check.describe(name), hint)
    elseif key and not seen[key] then
      keys[#keys + 1], seen[key] = key, true
    end
  end
  for _, key in ipairs(keys) do
    for _, suffix in ipairs(suffixes) do
      local name = slotName(key, suffix)
      if not state:has(name) then failMissing(key, suffix) end
      local slot = state:get(name)
      if not slot:isFloat() then
        check.fail("slot %s: expected a floating type, got %s", check.describe(name), slot:dtype())
      end
      expectShape(key, suffix, slot, state:get(slotName(key, suffixes[1])):shape())
    end
  end
  return keys
end

--- The inverse of `save`, into new memory.
---@param rule statepack.optim.Rule
---@return statepack.optim.Slots? held Nil for a state from before the first step.
---@return integer steps
function slots.load(rule, state)
  local suffixes = suffixesOf(rule, #state:filter("%." .. REMAINDER .. "$") > 0)
  local saved = { unpack(suffixes) }
  saved[#saved + 1] = rule.derived and rule.derived.suffix
  local keys, steps = readKeys(rule, state, saved), readSteps(rule, state)
  if #keys == 0 and steps == 0 then return nil, 0 end
  if #keys == 0 and rule.slots[1] then failMissing("NAME", rule.slots[1]) end

  local loaded = {}
  for i, suffix in ipairs(suffixes) do
    local list = {}
    -- One at a time, since a State's own copy would keep tied entries tied.
    for j, key in ipairs(keys) do
      list[j] = { key, state:get(slotName(key, suffix)):clone() }
    end
    loaded[i] = sp.State(list)
  end
  return loaded, steps
end

return slots
