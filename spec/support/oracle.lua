--- Tensors and their elementwise operations in plain Lua, as the manual defines them.
--- A model of a tensor is `{ dtype, shape, values }`, with the values in row-major order.
local dense = require "spec.support.dense"
local formats = require "spec.support.formats"

local oracle = {}

local types, HUGE = formats.types, math.huge

function oracle.of(tensor) return { dtype = tensor:dtype(), shape = tensor:shape(), values = tensor:toList() } end

local function floor(x)
  local whole = formats.nearest(x)
  return whole > x and whole - 1 or whole
end

local function floatMod(a, b)
  local rest = math.fmod(a, b)
  return rest ~= 0 and (rest < 0) ~= (b < 0) and rest + b or rest
end

-- Python's definition. `r` rounds to the working type.
local function floatQuotient(r, a, b)
  if b == 0 then return a / b end
  local rest = math.fmod(a, b)
  local quotient = r(r(a - rest) / b)
  if rest ~= 0 and (rest < 0) ~= (b < 0) then quotient = r(quotient - 1) end
  if quotient == 0 then return 0.0 * (a / b) end
  return quotient - floor(quotient) > 0.5 and floor(quotient) + 1 or floor(quotient)
end

local function lesser(a, b) return (a ~= a or a < b) and a or b end
local function greater(a, b) return (a ~= a or a > b) and a or b end
local function clamp(a, low, high) return lesser(greater(a, low), high) end
local function sign(a) return a > 0 and 1 or a < 0 and -1 or 0 end
local function itself(a) return a end

local function lerp(r, a, b, w)
  if math.abs(w) < 0.5 then return a + r(w * r(b - a)) end
  return b + r(r(w - 1) * r(b - a))
end

local function tanh(x)
  if math.abs(x) > 20 then return sign(x) * 1.0 end
  if math.abs(x) > 0.5 then return 1 - 2 / (math.exp(2 * x) + 1) end
  local fraction = 21
  for k = 19, 1, -2 do
    fraction = k + x * x / fraction
  end
  return x / fraction
end

local function erf(x)
  if math.abs(x) > 6 then return sign(x) * 1.0 end
  local term, sum = x, x
  for n = 1, 150 do
    term = term * 2 * x * x / (2 * n + 1)
    sum = sum + term
  end
  return 2 / math.sqrt(math.pi) * math.exp(-x * x) * sum
end

-- From 1 up, the difference from 1 would cancel, so this takes Laplace's continued fraction.
local function erfc(x)
  if x < 1 then return 1 - erf(x) end
  if x > 30 then return 0.0 end
  local fraction = x
  for n = 400, 1, -1 do
    fraction = x + n / 2 / fraction
  end
  local short = x - x % 2 ^ -20 -- whose square is exact
  return math.exp(-short * short) * math.exp((short - x) * (short + x)) / math.sqrt(math.pi) / fraction
end

-- These two are Kahan's: the ratio cancels the rounding error of `u`.
local function log1p(x)
  local u = 1 + x
  return (u == 1 or u == HUGE) and x or math.log(u) * (x / (u - 1))
end

local function expm1(x)
  local u = math.exp(x)
  if math.abs(x) > 1 then return u - 1 end
  return u == 1 and x or (u - 1) * (x / math.log(u))
end

local function silu(x) return x == -HUGE and 1 / x or x / (1 + math.exp(-x)) end
local function gelu(x) return x == -HUGE and 1 / x or x / 2 * erfc(-x * math.sqrt(0.5)) end
local function softplus(x) return (x > 0 and x or 0) + log1p(math.exp(-math.abs(x))) end

local quotient = formats.hasIntegers and load "local a, b = ... return a // b"
  or function(a, b) return (a - a % b) / b end

-- LuaJIT's product of two 32-bit values would not be exact.
local function product(a, b, dtype)
  if formats.hasIntegers or dtype == "i64" then return a * b end
  return formats.wrap(quotient(a, 65536) * b % 65536 * 65536 + a % 65536 * b, dtype)
end

local function power(base, exponent, dtype)
  if exponent < 0 then return (base == 1 or base == -1) and (exponent % 2 == 0 and 1 or base) or 0 end
  if exponent == 0 then return 1 end
  local half = power(base, quotient(exponent, 2), dtype)
  return product(product(half, half, dtype), exponent % 2 == 1 and base or 1, dtype)
end

local function bitwise(bit)
  local function whole(a, b)
    if (a == 0 or a == -1) and (b == 0 or b == -1) then return -bit(-a, -b) end
    return 2 * whole(quotient(a, 2), quotient(b, 2)) + bit(a % 2, b % 2)
  end
  return { operands = 2, integer = whole }
end

-- One bit at a time. Past 64 of them, nothing changes.
local function shift(step)
  local function whole(a, count, dtype)
    for _ = 1, count < 0 and 64 or math.min(count, 64) do
      a = step(a, dtype)
    end
    return a
  end
  return { operands = 2, integer = whole, refusesBool = true }
end

