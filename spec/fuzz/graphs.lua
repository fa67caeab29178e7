--- Usage: graphs.lua SECONDS [SEED]. Loads and runs random ONNX graphs, and damaged copies of them. Each must get a
--- clear error, or run and give the same bits when it is compiled. A failure prints the seed that replays it.
local generate = require "spec.support.generate"
local onnx = require "spec.support.onnx"
local operators = require "statepack.onnx.operators"
local sp = require "statepack"

local pick, random = generate.pick, math.random
local unpack = table.unpack or unpack

local function sortedKeys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

local NAMES, POLICY = sortedKeys(operators), onnx.policy()
local SHAPES =
  { {}, { 1 }, { 2 }, { 0 }, { 2, 2 }, { 1, 2, 2 }, { 1, 6, 2 }, { 1, 8, 2 }, { 2, 2, 2, 2 }, { 1, 2, 3, 0 } }
local WORDS = {}
for word in
  ([[SAME_UPPER SAME_LOWER VALID reflect edge wrap linear cubic nearest bidirectional reverse CRD tanh ceil
  align_corners asymmetric half_pixel_symmetric not_larger not_smaller Relu add ij,jk ...i->i]]):gmatch "%S+"
do
  WORDS[#WORDS + 1] = word
end

local function integer()
  return pick { 0, 0, 1, 1, 1, 1, 2, 2, 3, -1, -1, -2, 7, 9, pick { 2 ^ 31, 2 ^ 53, -2 ^ 53 } }
end
local function real() return pick { 0, 0.5, 1, 1, 2, -1, pick { 1e30, 1 / 0, 0 / 0 } } end

local function listOf(item)
  local list = {}
  for i = 1, pick { 0, 1, 1, 1, 2, 2, 2, 3, 4, 4, 8 } do
    list[i] = item()
  end
  return list
end

local function tensor(dtype)
  dtype = dtype or pick { "f32", "f32", "f32", "f32", "f32", "i64", "bool", "f16", "f64", "u8" }
  return (sp.rng(random(9)):normal(pick(SHAPES)) * 2):to(dtype)
end

local function setting()
  if random(4) > 1 then return sp.tensor(random(4) > 1 and listOf(integer) or integer(), "i64") end
  return random(2) == 1 and sp.tensor(listOf(real)) or tensor()
end

local randomGraph

local ATTRIBUTES = {
  int = integer,
  float = real,
  string = function() return pick(WORDS) end,
  ints = function() return listOf(integer) end,
  strings = function() return { pick(WORDS) } end,
  tensor = function() return tensor() end,
  graph = function(values) return randomGraph({ unpack(values) }, 1) end,
}

local function randomNode(graph, values)
  local name = pick(NAMES)
  local row, inputs, node = operators[name], {}, { name }
  local function constant(value)
    local label = "c" .. random(1e6)
    if random(2) == 1 then
      table.insert(graph, { "Constant", value, label })
    else
      table.insert(graph.weights, { label, value })
    end
    return label
  end
  for _, operand in ipairs(row.operands) do
    for _ = 1, operand.mark == "rng" and 0 or operand.repeats and random(3) or 1 do
      inputs[#inputs + 1] = operand.optional and random(2) == 1 and "_"
        or operand.mark == "list" and random(8) > 1 and constant(setting())
        or random(2) == 1 and pick(values)
        or constant(tensor())
    end
  end
  for _, key in ipairs(sortedKeys(row.attributes)) do
    local attribute = row.attributes[key]
    local make = ATTRIBUTES[attribute.kind]
    if make and (attribute.required or random(4) == 1) then
      local value = make(values)
      node[key] = attribute.kind == "float" and { float = value } or value
    end
  end
  node[2], node[3] = table.concat(inputs, " "), "v" .. random(1e6)
  values[#values + 1] = node[3]
  if row.outputs > 1 and name ~= "If" and random(2) == 1 then node[3] = node[3] .. " second" .. #graph end
  return node
end

function randomGraph(values, count)
  local graph = { weights = {} }
  for _ = 1, count do
    local node = randomNode(graph, values)
    graph[#graph + 1] = node
  end
  graph.outputs = values[#values]
  return graph
end

local function damaged(bytes)
  for _ = 1, random(3) do
    local at, from = random(#bytes), random(#bytes)
    local piece =
      pick { string.char(random(0, 255)), string.char(random(0, 9)), bytes:sub(from, from + random(40)) }
    bytes = bytes:sub(1, at - 1) .. piece .. bytes:sub(at + pick { #piece, #piece, #piece, 0 })
  end
  return bytes
end

local function randomModel()
  if random(8) == 1 then return damaged(POLICY) end
  local graph = randomGraph({ "x" }, pick { 1, 1, 1, 2, 3 })
  graph.inputs, graph.opset = { { "x", "f32" } }, pick { 9, 10, 11, 13, 18, 21 }
  return random(4) == 1 and damaged(onnx.model(graph)) or onnx.model(graph)
end

--- As pcall, but an error must name the call, as a slip in the library's Lua does not.
local function try(f, ...)
  local results = { pcall(f, ...) }
  local problem = not results[1] and results[2]
  if problem and not problem:find "^[^\n]-graphs.lua:%d+: [%w.]+: " then error(problem, 0) end
  return results[1], results[1] and { unpack(results, 2) } or problem
end

local function inputFor(port)
  local shape = {}
  for d, size in ipairs(port.shape or pick(SHAPES)) do
    shape[d] = type(size) == "number" and math.min(size, 8) or 2
  end
  return sp.rng(1):normal(shape):to(port.dtype or "f32")
end

local function withOneNan(x) return x:isFloat() and sp.where(x:isNan(), 0, x) or x end

--- Returns how far the model got.
local function round()
  local loaded, results = try(sp.onnx.decode, randomModel())
  if not loaded then return "refused" end
  local model, arguments = results[1], {}
  for i, port in ipairs(model.inputs) do
    local made, input = pcall(inputFor, port)
    arguments[i] = made and input or 0
  end
  local function run(forward)
    arguments[#model.inputs + 1] = sp.rng(1)
    return try(forward, model.weights, unpack(arguments))
  end
  local ran, outputs = run(model.forward)
  if not ran then return "failed" end
  local traced, again = run(sp.compile(model.forward))
  assert(traced or again:find "Lua number or list" or again:find "memory", again)
  for i, output in ipairs(traced and outputs or {}) do
    assert(
      output:nElement() > 1e5 or withOneNan(output) == withOneNan(again[i]),
      "compiling changes the bits"
    )
  end
  return "ran"
end

sp.setThreads(1)
sp.setMemoryLimit(2 ^ 26)
local seed, counts = tonumber(arg[2] or 1), { refused = 0, failed = 0, ran = 0 }
local stop = os.time() + tonumber(arg[1])
repeat
  math.randomseed(seed)
  local started = os.clock()
  local succeeded, outcome = pcall(round)
  if succeeded and os.clock() - started > 5 then
    succeeded, outcome = false, "it took too long"
  end
  if not succeeded then error(("seed %d: %s"):format(seed, outcome), 0) end
  counts[outcome], seed = counts[outcome] + 1, seed + 1
until os.time() >= stop
print(
  ("  fuzz  graphs: %d ran, %d failed and %d were refused"):format(counts.ran, counts.failed, counts.refused)
)
