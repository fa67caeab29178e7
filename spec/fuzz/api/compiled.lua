--- Runs a random program of many kinds of call, eagerly and compiled. Both must give the same bits: in new
--- memory, on arguments with other strides, and into destinations that overlap the arguments, whole or in slices.
local expect = require "spec.support.expect"
local finds = require "spec.fuzz.api.finds"
local generate = require "spec.support.generate"
local sp = require "statepack"
local stepMakers = require "spec.fuzz.api.compiled_steps"

local pick, random = generate.pick, math.random

--- A function of the samples' like, a number and a generator, which returns some of its values.
local function randomProgram(samples)
  local values, steps, made = { table.unpack(samples) }, {}, {}
  for _ = 1, random(30) do
    local first, second = random(math.max(#values - 2, 1), #values), random(#values)
    local run, value, isView = stepMakers.random(values[first], values[second], made[first])
    if run then
      steps[#steps + 1], values[#values + 1] = { run, first, second }, value
      made[#values] = not isView or made[first]
    end
  end
  local chosen = { #values, random(#values), random(#values) }
  chosen[random(2, 4)] = nil
  return function(n, rng, ...)
    local known, results = { ... }, {}
    for _, step in ipairs(steps) do
      known[#known + 1] = step[1](known[step[2]], known[step[3]], n, rng)
    end
    for i, index in ipairs(chosen) do
      results[i] = known[index]
    end
    return table.unpack(results)
  end
end

local function like(tensor) return generate.tensor(tensor:shape(), tensor:dtype()) end

--- Now and then one of the arguments, which is then no longer among the `spare`.
local function destinationFor(result, spare)
  for i, argument in pairs(spare) do
    if random(2) == 1 and argument:isSize(result:shape()) and argument:dtype() == result:dtype() then
      spare[i] = nil
      return argument
    end
  end
  return like(result)
end

local function compare()
  local rows, columns = pick { 1, 2, 5, 19 }, pick { 1, 4, 7, 33 }
  local shapes, samples = { { rows, columns }, { columns, columns }, { columns }, { 2, rows, columns } }, {}
  for i = 1, random(3) do
    samples[i] = generate.tensor(pick(shapes), pick(stepMakers.TYPES))
  end
  local program = randomProgram(samples)
  local compiled, eagerRng, compiledRng = sp.compile(program), sp.rng(1), sp.rng(1)
  for round = 1, 3 do
    local arguments, n = {}, random(9) + 0.25
    for i, sample in ipairs(samples) do
      arguments[i] = like(sample)
    end
    local expected = { program(n, eagerRng, table.unpack(arguments)) }
    local got, spare = {}, { table.unpack(arguments) }
    for i, result in ipairs(expected) do
      expected[i], got[i] = result:clone(), destinationFor(result, spare)
    end
    if round == 1 then
      got = { compiled(n, compiledRng, table.unpack(arguments)) }
    elseif round == 2 then
      local job = compiled:start(got, n, compiledRng, table.unpack(arguments))
      repeat
      until job:run(0)
    else
      compiled:into(got, n, compiledRng, table.unpack(arguments))
    end
    for i = 1, #expected do
      expect.same(expected[i], got[i], compiled:explain(n, compiledRng, table.unpack(arguments)))
    end
  end
  expect.same(eagerRng:state(), compiledRng:state())
  pick(samples):free()
  expect.refuses("has been freed", compiled, 0.5, compiledRng, table.unpack(samples))
end

return function(seed)
  math.randomseed(seed)
  local ok, message = pcall(compare)
  if not ok then
    finds.add("compiled and eager differ", ("script %d: %s"):format(seed, message:sub(1, 2500)))
  end
end
