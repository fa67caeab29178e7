--- From the messages of a file to a graph that can run: nodes with their rows and checked attributes, linked by
--- values, each after those that it needs.
local check = require "statepack.check"
local core = require "statepack.core"
local known = require "statepack.onnx.known"
local operators = require "statepack.onnx.operators"
local types = require "statepack.onnx.types"

local describe, escape, sp = check.describe, core.internal.escape, core.public

local MIN_OPSET, MAX_OPERANDS, MAX_NAME_BYTES, NONE = 9, 2048, 100000000, {}

local ROLE_KEY = "pkg.torch.export.graph_signature.InputSpec.kind"

--- By their numbers in onnx.proto.
local KINDS = { "float", "int", "string", "tensor", "graph", "floats", "ints", "strings" }

--- A tensor of the graph. One of `node`, `entry` and `literal` says where it comes from, unless it is an input.
---@class statepack.OnnxValue
---@field node statepack.OnnxNode?
---@field entry string? the name of a weight
---@field literal statepack.Tensor?
---@field stored statepack.Tensor? the file's value for either, while the graph is planned
---@field isInNode boolean? whether that is a Constant's
---@field isNumber boolean? whether it is one number
---@field isSetting boolean? whether that number is part of the program, and so not trained
---@field role string? what PyTorch's exporter says that a weight was, such as "PARAMETER" or "BUFFER"
---@field rank integer? if the file states it
---@field owner statepack.OnnxGraph?
---@field varies boolean? whether it depends on an input's values

---@class statepack.OnnxNode
---@field label string for messages
---@field operator string
---@field row statepack.OnnxRow
---@field attributes table
---@field inputs (statepack.OnnxValue|false)[] false for one that is left out
---@field outputs statepack.OnnxValue[]
---@field branches statepack.OnnxGraph[]
---@field after statepack.OnnxNode[] the nodes whose results it or its branches read
---@field last statepack.OnnxValue[]? the values that no later node reads
---@field memo table? its latest known operands and results

---@class statepack.OnnxGraph
---@field nodes statepack.OnnxNode[]
---@field inputs statepack.OnnxValue[]
---@field outputs statepack.OnnxValue[]
---@field linking statepack.OnnxNode? the node whose inputs are being found

--- Notes something that statepack cannot run, so that one message can name it all.
local function lack(model, format, ...) model.missing[format:format(...)] = true end

local function checkType(model, number)
  local name, computes = types.named(number)
  if not computes then lack(model, "the type %s", name) end
  return name
end

local function bounded(integer) return math.max(-known.MAX_INTEGER, math.min(integer, known.MAX_INTEGER)) end

--- A writer may leave out a value that is zero or empty.
local function valueOf(message, kind)
  if kind == "int" then return bounded(message.int or 0) end
  if kind == "float" or kind == "string" then return message[kind] or (kind == "float" and 0.0 or "") end
  local list = message[kind] or {}
  for i = 1, kind == "ints" and #list or 0 do
    list[i] = bounded(list[i])
  end
  return list
end

local function readAttribute(model, node, message)
  local name, kind = message.name or "", KINDS[message.kind]
  local declared = node.row.attributes[name]
  if not declared then return lack(model, "%s with %s", node.operator, escape(name)) end
  if kind ~= declared.kind then
    check.fail(
      "%s: %s: expected %s, got %s",
      node.label,
      name,
      declared.kind,
      kind or "another kind of attribute"
    )
  end
  local given = valueOf(message, kind)
  local value, shown = given, nil
  if kind == "tensor" then checkType(model, given.type) end
  if declared.accept then
    value, shown = declared.accept(given)
  end
  if value == nil then lack(model, "%s with %s = %s", node.operator, name, shown or describe(given)) end
  node.attributes[name] = value
end

local function readAttributes(model, node, messages)
  local given = {}
  for _, message in ipairs(messages) do
    given[message.name or ""] = true
    readAttribute(model, node, message)
  end
  for name, declared in pairs(node.row.attributes) do
    if declared.required and not given[name] then check.fail("%s: %s is missing", node.label, name) end
    if not given[name] then node.attributes[name] = declared.default end
  end
  local combination = node.row.lacks and node.row.lacks(node.attributes, node.inputs)
  if combination then lack(model, "%s with %s", node.operator, combination) end
end

