--- The rows that `fuse.lua` puts in place of exporters' spellings. No file can name them.
local known = require "statepack.onnx.known"
local nn = require "statepack.nn"
local numeric = require "statepack.numeric"
local pass = require "statepack.grad.pass"
local schema = require "statepack.onnx.schema"
local sp = require("statepack.core").public

local row = schema.row

local op = {}

op.Gelu = row("x", {}, function(_, x) return x:gelu() end)
op.TanhGelu = row("x", {}, function(_, x) return x:gelu { tanh = true } end)
op.Silu = row("x", {}, function(_, x) return x:silu() end)

local function norm(layer)
  return row("x", {}, function(a, x)
    local d = schema.dimension(a.axis, x:nDimension())
    return layer(x:transpose(d, -1), { eps = a.epsilon }):transpose(d, -1)
  end)
end

op.LayerNorm, op.RmsNorm = norm(nn.layerNorm), norm(nn.rmsNorm)

--- Whether an operand leaves the shape of the scores as it is.
local function fitsScores(operand, q, k)
  local shape, qShape, kShape = operand:shape(), q:shape(), k:shape()
  for back = 0, #shape - 1 do
    local size = shape[#shape - back]
    local fitsQ = back ~= 0 and size == qShape[#qShape - back]
    local fitsK = back ~= 1 and size == kShape[#kShape - back]
    if size ~= 1 and not (fitsQ or fitsK) then return false end
  end
  return #shape <= #qShape
end

local function isAttention(softmax, q, k, v, factor, mask)
  local rank, axis = q:nDimension(), softmax.axis or softmax.opset < 13 and 1 or -1
  local areMatrices = q:isFloat() and rank >= 2 and k:nDimension() == rank and v:nDimension() == rank
  local scalesRows = not factor
    or fitsScores(factor, q, k) and (factor:nElement() == 1 or factor:size(-1) == 1)
  return areMatrices
    and (axis == -1 or axis == rank - 1)
    and scalesRows
    and (not mask or mask:nDimension() > 0 and fitsScores(mask, q, k))
end

local function scaled(x, factor, divisor) return factor and x * factor or divisor and x / divisor or x end

local function asSpelt(a, q, k, v, factor, divisor, bias, seen, hidden)
  local scores, softmax = scaled(q:matmul(k), factor, divisor), a.odds.node
  if bias then scores = scores + bias end
  if seen then scores = sp.where(seen, scores, a.fill) end
  if hidden then scores = sp.where(hidden, a.fill, scores) end
  local odds = numeric.as(softmax.row.run(softmax.attributes, scores), v:dtype())
  return (a.zero and sp.where(odds:isNan(), 0, odds) or odds):matmul(v)
end

--- The value of a known factor that can be part of attention's scale.
local function numberOf(factor)
  local number = factor and factor:nDimension() <= 1 and factor:isFloat() and known.item(factor)
  return number and number ~= 0 and math.abs(number) < math.huge and number
end

-- The keys come transposed. There is at most one of `factor` and `divisor`, and one of the three masks.
op.Attention = row(
  "q, k, v, root:fixed?, factor?, divisor?, bias?, seen?, hidden?",
  {},
  function(a, q, k, v, root, factor, divisor, bias, seen, hidden)
    local mask, scale = bias or seen or hidden, (numberOf(root) or 1) ^ 2
    if
      root and not numberOf(root) or not isAttention(a.odds.node.attributes, q, k, v, factor or divisor, mask)
    then
      return asSpelt(a, scaled(q, root), scaled(k, root), v, factor, divisor, bias, seen, hidden)
    end
    if numberOf(factor or divisor) then
      scale = scaled(scale, numberOf(factor), numberOf(divisor))
    else
      q = scaled(q, factor, divisor)
    end
    if pass.open and (seen or hidden) then
      -- Where every score of a query is replaced, no gradient may reach them, as it would through a bias.
      local seesAny = (seen or hidden:bnot()):any(-1, { keepDim = true })
      q = sp.where(seesAny, q, 0)
    end
    local function biasOf(where) return sp.where(where, seen and 0.0 or a.fill, seen and a.fill or 0.0) end
    local options = { scale = scale, mask = bias or mask and known.apply(biasOf, mask) }
    return numeric.as(nn.attention(q, k:transpose(-1, -2), v, options), v:dtype())
  end
)

return op
