--- The derivatives of operators, which are PyTorch's at ties too. A rule gets the first result's gradient, the
--- first input and result with halves widened, and the step. It gives each input's gradient, or a list of them. One
--- that an input was broadcast to may keep that larger shape.
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public
local views = require "statepack.grad.views"

local where, widened = sp.where, require("statepack.nn.operands").widened

local KEEP, ADD = { keepDim = true }, { add = true }

---@type table<string, fun(g: statepack.Tensor, x: statepack.Tensor, y: statepack.Tensor, step: statepack.grad.Step): ...>
local rules = {}

local function zerosLike(x, g) return sp.zeros(x:shape(), g:dtype()) end

-- Reductions

--- Makes a rule of `rule(g, x, y, n, along)`. There g and y broadcast to x, `n` values make each result, and
--- `along(t, name)` reduces another tensor in the same way.
local function reduction(rule)
  return function(g, x, y, step)
    local shape, n = x:shape(), 1
    for _, d in ipairs(step.dimensions) do
      shape[d], n = 1, n * shape[d]
    end
    local function along(t, name) return step.dimensions[1] and t[name](t, step.dimensions, KEEP) or t end
    local function kept(t) return numeric.as(t, x:dtype()):reshape(shape) end
    return rule(kept(g), x, kept(y), n, along):expand(x:shape())
  end
end

local function dividedUnlessZero(g, y) return where(y:eq(0), 0.0, g / y) end

local function isChosen(x, y) return x:eq(y):bor(x:isNan():band(y:isNan())) end

rules.sum = reduction(function(g) return g end)
rules.mean = reduction(function(g, _, _, n) return g / n end)
rules.norm = reduction(function(g, x, y) return x * dividedUnlessZero(g, y) end)
rules.var = reduction(function(g, x, _, n, along) return 2 / (n - 1) * g * (x - along(x, "mean")) end)
rules.std = reduction(
  function(g, x, y, n, along) return dividedUnlessZero(g, y) / (n - 1) * (x - along(x, "mean")) end
)

rules.prod = reduction(function(g, x, _, _, along)
  local zero = x:eq(0)
  local others = where(zero, 1.0, x)
  return where(along(zero, "sum"):eq(zero), g * (along(others, "prod") / others), 0.0)
end)

-- Equal extremes share the gradient.
rules.max = reduction(function(g, x, y, _, along)
  local chosen = isChosen(x, y)
  return where(chosen, g / along(chosen, "sum"), 0.0)
end)
rules.min = rules.max

-- The first of equal values gets it all.
rules.kthValue = reduction(function(g, x, y, _, along)
  local place = sp.arange(x:nElement(), "i64"):view(x:shape())
  return where(place:eq(along(where(isChosen(x, y), place, x:nElement()), "min")), g, 0.0)
end)

-- Its result may be stored as floats.
function rules.argmax() end

function rules.totalNorm(g, _, y, step)
  local scale, shares = dividedUnlessZero(g, y), {}
  for i, x in ipairs(step.inputs) do
    shares[i] = step.wanted[i] and widened(x) * scale
  end
  return shares
end

