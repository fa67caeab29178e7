--- The rows that `fuse.lua` puts in place of exporters' spellings. No file can name them.
local known = require "statepack.onnx.known"
local nn = require "statepack.nn"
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

--- The value of a known factor that changes no shape. One that is left out is 1.
local function numberOf(factor)
  if not factor then return 1 end
  local number = factor:nDimension() <= 1 and factor:isFloat() and known.item(factor)
  return number and number ~= 0 and math.abs(number) < math.huge and number
end

--- Whether a mask leaves the shape of the scores as it is.
local function fitsScores(mask, q, k)
  local shape, qShape, kShape = mask:shape(), q:shape(), k:shape()
  for back = 0, #shape - 1 do
    local size = shape[#shape - back]
    local fitsQ, fitsK =
      back ~= 0 and size == qShape[#qShape - back], back ~= 1 and size == kShape[#kShape - back]
    if size ~= 1 and not (fitsQ or fitsK) then return false end
  end
  return #shape <= #qShape
end

-- The keys come transposed. What is not `nn.attention` after all is computed as it was spelt.
op.Attention = row(
  "q, k, v, qScale:setting?, kScale:setting?, factor?, divisor?, bias?, seen?, hidden?",
  {},
  function(a, q, k, v, qScale, kScale, factor, divisor, bias, seen, hidden)
    local scale, rank, softmax = 1, q:nDimension(), a.odds.node
    local axis = softmax.attributes.axis or softmax.attributes.opset < 13 and 1 or -1
    if numberOf(qScale) and numberOf(kScale) then
      scale = numberOf(qScale) * numberOf(kScale)
    else
      q, k = q * qScale, k * kScale
    end
    local mask = bias or seen or hidden
    local isAttention = q:isFloat()
      and rank >= 2
      and q:nDimension() == rank
      and k:nDimension() == rank
      and v:nDimension() == rank
      and (axis == -1 or axis == rank - 1)
      and numberOf(factor)
      and numberOf(divisor)
      and (not mask or fitsScores(mask, q, k))
    if isAttention then
      local function asBias(where) return sp.where(where, seen and 0.0 or a.fill, seen and a.fill or 0.0) end
      local options = {
        scale = scale * numberOf(factor) / numberOf(divisor),
        mask = bias or mask and known.apply(asBias, mask),
      }
      return nn.attention(q, k:transpose(-1, -2), v, options)
    end
    local scores = q:matmul(k) * scale
    scores = factor and scores * factor or divisor and scores / divisor or scores
    scores = bias and scores + bias
      or seen and sp.where(seen, scores, a.fill)
      or hidden and sp.where(hidden, a.fill, scores)
      or scores
    local odds = softmax.row.run(softmax.attributes, scores)
    return (a.zero and sp.where(odds:isNan(), 0, odds) or odds):matmul(v)
  end
)

return op
