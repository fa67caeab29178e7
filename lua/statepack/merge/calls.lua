--- The calls of `sp.merge`. Each checks its arguments, and gives a rule the settings of the method's paper.
local average = require "statepack.merge.average"
local check = require "statepack.check"
local driver = require "statepack.merge.driver"
local geometry = require "statepack.merge.geometry"
local numeric = require "statepack.numeric"
local parameters = require "statepack.merge.parameters"
local salient = require "statepack.merge.salient"
local task = require "statepack.merge.task"
local thinning = require "statepack.merge.thinning"

local RANGES = {
  t = numeric.finite,
  scale = numeric.finite,
  density = numeric.aboveZero,
  gamma = numeric.fraction,
  epsilon = numeric.fraction,
  maxIter = numeric.nonNegative,
  tol = numeric.nonNegative,
}

local function modelsOf(list)
  local models = { from = 1, to = check.list(list, "a list of models") }
  if models.to == 0 then check.fail "expected at least one model" end
  for i = 1, models.to do
    models[i] = list[i]
  end
  return models
end

local function withBase(models, base)
  models.from, models[0] = 0, base
  return models
end

local function withAnyBase(models, options)
  return options.base ~= nil and withBase(models, options.base) or models
end

-- `numbers` has the defaults of the numbers that may vary by entry, and `given` what the caller has for them.
local function run(method, models, options, numbers, given)
  method.parameters = { weights = parameters.weights(options.weights, models.to, method.checkWeights) }
  for key, default in pairs(numbers or {}) do
    method.parameters[key] = parameters.number(key, (given or options)[key], RANGES[key], default or nil)
  end
  return driver.run(method, models, options)
end

local function optionsOf(given, ...) return driver.options(given, "missing", ...) end

local function alongDim(options)
  check.expect(options.dim == nil or options.dim == 1 or options.dim == -1, "1 or -1 for dim", options.dim)
  return options.dim
end

local calls = {}

function calls.mean(list, options)
  local method = { rule = average.linear, settings = { normalize = true }, checkWeights = parameters.shares }
  return run(method, modelsOf(list), optionsOf(options, "weights"))
end

function calls.slerp(a, b, t, options)
  local method = { rule = geometry.slerp, settings = { parallel = 0.9995 } }
  return run(method, { from = 1, to = 2, a, b }, optionsOf(options), { t = false }, { t = t })
end

function calls.nuslerp(a, b, t, options)
  options = optionsOf(options, "base", "dim")
  local method = { rule = geometry.slerp, settings = { dim = alongDim(options) } }
  return run(method, withAnyBase({ from = 1, to = 2, a, b }, options), options, { t = false }, { t = t })
end

local function onSphere()
  return { rule = geometry.sphericalMean, settings = { normalize = true }, checkWeights = parameters.shares }
end

function calls.multislerp(list, options)
  options = optionsOf(options, "weights", "base")
  return run(onSphere(), withAnyBase(modelsOf(list), options), options)
end

function calls.karcher(list, options)
  return run(
    onSphere(),
    modelsOf(list),
    optionsOf(options, "weights", "maxIter", "tol"),
    { maxIter = 10, tol = 1e-5 }
  )
end

function calls.modelStock(base, list, options)
  options = optionsOf(options, "dim")
  local method = { rule = geometry.modelStock, settings = { dim = alongDim(options) } }
  return run(method, withBase(modelsOf(list), base), options)
end

function calls.nearswap(base, model, t, options)
  return run(
    { rule = salient.nearswap },
    withBase({ to = 1, model }, base),
    optionsOf(options),
    { t = false },
    { t = t }
  )
end

function calls.arceeFusion(base, model, options)
  return run({ rule = salient.arceeFusion }, withBase({ to = 1, model }, base), optionsOf(options))
end

function calls.sce(base, list, options)
  return run(
    { rule = salient.sce },
    withBase(modelsOf(list), base),
    optionsOf(options, "density"),
    { density = 1 }
  )
end

local function votingWeights(weights, place)
  parameters.shares(weights, place)
  for i, weight in ipairs(weights) do
    numeric.nonNegative(("%sweights[%d]"):format(place, i), weight)
  end
end

-- Gives each model one threshold for all its entries that share a density.
---@param list statepack.merge.Step[]
local function trimWholeModels(list)
  local groups = {}
  for _, step in ipairs(list) do
    for i = 2, step.settings and step.inputs[1].isBase and #step.inputs or 0 do
      local input = step.inputs[i]
      local key = ("%s %.17g"):format(input.source.label, input.density)
      groups[key] = groups[key] or { total = 0 }
      groups[key].total = groups[key].total + input.entry.count
      table.insert(groups[key], { base = step.inputs[1], input = input })
    end
  end
  for _, group in pairs(groups) do
    local function eachPair(visit)
      for _, pair in ipairs(group) do
        local from, to =
          pair.base.source.get(pair.base.entry.key), pair.input.source.get(pair.input.entry.key)
        visit(from, to)
        from:free()
        to:free()
      end
    end
    local threshold = thinning.threshold(eachPair, group.total, group[1].input.density)
    for _, pair in ipairs(group) do
      pair.input.threshold = threshold + 0.0 -- In a compiled function it is a handle, which each step frees.
    end
  end
end

-- A call for a rule of task vectors. The options are `weights`, `scale`, the keys of `numbers`, and `other`.
local function addingTasks(rule, settings, numbers, other)
  local keys = { "weights", other }
  numbers.scale = 1
  for key in pairs(numbers) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return function(base, list, options)
    options = optionsOf(options, (table.unpack or unpack)(keys))
    local method = { rule = rule, settings = settings, checkWeights = settings.normalize and votingWeights }
    if other == "perEntry" and not numeric.flag(other, options.perEntry) then
      method.prepare = trimWholeModels
    end
    return run(method, withBase(modelsOf(list), base), options, numbers)
  end
end

calls.taskArithmetic = addingTasks(task.arithmetic, {}, {})
calls.ties = addingTasks(task.ties, { normalize = true }, { density = 0.2 }, "perEntry")
calls.dare = addingTasks(task.dare, { rescale = "byDensity" }, { density = 0.1 }, "rng")
calls.dellaLinear = addingTasks(
  task.dellaLinear,
  { rescale = true },
  { density = 0.5, epsilon = 0.15 },
  "rng"
)
calls.della = addingTasks(
  task.della,
  { rescale = true, normalize = true },
  { density = 0.5, epsilon = 0.15 },
  "rng"
)
calls.breadcrumbs = addingTasks(task.breadcrumbs, {}, { density = 0.1, gamma = 0.01 })
calls.breadcrumbsTies = addingTasks(
  task.breadcrumbsTies,
  { normalize = true },
  { density = 0.1, gamma = 0.01 }
)

return calls
