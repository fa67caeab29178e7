--- What the layers share: the checks of their arguments, and the type that they compute in.
local check = require "statepack.check"
local numeric = require "statepack.numeric"

local operands = {}

local unpack = table.unpack or unpack

function operands.shapeText(shape) return "[" .. table.concat(shape, ",") .. "]" end

--- Returns the shape of a floating tensor of at least this rank, and raises with `name` on anything else.
function operands.shapeOf(name, value, minRank)
  if check.typeOf(value) ~= "Tensor" then
    check.fail("%s: expected a Tensor, got %s", name, check.describe(value))
  end
  if not value:isFloat() then check.fail("%s: expected floats, got %s", name, value:dtype()) end
  local shape = value:shape()
  if #shape < minRank then
    check.fail("%s: expected a rank of at least %d, got shape %s", name, minRank, operands.shapeText(shape))
  end
  return shape
end

--- Raises with `name` unless the value is a floating tensor of this shape.
function operands.expectShape(name, value, expected)
  local shape = operands.shapeOf(name, value, 0)
  if not value:isSize(expected) then
    check.fail("%s: expected shape %s, got %s", name, operands.shapeText(expected), operands.shapeText(shape))
  end
end

--- The first `count` sizes of a shape, and then the others that are given.
function operands.leading(shape, count, ...)
  local sizes = { unpack(shape, 1, count) }
  for i, size in ipairs { ... } do
    sizes[count + i] = size
  end
  return sizes
end

--- Raises unless a weight's leading `population` sizes are those of x, and their last sizes agree.
function operands.checkFit(xName, xShape, wName, wShape, population)
  local fits = #xShape > population and xShape[#xShape] == wShape[#wShape]
  for d = 1, population do
    fits = fits and xShape[d] == wShape[d]
  end
  if fits then return end
  check.fail(
    "%s of shape %s takes %s of shape %s, got %s",
    wName,
    operands.shapeText(wShape),
    xName,
    operands.shapeText(operands.leading(wShape, population, "...", wShape[#wShape])),
    operands.shapeText(xShape)
  )
end

--- Sorts a call's last arguments: up to `count` optional tensors, and then options with these keys, which
--- may stand in the place of any of them. Returns the options first.
function operands.optional(keys, count, ...)
  local given, last = { ... }, select("#", ...)
  while last > 0 and given[last] == nil do
    last = last - 1
  end
  if last > count + 1 then check.fail "too many arguments" end
  local options
  if last > count or type(given[last]) == "table" then
    options, given[last] = given[last], nil
  end
  return check.options(options, keys), unpack(given, 1, count)
end

local function checkInteger(name, value, min)
  if type(value) ~= "number" or value % 1 ~= 0 or value < min or value >= 2 ^ 31 then
    check.fail("%s: expected an integer from %d to 2^31 - 1, got %s", name, min, check.describe(value))
  end
  return math.floor(value)
end

--- One integer for each of `count` dimensions, from one for all or a list.
function operands.sizes(name, value, count, min, default)
  if value == nil then value = default end
  local isList, list = type(value) == "table", {}
  if isList and check.list(value, "a list of sizes") ~= count then
    check.fail("%s: expected one number or a list of %d, got a list of %d", name, count, #value)
  end
  for d = 1, count do
    list[d] = checkInteger(name, isList and value[d] or value, min)
  end
  return list
end

--- Raises unless x is one image or signal with `spatial` dimensions after its channels, or a batch of them.
function operands.checkSpatial(x, spatial)
  local shape = operands.shapeOf("x", x, 0)
  if #shape ~= spatial + 1 and #shape ~= spatial + 2 then
    local expected = spatial == 1 and "channels,length" or "channels,height,width"
    check.fail("x: expected [batch,%s] or [%s], got %s", expected, expected, operands.shapeText(shape))
  end
end

--- As `x:pad`, but with no copy where there is nothing to add.
function operands.padded(x, d, before, after, value)
  return before + after > 0 and x:pad(d, before, after, value) or x
end

--- A view of a vector that broadcasts along dimension d of x.
function operands.along(vector, x, d)
  for _ = d + 1, x:nDimension() do
    vector = vector:unsqueeze(-1)
  end
  return vector
end

--- A layer computes in f32 on halves, and rounds only its result.
function operands.widened(x) return numeric.as(x, numeric.wideType(x)) end

--- A layer's result, in the type of its input.
function operands.like(x, result) return numeric.as(result, x:dtype()) end

return operands
