--- The derivatives of elementwise operations, which are PyTorch's at ties and kinks too. A rule gets the result's
--- gradient, the operands and the result, and gives each operand's gradient. Of several operands, some may be Lua
--- numbers. What nothing reads is never computed, so a rule need not ask which gradients are wanted.
local check = require "statepack.check"
local sp = require("statepack.core").public

local Tensor, where = check.methods.Tensor, sp.where
local eq, lt, idiv = Tensor.eq, Tensor.lt, Tensor.idiv

local ROOT_HALF, ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)

--- A constant as a tensor, for the few places where all of a call's operands might be numbers.
local function tensor(x, g) return type(x) == "number" and sp.tensor(x, g:dtype()) or x end

local function flat() end

local function minimum(g, a, b)
  local share = where(eq(a, b), 0.5 * g, g)
  return where(lt(b, a), 0.0, share), where(lt(a, b), 0.0, share)
end

---@type table<string, fun(g: statepack.Tensor, ...: any): ...>
local rules = {
  to = function(g) return g end,
  add = function(g) return g, g end,
  sub = function(g) return g, -g end,
  mul = function(g, a, b) return g * b, g * a end,
  div = function(g, _, b, y) return g / b, -g * (y / b) end,
  mod = function(g, a, b) return g, -g * idiv(a, b) end,
  neg = function(g) return -g end,
  abs = function(g, x) return g * x:sign() end,
  relu = function(g, _, y) return where(y:le(0), 0.0, g) end,
  lerp = function(g, a, b, w) return g * (1 - w), g * w, g * (b - a) end,
  where = function(g, mask) return nil, where(mask, g, 0.0), where(mask, 0.0, g) end,
  minimum = minimum,
  maximum = function(g, a, b) return minimum(g, b, a) end,
  sign = flat,
  floor = flat,
  ceil = flat,
  round = flat,
  idiv = flat,

  sqrt = function(g, _, y) return g / (2 * y) end,
  rsqrt = function(g, _, y) return -0.5 * g * y ^ 3 end,
  cube = function(g, x) return 3 * g * x * x end,
  inverse = function(g, _, y) return -g * y * y end,
  inverse_square = function(g, x, y) return -2 * g * y / x end,
  exp = function(g, _, y) return g * y end,
  expm1 = function(g, _, y) return g * (y + 1) end,
  log = function(g, x) return g / x end,
  log1p = function(g, x) return g / (1 + x) end,
  sin = function(g, x) return g * x:cos() end,
  cos = function(g, x) return -g * x:sin() end,
  tanh = function(g, _, y) return g * (1 - y * y) end,
  erf = function(g, x) return 2 / ROOT_PI * g * (-x * x):exp() end,
  sigmoid = function(g, _, y) return g * (1 - y) * y end,
  softplus = function(g, x) return g * x:sigmoid() end,
}

function rules.atan2(g, a, b)
  local square = a * a + b * b
  local scaled = where(square:eq(0), 0.0, g / square)
  return scaled * b, -scaled * a
end

function rules.clamp(g, x, low, high)
  x = tensor(x, g)
  local toLow, toHigh = x:lt(low), x:gt(high)
  if type(low) ~= "number" or type(high) ~= "number" then
    toLow, toHigh = toLow:band(lt(low, high)), toHigh:bor(lt(high, low))
  end
  return where(x:ge(low):band(x:le(high)), g, 0.0), where(toLow, g, 0.0), where(toHigh, g, 0.0)
end

function rules.pow(g, a, b, y)
  if type(b) == "number" then return b ~= 0 and g * (b * a ^ (b - 1)) or nil end
  a = tensor(a, g)
  return where(b:eq(0), 0.0, g * (b * a ^ (b - 1))), g * where(a:eq(0):band(b:ge(0)), 0.0, y * a:log())
end

function rules.silu(g, x)
  local gate = x:sigmoid()
  return g * gate * (1 + x * (1 - gate))
end

function rules.gelu(g, x)
  return g * (0.5 + 0.5 * (ROOT_HALF * x):erf() + ROOT_HALF / ROOT_PI * x * (-0.5 * x * x):exp())
end

-- (1 + tanh(u)) / 2 is sigmoid(2 u).
function rules.gelu_tanh(g, x)
  local slope, square = 4 * ROOT_HALF / ROOT_PI, x * x
  local gate = (slope * x * (1 + 0.044715 * square)):sigmoid()
  return g * gate * (1 + (1 - gate) * slope * x * (1 + 3 * 0.044715 * square))
end

return rules
