--- Operators that work along axes.
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local schema = require "statepack.onnx.schema"
local sp = require("statepack.core").public

local as, dimension, flag, int, row = numeric.as, schema.dimension, schema.flag, schema.int, schema.row

local op = {}

local REDUCING = { axes = schema.ints(), keepdims = flag(true), noop_with_empty_axes = flag(false) }

--- `reduce` takes a tensor, its dimensions and our options. The result keeps the input's type.
local function reduction(reduce)
  return row("x, axes:list?", REDUCING, function(a, x, axes)
    axes = axes or a.axes or {}
    local dimensions =
      schema.dimensions((#axes > 0 or a.noop_with_empty_axes) and axes or nil, x:nDimension())
    if #dimensions == 0 then return as(reduce(x:unsqueeze(1), { 1 }), x:dtype()) end
    return as(reduce(x, dimensions, { keepDim = a.keepdims }), x:dtype())
  end)
end

local function exact(x) return x:isFloat() and x or x:to "f64" end

--- The least or greatest of no values is the far end of their type.
local function extreme(method, ofNothing)
  return function(x, dimensions, options)
    if x:nElement() > 0 then return x[method](x, dimensions, options) end
    return sp.full(x:sum(dimensions, options):shape(), ofNothing(x:dtype()), "f64")
  end
end

local least, greatest = extreme("min", function() return math.huge end), extreme("max", numeric.lowest)

local function logSumExp(x, dimensions, options)
  x = operands.widened(exact(x))
  local top = greatest(x:detach(), dimensions, { keepDim = true })
  local shift = sp.where(top:isFinite(), top, 0)
  local rest = (x - shift):exp():sum(dimensions, options):log()
  return rest + shift:reshape(rest:shape())
end

op.ReduceSum = reduction(function(x, ...) return x:sum(...) end)
op.ReduceProd = reduction(function(x, ...) return x:prod(...) end)
op.ReduceMean = reduction(function(x, ...) return exact(x):mean(...) end)
op.ReduceL2 = reduction(function(x, ...) return exact(x):norm(...) end)
op.ReduceL1 = reduction(function(x, ...) return x:abs():sum(...) end)
op.ReduceSumSquare = reduction(function(x, ...) return (x * x):sum(...) end)
op.ReduceMin, op.ReduceMax, op.ReduceLogSumExp = reduction(least), reduction(greatest), reduction(logSumExp)

local function position(method)
  return row("x", { axis = int(0), keepdims = flag(true), select_last_index = flag(false) }, function(a, x)
    local d, options = dimension(a.axis, x:nDimension()), { keepDim = a.keepdims }
    if a.select_last_index then return x:size(d) - x[method](x:flip(d), d, options) end
    return x[method](x, d, options) - 1
  end)
end

op.ArgMax, op.ArgMin = position "argmax", position "argmin"

op.TopK = row(
  "x, k:list? -> 2",
  { axis = int(-1), k = int(), largest = flag(true), sorted = flag(true) },
  function(a, x, k)
    local count = schema.counted("k", k or { a.k }, 1)[1]
    local values, indices = x:topk(count, dimension(a.axis, x:nDimension()), { largest = a.largest })
    return values, indices - 1
  end
)

op.CumSum = row("x, axis:list", { exclusive = flag(false), reverse = flag(false) }, function(a, x, axis)
  local d = dimension(schema.counted("axis", axis, 1)[1], x:nDimension())
  local y = a.reverse and x:flip(d) or x
  y = as((a.exclusive and x:size(d) > 0 and y:pad(d, 1, -1) or y):cumsum(d), x:dtype())
  return a.reverse and y:flip(d) or y
end)

--- Before opset 13, these work on all the axes from `axis` on at once.
local function normalizing(method)
  return row("x", { axis = int() }, function(a, x)
    if a.opset >= 13 then return x[method](x, dimension(a.axis or -1, x:nDimension())) end
    local rows = x:flatten(dimension(a.axis or 1, x:nDimension()))
    return rows[method](rows, -1):reshape(x:shape())
  end)
end

op.Softmax, op.LogSoftmax = normalizing "softmax", normalizing "logSoftmax"

return op
