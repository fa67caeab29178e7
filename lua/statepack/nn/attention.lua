--- Scaled dot-product attention, and rotary positions.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local sp = require("statepack.core").public

local attention = {}

local leading, text = operands.leading, operands.shapeText

local ATTENTION_KEYS = { "mask", "causal", "scale", "length", "grouped" }
local ROPE_KEYS = { "base", "interleaved" }

local function broadcasts(shape, target)
  for d, size in ipairs(shape) do
    if size ~= 1 and size ~= target[#target - #shape + d] then return false end
  end
  return #shape <= #target
end

--- The sizes before the last `count` that all these shapes broadcast to, or nil.
local function batchOf(shapes, count)
  local batch, rank = {}, math.max(#shapes[1], #shapes[2], #shapes[3])
  for d = 1, rank - count do
    batch[d] = 1
    for _, shape in ipairs(shapes) do
      local size = shape[#shape - rank + d] or 1
      if size ~= 1 and batch[d] ~= 1 and size ~= batch[d] then return nil end
      if size ~= 1 then batch[d] = size end
    end
  end
  return batch
end

--- Returns the leading sizes of the result.
local function checkShapes(q, k, v, grouped)
  local rank = grouped and 3 or 2
  local shapes =
    { operands.shapeOf("q", q, rank), operands.shapeOf("k", k, rank), operands.shapeOf("v", v, rank) }
  local function fail(expected)
    check.fail("expected %s, got %s, %s and %s", expected, text(shapes[1]), text(shapes[2]), text(shapes[3]))
  end
  if q:size(-1) ~= k:size(-1) or k:size(-2) ~= v:size(-2) then
    fail "q [...,queries,d], k [...,keys,d] and v [...,keys,e]"
  end
  local batch = batchOf(shapes, rank)
  if not batch then
    fail("leading sizes that broadcast" .. (grouped and "" or ", or {grouped = true} for fewer key heads"))
  end
  if not grouped then return batch end
  if k:size(-3) ~= v:size(-3) or k:size(-3) == 0 or q:size(-3) % k:size(-3) ~= 0 then
    fail "as many heads in v as in k, and a multiple of that in q"
  end
  return leading(batch, #batch, q:size(-3))
end

local function checkMask(mask, scores)
  if check.typeOf(mask) ~= "Tensor" or not (mask:isFloat() or mask:dtype() == "bool") then
    check.fail("mask: expected a Tensor of bools or floats, got %s", check.describe(mask))
  end
  if not broadcasts(mask:shape(), scores) then
    check.fail("mask: shape %s does not broadcast to the scores' %s", text(mask:shape()), text(scores))
  end
end

local function checkLength(length)
  if type(length) == "number" then return sp.tensor(length, "f64") end
  if length ~= nil and check.typeOf(length) ~= "Tensor" then
    check.fail("length: expected a number, got %s", check.describe(length))
  end
  return length
end

--- An operand in a type that the operator reads, and with these leading sizes.
local function operand(x, dtype, batch, rows, columns)
  if x:dtype() ~= "bool" and not (dtype == "f32" and numeric.isHalf(x:dtype())) then
    x = numeric.as(x, dtype)
  end
  return x:expand(leading(batch, #batch, rows, columns))
end

--- Splits the heads of q, or of a mask, into one group for each key head.
local function inGroups(x, keyHeads)
  local shape = x:shape()
  return x:view(
    leading(shape, #shape - 3, keyHeads, math.floor(x:size(-3) / keyHeads), x:size(-2), x:size(-1))
  )
end

local function attendInGroups(q, k, v, mask, length, scale, causal)
  local keyHeads = k:size(-3)
  q, k, v, mask = inGroups(q, keyHeads), k:unsqueeze(-3), v:unsqueeze(-3), mask and inGroups(mask, keyHeads)
  if q:size(-2) == 1 and (length or not causal) then
    -- One position sees the same keys in every head, so a group's heads are queries that read the keys together.
    local result =
      internal.attend(q:transpose(-2, -3), k, v, mask and mask:transpose(-2, -3), length, scale, false)
    return result:transpose(-2, -3):flatten(-4, -3)
  end
  local function repeated(x) return x:expand(leading(q:shape(), q:nDimension() - 2, x:size(-2), x:size(-1))) end
  return (internal.attend(q, repeated(k), repeated(v), mask, length, scale, causal)):flatten(-4, -3)
end

function attention.attention(q, k, v, options)
  options = check.options(options, ATTENTION_KEYS)
  local grouped, causal = numeric.flag("grouped", options.grouped), numeric.flag("causal", options.causal)
  local batch, dtype, mask = checkShapes(q, k, v, grouped), numeric.wideType(q), options.mask
  local queries, keys, d = q:size(-2), k:size(-2), q:size(-1)
  local scale = numeric.finite("scale", options.scale, 1 / math.sqrt(math.max(d, 1)))
  if mask ~= nil then checkMask(mask, leading(batch, #batch, queries, keys)) end
  local keyBatch = grouped and leading(batch, #batch - 1, k:size(-3)) or batch
  local result = (grouped and attendInGroups or internal.attend)(
    operand(operands.widened(q), dtype, batch, queries, d),
    operand(k, dtype, keyBatch, keys, d),
    operand(v, dtype, keyBatch, keys, v:size(-1)),
    mask and operand(mask, dtype, batch, queries, keys),
    checkLength(options.length),
    scale,
    causal
  )
  return operands.like(q, result)
end

--- How far each row of x is from the first position, with a last dimension of size 1.
local function distances(x, positions, dtype)
  if type(positions) == "table" then positions = sp.tensor(positions, "f64") end
  local isTensor = check.typeOf(positions) == "Tensor"
  if type(positions) ~= "number" and (not isTensor or positions:dtype() == "bool") then
    check.fail(
      "positions: expected a number, a list or a Tensor of numbers, got %s",
      check.describe(positions)
    )
  end
  if not isTensor or positions:nDimension() == 0 then positions = sp.arange(x:size(-2), "f64") + positions end
  local rows = leading(x:shape(), x:nDimension() - 1)
  if not broadcasts(positions:shape(), rows) then
    check.fail("positions: shape %s does not broadcast to the rows' %s", text(positions:shape()), text(rows))
  end
  return (numeric.as(positions, dtype) - 1):unsqueeze(-1)
end

function attention.rope(x, positions, options)
  options = check.options(options, ROPE_KEYS)
  local shape, base = operands.shapeOf("x", x, 2), numeric.finite("base", options.base, 10000)
  local interleaved, half = numeric.flag("interleaved", options.interleaved), math.floor(shape[#shape] / 2)
  if base <= 0 then check.fail("base: expected a positive number, got %s", check.describe(options.base)) end
  if shape[#shape] % 2 ~= 0 then check.fail("x: expected an even last size, got shape %s", text(shape)) end
  local dtype = numeric.wideType(x)
  local frequencies = (sp.arange(half, "f64") * (-math.log(base) / math.max(half, 1))):exp()
  local angles = distances(x, positions, dtype) * numeric.as(frequencies, dtype)
  local cos, sin = angles:cos(), angles:sin()

  local d, outer = interleaved and -1 or -2, interleaved and half or 2
  local coordinates = operands.widened(x):view(leading(shape, #shape - 1, outer, interleaved and 2 or half))
  local a, b = coordinates:select(d, 1), coordinates:select(d, 2)
  return operands.like(x, sp.stack({ a * cos - b * sin, b * cos + a * sin }, d):flatten(-2))
end

return attention
