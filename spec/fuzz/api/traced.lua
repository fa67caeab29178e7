--- Runs a random kernel with several results into destinations that overlap its arguments, and the same
--- function eagerly. Both must give the same bits.
local expect = require "spec.support.expect"
local finds = require "spec.fuzz.api.finds"
local generate = require "spec.support.generate"
local programs = require "spec.support.programs"
local sp = require "statepack"

local pick, random = generate.pick, math.random

local CHAINED = { "add", "sub", "mul", "div", "neg", "abs", "relu", "sqrt" }

-- A kernel keeps halves wider between steps than eager code does.
local TYPES = { "f32", "f64", "i32", "u8" }

local function compare()
  local chained, length = random(2) == 1, pick { random(5), random(90, 500) }
  local dtypes = chained and { "f32" } or TYPES
  local whole = generate.dense({ 3 * length }, pick(dtypes))
  local rows, arguments = whole:split(length), {}
  for i = 1, random(3) do
    local shifted, strided = whole:narrow(1, random(2 * length), length), whole:view({ -1, 3 }):select(2, i)
    arguments[i] =
      pick { pick(rows), pick(rows), shifted, strided, generate.tensor({ length }, pick(dtypes)) }
  end
  local program = programs.random(arguments, random(12), dtypes, chained and CHAINED or nil)
  local values, chosen, expected = program(table.unpack(arguments)), {}, whole:clone()
  for i = 1, random(3) do
    chosen[i] = random(#values)
    expected:split(length)[i]:copy_(values[chosen[i]]:to(whole:dtype()))
  end
  local kernel = sp.kernel(function(...)
    local all, results = program(...), {}
    for i, index in ipairs(chosen) do
      results[i] = all[index]:to(whole:dtype())
    end
    return table.unpack(results)
  end)
  kernel:into({ table.unpack(rows, 1, #chosen) }, table.unpack(arguments))
  expect.same(expected, whole)
end

return function(seed)
  math.randomseed(seed)
  local ok, message = pcall(compare)
  if not ok then finds.add("traced and eager differ", message:sub(1, 1500)) end
end
