--- The steps that random programs for sp.compile are made of.
local generate = require "spec.support.generate"
local programs = require "spec.support.programs"
local sp = require "statepack"

local pick, random = generate.pick, math.random

local TYPES, MAX_ELEMENTS = { "f32", "f32", "f32", "bf16", "f16", "f64", "i32", "u8" }, 4000

local blend = sp.kernel(function(x, y, t) return x + (y - x) * t end)

local function dimension(x) return random(math.max(x:nDimension(), 1)) end

-- Each makes a step from sample operands. A step takes two tensors, a number and a generator.
local VIEWS = {
  function(x)
    local first, second = dimension(x), dimension(x)
    return function(a) return a:transpose(first, second) end
  end,
  function(x)
    local d = dimension(x)
    local first = random(math.max(x:size(d), 1))
    local length = random(0, x:size(d) - first + 1)
    return function(a) return a:narrow(d, first, length) end
  end,
  function(x)
    local d = dimension(x)
    return function(a) return a:select(d, -1) end
  end,
  function(x)
    local shape = pick { { -1 }, { 1, -1 }, { -1, x:size(-1) }, { 2, -1 } }
    return function(a) return a:reshape(shape) end
  end,
  function()
    return function(a) return a:rearrange "a b ... -> b ... a" end
  end,
}

local function elementwise(x, y)
  local program = programs.random({ x, y }, random(4), TYPES)
  return function(a, b) return table.remove(program(a, b)) end
end

local function along(names, ...)
  local name, rest = pick(names), { ... }
  return function(x)
    local d = dimension(x)
    return function(a) return (a[name](a, d, table.unpack(rest))) end
  end
end

local function just(step)
  return function() return step end
end

local COMPUTATIONS = {
  elementwise,
  elementwise,
  elementwise,
  function(x) return along { "sum", "mean", "max", "argmin", "std", "norm", "prod" }(x) end,
  function(x) return along { "softmax", "logSoftmax", "cumsum", "sort", "argsort", "flip" }(x) end,
  function(x) return along({ "take" }, { 1, -1, 1 })(x) end,
  function(x) return along({ "pad" }, 1, 2)(x) end,
  just(function(a, b) return a:matmul(b) end),
  just(function(a, b) return (a:matmul(b:transpose(-1, -2)) + b:select(-1, 1)):relu() end),
  just(function(a) return sp.nn.layerNorm(a, a:reshape(-1, a:size(-1))[1]) end),
  just(function(a, b) return sp.cat({ a, b }, -1) end),
  just(function(a, b) return sp.stack { a, b } end),
  just(function(a, b) return a * b:sum() - a:max() end),
  just(function(a, _, n) return a / n + (1 - n) end),
  just(function(a, b, n) return blend(a, b, n) end),
  just(function(a, _, _, rng) return a + rng:normal(a) end),
  just(function(a, b)
    return sp.State({ a = a, b = b }):map(function(x) return x * x + 1 end):toVector()
  end),
}

local WRITES = {
  just(function(a, b) return a:add_(b) end),
  just(function(a, b) return a:copy_(b) end),
  just(function(a, _, n) return a:fill_(a:isFloat() and n or 1) end),
  just(function(a, _, _, rng) return a:uniform_(rng) end),
  just(function(a, b) return a:copy_(a * 3 + b) end),
  just(function(a, b) return a:copy_(a:matmul(b)) end),
  just(function(a, b, n) return a:sub_(b:transpose(-1, -2):matmul(b) * n) end),
  just(function(a, b, n) return blend:into(a, a, b, n) end),
  just(function(a, b) return a:put_(1, { -1, 1, -1 }, b:reshape(-1):take(1, 1), { add = true }) end),
}

local steps = { TYPES = TYPES }

--- A random step, and its value on these samples; or nil if it does not suit them. A step may write to `x` if
--- that is `writable`.
function steps.random(x, y, writable)
  local kinds = pick { VIEWS, COMPUTATIONS, COMPUTATIONS, writable and WRITES or COMPUTATIONS }
  local ok, run = pcall(pick(kinds), x, y)
  local ran, value = pcall(run, x, y, 0.5, sp.rng(0))
  if ok and ran and type(value) == "userdata" and value:nElement() <= MAX_ELEMENTS then
    return run, value, kinds == VIEWS
  end
end

return steps
