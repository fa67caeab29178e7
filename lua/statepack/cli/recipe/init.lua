--- `statepack merge`: runs a mergekit recipe, one entry at a time.
local changedConfig = require "statepack.cli.recipe.config"
local check = require "statepack.check"
local describeModel = require "statepack.cli.recipe.model"
local files = require "statepack.files"
local locate = require "statepack.cli.locate"
local makePlan = require "statepack.cli.recipe.plan"
local readRecipe = require "statepack.cli.recipe.read"
local sp = require("statepack.core").public

-- Each model once, the reference model first.
local function listModels(recipe)
  local list, seen = { recipe.reference }, { [recipe.reference] = true }
  for _, slice in ipairs(recipe.slices) do
    for _, source in ipairs(slice.sources) do
      if not seen[source.model] then list[#list + 1] = source.model end
      seen[source.model] = true
    end
  end
  return list
end

---@param step statepack.recipe.Step
local function run(step, method, rng)
  local inputs, settings = {}, step.shared
  for i, input in ipairs(step.inputs) do
    inputs[i] = step.perModel and step.perModel[method.hasBase and i - 1 or i] or {}
    inputs[i].onDisk = true
    inputs[i].read = function()
      local x = input.model.file:get(input.entry.index)
      -- The sums are in f32, so a cast to that type would change nothing.
      if step.dtype == x:dtype() or step.dtype == "f32" and x:dtype() ~= "f64" then return x end
      local cast = x:to(step.dtype)
      x:free()
      return cast
    end
  end
  if not settings then return inputs[1].read() end
  settings.dtype, settings.rng, settings.place = step.outDtype, rng, check.describe(step.name) .. ": "
  local base = method.hasBase and table.remove(inputs, 1).read()
  local merged = method.rule(base, inputs, setmetatable(settings, { __index = method.settings }))
  if base then base:free() end
  return merged
end

---@param path string The recipe.
---@param out string A folder.
---@param seed integer For the methods that draw at random.
---@param options table For writing. `like` and `config` are filled in.
return function(path, out, seed, options)
  local recipe = readRecipe(path)
  local names, paths, rng = listModels(recipe), {}, sp.rng(seed)
  for i, name in ipairs(names) do
    paths[i] = locate.model(name)
  end

  files.using(paths, function(opened)
    local models, layout = {}, {}
    for i, name in ipairs(names) do
      models[name] = describeModel(name, paths[i], opened[i], models[recipe.reference])
    end
    local plan, reference = makePlan(recipe, models), models[recipe.reference]
    for i, step in ipairs(plan.steps) do
      layout[i] = { step.name, step.inputs[1].entry.shape, step.outDtype }
    end

    options.like, options.config, options.metadata = reference.folder, changedConfig(plan), {}
    local function produce(_, index) return run(plan.steps[index], recipe.method, rng) end
    options.layout, options.produce, options.sources = sp.Layout(layout), produce, opened
    require("statepack.model").write((out:gsub("/?$", "/", 1)), options)
  end)
end
