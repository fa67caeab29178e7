--- The object that runs a rule. A call changes it only once nothing can fail any more.
---
--- A compiled function that steps keeps the optimizer's tensors, and runs none of this code again. So from then on,
--- all that changes is in tensors, and changes in place.
local Binding = require "statepack.optim.binding"
local check = require "statepack.check"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local options = require "statepack.optim.options"
local slots = require "statepack.optim.slots"
local sp = require("statepack.core").public
local torch = require "statepack.optim.torch"

local isTracing = internal.isTracing
local unpack = table.unpack or unpack

-- The key of an optimizer's own fields, which stay out of reach so that every assignment is checked.
local PRIVATE = {}

local NO_BETAS = { 1, 1 }

---@class statepack.optim.Fields
---@field rule statepack.optim.Rule
---@field kernel any
---@field lr any A list of one number, or once a trace needs it, a tensor of one f64.
---@field steps any Likewise.
---@field powers any Likewise, but of two: the rule's betas to the power of `steps`. They are running products, since
--- the last bit of `^` depends on the platform.
---@field lrGiven boolean Whether the script chose the learning rate, so that a loaded one does not replace it.
---@field held statepack.optim.Slots|false
---@field layout statepack.optim.Layout|false What `held` has been fitted to.
---@field binding statepack.optim.Binding|false Of the last direct step.
---@field temporary boolean Whether a traced function made the optimizer, which then starts afresh at each run.
---@field captured boolean Whether a trace has kept `held`.

---@class statepack.Optimizer
---@field lr number The learning rate, which may be assigned between steps.
local Optimizer = {}

--- During a trace, calls `make` so that its tensors last as long as the optimizer does.
local function lasting(self, make, ...)
  if self.temporary then return make(...) end
  return internal.untraced(make, ...)
end

local function asTensor(cell) return type(cell) == "table" and sp.tensor(cell, "f64") or cell end

---@return statepack.optim.Fields self
---@return boolean tracing
local function fields(optimizer)
  check.expect(type(optimizer) == "table" and rawget(optimizer, PRIVATE), "an optimizer", optimizer)
  local self = optimizer[PRIVATE]
  if not isTracing() then return self, false end
  self.lr, self.steps = lasting(self, asTensor, self.lr), lasting(self, asTensor, self.steps)
  self.powers = lasting(self, asTensor, self.powers)
  return self, true
end

local function slotsFor(self, layout)
  if not self.held then return slots.new(self.rule, layout) end
  local fitted, same = slots.fit(self.rule, self.held, layout)
  if self.captured and not same then
    check.fail "a compiled function holds this optimizer's slots, so the parameters must keep their types"
  end
  return fitted
end

local function update(self, binding, grads, lr, first, second)
  self.kernel:into(binding.destinations, binding.floats, grads, lr, first, second, unpack(binding.slots))
end

--- Here `sum` gives a number that is read at each run.
local function traceStep(self, params, grads)
  local binding = Binding.new(params)
  local held = lasting(self, slotsFor, self, binding.layout)
  binding:attach(held)
  grads = binding:gradients(grads)
  if not binding.layout.entries[1] then return update(self, binding, grads, 0, 0, 0) end
  local betas, powers = self.rule.betas, self.powers
  local function power(i) return betas and powers:narrow(1, i, 1):sum() * betas[i] or 0 end
  update(self, binding, grads, self.lr:sum(), power(1), power(2))
  self.steps:add_(1)
  if betas then powers:mul_(sp.tensor(betas, "f64")) end
  self.held, self.layout, self.binding, self.captured = held, binding.layout, false, not self.temporary
end

--- Updates the floating entries of `params` in place.
---@type fun(self: statepack.Optimizer, params: statepack.Container|statepack.Tensor, grads: statepack.Container|statepack.Tensor)
Optimizer.step = check.export("step", function(optimizer, params, grads)
  local self, tracing = fields(optimizer)
  if tracing then return traceStep(self, params, grads) end
  local binding, held = self.binding, self.held
  if not (binding and binding:serves(params)) then
    binding = Binding.new(params)
    held = slotsFor(self, binding.layout)
    binding:attach(held)
  end
  local betas, powers = self.rule.betas or NO_BETAS, self.powers
  local first, second = powers[1] * betas[1], powers[2] * betas[2]
  update(self, binding, binding:gradients(grads), self.lr[1], first, second)
  self.binding = binding
  -- A count of steps without slots would look like a state that has lost them.
  if binding.layout.entries[1] then
    self.held, self.layout = held, binding.layout
    self.steps[1], powers[1], powers[2] = self.steps[1] + 1, first, second
  end
end)

--- A copy of the slots, the step count and the options.
---@type fun(self: statepack.Optimizer): statepack.State
Optimizer.state = check.export("state", function(optimizer)
  local self = fields(optimizer)
  return slots
    .save(self.rule, self.held or nil, asTensor(self.steps))
    :append(options.save(self.rule, asTensor(self.lr)))
end)

