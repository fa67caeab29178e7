--- The object that runs a rule. A call changes it only once nothing can fail any more.
local Binding = require "statepack.optim.binding"
local check = require "statepack.check"
local numeric = require "statepack.numeric"
local slots = require "statepack.optim.slots"
local sp = require("statepack.core").public
local torch = require "statepack.optim.torch"

local unpack = table.unpack or unpack

-- The key of an optimizer's own fields, which stay out of reach so that every assignment is checked.
local PRIVATE = {}

---@class statepack.Optimizer
---@field lr number The learning rate, which may be assigned between steps.
local Optimizer = {}

---@return {rule: statepack.optim.Rule, kernel: any, lr: number, lrGiven: boolean, steps: integer, held: statepack.optim.Slots|false, binding: statepack.optim.Binding|false}
local function fields(optimizer)
  check.expect(type(optimizer) == "table" and rawget(optimizer, PRIVATE), "an optimizer", optimizer)
  return optimizer[PRIVATE]
end

--- Updates the floating entries of `params` in place.
---@type fun(self: statepack.Optimizer, params: statepack.Container|statepack.Tensor, grads: statepack.Container|statepack.Tensor)
Optimizer.step = check.export("step", function(optimizer, params, grads)
  local self = fields(optimizer)
  local binding, held = self.binding, self.held
  if not (binding and binding:serves(params)) then
    binding = Binding.new(params)
    held = held and slots.fit(self.rule, held, binding.layout) or slots.new(self.rule, binding.layout)
    binding:attach(held)
  end
  local steps = self.steps + 1
  grads = binding:gradients(grads)
  self.kernel:into(binding.destinations, binding.floats, grads, self.lr, steps + 0.0, unpack(binding.slots))
  self.binding = binding
  -- A count of steps without slots would look like a state that has lost them.
  if binding.layout[1] then
    self.held, self.steps = held, steps
  end
end)

--- A copy of the slots and the step count.
---@type fun(self: statepack.Optimizer): statepack.State
Optimizer.state = check.export("state", function(optimizer)
  local self = fields(optimizer)
  return slots.save(self.rule, self.held or nil, self.steps)
end)

-- A call that fails with a load's metadata as its last argument is tried again without it. That would turn the
-- refusal of a state_dict into another error, or none, so here the metadata comes first.
local loadState = check.export("load", function(optimizer, metadata, state)
  local self = fields(optimizer)
  check.expect(check.typeOf(state) == "State", "a State", state)
  local prefix = type(metadata) == "table" and torch.findPrefix(metadata)
  local held, steps, lr
  if prefix then
    held, steps, lr = torch.load(self.rule, state, metadata, prefix)
    if not (lr or self.lrGiven) then
      check.fail "the parameter groups have different learning rates; give one as lr"
    end
  else
    held, steps = slots.load(self.rule, state)
    if #state == 0 and self.held then check.fail("the optimizer has slots, but the state is empty") end
  end
  if held and self.binding then
    held = slots.fit(self.rule, held, self.binding.layout)
    self.binding:attach(held)
  else
    self.binding = false
  end
  self.held, self.steps = held or false, steps
  if lr and not self.lrGiven then self.lr = lr end
  return optimizer
end)

--- Takes a copy of what `state` returned, or of a `state_dict` of `torch.optim`, and returns the optimizer.
---@param state statepack.State
---@param metadata table?
---@return statepack.Optimizer
function Optimizer:load(state, metadata) return (loadState(self, metadata, state)) end

local metatable = {
  __name = "Optimizer",
  __index = function(optimizer, key) return key == "lr" and optimizer[PRIVATE].lr or Optimizer[key] end,
  __newindex = check.export("optimizer", function(optimizer, key, value)
    if key ~= "lr" then check.fail("only lr can be assigned, not %s", check.describe(key)) end
    optimizer[PRIVATE].lr, optimizer[PRIVATE].lrGiven = numeric.nonNegative("lr", value), true
  end),
  __tostring = function(optimizer)
    return ("Optimizer(%s, lr = %g)"):format(optimizer[PRIVATE].rule.name, optimizer.lr)
  end,
}

---@param rule statepack.optim.Rule
---@param lrGiven boolean Whether the script chose the learning rate, so that a loaded one does not replace it.
---@return statepack.Optimizer
return function(rule, lrGiven)
  local kernel = sp.kernel(function(p, g, ...)
    local wide = numeric.wideType(p)
    return unpack({ rule.update(numeric.as(p, wide), numeric.as(g, wide), ...) }, 1, 1 + #rule.slots)
  end)
  -- Every field is there from the start, so that setting one after a step needs no memory.
  local self = {
    rule = rule,
    kernel = kernel,
    lr = rule.lr,
    lrGiven = lrGiven,
    steps = 0,
    held = false,
    binding = false,
  }
  return setmetatable({ [PRIVATE] = self }, metatable)
end
