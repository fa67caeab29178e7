--- The passes that a graph goes through once, when it is loaded.
local check = require "statepack.check"
local fuse = require "statepack.onnx.fuse"
local known = require "statepack.onnx.known"
local schema = require "statepack.onnx.schema"

--- Sets `varies` on each value that depends on more of the inputs than their shapes, and fuses on the way.
local function passForward(graph, weights)
  for _, node in ipairs(graph.nodes) do
    fuse(node, weights)
    local varies = false
    for i, input in ipairs(node.inputs) do
      varies = varies or input and input.varies and schema.mark(node.row, i) ~= "layout"
    end
    for _, branch in ipairs(node.branches) do
      passForward(branch, weights)
    end
    for i, output in ipairs(node.outputs) do
      output.varies = varies
      for _, branch in ipairs(node.branches) do
        output.varies = output.varies or branch.outputs[i].varies
      end
    end
  end
end

-- A weight that decides a shape must be read while a function is traced, so it gets the file's values for good.
-- Where the inputs' values have a say too, floating weights are taken to be trained ones, and stay weights.
local NO_WEIGHTS, INTEGER_WEIGHTS, ALL_WEIGHTS = 0, 1, 2

--- Notes that a value is read, and which of the weights that it comes from are to be fixed.
local function demand(needs, weights, value, level)
  needs[value] = math.max(needs[value] or NO_WEIGHTS, level)
  local weight = value.entry and not value.literal and level > NO_WEIGHTS and weights:get(value.entry)
  if weight and (level == ALL_WEIGHTS or not weight:isFloat()) then
    value.literal = known.add(weight:clone())
  end
end

local function levelOf(weights, input, mark, inherited)
  if mark == "layout" then return NO_WEIGHTS end
  if mark == "list" or mark == "fixed" then return input.varies and INTEGER_WEIGHTS or ALL_WEIGHTS end
  if mark == "setting" and input.entry and weights:get(input.entry):nDimension() == 0 then
    return ALL_WEIGHTS
  end
  return inherited
end

--- Drops the nodes that no output needs, notes each value's last reader, and fixes the weights that must be known.
local function passBackward(graph, weights, needs)
  local kept = {}
  for n = #graph.nodes, 1, -1 do
    local node, level = graph.nodes[n], nil
    for _, output in ipairs(node.outputs) do
      if needs[output] and output.node then level = math.max(level or NO_WEIGHTS, needs[output]) end
    end
    if level then
      kept[#kept + 1], node.last = node, {}
      for _, branch in ipairs(node.branches) do
        for i, output in ipairs(branch.outputs) do
          demand(needs, weights, output, needs[node.outputs[i]] or NO_WEIGHTS)
        end
        passBackward(branch, weights, needs)
      end
      for i, input in ipairs(node.inputs) do
        if input then
          if not needs[input] and #node.branches == 0 then table.insert(node.last, input) end
          demand(needs, weights, input, levelOf(weights, input, schema.mark(node.row, i), level))
        end
      end
    end
  end
  graph.nodes = {}
  for i, node in ipairs(kept) do
    graph.nodes[#kept + 1 - i] = node
  end
end

--- Readies a file's graph to run, and returns the values that each run takes from its weights.
---@param file statepack.OnnxFile
---@param weights statepack.State what `sp.load` gives for the file
---@return statepack.OnnxValue[]
return function(file, weights)
  for _, constant in ipairs(file.constants) do
    if weights:has(constant.entry) then
      constant.literal = nil
    elseif constant.literal then
      constant.entry = nil
    else
      check.fail("the constant %s has no value", check.describe(constant.entry))
    end
  end
  local needs, used = {}, {}
  passForward(file.graph, weights)
  for _, output in ipairs(file.graph.outputs) do
    demand(needs, weights, output, NO_WEIGHTS)
  end
  passBackward(file.graph, weights, needs)
  for _, constant in ipairs(file.constants) do
    if needs[constant] and not constant.literal then used[#used + 1] = constant end
  end
  return used
end
