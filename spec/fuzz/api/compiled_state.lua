--- Writes a random Lua function with branches on its arguments, upvalues, writes and compiled functions inside
--- it. Two worlds that start alike then make the same calls, one directly and one compiled, and must stay alike.
local expect = require "spec.support.expect"
local finds = require "spec.fuzz.api.finds"
local generate = require "spec.support.generate"
local sp = require "statepack"
local stepMakers = require "spec.fuzz.api.compiled_steps"

local pick, random = generate.pick, math.random

local CALLS = 8

local CHUNK = [[
local sp, steps, held, other, fields = ...
local gain, tick, flip, gains = 2, 0, false, { [2] = 5, [4] = 0.5, slow = 3 }
local function helper(x) return x * gain end
local guarded = sp.kernel(function(x, n) return n == 0 and x * gain or x / n end)
local nested = {}
%s
local function f(n, mode, on, word, at, rng, x1, x2, x3)
  local v = { x1, x2, x3, held, fields.held }
  %s
end
return f, function(what, value)
  if what == "gain" then gain = value end
  if what == "upvalue" then held = value end
  if what == "handle" then held:setTo_(value) end
  if what == "field" then fields.held:setTo_(value) end
end]]

local CONDITIONS = {
  "on",
  "not on",
  'word == "slow"',
  "#word > 4",
  "mode == 3",
  "mode ~= 2",
  "mode > 2",
  "mode % 2 == 0",
  "gains[mode]",
  "n == 0",
  "n ~= 1",
  "gain == 2",
  "flip",
  "n == math.huge",
  "n * 4 % 2 == 1",
  "tick % 3 == 0",
}

-- Each has the shape of $, the value that it is given.
local EXPRESSIONS = {
  "$ * n",
  "$ * (gains[mode] or 1)",
  "$ + (gains[word] or 0)",
  "$ * math.min(1, n)",
  "$ + tick",
  "helper($)",
  "$:abs() ^ (4 * n)",
  "sp.rng(1):uniform(sp.TensorPack({ held, x1[1], $ }):to 'f32')[3]",
  "guarded($, n)",
  "$:clone():put_(1, at, gain == 2 and 1 or 3)",
  "$ - $:take(1, at)",
  "$:narrow(1, 1, math.min(at, #$) > 0 and 1 or #$):sum() + $",
}

local STATEMENTS = {
  "$:put_(1, at, $:take(1, -1))",
  "$:put_(1, at, 1, { add = on })",
  "$[at] = 1",
  "$:fill_(0)",
  "$:reshape(-1):mul_(2)",
  "$:transpose(1, -1):contiguous():add_(1)",
  "tick = tick + 1",
  "flip = not flip",
  "held, other = other, held",
}

local function fillIn(templates, place) return (pick(templates):gsub("%$", ("v[%d]"):format(place))) end

