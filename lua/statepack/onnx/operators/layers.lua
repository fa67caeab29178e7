--- Products and norms.
local check = require "statepack.check"
local nn = require "statepack.nn"
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local schema = require "statepack.onnx.schema"

local flag, float, int, oneOf, row = schema.flag, schema.float, schema.int, schema.oneOf, schema.row

local op = {}

op.MatMul = row("x, y", {}, function(_, x, y) return x:matmul(y) end)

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

return op