--- The slots, step count and learning rate to go on with.
local function read(self, state, metadata)
  local prefix = type(metadata) == "table" and torch.findPrefix(metadata)
  if prefix then
    local held, steps, lr = torch.load(self.rule, state, metadata, prefix)
    if not (lr or self.lrGiven) then
      check.fail "the parameter groups have different learning rates; give one as lr"
    end
    return held, steps, self.lrGiven and self.lr[1] or lr
  end
  if #state == 0 and self.held then check.fail "the optimizer has slots, but the state is empty" end
  local rest, saved = options.split(self.rule, state)
  local held, steps = slots.load(self.rule, rest)
  return held, steps, options.load(self.rule, saved, self.lr[1], self.lrGiven)
end

--- The running product after so many steps, or once it is too small to change 1, whatever it is by then.
local function powerAfter(beta, steps)
  local power = 1.0
  while steps > 0 and 1 - power < 1 do
    power, steps = power * beta, steps - 1
  end
  return power
end

local function allTensors(held)
  local pack = sp.TensorPack.empty()
  for _, slot in ipairs(held) do
    pack = pack:append(slot:toTensorPack())
  end
  return pack
end

-- A call that fails with a load's metadata as its last argument is tried again without it. That would turn the
-- refusal of a state_dict into another error, or none, so here the metadata comes first.
local loadState = check.export("load", function(optimizer, metadata, state)
  local self, tracing = fields(optimizer)
  if tracing then check.fail "an optimizer cannot load in a traced function; load between its calls" end
  if type(state) == "table" then state = sp.flatten(state) end
  check.expect(check.typeOf(state) == "State", "a State", state)
  local held, steps, lr = read(self, state, metadata)
  if self.layout and (held or self.captured) then
    held = held and slots.fit(self.rule, held, self.layout) or slots.new(self.rule, self.layout)
    allTensors(self.held):copy_(allTensors(held))
  else
    self.held, self.layout, self.binding = held or false, false, false
  end
  self.steps[1], self.lr[1] = steps + 0.0, lr
  for i = 1, self.rule.betas and 2 or 0 do
    self.powers[i] = powerAfter(self.rule.betas[i], steps)
  end
  return optimizer
end)

--- Takes a copy of what `state` returned, also as nested tables, or of a `state_dict` of `torch.optim`. Returns
--- the optimizer.
---@param state statepack.State|table
---@param metadata table?
---@return statepack.Optimizer
function Optimizer:load(state, metadata) return (loadState(self, metadata, state)) end

local metatable = {
  __name = "Optimizer",
  __index = function(optimizer, key)
    if key ~= "lr" then return Optimizer[key] end
    local self, tracing = fields(optimizer)
    return tracing and self.lr:sum() or self.lr[1]
  end,
  __newindex = check.export("optimizer", function(optimizer, key, value)
    if key ~= "lr" then check.fail("only lr can be assigned, not %s", check.describe(key)) end
    local self, tracing = fields(optimizer)
    value = numeric.runTimeNonNegative("lr", value)
    if tracing then
      self.lr:fill_(value)
    else
      self.lr[1] = value
    end
    self.lrGiven = true
  end),
  __tostring = function(optimizer)
    return ("Optimizer(%s, lr = %g)"):format(optimizer[PRIVATE].rule.name, optimizer.lr)
  end,
}

--- A half parameter and its remainder add up to the f32 one that the rule works on.
local function newKernel(rule)
  local count = #rule.slots
  return sp.kernel(function(p, g, lr, first, second, ...)
    local wide, remainder = numeric.wideType(p), select(count + 1, ...)
    local exact = wide == p:dtype() and p or p:to(wide) + remainder
    local results = { rule.update(exact, numeric.as(g, wide), lr, first, second, unpack({ ... }, 1, count)) }
    if wide ~= p:dtype() then
      remainder = results[1] - results[1]:to(p:dtype()):to(wide)
      remainder = sp.where(remainder:isFinite(), remainder, 0.0)
    end
    results[count + 2] = remainder
    return unpack(results, 1, remainder and count + 2 or count + 1)
  end)
end

---@param rule statepack.optim.Rule
---@param lrGiven boolean
---@return statepack.Optimizer
return function(rule, lrGiven)
  -- Every field is there from the start, so that setting one after a step needs no memory.
  ---@type statepack.optim.Fields
  local self = {
    rule = rule,
    kernel = newKernel(rule),
    lr = { rule.lr },
    steps = { 0.0 },
    powers = { 1.0, 1.0 },
    lrGiven = lrGiven,
    held = false,
    layout = false,
    binding = false,
    temporary = isTracing(),
    captured = false,
  }
  return setmetatable({ [PRIVATE] = self }, metatable)
end
