--- Operators that work on each element.
local check = require "statepack.check"
local known = require "statepack.onnx.known"
local nn = require "statepack.nn"
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local schema = require "statepack.onnx.schema"
local sp = require("statepack.core").public

local as, float, oneOf, row = numeric.as, schema.float, schema.oneOf, schema.row

local op = {}

local function unary(method)
  return row("x", {}, function(_, x) return x[method](x) end)
end

--- A known float as a Lua number, which is quicker than a tensor that broadcasts. That is only done where the
--- `other` operand gives the result its type and shape.
local function plain(x, other)
  local fits = x and x:isFloat() and other:isFloat() and x:nDimension() <= other:nDimension()
  return fits and known.item(x) or x
end

local function binary(method)
  return row("x, y", {}, function(_, x, y) return x[method](x, plain(y, x)) end)
end

--- At most one of the two becomes a number.
local function plainPair(x, y)
  local right = plain(y, x)
  return type(right) == "number" and x or plain(x, y), right
end

local function arithmetic(f)
  return row("x, y", {}, function(_, x, y) return f(plainPair(x, y)) end)
end

local function fold(method, x, ...)
  for _, y in ipairs { ... } do
    x = x[method](x, y)
  end
  return x
end

local function variadic(method)
  return row("x...", {}, function(_, ...) return fold(method, ...) end)
end

for name in ("Abs Ceil Cos Exp Floor Log Neg Relu Round Sigmoid Sign Sin Softplus Sqrt Tanh"):gmatch "%S+" do
  op[name] = unary(name:lower())
end
op.IsNaN, op.Not = unary "isNan", unary "bnot"
op.And, op.Or = binary "band", binary "bor"
op.Add = arithmetic(function(x, y) return x + y end)
op.Sub = arithmetic(function(x, y) return x - y end)
op.Mul = arithmetic(function(x, y) return x * y end)
op.Equal, op.Less, op.Greater = binary "eq", binary "lt", binary "gt"
op.LessOrEqual, op.GreaterOrEqual, op.Xor = binary "le", binary "ge", binary "bxor"
op.Max, op.Min, op.Sum = variadic "maximum", variadic "minimum", variadic "add"
op.Mean = row("x...", {}, function(_, ...) return fold("add", ...) / select("#", ...) end)

op.Identity = row("x", {}, function(_, x) return x end)
op.Reciprocal = row("x", {}, function(_, x) return 1 / x end)
op.Erf = row("x", {}, function(_, x) return as(x:erf(), x:dtype()) end)
op.Where = row(
  "mask, x:setting, y:setting",
  {},
  function(_, mask, x, y) return sp.where(mask, plainPair(x, y)) end
)

-- Nothing equals NaN.
op.IsInf = row(
  "x",
  { detect_negative = schema.flag(true), detect_positive = schema.flag(true) },
  function(a, x)
    return x:eq(a.detect_negative and -math.huge or 0 / 0):bor(x:eq(a.detect_positive and math.huge or 0 / 0))
  end
)

op.Dropout = row(
  "x, ratio?, training:list? -> 2",
  { ratio = float(), seed = schema.int() },
  function(a, x, _, training)
    if training and training[1] then check.fail "statepack cannot run it in training mode" end
    return x, a.outputs > 1 and sp.ones(x:shape(), "bool") or nil
  end
)

--- A function of floats that takes several steps, and rounds only its result to a half.
local function formula(f, attributes)
  return row("x", attributes or {}, function(a, x)
    operands.shapeOf("x", x, 0)
    return operands.like(x, f(operands.widened(x), a))
  end)
end

local function otherSide(x) return ((1 - x) * (1 + x)):sqrt() end

op.Tan = formula(function(x) return x:sin() / x:cos() end)
op.Atan = formula(function(x) return x:atan2(1) end)
op.Asin = formula(function(x) return x:atan2(otherSide(x)) end)
op.Acos = formula(function(x) return otherSide(x):atan2(x) end)
op.Atanh = formula(function(x) return (x:log1p() - x:neg():log1p()) / 2 end)

--- Where a division of integers that rounds down, as ours does, differs from one that truncates.
local function roundsAway(x, y) return (x % y):ne(0):band(x:lt(0):ne(y:lt(0))) end

op.Div = arithmetic(
  function(x, y) return (type(x) == "number" or x:isFloat()) and x / y or x:idiv(y) + roundsAway(x, y) end
)

op.Mod = row("x, y", { fmod = schema.flag(false) }, function(a, x, y)
  if not a.fmod then return x % y end
  if not x:isFloat() then return x % y - y * roundsAway(x, y) end
  local rest = x:abs() % y:abs()
  return sp.where(x:lt(0), -rest, rest)
end)

-- Only a Lua number gets the quick forms of squares and roots.
op.Pow = row("x, y:setting", {}, function(_, x, y)
  local base = y:isFloat() and not x:isFloat() and x:to "f64" or x
  return as(base ^ (y:nDimension() == 0 and known.item(y) or y), x:dtype())
end)

op.Clip = row("x, low:setting?, high:setting?", { min = float(), max = float() }, function(a, x, low, high)
  low, high = plain(low, x) or a.min, plain(high, x) or a.max
  return (low or high) and x:clamp(low, high) or x
end)

-- The last two attributes matter only to types that are refused.
local CASTING = { saturate = schema.int(), round_mode = oneOf("up", "down", "nearest") }

op.Cast = row(
  "x",
  { to = schema.required(schema.dtype()), saturate = CASTING.saturate, round_mode = CASTING.round_mode },
  function(a, x) return as(x, a.to) end
)
op.CastLike = row("x, like:layout", CASTING, function(_, x, like) return as(x, like.dtype) end)

op.Elu = row("x", { alpha = float(1) }, function(a, x) return nn.elu(x, a.alpha) end)
op.Celu = formula(function(x, a) return nn.elu(x / a.alpha) * a.alpha end, { alpha = float(1) })
op.Selu = formula(
  function(x, a) return nn.elu(x, a.alpha) * a.gamma end,
  { alpha = float(1.6732632), gamma = float(1.050701) }
)
op.Mish = formula(function(x) return x * x:softplus():tanh() end)
op.Softsign = formula(function(x) return x / (1 + x:abs()) end)
op.LeakyRelu = row("x", { alpha = float(0.01) }, function(a, x) return nn.leakyRelu(x, a.alpha) end)
op.PRelu = row("x, slope", {}, function(_, x, slope) return sp.where(x:gt(0), x, x * slope) end)
op.HardSwish = row("x", {}, function(_, x) return nn.hardswish(x) end)
op.HardSigmoid = row(
  "x",
  { alpha = float(0.2), beta = float(0.5) },
  function(a, x) return (x * a.alpha + a.beta):clamp(0, 1) end
)
op.Gelu = row(
  "x",
  { approximate = oneOf("none", "tanh") },
  function(a, x) return x:gelu { tanh = a.approximate == "tanh" } end
)

return op
