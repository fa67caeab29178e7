--- The backward pass. It reads the steps of the open trace, and goes through them from the last to the first. Rules
--- are ordinary tensor calls, so they join the trace, to be fused and placed like any others.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local operators = require "statepack.grad.operators"
local programRule = require "statepack.grad.program"
local sp = require("statepack.core").public
local views = require "statepack.grad.views"

local widened = require("statepack.nn.operands").widened

--- A step as `internal.readStep` gives it. A rule finds the attributes as fields of the step too.
---@class statepack.grad.Step
---@field [string] any
---@field name string? An operator's.
---@field attributes table? An operator's.
---@field instructions statepack.grad.Instruction[]? A program's.
---@field inputs any[] Tensors, a program's constants, and false for one that was left out.
---@field outputs any[] Tensors, or false.
---@field wanted table<integer, boolean> The inputs that depend on a variable.
---@field reads table<integer, statepack.grad.View> Their views.
---@field writes table<integer, statepack.grad.View> Those of the outputs whose memory depends on one by now.
---@field readsBits boolean? Whether a wanted input is such memory seen as another type.

--- Memory whose values depend on a variable, from step `since` on.
---@alias statepack.grad.Active {since: integer, dtype: string, isFloat: boolean, gradient: statepack.grad.Gradient}

local function isFilled(operand) return type(operand) == "userdata" and operand:nElement() > 0 end

local function activate(view, since)
  local tensor = view.tensor
  local gradient = views.gradient(numeric.wideType(tensor), view.offset, view.last)
  return { since = since, dtype = tensor:dtype(), isFloat = tensor:isFloat(), gradient = gradient }
end

local function cover(gradient, view)
  gradient.first, gradient.last = math.min(gradient.first, view.offset), math.max(gradient.last, view.last)
end

--- Fills in what a step reads and writes of the active memory, and adds to that.
local function follow(step, index, active, lastWrites)
  step.wanted, step.reads, step.writes = {}, {}, {}
  for i, input in ipairs(step.inputs) do
    local view = isFilled(input) and views.of(input)
    local memory = view and active[view.owner]
    if memory then
      step.wanted[i], step.reads[i] = true, view
      step.readsBits = step.readsBits or input:dtype() ~= memory.dtype or not memory.isFloat
      cover(memory.gradient, view)
    end
  end
  for i, output in ipairs(step.outputs) do
    local view = isFilled(output) and views.of(output)
    if view then
      lastWrites[view.storage] = index
      -- Integers that came from a float's bits are followed, so that a gradient is refused there and not lost.
      local depends = next(step.reads) and (output:isFloat() or step.readsBits and output:dtype() ~= "bool")
      active[view.owner] = active[view.owner] or depends and activate(view, index) or nil
      if active[view.owner] then
        step.writes[i] = view
        cover(active[view.owner].gradient, view)
      end
    end
  end
end

--- Replaces the tensors that step `index` or a later one overwrites by copies from just before that step. A copy that
--- no rule reads is dropped like any dead step.
local function keepValues(tensors, index, lastWrites)
  for i, tensor in ipairs(tensors) do
    if isFilled(tensor) and (lastWrites[internal.placeOf(tensor)] or 0) >= index then
      tensors[i] = tensor:clone()
      internal.moveLastStep(index)
    end
  end
end

local function failAtBits() check.fail "bitcast has no gradient; convert with to, or detach its input" end

local function operatorRule(step, gradients)
  local rule = operators[step.name] or check.fail("%s has no gradient; detach its inputs", step.name)
  setmetatable(step, { __index = step.attributes })
  local shares = { rule(gradients[1], widened(step.inputs[1]), widened(step.outputs[1]), step) }
  return type(shares[1]) == "table" and shares[1] or shares
end

--- Takes the gradients of a step's outputs, and adds to those of its inputs.
local function passBack(step, index, active, lastWrites)
  local gradients = {}
  for i = 1, #step.outputs do
    local view = step.writes[i]
    if view then
      local memory = active[view.owner]
      gradients[i] = memory.gradient:take(view, memory.since < index)
      if gradients[i] and view.tensor:dtype() ~= memory.dtype then failAtBits() end
    end
  end
  if not (next(gradients) and next(step.reads)) then return end
  if step.readsBits then failAtBits() end
  keepValues(step.outputs, index + 1, lastWrites)
  keepValues(step.inputs, index, lastWrites)
  local shares = (step.instructions and programRule or operatorRule)(step, gradients)
  for i = 1, #step.inputs do
    local view = step.reads[i]
    if view and shares[i] then active[view.owner].gradient:add(view, shares[i]) end
  end
end

--- The gradient of `loss` by each variable that it depends on.
---@param first integer The first step that may read a variable.
---@param variables table<integer, statepack.Tensor> Floating tensors from `detach`, in which no element repeats.
---@param loss statepack.Tensor One f32 or f64.
---@return table<integer, statepack.Tensor>
return function(first, variables, loss)
  local active, lastWrites, steps, leaves, places = {}, {}, {}, {}, {}
  for i, variable in pairs(variables) do
    leaves[i], places[#places + 1] = views.of(variable), i
    active[leaves[i].owner] = activate(leaves[i], 0)
  end
  table.sort(places)
  local last = internal.countSteps()
  for index = first, last do
    steps[index] = internal.readStep(index)
    follow(steps[index], index, active, lastWrites)
  end

  local start = views.of(loss)
  if active[start.owner] then active[start.owner].gradient:add(start, sp.ones(loss:shape(), loss:dtype())) end
  for index = last, first, -1 do
    passBack(steps[index], index, active, lastWrites)
  end
  local gradients = {}
  for _, i in ipairs(places) do
    gradients[i] = active[leaves[i].owner].gradient:take(leaves[i], false)
  end
  return gradients
end
