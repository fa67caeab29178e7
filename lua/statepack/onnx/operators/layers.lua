--- Products, norms and attention.
local check = require "statepack.check"
local einsum = require "statepack.einsum"
local nn = require "statepack.nn"
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local schema = require "statepack.onnx.schema"

local flag, float, int, oneOf, row = schema.flag, schema.float, schema.int, schema.oneOf, schema.row

local unpack = table.unpack or unpack

local op = {}

op.MatMul = row("x, y", {}, function(_, x, y) return x:matmul(y) end)

--- Where an equation names no result, that has the letters which appear once, in order.
local function impliedResult(equation)
  local result = "->..."
  for byte = ("A"):byte(), ("z"):byte() do
    local letter = string.char(byte):match "%a"
    if letter and select(2, equation:gsub(letter, "")) == 1 then result = result .. letter end
  end
  return result
end

op.Einsum = row("x...", { equation = schema.required(schema.string()) }, function(a, x, ...)
  local equation, arguments = a.equation, { x, ... }
  if not equation:find "%->" then equation = equation .. impliedResult(equation) end
  arguments[#arguments + 1] = equation:gsub("%a", " %0 ")
  return numeric.as(einsum(unpack(arguments)), x:dtype())
end)

local function times(x, factor) return factor == 1 and x or x * factor end

op.Gemm = row(
  "x, y, bias?",
  { alpha = float(1), beta = float(1), transA = flag(false), transB = flag(false) },
  function(a, x, y, bias)
    if y:nDimension() ~= 2 then
      check.fail("expected a matrix, got shape %s", operands.shapeText(y:shape()))
    end
    x, y = a.transA and x:nDimension() > 1 and x:transpose(-2, -1) or x, a.transB and y or y:transpose()
    bias = bias and a.beta ~= 0 and times(bias, a.beta) or nil
    if x:isFloat() and a.alpha == 1 and (not bias or bias:isSize { #y }) then return nn.linear(x, y, bias) end
    local result = times(x:matmul(y:transpose()), a.alpha)
    return numeric.as(bias and result + bias:expand(result:shape()) or result, x:dtype())
  end
)

local EPSILON = float(1e-5)

-- Our statistics are always at least as precise as `stash_type` asks.
local STASH_TYPE = schema.dtype "f32"

op.BatchNormalization = row(
  "x, w, b, mean, var",
  { epsilon = EPSILON, momentum = float(), training_mode = oneOf(0) },
  function(a, x, w, b, mean, var) return nn.batchNorm(x, mean, var, w, b, { eps = a.epsilon }) end
)

op.InstanceNormalization = row(
  "x, w, b",
  { epsilon = EPSILON },
  function(a, x, w, b) return nn.groupNorm(x, x:size(2), w, b, { eps = a.epsilon }) end
)

op.GroupNormalization = row(
  "x, w, b",
  { epsilon = EPSILON, num_groups = schema.required(int()), stash_type = STASH_TYPE },
  function(a, x, w, b)
    -- Before opset 21, there is a weight for each group.
    local function perChannel(values)
      if a.opset >= 21 or not values:isSize { a.num_groups } then return values end
      return values:unsqueeze(2):expand({ -1, x:size(2) / a.num_groups }):flatten()
    end
    return nn.groupNorm(x, a.num_groups, perChannel(w), perChannel(b), { eps = a.epsilon })
  end
)

op.LayerNormalization = row(
  "x, w, b? -> 3",
  { axis = int(-1), epsilon = EPSILON, stash_type = STASH_TYPE },
  function(a, x, w, b)
    local wide, axes = operands.widened(x), {}
    for d = schema.dimension(a.axis, x:nDimension()), x:nDimension() do
      axes[#axes + 1] = d
    end
    local y = nn.layerNorm(wide, { eps = a.epsilon, dims = #axes }) * w
    y = operands.like(x, b and y + b or y)
    if a.outputs == 1 then return y end
    local mean = wide:mean(axes, { keepDim = true })
    local variance = ((wide - mean) ^ 2):mean(axes, { keepDim = true })
    return y, numeric.as(mean, a.stash_type), numeric.as((variance + a.epsilon):rsqrt(), a.stash_type)
  end
)

op.RMSNormalization = row(
  "x, w",
  { axis = int(-1), epsilon = EPSILON, stash_type = STASH_TYPE },
  function(a, x, w)
    local rows = operands.widened(x):flatten(schema.dimension(a.axis, x:nDimension()))
    return operands.like(x, nn.rmsNorm(rows, { eps = a.epsilon }):reshape(x:shape()) * w)
  end
)

local function splitHeads(x, heads)
  if x:nDimension() ~= 3 then return x end
  return x:rearrange("n t (h d) -> n h t d", { h = heads or check.fail "the number of heads is missing" })
end

op.Attention = row("q, k, v, mask?, past_key?, past_value?, nonpad_kv_seqlen?", {
  is_causal = flag(false),
  kv_num_heads = int(),
  q_num_heads = int(),
  qk_matmul_output_mode = int(), -- only for an output that is not given
  scale = float(),
  softcap = { kind = "float", accept = function(cap) return cap == 0 or nil end },
  softmax_precision = STASH_TYPE,
}, function(a, q, k, v, mask)
  local options = { mask = mask, causal = a.is_causal, scale = a.scale, grouped = true }
  local keys, values = splitHeads(k, a.kv_num_heads), splitHeads(v, a.kv_num_heads)
  local y = nn.attention(splitHeads(q, a.q_num_heads), keys, values, options)
  return q:nDimension() == 3 and y:transpose(2, 3):flatten(3) or y
end)

function op.Attention.lacks(_, inputs) return (inputs[5] or inputs[6] or inputs[7]) and "a cache" or nil end

return op
