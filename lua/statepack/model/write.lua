--- The one writer of models. It completes and checks a new model's description, writes every part to hidden files, and
--- only then puts them all in place.
local check = require "statepack.check"
local config = require "statepack.model.config"
local destination = require "statepack.model.destination"
local entries = require "statepack.model.entries"
local files = require "statepack.files"
local folder = require "statepack.model.folder"
local generation = require "statepack.model.generation"
local internal = require("statepack.core").internal
local json = require "statepack.json"
local origins = require "statepack.model.origins"
local overlaid = require "statepack.overlaid"
local progressBar = require "statepack.progress"
local read = require "statepack.model.read"
local ties = require "statepack.model.ties"

local unpack = table.unpack or unpack

local write = {}

local MAX_FILES = 1000

--- A model to write. It has the options of `save` too, and `progress`. Its values come from one of `container`,
--- `produce` and `step`.
---@class statepack.model.New
---@field container any
---@field layout any The entries to produce, or for `step` those that it is called for.
---@field produce (fun(key: string|integer, index: integer): any)? Gives an entry, which is then freed.
---@field step fun(key: string|integer, index: integer, put: fun(key: string|integer, tensor: any))? Puts any entries.
---@field sources statepack.Source[]? What those read. The first supplies the metadata, unless that is given.
---@field like (statepack.model.Description|string)? Whose files, and whose parts that nobody writes, are copied.
---@field config table<string, any>? Keys to set in config.json, as for `json.override`.
---@field files table<string, statepack.model.File|false>? In place of, or beside, those of `like`.
---@field origins statepack.model.Origins? Where its layers are in `like`, unless `config` says all that follows.
---@field sliced table<string, (integer|false)[]>? In that case, the layers' old numbers, by each stack's prefix.
---@field [string] any

--- Where a part goes, among the others that are put in place with it.
---@class statepack.model.Place
---@field path string
---@field package batch statepack.model.Batch
---@field package isLoneFile boolean? It is a part that is one file, whatever the options for the others.

---@class statepack.model.Batch
---@field writers userdata[]
---@field written table<string, true> By path.
---@field owed {part: statepack.model.Description, path: string}[] The parts of each `like`.
---@field files table[] As `addFiles` takes them, from folders that have no weights.

--- Called at the last moment at which a write has changed nothing. The command replaces it.
function write.beforeSwitch() end

local function sortedKeys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

--- A model's folder while it is being written.
---@class statepack.model.Folder
---@field path string
---@field like statepack.model.Description?
---@field files table<string, statepack.model.File|false>
---@field changes table<string, any>
---@field text string? The config.json that they apply to.
---@field settings table? Its contents.
---@field stem string?

---@param model statepack.model.New
---@return statepack.model.Folder
local function planFolder(batch, path, model)
  check.expect(model.config == nil or type(model.config) == "table", "a table for config", model.config)
  local like = model.like --[[@as any]]
  if type(like) == "string" then like = read.template(like) end
  if like and not like.folder then like = nil end
  for _, part in ipairs(like and like.parts or {}) do
    table.insert(batch.owed, { part = part, path = path .. part.name })
  end

  local plan = { path = path, like = like, changes = overlaid(model.config) }
  plan.files = overlaid(like and like.files, model.files)
  local count = #sortedKeys(plan.files)
  if like and count > MAX_FILES then
    check.fail("%s has %d other files, past the limit of %d", check.describe(like.folder), count, MAX_FILES)
  end
  -- Without `like`, the weights join the files that are there.
  local file, order =
    plan.files["config.json"] or not like and { original = path .. "config.json" } or {}, nil
  if file.text then
    plan.text, plan.settings, order = file.text, internal.parseJson(file.text)
  elseif file.original then
    plan.settings, order, plan.text = internal.readJson(file.original)
  end
  if plan.settings and not (order and order[plan.settings]) then
    check.fail("%s is not a JSON object", check.describe(file.original))
  end
  return plan
end

