--- Scaled dot-product attention.
local check = require "statepack.check"
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local sp = require("statepack.core").public

local KEYS = { "mask", "causal", "scale" }

local function checkShapes(q, k, v)
  local qShape, kShape, vShape =
    operands.shapeOf("q", q, 2), operands.shapeOf("k", k, 2), operands.shapeOf("v", v, 2)
  if q:size(-1) ~= k:size(-1) or k:size(-2) ~= v:size(-2) then
    local text = operands.shapeText
    local expected = "expected q [...,queries,d], k [...,keys,d] and v [...,keys,e], got %s, %s and %s"
    check.fail(expected, text(qShape), text(kShape), text(vShape))
  end
end

local function broadcasts(shape, target)
  for d, size in ipairs(shape) do
    if size ~= 1 and size ~= target[#target - #shape + d] then return false end
  end
  return #shape <= #target
end

--- What to add to scores of this shape: minus infinity where a query may not see a key. Nil for nothing.
local function biasOf(options, shape)
  local mask, bias = options.mask, nil
  if mask ~= nil then
    local isMask = check.typeOf(mask) == "Tensor" and (mask:isFloat() or mask:dtype() == "bool")
    if not isMask then
      check.fail("mask: expected a Tensor of bools or floats, got %s", check.describe(mask))
    end
    if not broadcasts(mask:shape(), shape) then
      local text = operands.shapeText
      check.fail("mask: shape %s does not broadcast to the scores' %s", text(mask:shape()), text(shape))
    end
    bias = mask:isFloat() and mask or sp.where(mask, 0.0, -math.huge)
  end
  if numeric.flag("causal", options.causal) then
    local future = sp.full({ shape[#shape - 1], shape[#shape] }, -math.huge):triu(1)
    bias = bias and bias + future or future
  end
  return bias
end

return function(q, k, v, options)
  options = check.options(options, KEYS)
  checkShapes(q, k, v)
  local scale = numeric.finite("scale", options.scale, 1 / math.sqrt(math.max(q:size(-1), 1)))
  local scores = operands.widened(q):matmul(k:transpose(-1, -2)) * scale
  local bias = biasOf(options, scores:shape())
  local result = (bias and scores + bias or scores):softmax(-1):matmul(v)
  if bias and options.mask and k:size(-2) > 0 then
    -- A query that may see no key gives zeros, as in PyTorch, where softmax alone would give NaN.
    local blind = bias:eq(-math.huge)
    if blind:nDimension() > 0 then blind = blind:all(-1):unsqueeze(-1) end
    result = sp.where(blind, 0.0, result)
  end
  return operands.like(q, result)
end
