--- Random straight-line programs of elementwise operations, to run eagerly, recorded or traced.
local generate = require "spec.support.generate"
local oracle = require "spec.support.oracle"
local sp = require "statepack"

local programs = {}

local unpack = table.unpack or unpack

-- These are the ones that the compiler combines.
local COMMON = { "add", "sub", "mul", "mul", "div" }

local function apply(step, values)
  local operands = {}
  for i, operand in ipairs(step) do
    operands[i] = type(operand) == "table" and values[operand.index] or operand
  end
  if step.name == "where" then return sp.where(operands[1]:to "bool", operands[2], operands[3]) end
  local tensor = type(operands[1]) == "number" and operands[2] or operands[1]
  return tensor[step.name](unpack(operands))
end

local function randomStep(known, dtypes, names)
  local function value()
    return { index = math.random(math.random(2) == 1 and 1 or math.max(known - 2, 1), known) }
  end
  if math.random(10) == 1 then return { name = "to", value(), generate.pick(dtypes) } end
  local step = { name = generate.pick(math.random(2) == 1 and COMMON or names) }
  local count = oracle.operations[step.name].operands
  for i = 1, count do
    step[i] = value()
  end
  if count > 1 and math.random(3) == 1 then
    step[math.random(count == 2 and 1 or 2, count)] = generate.pick { 2, 3, -1, 300, 0.5, 0.1, -1.75 }
  end
  return step
end

--- A function of as many tensors as `samples` has, with `length` steps that are valid for their types. It returns
--- the list of all its values, arguments first. Conversions go to `dtypes`, and `names` narrows the operations.
function programs.random(samples, length, dtypes, names)
  local steps, values = {}, { unpack(samples) }
  while #steps < length do
    local step = randomStep(#values, dtypes, names or oracle.names)
    local ok, value = pcall(apply, step, values)
    assert(ok or value:find "bool", value)
    if ok then
      steps[#steps + 1], values[#values + 1] = step, value
    end
  end
  return function(...)
    local results = { unpack({ ... }, 1, #samples) }
    for _, step in ipairs(steps) do
      results[#results + 1] = apply(step, results)
    end
    return results
  end
end

return programs