local function plain(operands, f) return { operands = operands, real = f, integer = f } end
local function test(operands, f) return { operands = operands, real = f, integer = f, isTest = true } end
local function inexact(f) return { operands = 1, real = f, inexact = true } end
local function whole(f) return { operands = 1, real = f, integer = itself } end

--- By method name. `real` works on floats, and `stepwise` too, given the working type's rounding first.
--- `integer` gets the type after its operands. Without `integer`, integers become f32.
oracle.operations = {
  add = plain(2, function(a, b) return a + b end),
  sub = plain(2, function(a, b) return a - b end),
  mul = { operands = 2, real = function(a, b) return a * b end, integer = product },
  div = { operands = 2, real = function(a, b) return a / b end },
  idiv = {
    operands = 2,
    stepwise = floatQuotient,
    integer = function(a, b) return b == 0 and 0 or quotient(a, b) end,
  },
  mod = { operands = 2, real = floatMod, integer = function(a, b) return b == 0 and 0 or a % b end },
  pow = { operands = 2, real = function(a, b) return a ^ b end, integer = power, inexact = true },
  neg = plain(1, function(a) return -a end),
  abs = plain(1, function(a) return math.abs(a) end),
  sign = plain(1, sign),
  relu = plain(1, function(a) return a < 0 and 0 or a end),
  floor = whole(floor),
  ceil = whole(function(a) return -floor(-a) end),
  round = whole(formats.nearest),
  minimum = plain(2, lesser),
  maximum = plain(2, greater),
  clamp = plain(3, clamp),
  sqrt = { operands = 1, real = math.sqrt },
  rsqrt = { operands = 1, stepwise = function(r, a) return 1 / r(math.sqrt(a)) end },
  lerp = { operands = 3, stepwise = lerp },
  exp = inexact(math.exp),
  log = inexact(function(a) return math.log(a) end),
  sin = inexact(math.sin),
  cos = inexact(math.cos),
  atan2 = { operands = 2, real = math.atan2 or math.atan, inexact = true }, -- luacheck: ignore 143
  tanh = inexact(tanh),
  erf = inexact(erf),
  sigmoid = inexact(function(a) return 1 / (1 + math.exp(-a)) end),
  expm1 = inexact(expm1),
  log1p = inexact(log1p),
  silu = inexact(silu),
  softplus = inexact(softplus),
  gelu = inexact(gelu),
  lt = test(2, function(a, b) return a < b end),
  le = test(2, function(a, b) return a <= b end),
  gt = test(2, function(a, b) return a > b end),
  ge = test(2, function(a, b) return a >= b end),
  eq = test(2, function(a, b) return a == b end),
  ne = test(2, function(a, b) return a ~= b end),
  isNan = test(1, function(a) return a ~= a end),
  isFinite = test(1, function(a) return a > -HUGE and a < HUGE end),
  band = bitwise(math.min),
  bor = bitwise(math.max),
  bxor = bitwise(function(a, b) return (a + b) % 2 end),
  shl = shift(function(a, dtype) return product(a, 2, dtype) end),
  shr = shift(function(a) return quotient(a, 2) end),
  bnot = { operands = 1, integer = function(a, dtype) return dtype == "bool" and 1 - a or -1 - a end },
  where = plain(3, function(condition, a, b) return condition ~= 0 and a or b end),
}

