--- The calls of `sp.merge`. Each checks its arguments, and gives a rule the settings of the method's paper.
local average = require "statepack.merge.average"
local check = require "statepack.check"
local driver = require "statepack.merge.driver"
local numeric = require "statepack.numeric"
local parameters = require "statepack.merge.parameters"
local sources = require "statepack.merge.sources"
local sp = require("statepack.core").public
local task = require "statepack.merge.task"

--- One model's share in an entry. It also has the parameters that go by model, such as `weight` and `density`.
---@alias statepack.merge.Input {read: fun(): any, onDisk: boolean, [string]: any}

--- Merges one entry into a new tensor of `settings.dtype`. An error starts with `settings.place`.
---@alias statepack.merge.Rule fun(base: any, models: statepack.merge.Input[], settings: table): any

local RANGES = { t = numeric.finite, scale = numeric.finite, density = numeric.aboveZero }

local function withBase(base, list)
  local models = sources.list(list)
  models.from, models[0] = 0, base
  return models
end

-- `method` has the `rule`, its fixed `settings`, the `defaults` of its numbers, and perhaps `checkWeights`, and
-- `thresholds(base, model, values)` for what depends on the whole of a model.
local function run(method, models, options, given)
  local perEntry = { weights = parameters.weights(options.weights, models.to, method.checkWeights) }
  for key, default in pairs(method.defaults or {}) do
    perEntry[key] = parameters.number(key, (given or options)[key], RANGES[key], default or nil)
  end
  return sources.using(models, function(first, others)
    local values, thresholds = parameters.evaluate(perEntry, first.entries), {}
    if models.from == 1 then table.insert(others, 1, first) end
    for i = 1, method.thresholds and #others or 0 do
      thresholds[i] = method.thresholds(first, others[i], values)
    end
    return driver.produce(first, options, function(index)
      local entry, settings, inputs = first.entries[index], values[index], {}
      if not entry.floating then return driver.own(first, first.read(index)) end
      settings.dtype, settings.place = entry.dtype, ""
      for i, source in ipairs(others) do
        inputs[i] = {
          read = function() return source.read(index) end,
          onDisk = source.onDisk,
          weight = settings.weights[i],
          density = settings.density,
          threshold = thresholds[i] and thresholds[i][settings.density],
        }
      end
      local base = models.from == 0 and first.read(index) or method.pair and table.remove(inputs, 1).read()
      local merged = method.rule(base, inputs, setmetatable(settings, { __index = method.settings }))
      if base then base:free() end
      return merged
    end)
  end)
end

-- The entries that share a density are trimmed together. Returns each density's threshold.
local function modelThresholds(base, model, values)
  local groups, thresholds = {}, {}
  for index, entry in ipairs(base.entries) do
    if entry.floating then
      local group = groups[values[index].density] or { total = 0 }
      groups[values[index].density], group[#group + 1], group.total = group, index, group.total + entry.count
    end
  end
  for density, group in pairs(groups) do
    local function eachPair(visit)
      for _, index in ipairs(group) do
        local from, to = base.read(index), model.read(index)
        visit(from, to)
        from:free()
        to:free()
      end
    end
    thresholds[density] = task.threshold(eachPair, group.total, density)
  end
  return thresholds
end

local function votingWeights(weights, place)
  parameters.shares(weights, place)
  for i, weight in ipairs(weights) do
    numeric.nonNegative(("%sweights[%d]"):format(place, i), weight)
  end
end

local calls = {}

function calls.mean(list, options)
  local method = { rule = average.linear, settings = { normalize = true }, checkWeights = parameters.shares }
  return run(method, sources.list(list), driver.options(options, "weights"))
end

function calls.slerp(a, b, t, options)
  local method = { rule = average.slerp, defaults = { t = false }, pair = true }
  return run(method, { from = 1, to = 2, a, b }, driver.options(options), { t = t })
end

function calls.taskArithmetic(base, list, options)
  local method = { rule = task.arithmetic, defaults = { scale = 1 } }
  return run(method, withBase(base, list), driver.options(options, "weights", "scale"))
end

function calls.ties(base, list, options)
  options = driver.options(options, "weights", "scale", "density", "perEntry")
  return run({
    rule = task.ties,
    settings = { normalize = true },
    defaults = { scale = 1, density = 0.2 },
    checkWeights = votingWeights,
    thresholds = not numeric.flag("perEntry", options.perEntry) and modelThresholds,
  }, withBase(base, list), options)
end

function calls.dare(base, list, options)
  options = driver.options(options, "weights", "scale", "density", "rng")
  -- The draws come from a copy, so that a merge that fails leaves the caller's generator as it was.
  local rng = sp.rng(0)
  if options.rng ~= nil then
    check.expect(check.typeOf(options.rng) == check.typeOf(rng), "a generator from sp.rng", options.rng)
    rng:load(options.rng:state())
  end
  local settings = { rescale = "byDensity", rng = rng }
  local method = { rule = task.dare, settings = settings, defaults = { scale = 1, density = 0.1 } }
  local merged = run(method, withBase(base, list), options)
  if options.rng then options.rng:load(rng:state()) end
  return merged
end

return calls
