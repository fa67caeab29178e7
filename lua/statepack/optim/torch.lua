--- Reading the `state_dict` of a `torch.optim` optimizer, as `sp.load` flattens it: slots are the entries
--- `state.ID.NAME`, and options the metadata `param_groups.GROUP.NAME`.
local check = require "statepack.check"
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local torch = {}

--- Options that older versions of PyTorch do not save.
local OPTIONAL = { maximize = true, decoupled_weight_decay = true }

local BOOLEANS = { ["true"] = true, ["false"] = false }

--- What comes before the state_dict's own names, as when it is one value of a training checkpoint. Nil if
--- the metadata describes no optimizer.
---@param metadata table
---@return string?
function torch.findPrefix(metadata)
  local prefixes = {}
  for key in next, metadata do
    prefixes[#prefixes + 1] = type(key) == "string" and key:match "^(.-)param_groups%.0%.params%.0$" or nil
  end
  if #prefixes > 1 then
    table.sort(prefixes)
    local first, second = check.describe(prefixes[1]), check.describe(prefixes[2])
    check.fail("the metadata has several optimizers, under %s and %s; keep the keys of one", first, second)
  end
  return prefixes[1]
end

--- A number may have been saved as a tensor, and becomes a string if the file is converted to safetensors.
local function newReader(state, metadata, prefix)
  return function(name)
    local value = rawget(metadata, prefix .. name)
    if value == nil and state:has(prefix .. name) then
      local tensor = state:get(prefix .. name)
      if tensor:dtype():find "f16$" then
        check.fail(
          "%s has been rounded to %s; load the file without dtype",
          check.describe(name),
          tensor:dtype()
        )
      end
      return tensor:item()
    end
    if BOOLEANS[value] ~= nil then return BOOLEANS[value] end
    return type(value) == "string" and tonumber(value) or value
  end
end

local function checkOptions(rule, read, group)
  for _, option in ipairs(rule.torch.options) do
    local name, ours = group .. option[1], option[2]
    local theirs = read(name)
    if theirs == nil and not OPTIONAL[option[1]] then
      check.fail(
        "the state_dict lacks %s: it is from another optimizer than %s",
        check.describe(name),
        rule.name
      )
    elseif theirs ~= nil and theirs ~= ours then
      local problem = "%s is %s in the state_dict, but %s in this %s"
      check.fail(problem, check.describe(name), check.describe(theirs), check.describe(ours), rule.name)
    end
  end
end

--- The prefix of each parameter's slots, in the parameters' order, with their `names` if those were saved; and the
--- learning rate if there is only one.
local function readGroups(rule, read)
  local parameters, lr, index = { names = {} }, read "param_groups.0.lr", 0
  repeat
    local group = ("param_groups.%d."):format(index)
    checkOptions(rule, read, group)
    if read(group .. "lr") ~= lr then lr = nil end
    local first = #parameters
    while read(group .. "params." .. #parameters - first) do
      local id = read(group .. "params." .. #parameters - first)
      check.expect(type(id) == "number" and id % 1 == 0 and math.abs(id) < 2 ^ 53, "a parameter's id", id)
      parameters.names[#parameters + 1] = read(group .. "param_names." .. #parameters - first)
      parameters[#parameters + 1] = ("state.%d."):format(id)
    end
    index = index + 1
  until read(("param_groups.%d.lr"):format(index)) == nil
  return parameters, lr
end

local function readSteps(parameters, read)
  local steps = read(parameters[1] .. "step")
  for _, parameter in ipairs(parameters) do
    local own = read(parameter .. "step")
    local whole = type(own) == "number" and own >= 0 and own < 2 ^ 53 and own % 1 == 0
    check.expect(whole, "a count for " .. check.describe(parameter .. "step"), own)
    if own ~= steps then
      local problem = "the parameters have taken different numbers of steps: %sstep is %d, but %sstep is %d"
      check.fail(problem, parameters[1], steps, parameter, own)
    end
  end
  return math.floor(steps)
end

--- Copies of one slot of all parameters, named by position. `first` is another slot, whose shapes they must have.
local function readSlot(state, prefix, parameters, suffix, first)
  local list = {}
  for position, parameter in ipairs(parameters) do
    local name = prefix .. parameter .. suffix
    if not state:has(name) then
      check.fail(
        "the state_dict lacks %s, as it does for a parameter without gradients",
        check.describe(name)
      )
    end
    local slot = state:get(name)
    local shape = first and first:get(position):shape() or slot:shape()
    if not (slot:isFloat() and slot:isSize(shape)) then
      local problem = "slot %s: expected a floating %s, got %s %s"
      check.fail(
        problem,
        check.describe(name),
        listing.shape(shape),
        slot:dtype(),
        listing.shape(slot:shape())
      )
    end
    list[position] = { tostring(position), slot:clone() }
  end
  return sp.State(list)
end

--- Whether the state_dict has any slot. Raises on one that this rule does not have.
local function hasSlots(rule, state, prefix, parameters)
  local known, any = {}, false
  for _, parameter in ipairs(parameters) do
    known[prefix .. parameter .. "step"] = true
    for _, suffix in ipairs(rule.torch.slots) do
      known[prefix .. parameter .. suffix] = true
    end
  end
  for name in state:entries() do
    if type(name) == "string" and name:sub(1, #prefix + 6) == prefix .. "state." then
      if not known[name] then check.fail("this %s has no slot %s", rule.name, check.describe(name)) end
      any = true
    end
  end
  return any
end

--- As `slots.load`, but the slots go by position, and have no States if PyTorch had taken no step.
---@param rule statepack.optim.Rule
---@return statepack.optim.Slots held
---@return integer steps
---@return number? lr Nil if the groups have different ones.
function torch.load(rule, state, metadata, prefix)
  local read = newReader(state, metadata, prefix)
  local parameters, lr = readGroups(rule, read)
  local held, steps = { positions = #parameters, names = parameters.names }, 0
  if hasSlots(rule, state, prefix, parameters) then
    for i, suffix in ipairs(rule.torch.slots) do
      held[i] = readSlot(state, prefix, parameters, suffix, held[1])
    end
    if rule.torch.countsSteps then steps = readSteps(parameters, read) end
  elseif rule.torch.slots[1] then
    -- Slots under other names must not look like an optimizer that has yet to step.
    for name in state:entries() do
      if tostring(name):sub(-#rule.torch.slots[1]) == rule.torch.slots[1] then
        check.fail("the slot %s is not under %s", check.describe(name), check.describe(prefix .. "state."))
      end
    end
  end
  return held, steps, lr and numeric.nonNegative("lr", lr)
end

return torch
