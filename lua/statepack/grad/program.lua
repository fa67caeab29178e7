--- The gradient of an elementwise step. That is a program: one operation, or the many of a kernel or a callback.
--- Values inside it have no memory, so those that a rule reads are computed again.
local check = require "statepack.check"
local numeric = require "statepack.numeric"
local rules = require "statepack.grad.elementwise"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

--- The list part has the places of its operands among the instructions. An "input" has the place of the step's
--- input instead, and an "output" stores its operand in the step's next output.
---@class statepack.grad.Instruction
---@field [integer] integer
---@field name string
---@field dtype string
---@field workType string What the operands are converted to.
---@field rounds boolean Whether a half result is rounded, as it is not in a kernel.

local WIDE = { f64 = "f64", f32 = "f32", f16 = "f32", bf16 = "f32", f8_e4m3 = "f32", f8_e5m2 = "f32" }

-- The operations that are not methods of the same name.
local FORWARD = {
  where = sp.where,
  cube = function(x) return x ^ 3 end,
  inverse = function(x) return x ^ -1 end,
  inverse_square = function(x) return x ^ -2 end,
  gelu_tanh = function(x) return x:gelu { tanh = true } end,
}

--- An instruction's operands in the type that it works in, with halves widened. At least one is a tensor.
local function operandsOf(instruction, values)
  local operands, dtype, anyTensor = {}, WIDE[instruction.workType], false
  for i, place in ipairs(instruction) do
    local value = values[place]
    if type(value) == "userdata" then
      anyTensor = true
      if dtype and not (i == 1 and instruction.name == "where") then value = numeric.as(value, dtype) end
    end
    operands[i] = value
  end
  if not anyTensor then operands[1] = sp.tensor(operands[1], dtype or instruction.workType) end
  return operands
end

local function compute(instruction, values)
  local name, dtype = instruction.name, instruction.dtype
  if name == "to" then return values[instruction[1]]:to(dtype) end
  local value = (FORWARD[name] or check.methods.Tensor[name])(unpack(operandsOf(instruction, values)))
  return instruction.rounds and dtype ~= "f32" and numeric.as(value, dtype) or value
end

--- Each instruction's value, found when first asked for.
local function lazyValues(instructions, inputs)
  return setmetatable({}, {
    __index = function(values, place)
      local instruction = instructions[place]
      local value = inputs[instruction[1]]
      if instruction.name ~= "input" then value = compute(instruction, values) end
      values[place] = value
      return value
    end,
  })
end

--- Which instructions have a floating value that depends on a wanted input.
local function findWanted(instructions, wantedInputs)
  local wanted = {}
  for place, instruction in ipairs(instructions) do
    if instruction.name == "input" then
      wanted[place] = wantedInputs[instruction[1]]
    elseif WIDE[instruction.dtype] then
      for _, operand in ipairs(instruction) do
        wanted[place] = wanted[place] or wanted[operand]
      end
    end
  end
  return wanted
end

--- The gradients of the inputs, each in the outputs' shape.
---@param step statepack.grad.Step
---@param outputGradients table<integer, statepack.Tensor>
---@return table<integer, statepack.Tensor>
return function(step, outputGradients)
  local instructions, gradients, inputGradients = assert(step.instructions), {}, {}
  local values, wanted = lazyValues(instructions, step.inputs), findWanted(instructions, step.wanted)
  local function add(place, g)
    if g and wanted[place] then gradients[place] = gradients[place] and gradients[place] + g or g end
  end

  local last = #instructions - #step.outputs
  for i, output in ipairs(step.outputs) do
    local place = instructions[last + i][1]
    local stored = instructions[place]
    if output and stored.name ~= "input" and output:dtype() == stored.dtype then values[place] = output end
    add(place, outputGradients[i])
  end
  for place = last, 1, -1 do
    local instruction, g = instructions[place], gradients[place]
    if g and instruction.name == "input" then
      inputGradients[instruction[1]] = g
    elseif g then
      local rule = rules[instruction.name] or check.fail("%s has no gradient", instruction.name)
      local dtype, arguments = WIDE[instruction.workType], operandsOf(instruction, values)
      arguments[#arguments + 1] = numeric.as(values[place], dtype)
      local shares = { rule(numeric.as(g, dtype), unpack(arguments)) }
      for i, operand in ipairs(instruction) do
        add(operand, shares[i])
      end
    end
  end
  return inputGradients
end