--- The operations' names, sorted.
oracle.names = {}
for name in pairs(oracle.operations) do
  oracle.names[#oracle.names + 1] = name
end
table.sort(oracle.names)

--- The narrowest type of the higher kind that holds both.
function oracle.promote(a, b)
  if not a or a == b then return b end
  if types[a].kind ~= types[b].kind then return types[a].kind > types[b].kind and a or b end
  if types[a].bytes == types[b].bytes then return formats.isFloat(a) and "f32" or "i16" end
  return types[a].bytes > types[b].bytes and a or b
end

--- The shape that these models broadcast to, or nil.
function oracle.broadcast(models)
  local rank, shape = 0, {}
  for _, model in ipairs(models) do
    rank = math.max(rank, #model.shape)
  end
  for d = 1, rank do
    shape[d] = 1
    for _, model in ipairs(models) do
      local size = model.shape[d - rank + #model.shape] or 1
      if size ~= 1 and shape[d] ~= 1 and size ~= shape[d] then return nil end
      if size ~= 1 then shape[d] = size end
    end
  end
  return shape
end

--- The model's value at an index, which may be one of a shape that it broadcasts to.
function oracle.at(model, index)
  local position = 0
  for d, size in ipairs(model.shape) do
    position = position * size + (size == 1 and 0 or index[#index - #model.shape + d] - 1)
  end
  return model.values[position + 1]
end

function oracle.to(model, dtype)
  local values = {}
  for i, value in ipairs(model.values) do
    values[i] = formats.convert(value, model.dtype, dtype)
  end
  return { dtype = dtype, shape = model.shape, values = values }
end

local function modelOfNumber(x)
  return { dtype = formats.isInteger(x) and "i64" or "f64", shape = {}, values = { x }, isNumber = true }
end

-- Tensors of rank 0, and then Lua numbers, count only if they are of a higher kind.
local function commonType(operands, first)
  local byCategory, dtype = {}, nil
  for i = first, #operands do
    local operand = operands[i]
    local category = operand.isNumber and 3 or #operand.shape == 0 and 2 or 1
    local own = operand.isNumber and operand.dtype == "f64" and "f32" or operand.dtype
    byCategory[category] = oracle.promote(byCategory[category], own)
  end
  for category = 1, 3 do
    local other = byCategory[category]
    if other and (not dtype or types[other].kind > types[dtype].kind) then dtype = other end
  end
  return dtype
end

-- The operand's values as the operation sees them.
local function prepare(operand, dtype, operation, scales)
  if operand.isNumber and not formats.isFloat(dtype) then return operand end
  local isScalar = operand.isNumber or scales and #operand.shape == 0 and formats.isFloat(dtype)
  local staysWide = isScalar and dtype ~= "f64" and not operation.isTest
  local model = oracle.to(operand, staysWide and "f32" or dtype)
  return dtype == "bool" and oracle.to(model, "u8") or model
end

local function elementFunction(operation, dtype)
  local unpack = table.unpack or unpack
  if not formats.isFloat(dtype) then
    return function(values)
      values[#values + 1] = dtype
      local result = operation.integer(unpack(values))
      if operation.isTest then return result end
      if dtype == "bool" then return result ~= 0 end
      return formats.wrap(result, dtype)
    end
  end
  local function r(x) return formats.round(x, dtype == "f64" and "f64" or "f32") end
  return function(values)
    if operation.isTest then return operation.real(unpack(values)) end
    local result = operation.stepwise and operation.stepwise(r, unpack(values))
      or operation.real(unpack(values))
    return formats.round(r(result * 1.0), dtype)
  end
end

--- The model of an operation's result on models and Lua numbers, or nil where it must raise.
function oracle.apply(name, ...)
  local operation, operands = oracle.operations[name], { ... }
  for i, operand in ipairs(operands) do
    if type(operand) == "number" then operands[i] = modelOfNumber(operand) end
  end
  local first = name == "where" and 2 or 1
  local shape, dtype = oracle.broadcast(operands), commonType(operands, first)
  if not shape or first == 2 and operands[1].dtype ~= "bool" then return nil end
  if dtype == "bool" and (name == "sub" or name == "neg" or operation.refusesBool) then return nil end
  if formats.isFloat(dtype) and not (operation.real or operation.stepwise) then return nil end
  if not formats.isFloat(dtype) and not operation.integer then dtype = "f32" end
  local exponent = name == "pow" and operands[2].isNumber and operands[2].values[1]
  if exponent == 0.5 or exponent == -0.5 then
    return oracle.apply(exponent > 0 and "sqrt" or "rsqrt", operands[1])
  end

  for i, operand in ipairs(operands) do
    local scales = i == 2 and (name == "mul" or name == "div")
    operands[i] = i < first and oracle.to(operand, "u8") or prepare(operand, dtype, operation, scales)
  end
  local compute = elementFunction(operation, dtype)
  return {
    dtype = operation.isTest and "bool" or dtype,
    shape = shape,
    inexact = operation.inexact and formats.isFloat(dtype),
    values = dense.tabulate(shape, function(index)
      local values = {}
      for i, operand in ipairs(operands) do
        values[i] = oracle.at(operand, index)
      end
      return compute(values)
    end),
  }
end

-- In units in the last place. For f64, most of this is the error of the series above.
local TOLERANCE = { f64 = 64, f32 = 4, f16 = 1, bf16 = 1 }

local function isClose(got, expected, dtype)
  local tiny = 2 ^ types[dtype == "f64" and "f64" or "f32"].leastExponent
  -- Infinity is one step past the greatest value.
  if math.abs(expected) == types[dtype].most and got == expected * HUGE then return true end
  return math.abs(expected) < HUGE
    and math.abs(got - expected) <= math.max(TOLERANCE[dtype] * formats.spacing(expected, dtype), tiny)
end

local function describe(model) return ("%s [%s]"):format(model.dtype, table.concat(model.shape, ",")) end
local function show(x) return type(x) == "number" and x % 1 ~= 0 and ("%.17g"):format(x) or tostring(x) end

--- How a tensor differs from a model, or nil.
function oracle.difference(model, tensor)
  local got = oracle.of(tensor)
  if describe(got) ~= describe(model) then
    return "expected " .. describe(model) .. ", got " .. describe(got)
  end
  for i = 1, #model.values do
    local value, expected = got.values[i], model.values[i]
    -- LuaJIT works integers out in doubles, which have a negative zero.
    if expected == 0 and model.dtype:find "^[iu]" then expected = 0 end
    if not (formats.same(value, expected) or model.inexact and isClose(value, expected, model.dtype)) then
      return ("element %d of %s: expected %s, got %s"):format(i, describe(model), show(expected), show(value))
    end
  end
end

return oracle