local function checkOperands(model, node, outputNames)
  local operands, inputs = node.row.operands, node.inputs
  if operands[1] and operands[1].mark == "rng" then
    table.insert(inputs, 1, model.rng)
    model.draws = true
  end
  if #inputs > #operands and not (operands[1] and operands[#operands].repeats) then
    check.fail("%s: too many inputs", node.label)
  end
  for i = 1, math.max(#operands, #inputs) do
    local operand = operands[math.min(i, #operands)]
    if not (inputs[i] or operand.optional) then check.fail("%s: %s is missing", node.label, operand.name) end
  end
  for i, name in ipairs(outputNames) do
    if i > node.row.outputs and name ~= "" then lack(model, "output %d of %s", i, node.operator) end
  end
end

--- Sorts the nodes by a depth-first search, which keeps an order that is already right.
local function sorted(nodes)
  local order, visited, done = {}, {}, {}
  for _, root in ipairs(nodes) do
    local stack = done[root] and {} or { root }
    while #stack > 0 do
      local node = stack[#stack]
      visited[node] = (visited[node] or 0) + 1
      local needed = node.after[visited[node]]
      if not needed then
        order[#order + 1], done[node], stack[#stack] = node, true, nil
      elseif not done[needed] then
        if visited[needed] then check.fail("%s depends on its own result", needed.label) end
        stack[#stack + 1] = needed
      end
    end
  end
  return order
end

--- The name that `sp.load` gives to what a graph holds. A long prefix may be repeated many times, so all are counted.
local function prefixed(model, prefix, name)
  model.nameBytes = model.nameBytes + #prefix + #name
  if model.nameBytes > MAX_NAME_BYTES then
    check.fail("the names are past the limit of %d bytes", MAX_NAME_BYTES)
  end
  return prefix .. name
end

--- A Constant's value is an entry of this name, or a literal. `plan.lua` finds out which.
local function constantOf(model, node, message, entry)
  local attribute = (message.attributes or NONE)[1]
  if not attribute or #message.attributes > 1 then check.fail("%s: expected one attribute", node.label) end
  local kind = KINDS[attribute.kind] or ""
  local value, constant = attribute[kind], { entry = entry, isInNode = true }
  if kind == "tensor" then
    constant.literal, constant.rank = value and value.value, #((value or NONE).shape or NONE)
  elseif kind:find "^int" or kind:find "^float" then
    constant.literal = sp.tensor(value or kind:find "s$" and {} or 0, kind:find "^int" and "i64" or "f32")
  end
  table.insert(model.constants, constant)
  return constant
end

local function newNode(model, message)
  local operator, domain = escape(message.operator or ""), message.domain or ""
  if domain ~= "" and domain ~= "ai.onnx" then operator = escape(domain) .. "." .. operator end
  local outputs, name = message.outputs or NONE, message.name or ""
  for i = #outputs, 1, -1 do
    if name == "" then name = outputs[i] end
  end
  local label = ("%s node %s"):format(operator, describe(name))
  if math.max(#outputs, #(message.inputs or NONE)) > MAX_OPERANDS then
    check.fail("%s is past the limit of %d inputs or outputs", label, MAX_OPERANDS)
  end
  if not operators[operator] then lack(model, "%s", operator) end
  model.operators[operator] = (model.operators[operator] or 0) + 1
  return {
    name = name,
    label = label,
    operator = operator,
    row = operators[operator],
    attributes = { opset = model.opset, outputs = #outputs },
    inputs = {},
    outputs = {},
    branches = {},
    after = {},
  }
end

local function rolesOf(message)
  local roles = {}
  for _, annotation in ipairs(message.annotations or NONE) do
    for _, note in ipairs(annotation.notes or NONE) do
      if note.key == ROLE_KEY then roles[annotation.name or ""] = note.value end
    end
  end
  return roles
end

--- Gives each name of a graph its value, before any is looked up, since nodes may come in any order. Returns the
--- messages of the graph's true inputs: older files list their weights among them.
local function declare(model, graph, message, scope, prefix)
  local function define(name, value)
    if rawget(scope, name) then check.fail("the value %s is defined twice", describe(name)) end
    if name ~= "" then scope[name] = value end
    value.owner = graph
    return value
  end
  local roles = rolesOf(message)
  for _, tensor in ipairs(message.initializers or NONE) do
    checkType(model, tensor.type)
    local name = tensor.name or ""
    local value =
      { entry = prefixed(model, prefix, name), rank = #(tensor.shape or NONE), role = roles[name] }
    model.hasRoles = model.hasRoles or value.role ~= nil
    table.insert(model.constants, define(name, value))
  end
  for _, tensor in ipairs(message.sparse or NONE) do
    lack(model, "sparse tensors")
    define((tensor.values or NONE).name or "", { entry = "" })
  end
  local inputs = {}
  for _, input in ipairs(message.inputs or NONE) do
    if not (rawget(scope, input.name) or NONE).entry then
      local shape = ((input.type or NONE).tensor or NONE).shape
      local value = { varies = true, rank = shape and #(shape.sizes or NONE) }
      inputs[#inputs + 1], graph.inputs[#inputs + 1] = input, define(input.name or "", value)
    end
  end
  for i, nodeMessage in ipairs(message.nodes or NONE) do
    local node = newNode(model, nodeMessage)
    for j, name in ipairs(nodeMessage.outputs or NONE) do
      local isConstant = node.operator == "Constant"
      local value = isConstant and constantOf(model, node, nodeMessage, prefixed(model, prefix, name))
        or { node = node }
      node.outputs[j] = define(name, value)
    end
    graph.nodes[i] = node
  end
  return inputs
end

local function find(scope, name, user)
  local value = scope[name or ""]
  if not value then check.fail("%s needs the value %s, which nothing defines", user, describe(name or "")) end
  local linking = value.owner.linking
  if linking and value.node then table.insert(linking.after, value.node) end
  return value
end

--- `outer` has the values of the graphs around this one, and `prefix` starts the names of its entries.
local function build(model, message, outer, prefix)
  local graph, scope = { nodes = {}, inputs = {}, outputs = {} }, setmetatable({}, { __index = outer })
  local inputs = declare(model, graph, message, scope, prefix)
  for i, node in ipairs(graph.nodes) do
    local nodeMessage = message.nodes[i]
    graph.linking = node
    for j, name in ipairs(nodeMessage.inputs or NONE) do
      node.inputs[j] = name ~= "" and find(scope, name, node.label)
    end
    for _, attribute in ipairs(nodeMessage.attributes or NONE) do
      if attribute.graph or KINDS[attribute.kind] == "graph" then
        local inner = prefixed(model, prefix, node.name .. "." .. (attribute.name or "") .. ".")
        attribute.graph = build(model, attribute.graph or NONE, scope, inner)
        table.insert(node.branches, attribute.graph)
        if node.row and (#attribute.graph.inputs > 0 or #attribute.graph.outputs ~= #node.outputs) then
          check.fail("%s: a branch must have no inputs, and as many outputs as the node", node.label)
        end
      end
    end
    if node.row then
      readAttributes(model, node, nodeMessage.attributes or NONE)
      checkOperands(model, node, nodeMessage.outputs or NONE)
    end
  end
  graph.linking, graph.nodes = nil, sorted(graph.nodes)
  for i, output in ipairs(message.outputs or NONE) do
    graph.outputs[i] = find(scope, output.name, "an output")
  end
  return graph, inputs
end

---@class statepack.OnnxPort An input or output of a graph.
---@field name string
---@field shape (integer|string)[]? with a name for a size that varies; nil if the file gives none
---@field dtype string? nil if the file gives none

---@return statepack.OnnxPort[]
local function portsOf(model, messages)
  local ports = {}
  for i, message in ipairs(messages) do
    local tensor, shape = (message.type or NONE).tensor, nil
    if message.type and not tensor then lack(model, "inputs or outputs that are not tensors") end
    if tensor and tensor.shape then
      shape = {}
      for d, size in ipairs(tensor.shape.sizes or NONE) do
        shape[d] = size.value and size.value >= 0 and size.value or size.name ~= "" and size.name or "?"
      end
    end
    local dtype = tensor and (tensor.type or 0) ~= 0 and checkType(model, tensor.type) or nil
    ports[i] = { name = message.name or "", shape = shape, dtype = dtype }
  end
  return ports
end

---@class statepack.OnnxFile
---@field graph statepack.OnnxGraph
---@field inputs statepack.OnnxPort[]
---@field outputs statepack.OnnxPort[]
---@field opset integer
---@field operators table<string, integer> how many nodes each has
---@field missing string[] what statepack cannot run, in order
---@field constants statepack.OnnxValue[] the entries and literals
---@field rng statepack.OnnxValue stands for the generator
---@field draws boolean?
---@field hasRoles boolean? whether any weight has a `role`

--- Raises on a file that no runtime could run.
---@param message table from `internal.readOnnx`
---@return statepack.OnnxFile
return function(message)
  local model =
    { opset = 0, nameBytes = 0, operators = {}, missing = {}, constants = {}, rng = { varies = true } }
  for _, opset in ipairs(message.opsets or NONE) do
    if (opset.domain or "") == "" or opset.domain == "ai.onnx" then model.opset = opset.version or 0 end
  end
  if not message.graph then check.fail "cut short or corrupt: the file has no graph" end
  if model.opset < MIN_OPSET then lack(model, "opset %d (the oldest is %d)", model.opset, MIN_OPSET) end
  local graph, inputs = build(model, message.graph, nil, "")
  model.graph, model.inputs = graph, portsOf(model, inputs)
  model.outputs = portsOf(model, message.graph.outputs or NONE)
  if math.max(#model.inputs, #model.outputs) > MAX_OPERANDS then
    check.fail("the graph is past the limit of %d inputs or outputs", MAX_OPERANDS)
  end
  local missing = {}
  for what in pairs(model.missing) do
    missing[#missing + 1] = what
  end
  table.sort(missing)
  model.missing = missing
  return model
end
