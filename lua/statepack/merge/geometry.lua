--- The rules that weigh the models by their lengths and the angles between them; with a base, by those of their task
--- vectors. Each is a function from the matrix of inner products to the weights of a sum.
local average = require "statepack.merge.average"
local changes = require "statepack.merge.changes"
local eachBlock = require "statepack.merge.blocks"
local fold = require "statepack.merge.fold"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public
local task = require "statepack.merge.task"

local unpack = table.unpack or unpack

local ALL_BUT_ONE = 1 - 1e-12
local CACHED_VALUES = 65536 -- so that task vectors are still in the cache for their products

-- Allowing for equal infinities doubles the work, so it waits until a NaN shows the need.
local guardedDifference = sp.kernel(changes.of)
local plainDifference = sp.kernel(function(base, x)
  local wide = numeric.wideType(base)
  return numeric.as(x, wide) - numeric.as(base, wide)
end)
local addPlainChanges = fold({
  sums = 1,
  start = function() return { 0 } end,
  add = function(sums, base, x, weight) return { sums[1] + (x - base) * weight } end,
  finish = function(sums, base) return changes.addTo(base, sums[1]) end,
})

local product = sp.kernel(function(x, y) return numeric.as(x, numeric.wideType(x)) * y end)

-- Entry [i][j], for j up to i, lists the inner products of two models' lines along `dim`. Without `dim`, the whole
-- of each is one line. Also returns whether any is NaN.
local function innerProducts(base, xs, dim, difference)
  local products, hasNan = {}, false
  local function visit(...)
    local vectors = { ... }
    for i = 1, #xs do
      products[i], vectors[i] =
        products[i] or {}, base and difference(vectors[#xs + 1], vectors[i]) or vectors[i]
      for j = 1, i do
        local terms = dim and product(vectors[i], vectors[j])
        local lines = terms and terms:sum(dim):flatten():toList() or { vectors[i]:dot(vectors[j]) }
        if terms then terms:free() end
        local all = products[i][j] or {}
        local before = dim and dim > 1 and #all or 0 -- A block has new lines, or else more of the same ones.
        for line, sum in ipairs(lines) do
          all[before + line], hasNan = (all[before + line] or 0) + sum, hasNan or sum ~= sum
        end
        products[i][j] = all
      end
    end
    for i = 1, base and #xs or 0 do
      vectors[i]:free()
    end
  end
  local tensors = { unpack(xs) }
  tensors[#xs + 1] = base
  eachBlock(tensors, visit, base and CACHED_VALUES)
  return products, hasNan
end

---@param weigh fun(gram: number[][], models: statepack.merge.Input[], settings: table): number[]
---@return statepack.merge.Rule
local function rule(weigh)
  return function(base, models, settings)
    changes.refuseTracing()
    local xs, gram, columns, totals = {}, {}, {}, {}
    for i, model in ipairs(models) do
      xs[i], gram[i], columns[i] = model.read(), {}, {}
    end
    local shape, dim = xs[1]:shape(), settings.dim
    dim = dim and #shape > 1 and xs[1]:nElement() > 0 and (dim < 0 and #shape + dim + 1 or dim) or nil
    local products, hasNan = innerProducts(base, xs, dim, plainDifference)
    if base and hasNan then products = innerProducts(base, xs, dim, guardedDifference) end
    for line = 1, #products[1][1] do
      for i = 1, #xs do
        for j = 1, i do
          gram[i][j], gram[j][i] = products[i][j][line], products[i][j][line]
        end
      end
      local weights = weigh(gram, models, settings)
      totals[line] = average.total(weights)
      for i, weight in ipairs(weights) do
        columns[i][line] = weight
      end
    end

    if dim then shape[dim] = 1 end
    local wide, held = numeric.wideType(base or xs[1]), {}
    local function operand(list) return dim and sp.vector(list, wide):view(shape) or list[1] end
    for i, x in ipairs(xs) do
      held[i] = { read = function() return x end, weight = operand(columns[i]) }
    end
    if base and hasNan then return task.arithmetic(base, held, { dtype = settings.dtype, scale = 1.0 }) end
    if base then
      return addPlainChanges(base, held, settings.dtype, function(model) return model.weight end)
    end
    return average.sum(held, operand(totals), settings.dtype)
  end
end

-- NaN if a vector is not finite, or is zero and there is no `eps`, the least product of lengths to divide by.
local function cosine(gram, i, j, eps)
  return gram[i][j] / math.max(math.sqrt(gram[i][i]) * math.sqrt(gram[j][j]), eps or 0)
end

local geometry = {}

-- Past the cosine `parallel`, the sines are mostly rounding error, and the path is taken to be a line.
geometry.slerp = rule(function(gram, models, settings)
  if #models == 1 then return { 1.0 } end
  local t, cos = settings.t, cosine(gram, 1, 2, settings.eps)
  if not t then
    local total = models[1].weight + models[2].weight
    t = math.abs(total) < 1e-6 and 0.5 or models[2].weight / total
  end
  if cos ~= cos or math.abs(cos) > (settings.parallel or ALL_BUT_ONE) then return { 1 - t, t } end
  local angle = math.acos(cos)
  return { math.sin((1 - t) * angle) / math.sin(angle), math.sin(t * angle) / math.sin(angle) }
end)

-- Model Stock goes a share t of the way from the base to the models' mean, by the mean cosine between them.
geometry.modelStock = rule(function(gram, _, settings)
  local n, cos, weights = #gram, 0, {}
  for i = 2, n do
    for j = 1, i - 1 do
      local term = cosine(gram, i, j, settings.eps)
      cos = cos + (term == term and term or 0) / (n * (n - 1) / 2)
    end
  end
  local t = n == 1 and 1 or 1 + (n - 1) * cos < 1e-6 and 0 or n * cos / (1 + (n - 1) * cos)
  for i = 1, n do
    weights[i] = t / n
  end
  return weights
end)

-- On the unit sphere, a point is its list of coefficients for the models' own vectors.
local function sphereOf(gram)
  local function inner(point, i)
    local sum = 0
    for j, coefficient in ipairs(point) do
      sum = sum + coefficient * gram[i][j]
    end
    return sum
  end
  local function length(point)
    local sum = 0
    for i, coefficient in ipairs(point) do
      sum = sum + coefficient * inner(point, i)
    end
    return math.sqrt(math.max(sum, 0))
  end
  return inner, length
end

local function mix(a, p, b, q)
  local point = {}
  for i in ipairs(p) do
    point[i] = a * p[i] + b * q[i]
  end
  return point
end

-- The mean length, in a mean direction. Multi-SLERP takes that of the sum of the unit vectors. Karcher's mean goes on
-- from there, along the mean of the arcs to them, for `maxIter` steps. A vector of zeros has no direction.
geometry.sphericalMean = rule(function(gram, models, settings)
  local inner, length = sphereOf(gram)
  local weights, norms, point, radius, present = average.weights(models, settings), {}, {}, 0, 0
  for i, weight in ipairs(weights) do
    norms[i] = math.sqrt(gram[i][i])
    point[i] = norms[i] > 0 and weight / norms[i] or 0
    radius, present = radius + weight * norms[i], present + (norms[i] > 0 and weight or 0)
  end
  local size = length(point)
  if size ~= size or size < 1e-6 or radius ~= radius or math.abs(radius) == math.huge then return weights end
  point = mix(1 / size, point, 0, point)

  for _ = 1, settings.maxIter or 0 do
    local towards, along = {}, 0
    for i, norm in ipairs(norms) do
      local cos = norm > 0 and math.max(-1, math.min(1, inner(point, i) / norm)) or 1
      local pull = math.abs(cos) < 1 and weights[i] / present * math.acos(cos) / math.sqrt(1 - cos * cos) or 0
      towards[i], along = norm > 0 and pull / norm or 0, along + pull * cos
    end
    local step = mix(1, towards, -along, point)
    local angle = length(step)
    if angle <= settings.tol then break end
    point = mix(math.cos(angle), point, math.sin(angle) / angle, step)
  end
  return mix(radius, point, 0, point)
end)

return geometry