-- The inputs are each pair's first tensor, and then each pair's second.
function rules.dot(g, _, _, step)
  local inputs, count, shares = step.inputs, math.floor(#step.inputs / 2), {}
  for i, x in ipairs(inputs) do
    local first = i > count and i - count or i
    if step.wanted[i] and (inputs[first]:isFloat() or not step.floatsOnly) then
      shares[i] = numeric.as(inputs[i > count and first or i + count], numeric.wideType(x)) * g
    end
  end
  return shares
end

-- Along a dimension

function rules.cumsum(g, _, _, step) return g:flip(step.d):cumsum(step.d):flip(step.d) end
function rules.softmax(g, _, y, step) return y * (g - (g * y):sum(step.d, KEEP)) end
function rules.logSoftmax(g, _, y, step) return g - y:exp() * g:sum(step.d, KEEP) end
function rules.sort(g, x, _, step) return zerosLike(x, g):scatter_(step.d, step.outputs[2], g) end
rules.topk = rules.sort

function rules.rmsNorm(g, x, y, step)
  return (g - y * (g * y):mean(-1, KEEP)) * (x:norm(-1, KEEP) ^ 2 / x:size(-1) + step.eps):rsqrt()
end

function rules.layerNorm(g, x, y, step)
  local n = x:size(-1)
  local variance = n > 1 and x:var(-1, KEEP) * ((n - 1) / n) or x * 0
  return (g - g:mean(-1, KEEP) - y * (g * y):mean(-1, KEEP)) * (variance + step.eps):rsqrt()
end

-- Joining and picking

function rules.copy(g) return g end
function rules.flip(g, _, _, step) return g:flip(step.d) end
function rules.triangle(g, _, _, step)
  return step.upper == 1 and g:triu(step.boundary) or g:tril(step.boundary - 1)
end

--- Each input's stretch of dimension d.
local function pieces(g, d, inputs, lengthOf)
  local shares, first = {}, 1
  for i, x in ipairs(inputs) do
    local length = x:nElement() > 0 and lengthOf(x) or 0
    shares[i], first = length > 0 and g:narrow(d, first, length):reshape(x:shape()), first + length
  end
  return shares
end

function rules.cat(g, _, _, step)
  return pieces(g, step.d, step.inputs, function(x) return x:size(step.d) end)
end

function rules.stack(g, _, _, step)
  return pieces(g, step.d, step.inputs, function() return 1 end)
end

function rules.toVector(g, x, _, step) return pieces(g, 1, step.inputs, x.nElement) end

function rules.take(g, x, _, step) return zerosLike(x, g):put_(step.d, step.inputs[2], g, ADD) end
function rules.gather(g, x, _, step) return zerosLike(x, g):scatter_(step.d, step.inputs[2], g, ADD) end

-- This is put_ too. Of values for one place only the last has any effect, unless they are added.
function rules.scatter_(g, x, _, step)
  local d, indices, source = step.d, step.inputs[2], step.inputs[3]
  local share = g:gather(d, indices)
  if not step.add then
    local order = sp.arange(share:nElement(), "i64"):view(share:shape())
    local last = sp.zeros(x:shape(), "i64"):scatter_(d, indices, order):gather(d, indices)
    g, share = g:clone():scatter_(d, indices, 0), where(last:eq(order), share, 0.0)
  end
  -- Only as much of the source is read as there are indices.
  for e = 1, source:nDimension() do
    if source:size(e) > share:size(e) then share = share:pad(e, 0, source:size(e) - share:size(e)) end
  end
  return g, nil, share
end

-- Products

local NARROW, WIDE = 12, 32

--- a b, laid out in memory as `like` is. The gradient of a transposed weight is then dense, with the same bits. But
--- short rows would waste most of each vector, so a long sum into such a matrix is made the other way round.
local function product(a, b, like)
  local transposed, rows, columns = views.isTransposed(like), a:size(-2), b:size(-1)
  if math.min(rows, columns) <= NARROW and math.min(math.max(rows, columns), a:size(-1)) >= WIDE then
    transposed = rows > columns
  end
  if not transposed then return a:matmul(b) end
  return b:transpose(-1, -2):matmul(a:transpose(-1, -2)):transpose(-1, -2)
end

function rules.matmul(g, _, _, step)
  local a, b, bias = step.inputs[1], step.inputs[2], step.inputs[3]
  local isRow, isColumn = a:nDimension() == 1, b:nDimension() == 1
  if isColumn then
    b, g = b:unsqueeze(2), g:unsqueeze(-1)
  end
  if isRow then
    a, g = a:unsqueeze(1), g:unsqueeze(-2)
  end
  local toA = product(g, b:transpose(-1, -2), a)
  local toB
  if b:nDimension() == 2 then -- One product sums over the whole batch.
    toB = product(a:flatten(1, -2):transpose(1, 2), g:flatten(1, -2), b)
  else
    toB = product(a:transpose(-1, -2), g, b)
  end
  return isRow and toA:squeeze(-2) or toA,
    isColumn and toB:squeeze(-1) or toB,
    bias and (bias:nDimension() > 1 and g:sum(-2) or g)
end

function rules.convolution(g, x, _, step)
  local w, options = step.inputs[2], step.attributes
  return internal.convolveTransposed(g, w, nil, options, x:size(3), x:size(4)),
    internal.filterGradient(x, g, options, w:size(3), w:size(4)),
    g:sum { 1, 3, 4 }
end

function rules.transposedConvolution(g, x, _, step)
  local w, options = step.inputs[2], step.attributes
  return internal.convolve(g, w, nil, options, x:size(3), x:size(4)),
    internal.filterGradient(g, x, options, w:size(3), w:size(4)),
    g:sum { 1, 3, 4 }
end

function rules.attention(g, _, _, step)
  local inputs, outputs = step.inputs, step.outputs
  local q, k, v, mask, length = inputs[1], inputs[2], inputs[3], inputs[4] or nil, inputs[5] or nil
  return internal.attendBackward(
    q,
    k,
    v,
    mask,
    length,
    step.scale,
    step.causal,
    g,
    outputs[1],
    outputs[2],
    step.wanted[4] or false
  )
end

return rules