--- Adds a line that gives the next value, if the step that it draws suits the samples.
local function addStep(program, values)
  local first, second = random(#values), random(#values)
  local run, value = stepMakers.random(values[first], values[second], true)
  if not run then return end
  table.insert(program.steps, run)
  local callee = ("steps[%d]"):format(#program.steps)
  if random(4) == 1 then
    table.insert(program.nested, ("nested[%d] = sp.compile(%s)"):format(#program.nested + 1, callee))
    callee, value = ("nested[%d]"):format(#program.nested), value:clone()
  end
  table.insert(values, value)
  table.insert(program.lines, ("v[%d] = %s(v[%d], v[%d], n, rng)"):format(#values, callee, first, second))
end

local function addBranch(program, values)
  local place, condition = random(#values), pick(CONDITIONS)
  if values[place]:nDimension() == 0 then return end
  if random(2) == 1 then
    table.insert(program.lines, ("if %s then %s end"):format(condition, fillIn(STATEMENTS, place)))
    return
  end
  table.insert(values, values[place]:clone())
  local yes, no = fillIn(EXPRESSIONS, place), fillIn(EXPRESSIONS, place)
  local line = "v[%d] = (%s and %s or %s):to(v[%d]:dtype())"
  table.insert(program.lines, line:format(#values, condition, yes, no, place))
end

local function randomProgram(shapes, dtype)
  local program, values, results = { steps = {}, nested = {}, lines = {} }, {}, {}
  for i, shape in ipairs(shapes) do
    values[i] = generate.dense(shape, dtype)
  end
  for _ = 1, random(14) do
    pick { addStep, addStep, addBranch }(program, values)
  end
  for i = 1, random(0, 3) do
    results[i] = ("v[%d]"):format(pick { #values, random(#values) })
  end
  table.insert(program.lines, "return " .. table.concat(results, ", "))
  return CHUNK:format(table.concat(program.nested, "\n"), table.concat(program.lines, "\n  ")), program.steps
end

--- Tensors of each shape, many of which share memory: with each other, and with what the function captures.
local function newWorld(seed, size, dtype)
  math.randomseed(seed)
  local world = { rng = sp.rng(seed), matrices = {}, vectors = {} }
  for _ = 1, 4 do
    table.insert(world.matrices, generate.dense({ size, size }, dtype))
    table.insert(world.vectors, generate.dense({ size }, dtype))
  end
  local first, wide = world.matrices[1], generate.dense({ size, 2 * size }, dtype)
  for _, view in ipairs { first:transpose(), wide:narrow(2, 1, size), wide:narrow(2, size + 1, size) } do
    table.insert(world.matrices, view)
  end
  for _, view in ipairs { first[1], first:select(2, -1), wide[-1]:narrow(1, 2, size) } do
    table.insert(world.vectors, view)
  end
  return world
end

local function handleOn(tensor) return sp.empty():setTo_(tensor) end

--- Makes one random call, or change, in a world. Returns whether it went through, and all that it gave.
local function play(world, seed)
  math.randomseed(seed)
  if random(4) == 1 then
    local what = pick { "gain", "upvalue", "handle", "field" }
    world.change(what, what == "gain" and pick { 2, 3, 2.5 } or handleOn(pick(world.matrices)))
  end
  local x1, x2, x3 = pick(world.matrices), pick(world.matrices), pick(world.vectors)
  local n, mode = pick { 0, 1, 0.5, 0.75, 2.5, math.huge }, random(0, 4)
  local on, word, at = random(2) == 1, pick { "slow", "quick" }, pick { 1, 2, -1, -2 }
  local ok, results = pcall(function() return { world.f(n, mode, on, word, at, world.rng, x1, x2, x3) } end)
  return ok, results
end

--- The same as a call, but each result goes to a tensor of the world's if one suits it.
local function intoWorld(world, like, write)
  return function(...)
    local destinations, used = {}, {}
    for i, result in ipairs(like()) do
      local kind = result:nDimension() == 1 and "vectors" or "matrices"
      local target = world[kind][world.target]
      local suits = not used[kind] and target:isSize(result:shape()) and target:dtype() == result:dtype()
      destinations[i], used[kind] = suits and target or result:clone(), used[kind] or suits
    end
    write(destinations, ...)
    return table.unpack(destinations)
  end
end

local function cloned(list)
  for i, tensor in ipairs(list) do
    list[i] = tensor:clone()
  end
  return list
end

local function compare(report)
  local size, dtype, seed = pick { 2, 3, 9 }, pick { "f32", "f32", "f64", "bf16", "i32" }, random(2 ^ 30)
  local square = { size, size }
  local source, steps = randomProgram({ square, square, { size }, square, square }, dtype)
  report.source = source
  local worlds, functions, latest = {}, {}, nil
  for i = 1, 2 do
    local world = newWorld(seed, size, dtype)
    local held, other, field = handleOn(world.matrices[1]), handleOn(world.matrices[2]), world.matrices[3]
    functions[i], world.change = assert(load(source))(sp, steps, held, other, { held = handleOn(field) })
    worlds[i] = world
  end
  local direct, compiled = functions[1], sp.compile(functions[2])
  local function runDirectly(...)
    latest = cloned { direct(...) }
    return table.unpack(latest)
  end
  local function whole(...) compiled:into(...) end
  local function inSlices(...)
    local job = compiled:start(...)
    repeat
    until job:run(0)
  end
  local function results() return latest end
  local copyResults = intoWorld(worlds[1], results, function(destinations)
    for i, destination in ipairs(destinations) do
      destination:copy_(latest[i])
    end
  end)
  for call = 1, CALLS do
    report.call = call
    local into = call % 2 == 0
    worlds[1].target, worlds[2].target = (seed + call) % 4 + 1, (seed + call) % 4 + 1
    worlds[1].f = into and function(...) return copyResults(runDirectly(...)) end or runDirectly
    worlds[2].f = into and intoWorld(worlds[2], results, call % 4 == 0 and inSlices or whole) or compiled
    local ok, expected = play(worlds[1], seed + call)
    if not ok then return end
    local got = select(2, assert(play(worlds[2], seed + call)))
    expect.same(sp.TensorPack(expected), sp.TensorPack(got), "results")
    for _, kind in ipairs { "matrices", "vectors" } do
      expect.same(sp.TensorPack(worlds[1][kind]), sp.TensorPack(worlds[2][kind]), kind)
    end
    expect.same(worlds[1].rng:state(), worlds[2].rng:state(), "the generator")
  end
end

return function(seed)
  math.randomseed(seed)
  local report = {}
  local ok, message = pcall(compare, report)
  if not ok then
    local detail = ("script %d, call %s: %s\n%s"):format(
      seed,
      report.call,
      message:sub(1, 1500),
      report.source
    )
    finds.add("a function with state differs when compiled", detail)
  end
end
