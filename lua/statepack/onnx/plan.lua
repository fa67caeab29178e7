--- The passes that a graph goes through once, when it is loaded.
local check = require "statepack.check"
local fuse = require "statepack.onnx.fuse"
local schema = require "statepack.onnx.schema"

--- Sets `varies` on each value that depends on more of the inputs than their shapes, and fuses on the way.
local function passForward(graph)
  for _, node in ipairs(graph.nodes) do
    fuse(node)
    local varies = false
    for i, input in ipairs(node.inputs) do
      varies = varies or input and input.varies and schema.mark(node.row, i) ~= "layout"
    end
    for _, branch in ipairs(node.branches) do
      passForward(branch)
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
local function demand(needs, value, level)
  needs[value] = math.max(needs[value] or NO_WEIGHTS, level)
  if level == NO_WEIGHTS or value.literal or not value.entry then return end
  if level == ALL_WEIGHTS or not value.stored:isFloat() then value.literal = value.stored:clone() end
end

local function levelOf(input, mark, inherited)
  if mark == "layout" then return NO_WEIGHTS end
  if mark == "list" or mark == "fixed" then return input.varies and INTEGER_WEIGHTS or ALL_WEIGHTS end
  return mark == "setting" and input.isSetting and ALL_WEIGHTS or inherited
end

--- Drops the nodes that no output needs, notes each value's last reader, and fixes the weights that must be known.
local function passBackward(graph, needs)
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
          demand(needs, output, needs[node.outputs[i]] or NO_WEIGHTS)
        end
        passBackward(branch, needs)
      end
      for i, input in ipairs(node.inputs) do
        if input then
          if not needs[input] and #node.branches == 0 then table.insert(node.last, input) end
          demand(needs, input, levelOf(input, schema.mark(node.row, i), level))
        end
      end
    end
  end
  graph.nodes = {}
  for i, node in ipairs(kept) do
    graph.nodes[#kept + 1 - i] = node
  end
end

--- A Constant is an entry if `sp.load` takes it for one, and otherwise its message had its value.
local function findStored(file, constant, weights)
  if constant.entry and weights:has(constant.entry) then constant.literal = nil end
  local stored = constant.literal or weights:has(constant.entry) and weights:get(constant.entry)
  if not stored then check.fail("the constant %s has no value", check.describe(constant.entry)) end
  -- An initializer of shape {1} is as likely to be trained as any, but in a Constant that is how some write a number.
  constant.stored, constant.isNumber =
    stored, stored:nDimension() == 0 or constant.isInNode and stored:isSize { 1 }
  -- An exporter that writes the program's numbers in Constants keeps its initializers for the net's own state.
  local isState = constant.role or not (file.hasRoles or constant.isInNode) and file.operators.Constant
  constant.isSetting = constant.isNumber and not isState
end

--- Whether the file shows that training left this weight alone, as it does a statistic or an epsilon.
local function isFrozen(file, constant)
  if constant.role then return constant.role ~= "PARAMETER" end
  return file.hasRoles and constant.isNumber
end

--- Values so large stand for "never" in a mask. A blend of two, or a narrower type, would make NaN of them.
local function isMask(stored) return stored:isFloat() and stored:norm() >= 1e30 end

--- Readies a file's graph to run. Returns the values that each run takes from its weights, with their shapes.
---@param file statepack.OnnxFile
---@param weights statepack.State what `sp.load` gives for the file
---@return {value: statepack.OnnxValue, shape: integer[], isFrozen: boolean?}[]
return function(file, weights)
  for _, constant in ipairs(file.constants) do
    findStored(file, constant, weights)
  end
  local needs, used = {}, {}
  passForward(file.graph)
  for _, output in ipairs(file.graph.outputs) do
    demand(needs, output, NO_WEIGHTS)
  end
  passBackward(file.graph, needs)
  for _, constant in ipairs(file.constants) do
    local stored = needs[constant] and not constant.literal and constant.stored
    if stored and isMask(stored) then
      constant.literal = stored:clone()
    elseif stored then
      used[#used + 1] = { value = constant, shape = stored:shape(), isFrozen = isFrozen(file, constant) }
    end
    constant.stored = nil -- The caller may let go of these weights.
  end
  return used
end
