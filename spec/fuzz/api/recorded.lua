--- Runs one random script twice on equal tensors, as a callback that is recorded and in a plain loop. Whatever
--- the script does, both must give the same bits.
local expect = require("spec.support.expect")
local finds = require("spec.fuzz.api.finds")
local generate = require("spec.support.generate")
local oracle = require("spec.support.oracle")
local sp = require("statepack")

local pick, random = generate.pick, math.random

-- On runs of 96 or more f32 and bf16 values, these stay in registers from step to step.
local CHAINED = { "add", "sub", "mul", "mul", "div", "neg", "abs", "relu", "sqrt" }
local NUMBERS = { 2, 3, -1, 300, 0.5, 0.1, -1.75 }

local function recordedMap(a, b, f) return a:zipWith(b, f) end
local function recordedMapInPlace(a, b, f) return a:zipWith_(b, f) end

local function plainMap(a, b, f, keep)
  local results = {}
  b = b:cast(a:shapes())
  for i = 1, #a do
    local result = f(a[i], b[i])
    assert(result:isSize(a[i]:shape()))
    results[i] = result[keep or "alias"](result)
  end
  return sp.TensorPack(results)
end

local function plainMapInPlace(a, b, f) return a:copy_(plainMap(a, b, f, "clone")) end

--- Each is given a function that picks a value so far, and the run. It may return a new value.
local DISTURBANCES = {
  function(value) value():fill_(1) end,
  function(value) value():add_(value()) end,
  function(value) value():copy_(value()) end,
  function(value) value():select(-1, 1):mul_(2) end,
  function(value) value():storage()[1] = 0 end,
  function(value) value():uniform_(sp.rng(1)) end,
  function(value) value():free() end,
  function(value) value():setTo_(value()) end,
  function(value) value():unsqueeze_(1) end,
  function(value) value():resize_({ 700 }) end,
  function(value) return value():alias() end,
  function(value) return value():clone() end,
  function(value) return value():flip(1) end,
  function(value) return value():narrow(-1, 1, 1) end,
  function(value) return value() - value():gt(0):sum() end,
  function(_, run) run.a[random(#run.a)]:fill_(2) end,
  function(_, run) return run.b[random(#run.b)] end,
  function() collectgarbage("step") end,
  function(value, run)
    local a, b, outer = sp.TensorPack({ value() }), sp.TensorPack({ value() }), value()
    return run.map(a, b, function(x, y) return x * outer + y end)[1]
  end,
  function(value, run)
    local a, outer = sp.TensorPack({ value() }), value()
    run.mapInPlace(a, a, function(x) return (x * 2 + outer):to(x:dtype()) end)
  end,
}

local function compute(value, run)
  if random(10) == 1 then return value():to(run.dtype()) end
  local name = pick(run.chained and CHAINED or oracle.names)
  local first, operands = value(), {}
  for i = 1, oracle.operations[name].operands - 1 do
    operands[i] = random(4) == 1 and pick(NUMBERS) or value()
  end
  if name == "where" then return sp.where(first:to("bool"), table.unpack(operands)) end
  return first[name](first, table.unpack(operands))
end

local function callbackFor(run)
  local length, calm = random(20) == 1 and 200 or random(12), pick({ 2, 6, 1000 })
  return function(x, y)
    local dtype, values = x:dtype(), { x, y, run.carried }
    local function value() return values[random(random(2) == 1 and 1 or math.max(#values - 2, 1), #values)] end
    for _ = 1, length do
      local ok, result = pcall(random(calm) == 1 and pick(DISTURBANCES) or compute, value, run)
      values[#values + 1] = ok and result or nil
      run.log[#run.log + 1] = ok or result
    end
    if run.inPlace then return values[#values]:to(dtype) end
    run.carried = random(3) == 1 and value() or nil
    return values[#values]
  end
end

local function play(seed, map, mapInPlace)
  math.randomseed(seed)
  local run =
    { map = map, mapInPlace = mapInPlace, log = {}, chained = random(2) == 1, inPlace = random(3) == 1 }
  function run.dtype() return run.chained and pick({ "f32", "f32", "bf16" }) or generate.dtype() end
  local a, b, shape = {}, {}, nil
  for i = 1, random(30) == 1 and 70 or random(4) do
    shape = random(2) == 1 and shape or random(2) == 1 and { random(2), random(90, 400) } or generate.shape()
    if i == 1 and random(40) == 1 then shape = { random(2), random(5000, 40000) } end
    a[i] = (random(2) == 1 and generate.dense or generate.tensor)(shape, run.dtype())
    b[i] = random(6) == 1 and a[i] or generate.dense(shape, run.dtype())
    if i > 1 and a[i - 1]:isSize(shape) and random(3) == 1 then b[i] = a[i - 1] end
  end
  run.a, run.b = sp.TensorPack(a), sp.TensorPack(b)
  run.ok, run.result = pcall(run.inPlace and mapInPlace or map, run.a, run.b, callbackFor(run))
  return run
end

local function compare(plain, recorded)
  for i, step in ipairs(plain.log) do
    local other = recorded.log[i]
    if (step == true) ~= (other == true) then error(("a step gave %s, or %s"):format(step, other), 0) end
  end
  assert(plain.ok == recorded.ok, tostring(plain.result) .. " or " .. tostring(recorded.result))
  if plain.ok then expect.same(plain.result, recorded.result, "results") end
  expect.same(plain.a:append(plain.b), recorded.a:append(recorded.b), "inputs")
end

return function(seed)
  local ok, message =
    pcall(compare, play(seed, plainMap, plainMapInPlace), play(seed, recordedMap, recordedMapInPlace))
  if not ok then finds.add("recorded and eager differ: " .. message:match("[^\n]*"), message:sub(1, 1500)) end
end
