--- Operators that read or write where a tensor of indices says.
local check = require "statepack.check"
local core = require "statepack.core"
local known = require "statepack.onnx.known"
local operands = require "statepack.nn.operands"
local schema = require "statepack.onnx.schema"

local sp, untraced = core.public, core.internal.untraced
local dimension, int, oneOf, row = schema.dimension, schema.int, schema.oneOf, schema.row

local op = {}

--- Negative indices mean what ours do.
local function fromOne(indices) return indices + indices:ge(0) end

op.Gather = row("x, indices:setting", { axis = int(0) }, function(a, x, indices)
  local d, index = dimension(a.axis, x:nDimension()), indices:nDimension() == 0 and known.item(indices)
  if type(index) == "number" then return x:select(d, index < 0 and index or index + 1) end
  return x:take(d, known.apply(fromOne, indices))
end)

op.GatherElements = row(
  "x, indices",
  { axis = int(0) },
  function(a, x, indices) return x:gather(dimension(a.axis, x:nDimension()), known.apply(fromOne, indices)) end
)

local REDUCTION = oneOf("none", "add")

op.ScatterElements = row(
  "x, indices, source",
  { axis = int(0), reduction = REDUCTION },
  function(a, x, indices, source)
    local d = dimension(a.axis, x:nDimension())
    return x:clone():scatter_(d, known.apply(fromOne, indices), source, { add = a.reduction == "add" })
  end
)

--- Each row of `indices` names a place in the first dimensions of x. Returns x with those dimensions made one,
--- and the positions along it. Each index is looked up and not multiplied, so that one out of range raises.
local function flattened(x, indices)
  local shape, count = x:shape(), indices:size(-1)
  if count < 1 or count > #shape then
    check.fail("indices: rows of %d do not fit shape %s", count, operands.shapeText(shape))
  end
  local function positionsOf(rows)
    local positions = 1 ---@type any
    for d = 1, count do
      local offsets = untraced(
        function() return sp.arange(shape[d], "i64") * schema.product(shape, d + 1, count) end
      )
      positions = offsets:take(1, fromOne(rows:select(-1, d))) + positions
    end
    return positions
  end
  return x:flatten(1, count), known.apply(positionsOf, indices)
end

op.GatherND = row("x, indices", { batch_dims = oneOf(0) }, function(_, x, indices)
  local flat, positions = flattened(x, indices)
  return flat:take(1, positions)
end)

op.ScatterND = row("x, indices, source", { reduction = REDUCTION }, function(a, x, indices, source)
  local flat, positions = flattened(x:clone(), indices)
  return flat:put_(1, positions, source, { add = a.reduction == "add" }):view(x:shape())
end)

op.OneHot = row("indices, depth:list, values:fixed", { axis = int(-1) }, function(a, indices, depth, values)
  local count = math.floor(schema.sizes(schema.counted("depth", depth, 1))[1])
  local d = dimension(a.axis, indices:nDimension() + 1)
  indices = indices:to("i64"):unsqueeze(d)
  local classes = operands.along(untraced(sp.arange, count, "i64"), indices, d)
  local isOn = sp.where(indices:lt(0), indices + count, indices):eq(classes)
  return sp.where(isOn, values:select(1, 2), values:select(1, 1))
end)

return op