-- The files that go beside the weights, and those that must go from there.
local function sideFiles(plan)
  local path, list = plan.path, {}
  if next(plan.changes) then
    plan.files["config.json"] = { text = json.override(plan.text or "{}", plan.changes) }
  end
  if plan.stem ~= "adapter_model" then plan.files["adapter_config.json"] = nil end
  for _, name in ipairs(sortedKeys(plan.files)) do
    local file = plan.files[name]
    list[#list + 1] = file and { path = path .. name, original = file.original, text = file.text } or nil
  end
  for _, name in ipairs(plan.like and destination.staleFiles(path, plan.files) or {}) do
    list[#list + 1] = { path = path .. name, remove = true }
  end
  return list
end

-- Leaves out of `changes` what config.json says already, so that a file which is true is copied as it is.
local function dropIdleChanges(plan)
  config.eachSection(plan.settings, function(section, path)
    for key, value in pairs(section) do
      if plan.changes[path .. key] == value then plan.changes[path .. key] = nil end
    end
  end)
end

local function restate(plan, model, written)
  if destination.stem(plan.path, plan.like, written) ~= plan.stem then
    check.fail("an adapter cannot become a model, nor a model an adapter, in %s", check.describe(plan.path))
  end
  -- A variant lies beside the weights that config.json describes.
  if not plan.settings or plan.stem == "adapter_model" or model.variant and not plan.like then return end
  local before = plan.like or check.attempt(read.template, plan.path)
  local isBeside = model.variant and before.folder == plan.path
  if not isBeside then
    local known = model.origins
    if model.container and before and before.weights then
      known = origins.byValue(model.container, written, before)
    end
    local old, name = before and before.entries or {}, "generation_config.json"
    config.restate(plan.settings, plan.changes, old, written, known)
    if model.sliced then known = function(stack) return model.sliced[stack.prefix] end end
    local file = plan.files[name] or not plan.like and { original = plan.path .. name }
    plan.files[name] = file and generation(file, old, written, known) or plan.files[name]
  end
  dropIdleChanges(plan)
end

local function weightsFile(plan, variant)
  if variant == nil then return plan.path .. plan.stem .. ".safetensors" end
  local isName = type(variant) == "string" and variant:find "^[0-9A-Za-z_-]+$"
  check.expect(isName, 'a name such as "fp16" for variant', variant)
  return plan.path .. plan.stem .. "." .. variant .. ".safetensors"
end

local function watchTies(plan, model, planned)
  if not plan.settings or plan.stem == "adapter_model" then return nil end
  local unties, stated = nil, plan.changes.tie_word_embeddings
  if stated ~= nil then unties = not stated end
  local isForecast = model.step ~= nil
  local known = isForecast and plan.like and plan.like.entries[1] and plan.like.entries or planned
  return ties.watch(plan.settings, known, unties, isForecast)
end

-- The writer's place in the batch is made first, so that it is closed even if memory runs out.
local function addWriter(batch, open, ...)
  local place = #batch.writers + 1
  batch.writers[place] = false
  batch.writers[place] = open(...)
  return batch.writers[place]
end

-- A container's values are all there, so its ties can be settled before the file is laid out.
local function writeContainer(batch, file, model, plan, watch)
  local container = model.container
  if watch then
    for key, tensor in container:entries() do
      watch:see(key, tensor)
    end
    watch:finish(plan.changes, function(name, tensor) container = container:push(tensor, name) end)
  end
  addWriter(batch, internal.writeContainer, container, model, file, plan and model)
  return plan and entries.of(container:layout())
end

local function writeSteps(batch, file, model, plan, watch)
  local sources, written = model.sources or {}, {}
  local grows, metadata = model.step ~= nil or watch ~= nil, sources[1] and sources[1].metadata
  local report, endBar = progressBar(model.progress)
  local writer =
    addWriter(batch, internal.openWriter, model.layout, model, file, plan and model, metadata, grows)

  local function store(key, tensor)
    if type(tensor) == "table" then return internal.copyEntry(writer, tensor.reader, tensor.position, key) end
    internal.writeEntry(writer, model.quantize, tensor, key)
    if plan then written[#written + 1] = entries.new(#written + 1, key, tensor:shape(), tensor:dtype()) end
    tensor:free()
  end
  local function put(key, tensor)
    if watch then watch:see(key, tensor) end
    store(key, tensor)
  end
  local step = model.step or function(key, index, _) put(key, model.produce(key, index)) end
  check.finally(endBar, function()
    local keys = internal.listKeys(model.layout)
    for index, key in ipairs(keys) do
      step(key, index, put)
      report(index, #keys, key)
    end
  end)
  if watch then watch:finish(plan.changes, store) end
  files.close(sources) -- Windows cannot replace an open file, and the output may be one of the inputs.
  return written
end

-- Writes one part to hidden files.
---@param model statepack.model.New
local function stage(batch, path, model)
  local writeValues = model.container and writeContainer or writeSteps
  batch.written[path] = true
  if not folder.isFolder(path) then
    for _, key in ipairs { "like", "config", "variant" } do
      if model[key] ~= nil and not (key == "like" and type(model.like) == "table") then
        check.fail("%s is for a model's folder: end the path %s with a slash", key, check.describe(path))
      end
    end
    if model.sources and not model.metadata then
      destination.checkKeepsAlpha(path, model.format, model.sources[1])
    end
    destination.checkReplaceable(path, model.metadata or model.sources and model.sources[1].metadata)
    writeValues(batch, path, model)
    return
  end

  local plan = planFolder(batch, folder.withSlash(path), model)
  if plan.files["model_index.json"] then
    check.fail(
      "like: %s is a pipeline; give the folder of one of its parts",
      check.describe(plan.like.folder)
    )
  end
  local planned = entries.of(model.layout or model.container:layout())
  plan.stem = destination.stem(plan.path, plan.like, planned)
  if plan.like then destination.staleFiles(plan.path, plan.files) end -- which had better refuse before the work
  local written =
    writeValues(batch, weightsFile(plan, model.variant), model, plan, watchTies(plan, model, planned))
  restate(plan, model, written)
  internal.addFiles(batch.writers[#batch.writers], sideFiles(plan))
end

-- A folder with no weights of its own has no writer either, so its files go with the last part's.
local function stageFiles(batch, path, model)
  batch.written[path] = true
  for _, file in ipairs(sideFiles(planFolder(batch, path, model))) do
    table.insert(batch.files, file)
  end
end

local function copyPart(batch, part, path)
  if not part.weights then return stageFiles(batch, path, { like = part }) end
  if not part.folder then return table.insert(batch.files, { path = path, original = part.weights }) end
  files.using({ part.weights }, function(opened)
    local function produce(_, index) return opened[1]:get(index) end
    stage(batch, path, { layout = opened[1].layout, produce = produce, sources = opened, like = part })
  end)
end

-- Calls `f(batch)`, and puts in place all that it has staged, or nothing.
local function inBatch(f)
  local batch = { writers = {}, written = {}, owed = {}, files = {} }
  check.finally(function()
    for i = #batch.writers, 1, -1 do -- An earlier one may have made the folders that a later one lies in.
      if batch.writers[i] then internal.closeWriter(batch.writers[i]) end
    end
  end, function()
    f(batch)
    for _, owed in ipairs(batch.owed) do
      if not batch.written[owed.path] then copyPart(batch, owed.part, owed.path) end
    end
    if batch.files[1] then internal.addFiles(batch.writers[#batch.writers], batch.files) end
    internal.sealWriters(unpack(batch.writers))
    write.beforeSwitch()
    internal.publishWriters(unpack(batch.writers))
  end)
end

--- Writes a model, atomically. A path that ends in a slash, or is a folder, gives a model's folder.
---@param out string|statepack.model.Place
---@param model statepack.model.New
function write.model(out, model)
  if type(out) == "string" then
    return inBatch(function(batch) stage(batch, out, model) end)
  end
  if out.isLoneFile then
    model = overlaid(model)
    model.like, model.config, model.variant, model.maxShardSize = nil, nil, nil, nil
  end
  stage(out.batch, out.path, model)
end

local function partNamed(model, name, having)
  for _, part in ipairs(model.parts) do
    if part.name == name then return part end
  end
  check.fail(
    "%s has no %s, which %s has",
    check.describe(model.path),
    check.describe(name),
    check.describe(having.path)
  )
end

local function visit(batch, models, path, f)
  local first = models[1]
  for _, model in ipairs(models) do
    for _, part in ipairs(model.parts) do
      partNamed(first, part.name, model)
    end
    if (model.weights == nil) ~= (first.weights == nil) then
      check.fail(
        "only one of %s and %s has weights of its own",
        check.describe(first.path),
        check.describe(model.path)
      )
    end
  end
  if first.weights then
    f(models, { path = path, batch = batch, isLoneFile = first.name and not first.folder })
  else
    stageFiles(batch, path, { like = first })
  end
  for _, part in ipairs(first.parts) do
    local parts = {}
    for i, model in ipairs(models) do
      parts[i] = partNamed(model, part.name, first)
    end
    visit(batch, parts, path .. part.name, f)
  end
end

--- Raises if `out` is one file, and the model has several parts.
---@param model statepack.model.Description
---@param out string
function write.checkPlace(model, out)
  if model.parts[1] and not folder.isFolder(out) then
    local problem =
      "%s has other weights in %s, for which one file has no place: write a folder, or name one file to read"
    check.fail(problem, check.describe(model.path), check.describe(model.parts[1].name))
  end
end

--- Calls `f(parts, place)` for the models themselves, if they have weights, and then for each of their parts, which
--- they must all have. `f` hands `place` on to `write.model`; a part that it does not write is copied from the first
--- model. All are put in place together.
---@param models statepack.model.Description[]
---@param out string
---@param f fun(parts: statepack.model.Description[], place: statepack.model.Place)
function write.eachPart(models, out, f)
  for _, model in ipairs(models) do
    write.checkPlace(model, out)
  end
  local isFolder = folder.isFolder(out)
  inBatch(function(batch) visit(batch, models, isFolder and folder.withSlash(out) or out, f) end)
end

return write
