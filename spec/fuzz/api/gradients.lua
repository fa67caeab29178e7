--- Differentiates a random program of views, computations and writes in f64. The gradient must agree with finite
--- differences, and have the same bits inside a compiled function.
local expect = require "spec.support.expect"
local finds = require "spec.fuzz.api.finds"
local generate = require "spec.support.generate"
local sp = require "statepack"

local pick, random = generate.pick, math.random

local MAX_ELEMENTS, MAX_VALUE = 600, 100

local blend = sp.kernel(function(x, y, t) return sp.where(x:gt(0), x * y, y:sin()) * t + x end)

-- Each takes two tensors and two dimensions of the first.
local VIEWS = {
  function(a, _, d, e) return a:transpose(d, e) end,
  function(a, _, d) return a:narrow(d, 2, a:size(d) - 1) end,
  function(a, _, d) return a:select(d, -1) end,
  function(a, _, d, e) return a:unfold(d, 2, e) end,
  function(a, _, d) return a:narrow(d, 1, 1):expand(a:shape()) end,
  function(a, _, d) return a:unsqueeze(d) end,
  function(a) return a:contiguous():view(a:size(-1), -1) end,
}

local COMPUTATIONS = {
  function(a, b) return a * b end,
  function(a, b) return a - b:tanh() end,
  function(a, b) return a / (1 + b * b) end,
  function(a, b) return a:lerp(b, a:sigmoid()) end,
  function(a, b) return a:maximum(b + 0.1):gelu() end,
  function(a, b) return blend(a, b, a:mean()) end,
  function(a, b) return a:matmul(b) end,
  function(a, b) return a:matmul(b:transpose(-1, -2)) end,
  function(a, b, d) return sp.cat({ a, b, a }, d) end,
  function(a, b, d) return sp.stack({ a, b }, d) end,
  function(a, b)
    return sp.TensorPack({ a, b }):map(function(x) return x:cos() * x:sum() end):toVector()
  end,
  function(a, _, d) return a:sum(d) end,
  function(a, _, d) return a:prod(d) end,
  function(a, _, d) return a:max(d, { keepDim = true }) end,
  function(a, _, d) return a:var(d) end,
  function(a, _, d) return a:logSoftmax(d):cumsum(d) end,
  function(a, _, d) return a:softmax(d):flip(d) end,
  function(a, _, d) return (a:sort(d)) end,
  function(a, _, d) return a:take(d, { 1, -1, 1 }):pad(d, 1, -1) end,
  function(a) return sp.nn.layerNorm(a, { eps = 0.1 }) end,
  function(a, b) return sp.nn.attention(a, b, b, { causal = true }) end,
  function(a, b) return sp.nn.conv1d(a, b:unsqueeze(1), { padding = 1 }) end,
}

local WRITES = {
  function(a, b) return a:add_(b) end,
  function(a, b) return a:mul_(b) end,
  function(a, b) return a:copy_(b) end,
  function(a, b) return a:fill_(b:mean()) end,
  function(a, b, d) return a:put_(d, 1, b, { add = d == 1 }) end,
}

local function valuesOf(w, steps)
  local values = {}
  for i = 1, #w do
    values[i] = w[i]
  end
  for _, step in ipairs(steps) do
    values[#values + 1] = step.run(values[step.first], values[step.second], step.d, step.e)
  end
  return values
end

local function isTame(values)
  for _, value in ipairs(values) do
    if value:nElement() == 0 or value:nElement() > MAX_ELEMENTS or not value:abs():lt(MAX_VALUE):all() then
      return false
    end
  end
  return true
end

--- A loss of a pack like `w`, which it may write to.
local function randomLoss(w)
  local steps, values = {}, valuesOf(w, {})
  for _ = 1, random(25) do
    local first = random(math.max(#values - 3, 1), #values)
    local rank, kinds =
      math.max(values[first]:nDimension(), 1), pick { VIEWS, COMPUTATIONS, COMPUTATIONS, WRITES }
    steps[#steps + 1] =
      { run = pick(kinds), first = first, second = random(#values), d = random(rank), e = random(rank) }
    local ok, longer = pcall(valuesOf, w:clone(), steps)
    if ok and isTame(longer) then
      values = longer
    else
      steps[#steps] = nil
    end
  end
  local chosen = { #values, random(#values), random(#values) }
  return function(v)
    local all, total = valuesOf(v, steps), 0
    for i, index in ipairs(chosen) do
      total = total + all[index]:flatten():dot((sp.arange(all[index]:nElement(), "f64") + i):sin())
    end
    return total
  end
end

local function check(rng)
  local rows, columns = pick { 1, 2, 5 }, pick { 1, 3, 7 }
  local shapes = { { rows, columns }, { columns, columns }, { columns }, { 2, rows, columns }, {} }
  local w = sp.TensorPack.zeros({ pick(shapes), pick(shapes), pick(shapes) }, "f64"):normal_(rng)
  local loss = randomLoss(w)
  local gradient, written, direction = sp.grad(loss), w:clone(), rng:normal(w)
  local want, got = loss(written), w:clone()
  local grads, value = gradient(got)
  assert(value == want and got == written, "the loss or its writes differ from the direct call's")
  expect.same(grads, (sp.compile(function(v) return gradient(v:clone()) end)(w)))

  -- A kink may lie within one step, but hardly within both.
  local slope, misses = grads:dot(direction), {}
  for i, step in ipairs { 1e-6, 1e-8 } do
    local rise = (loss(w + direction * step) - loss(w - direction * step)) / (2 * step)
    if math.abs(rise - slope) <= 1e-4 * (1 + math.abs(slope) + math.abs(want)) then return end
    misses[i] = rise
  end
  error(("the slope is %g, but finite differences give %g and %g"):format(slope, misses[1], misses[2]), 0)
end

return function(seed)
  math.randomseed(seed)
  local ok, message = pcall(check, sp.rng(seed))
  if not ok then finds.add("a wrong gradient", ("script %d: %s"):format(seed, message:sub(1, 2500))) end
end
