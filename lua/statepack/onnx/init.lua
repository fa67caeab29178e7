--- `sp.onnx`: an ONNX file as a Lua function over tensor calls. `graph.lua` links the file's nodes, `plan.lua`
--- prepares them, and `run.lua` calls a row of `operators/` for each.
local check = require "statepack.check"
local core = require "statepack.core"
local known = require "statepack.onnx.known"
local link = require "statepack.onnx.graph"
local plan = require "statepack.onnx.plan"
local run = require "statepack.onnx.run"
local shapeText = require("statepack.nn.operands").shapeText

local internal, sp = core.internal, core.public
local unpack = table.unpack or unpack

---@class statepack.OnnxModel
---@field forward fun(weights: statepack.State, ...: any): statepack.Tensor, ... From the graph's inputs, and a generator if it draws, to its outputs.
---@field weights statepack.State What `sp.load` gives for the file.
---@field inputs statepack.OnnxPort[]
---@field outputs statepack.OnnxPort[]

local function fits(shape, declared)
  for d, size in ipairs(declared) do
    if type(size) == "number" and size ~= shape[d] then return false end
  end
  return #shape == #declared
end

local function inputOf(port, given, position)
  local function refuse(expected, got)
    check.fail("input %d %s: expected %s, got %s", position, check.describe(port.name), expected, got)
  end
  local kind = check.typeOf(given)
  local isLone = kind ~= "table" and port.shape and #port.shape == 1
  if kind == "number" or kind == "boolean" or kind == "table" then
    given = known.add(internal.untraced(sp.tensor, isLone and { given } or given, port.dtype))
  elseif internal.isNumber(given) then
    given = sp.zeros(isLone and { 1 } or {}, port.dtype):fill_(given)
  elseif kind ~= "Tensor" then
    refuse("a Tensor, a number or a list", check.describe(given))
  end
  if port.dtype and given:dtype() ~= port.dtype then refuse(port.dtype, given:dtype()) end
  if port.shape and not fits(given:shape(), port.shape) then
    refuse("shape " .. internal.escape(shapeText(port.shape)), shapeText(given:shape()))
  end
  return given
end

local function weightOf(weights, name, shape)
  if not weights:has(name) then check.fail("weights: no entry is named %s", check.describe(name)) end
  local weight = weights:get(name)
  if not weight:isSize(shape) then
    local got = shapeText(weight:shape())
    check.fail("weights: entry %s: expected shape %s, got %s", check.describe(name), shapeText(shape), got)
  end
  return weight
end

--- The values that a run starts from.
local function valuesOf(file, shapes, weights, ...)
  check.expect(check.typeOf(weights) == "State", "a State of weights, and then the inputs", weights)
  local arguments, count, values = { ... }, #file.inputs, {}
  for i, port in ipairs(file.inputs) do
    values[file.graph.inputs[i]] = inputOf(port, arguments[i], i)
  end
  local rng = arguments[count + 1]
  if (file.draws or rng ~= nil) and check.typeOf(rng) ~= "Rng" or select("#", ...) > count + 1 then
    local wanted = file.draws and "and then a generator, since the graph draws"
      or "and at most a generator more"
    check.fail("expected the weights, %d input%s, %s", count, count == 1 and "" or "s", wanted)
  end
  for _, used in ipairs(shapes) do
    local weight = weightOf(weights, used.value.entry, used.shape)
    values[used.value] = used.isFrozen and weight:detach() or weight
  end
  values[file.rng] = rng
  return values
end

local function forwardOf(file, fileWeights)
  local shapes = plan(file, fileWeights)
  return function(weights, ...)
    local values, taken = valuesOf(file, shapes, weights, ...), {}
    for value, tensor in pairs(values) do
      if value ~= file.rng then taken[internal.storageId(tensor)] = tensor end
    end
    -- Each output gets memory of its own, so that writing to it changes nothing else.
    local outputs = run(file.graph, values)
    for i, output in ipairs(outputs) do
      local id = internal.storageId(output)
      outputs[i] = (taken[id] or known.has(output)) and output:clone() or output:contiguous()
      taken[id] = output
    end
    return unpack(outputs)
  end
end

local function modelOf(readGraph, readWeights, source, extra)
  check.expect(extra == nil, "one argument, and no options", extra)
  local message, format = readGraph(source)
  if not message then check.fail("expected an ONNX model, got a %s file, which has no graph", format) end
  local file = link(message)
  if #file.missing > 0 then check.fail("statepack cannot run %s", table.concat(file.missing, "; ")) end
  local weights = readWeights(source)
  local forward = check.export("forward", forwardOf(file, weights))
  return { forward = forward, weights = weights, inputs = file.inputs, outputs = file.outputs }
end

---@class statepack.onnx
local onnx = {}

--- The graph and the weights of an ONNX file.
---@type fun(path: string): statepack.OnnxModel
onnx.load = check.export(
  "onnx.load",
  function(path, extra) return modelOf(internal.readOnnx, sp.load, path, extra) end
)

--- The same from the file's bytes.
---@type fun(bytes: string|statepack.Tensor): statepack.OnnxModel
onnx.decode = check.export("onnx.decode", function(bytes, extra)
  if check.typeOf(bytes) == "Tensor" and bytes:dtype() == "u8" then bytes = bytes:toBytes() end
  if type(bytes) == "string" and extra == #bytes then extra = nil end -- as love.filesystem.read gives
  return modelOf(internal.decodeOnnx, sp.decode, bytes, extra)
end)

return onnx
