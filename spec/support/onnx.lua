--- Writes ONNX models, for tests that have no Python.
---
---     onnx.model {
---       inputs = { { "x", "f32", { "batch", 4 } } },
---       weights = { { "w", tensor } },
---       { "Gemm", "x w", "h", transB = 1 },
---       { "Relu", "h", "y" },
---       outputs = "y",
---     }
---
--- In a list of names, "_" leaves one out. A tensor in place of a node's inputs is a Constant's value.
--- A number is an integer attribute, and `{ float = 0.5 }` a floating one.
local sp = require "statepack"

local onnx = {}

local TYPES = { f32 = 1, u8 = 2, i32 = 6, i64 = 7, bool = 9, f16 = 10, f64 = 11, u32 = 12 }

local function varint(value)
  local bytes, rest = {}, value < 0 and -value - 1 or value
  repeat
    local digit = rest % 128
    rest = (rest - digit) / 128
    bytes[#bytes + 1] =
      string.char((value < 0 and 127 - digit or digit) + ((rest > 0 or value < 0) and 128 or 0))
  until value < 0 and #bytes == 9 or value >= 0 and rest == 0
  return table.concat(bytes) .. (value < 0 and "\1" or "")
end

--- A field of a protocol buffer.
function onnx.field(number, value)
  if type(value) == "number" then return varint(number * 8) .. varint(value) end
  return varint(number * 8 + 2) .. varint(#value) .. value
end

local field = onnx.field

local function each(list, f)
  local parts = {}
  for i, item in ipairs(list or {}) do
    parts[i] = f(item)
  end
  return table.concat(parts)
end

local function fields(number, list)
  return each(list, function(item) return field(number, item) end)
end

local function names(text)
  local list = {}
  for name in text:gmatch "%S+" do
    list[#list + 1] = name == "_" and "" or name
  end
  return list
end

local function tensorOf(tensor, name)
  return fields(1, tensor:shape())
    .. field(2, TYPES[tensor:dtype()])
    .. field(8, name)
    .. field(9, tensor:toBytes())
end

local graphOf

local function attributeOf(name, value)
  local kind, body
  if type(value) == "table" and value.float then
    kind, body = 1, "\21" .. sp.tensor(value.float):toBytes()
  elseif type(value) == "number" then
    kind, body = 2, field(3, value)
  elseif type(value) == "string" then
    kind, body = 3, field(4, value)
  elseif type(value) == "userdata" then
    kind, body = 4, field(5, tensorOf(value, ""))
  elseif value.outputs then
    kind, body = 5, field(6, graphOf(value))
  else
    local strings = type(value[1]) == "string"
    kind, body = strings and 8 or 7, fields(strings and 9 or 8, value)
  end
  return field(5, field(1, name) .. body .. field(20, kind))
end

local function nodeOf(node)
  local isConstant, keys = type(node[2]) == "userdata", {}
  for key in pairs(node) do
    if type(key) == "string" and key ~= "domain" then keys[#keys + 1] = key end
  end
  table.sort(keys)
  local attributes = each(keys, function(key) return attributeOf(key, node[key]) end)
  local inputs = isConstant and attributeOf("value", node[2]) or fields(1, names(node[2]))
  return field(
    1,
    inputs .. fields(2, names(node[3])) .. field(4, node[1]) .. attributes .. field(7, node.domain or "")
  )
end

local function inputOf(input)
  local sizes = each(
    input[3],
    function(size) return field(1, field(type(size) == "string" and 2 or 1, size)) end
  )
  local tensor = field(1, TYPES[input[2]]) .. (input[3] and field(2, sizes) or "")
  return field(11, field(1, input[1]) .. field(2, field(1, tensor)))
end

function graphOf(graph)
  return each(graph, nodeOf)
    .. each(graph.weights, function(weight) return field(5, tensorOf(weight[2], weight[1])) end)
    .. each(graph.inputs, inputOf)
    .. each(names(graph.outputs), function(name) return field(12, field(1, name)) end)
end

--- The bytes of a model.
function onnx.model(graph)
  return field(1, 8) .. field(7, graphOf(graph)) .. field(8, field(2, graph.opset or 18))
end

--- A recurrent policy that sees an image, and draws both kinds of action. It uses each file of operators.
function onnx.policy()
  local rng, weights = sp.rng(5), {}
  for _, weight in ipairs {
    { "filters", { 4, 2, 3, 3 } },
    { "w", { 1, 20, 4 } },
    { "r", { 1, 20, 5 } },
    { "gain", { 5 } },
    { "head", { 3, 5 } },
  } do
    weights[#weights + 1] = { weight[1], rng:uniform(weight[2]) - 0.5 }
  end
  return onnx.model {
    inputs = { { "image", "f32", { "batch", 2, 6, 6 } }, { "memory", "f32", { 1, "batch", 5 } } },
    weights = weights,
    { "Constant", sp.tensor { 1, 1, 1.5, 1.5 }, "scales" },
    { "Resize", "image _ scales", "large", mode = "linear" },
    { "Conv", "large filters", "features", pads = { 1, 0, 0, 1 }, strides = { 2, 1 } },
    { "HardSwish", "features", "active" },
    { "MaxPool", "active", "pooled", kernel_shape = { 3, 3 }, strides = { 2, 2 }, ceil_mode = 1 },
    { "Shape", "pooled", "leading", ["end"] = 2 },
    { "Constant", sp.tensor({ -1 }, "i64"), "rest" },
    { "Concat", "leading rest", "shape", axis = 0 },
    { "Reshape", "pooled shape", "places" },
    { "Transpose", "places", "steps", perm = { 2, 0, 1 } },
    { "LSTM", "steps w r _ _ memory", "_ next", hidden_size = 5 },
    { "LayerNormalization", "next gain", "normal" },
    { "Flatten", "normal", "flat", axis = 2 },
    { "Gemm", "flat head", "logits", transB = 1 },
    { "LogSoftmax", "logits", "odds" },
    { "Multinomial", "odds", "choice", dtype = 7 },
    { "RandomNormalLike", "logits", "noise", scale = { float = 0.1 } },
    { "Add", "logits noise", "push" },
    outputs = "choice push next",
  }
end

return onnx
