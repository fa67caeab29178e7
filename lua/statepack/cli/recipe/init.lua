--- `statepack merge`: runs a mergekit recipe, one entry at a time.
local card = require "statepack.merge.card"
local check = require "statepack.check"
local foldAdapter = require "statepack.adapter.fold"
local folder = require "statepack.model.folder"
local inputs = require "statepack.merge.inputs"
local internal = require("statepack.core").internal
local locate = require "statepack.cli.locate"
local makePlan = require "statepack.cli.recipe.plan"
local match = require "statepack.merge.match"
local model = require "statepack.model"
local output = require "statepack.cli.output"
local read = require "statepack.model.read"
local readRecipe = require "statepack.cli.recipe.read"
local sortEntries = require "statepack.cli.recipe.model"
local sp = require("statepack.core").public
local steps = require "statepack.merge.steps"
local ties = require "statepack.model.ties"
local tokenizer = require "statepack.cli.recipe.tokenizer"

local function copyOf(map)
  local copy = {}
  for key, value in pairs(map) do
    copy[key] = value
  end
  return copy
end

-- Each model once, any base first.
local function listModels(recipe)
  local list, seen = { recipe.base }, { [recipe.base or false] = true }
  for _, slice in ipairs(recipe.slices) do
    for _, source in ipairs(slice.sources) do
      list[#list + 1], seen[source.model] = not seen[source.model] and source.model or nil, true
    end
  end
  return list
end

-- A path that has a plus sign in it wins over "MODEL+ADAPTER".
local function describe(name)
  local base, adapter = name:match "^(.+)%+([^+]+)$"
  if not base or internal.fileKind(name) then return model.read(locate.model(name)) end
  return foldAdapter(describe(base), locate.model(adapter))
end

-- 2 for a model with the head of a task such as classifying, 1 with that of a language model, and 0 with none.
local function headRank(description)
  local settings = description.config or {}
  local class = type(settings.architectures) == "table" and settings.architectures[1]
  if type(class) ~= "string" then return 0 end
  return ties.hasLanguageHead(settings) and 1 or class:find "For%u" and 2 or 0
end

-- The first model lends its names and files to the result. Where heads are kept, it has to be one with that head.
local function putHeadFirst(names, descriptions)
  local best = 1
  for i, description in ipairs(descriptions) do
    if headRank(description) > headRank(descriptions[best]) then best = i end
  end
  table.insert(names, 1, table.remove(names, best))
  table.insert(descriptions, 1, table.remove(descriptions, best))
end

local function tokenizerOwner(recipe, names, descriptions)
  local source = recipe.tokenizer.source == "base" and recipe.base or recipe.tokenizer.source
  for i, name in ipairs(names) do
    if name == source then return descriptions[i] end
  end
  if source == "base" or source == "union" then return descriptions[1] end
  local path = locate.model(source)
  if internal.fileKind(path) ~= "folder" then
    check.fail(
      "the tokenizer's source: expected base, union or a model's folder, got %s",
      check.describe(source)
    )
  end
  return read.template(path)
end

-- Slices and tokens are about the model itself. Its other parts come whole from the last slice.
local function recipeForPart(recipe)
  local own, slice = copyOf(recipe), copyOf(recipe.slices[#recipe.slices])
  own.slices, own.tokenizer, slice.sources = { slice }, nil, copyOf(slice.sources)
  for i, source in ipairs(slice.sources) do
    slice.sources[i] = { model = source.model, parameters = source.parameters, isBase = source.isBase }
  end
  return own
end

local function mergePart(job, parts, place)
  local recipe, labels, like = parts[1].name and recipeForPart(job.recipe) or job.recipe, {}, parts[1]
  for i, name in ipairs(job.names) do
    labels[i] = "model " .. check.describe(name .. (like.name and "/" .. like.name or ""))
    if not (parts[i].entries[1] or {}).name then check.fail("%s has no named entries", labels[i]) end
  end
  inputs.using(parts, labels, function(sources, opened)
    match.align(sources, { prefixes = true, dropsStale = true, assumesTies = true })
    local models, new = {}, copyOf(job.options)
    for i, source in ipairs(sources) do
      models[i], models[job.names[i]] = sortEntries(source), source
    end
    new.like, new.sources, new.metadata, new.config = copyOf(like), opened, {}, {}
    local files = copyOf(like.files)
    if recipe.tokenizer then tokenizer.apply(recipe, models, job.tokenizerOwner, files, new.config) end
    if not like.name then job.completeFiles(files) end
    new.like.files, new.files = files, files

    local plan = makePlan(recipe, models, models[1])
    new.sliced = plan.sliced
    for key, value in pairs(plan.config) do
      new.config[key] = value
    end
    while recipe.notes[1] do
      output.error(table.remove(recipe.notes, 1))
    end
    steps.write(plan.steps, recipe.method, job.rng, place, new)
  end)
end

---@param path string The recipe.
---@param out string A folder.
---@param seed integer For the methods that draw at random.
---@param options table For writing.
return function(path, out, seed, options)
  local recipe, descriptions = readRecipe(path), {}
  local names = listModels(recipe)
  for i, name in ipairs(names) do
    descriptions[i] = describe(name)
  end
  if recipe.keepsMissing then putHeadFirst(names, descriptions) end

  local job = { recipe = recipe, names = names, options = options, rng = sp.rng(seed) }
  job.tokenizerOwner = recipe.tokenizer and tokenizerOwner(recipe, names, descriptions)
  function job.completeFiles(files)
    if recipe.chatTemplate then tokenizer.setTemplate(recipe.chatTemplate, descriptions, files) end
    card.remove(files)
    files["README.md"] = card.new("`statepack merge`", names, recipe.text)
  end
  if not descriptions[1].weights then
    if recipe.tokenizer or recipe.chatTemplate or recipe.slices[1].sources[1].first then
      check.fail("%s is a pipeline, which has no one stack of layers or tokenizer", check.describe(names[1]))
    end
    job.completeFiles(descriptions[1].files)
  end
  model.eachPart(descriptions, folder.withSlash(out), function(parts, place) mergePart(job, parts, place) end)
end
