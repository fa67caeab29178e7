--- Runs a random program of many kinds of call, eagerly and compiled. Both must give the same bits: in new
--- memory, on arguments with other strides, and into destinations that overlap the arguments.
local expect = require "spec.support.expect"
local finds = require "spec.fuzz.api.finds"
local generate = require "spec.support.generate"
local programs = require "spec.support.programs"
local sp = require "statepack"

local pick, random = generate.pick, math.random

local TYPES, MAX_ELEMENTS = { "f32", "f32", "f32", "bf16", "f16", "f64", "i32", "u8" }, 4000

local blend = sp.kernel(function(x, y, t) return x + (y - x) * t end)

local function dimension(x) return random(math.max(x:nDimension(), 1)) end

-- Each makes a step from sample operands. A step takes two tensors, a number and a generator.
local VIEWS = {
  function(x)
    local first, second = dimension(x), dimension(x)
    return function(a) return a:transpose(first, second) end
  end,
  function(x)
    local d = dimension(x)
    local first = random(math.max(x:size(d), 1))
    local length = random(0, x:size(d) - first + 1)
    return function(a) return a:narrow(d, first, length) end
  end,
  function(x)
    local d = dimension(x)
    return function(a) return a:select(d, -1) end
  end,
  function(x)
    local shape = pick { { -1 }, { 1, -1 }, { -1, x:size(-1) }, { 2, -1 } }
    return function(a) return a:reshape(shape) end
  end,
  function()
    return function(a) return a:rearrange "a b ... -> b ... a" end
  end,
}

local function elementwise(x, y)
  local program = programs.random({ x, y }, random(4), TYPES)
  return function(a, b) return table.remove(program(a, b)) end
end

local function along(names, ...)
  local name, rest = pick(names), { ... }
  return function(x)
    local d = dimension(x)
    return function(a) return (a[name](a, d, table.unpack(rest))) end
  end
end

local function just(step)
  return function() return step end
end

local COMPUTATIONS = {
  elementwise,
  elementwise,
  elementwise,
  function(x) return along { "sum", "mean", "max", "argmin", "std", "norm", "prod" }(x) end,
  function(x) return along { "softmax", "logSoftmax", "cumsum", "sort", "argsort", "flip" }(x) end,
  function(x) return along({ "take" }, { 1, -1, 1 })(x) end,
  function(x) return along({ "pad" }, 1, 2)(x) end,
  just(function(a, b) return a:matmul(b) end),
  just(function(a, b) return (a:matmul(b:transpose(-1, -2)) + b:select(-1, 1)):relu() end),
  just(function(a) return sp.nn.layerNorm(a, a:reshape(-1, a:size(-1))[1]) end),
  just(function(a, b) return sp.cat({ a, b }, -1) end),
  just(function(a, b) return sp.stack { a, b } end),
  just(function(a, b) return a * b:sum() - a:max() end),
  just(function(a, _, n) return a / n + (1 - n) end),
  just(function(a, b, n) return blend(a, b, n) end),
  just(function(a, _, _, rng) return a + rng:normal(a) end),
  just(function(a, b)
    return sp.State({ a = a, b = b }):map(function(x) return x * x + 1 end):toVector()
  end),
}

local WRITES = {
  just(function(a, b) return a:add_(b) end),
  just(function(a, b) return a:copy_(b) end),
  just(function(a, _, n) return a:fill_(a:isFloat() and n or 1) end),
  just(function(a, _, _, rng) return a:uniform_(rng) end),
}

--- A function of the samples' like, a number and a generator, which returns some of its values.
local function randomProgram(samples)
  local values, steps, made = { table.unpack(samples) }, {}, {}
  for _ = 1, random(30) do
    local first, second = random(math.max(#values - 2, 1), #values), random(#values)
    local kinds = pick { VIEWS, COMPUTATIONS, COMPUTATIONS, made[first] and WRITES or COMPUTATIONS }
    local ok, run = pcall(pick(kinds), values[first], values[second])
    local ran, value = pcall(run, values[first], values[second], 0.5, sp.rng(0))
    if ok and ran and type(value) == "userdata" and value:nElement() <= MAX_ELEMENTS then
      steps[#steps + 1], values[#values + 1] = { run, first, second }, value
      made[#values] = kinds ~= VIEWS or made[first]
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
    samples[i] = generate.tensor(pick(shapes), pick(TYPES))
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
