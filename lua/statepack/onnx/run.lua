--- Running a graph: one call of a row for each node, which computes or is traced.
local check = require "statepack.check"
local core = require "statepack.core"
local known = require "statepack.onnx.known"
local schema = require "statepack.onnx.schema"

local internal = core.internal
local unpack = table.unpack or unpack

local function tensorOf(values, value) return value.literal and known.add(value.literal) or values[value] end

--- Returns an operand as a row takes it, and if it is known, a value that is the same whenever it is.
local function operandOf(tensor, mark)
  if not tensor then return nil, true end
  if mark == "layout" then
    return { shape = tensor:shape(), dtype = tensor:dtype() }, tensor:dtype() .. tensor:sizeDesc()
  end
  if mark ~= "list" then return tensor, known.has(tensor) and tensor end
  local list = known.list(tensor)
  return list, list
end

--- Returns a node's operands, and if all are known, a list that identifies them.
local function operandsOf(node, values)
  local operands, key, areKnown = {}, {}, true
  for i, input in ipairs(node.inputs) do
    operands[i], key[i] = operandOf(input and tensorOf(values, input), schema.mark(node.row, i))
    if not key[i] then areKnown = false end
  end
  return operands, areKnown and key
end

local function isSameKey(a, b)
  for i = 1, #a do
    if not rawequal(a[i], b[i]) then return false end
  end
  return true
end

--- Work on known operands is done outside the trace, and again only when they change.
local function resultsOf(node, operands, key)
  if not key then return { node.row.run(node.attributes, unpack(operands, 1, #node.inputs)) } end
  if not (node.memo and isSameKey(key, node.memo.key)) then
    local results = { internal.untraced(node.row.run, node.attributes, unpack(operands, 1, #node.inputs)) }
    for _, result in ipairs(results) do
      known.add(result)
    end
    node.memo = { key = key, results = results }
  end
  return node.memo.results
end

local function runNodes(graph, values, place)
  for _, node in ipairs(graph.nodes) do
    place.node = node
    local operands, key = operandsOf(node, values)
    local results
    if node.branches[1] then
      results = runNodes(node.row.run(node.attributes, operands[1]), values, place)
    else
      results = resultsOf(node, operands, key)
    end
    for i, output in ipairs(node.outputs) do
      values[output] = results[i]
    end
    for _, value in ipairs(node.last) do
      values[value] = nil
    end
  end
  local outputs = {}
  for i, output in ipairs(graph.outputs) do
    outputs[i] = tensorOf(values, output)
  end
  return outputs
end

--- Returns the list of a graph's outputs, which may be views of anything. An error names the node that failed.
---@param graph statepack.OnnxGraph
---@param values table<statepack.OnnxValue, any> the inputs, weights and generator; this changes it
---@return statepack.Tensor[]
return function(graph, values)
  local place = {}
  local outputs, problem = check.attempt(runNodes, graph, values, place)
  return outputs or check.fail("%s: %s", place.node.label, problem)
end
