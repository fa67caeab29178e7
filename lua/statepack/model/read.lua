--- Reads a path into the description of a model. No values are read, and no file stays open.
local architecture = require "statepack.model.architectures"
local check = require "statepack.check"
local entries = require "statepack.model.entries"
local folder = require "statepack.model.folder"
local internal = require("statepack.core").internal
local names = require "statepack.model.names"

---@alias statepack.model.Kind "weights"|"transformers"|"adapter"|"parts"|"gguf"|"checkpoint"

--- A file of a model's folder: one to copy, or its contents.
---@alias statepack.model.File {original: string?, text: string?}

---@class statepack.model.Description
---@field path string As it was given.
---@field kind statepack.model.Kind "parts" is a folder with no weights of its own, such as a Diffusers pipeline. A
--- "checkpoint" holds more than a flat table of tensors, as one from training does.
---@field weights string? The file or the index.
---@field container any In place of `weights`, of a model that is in memory.
---@field entries statepack.model.Entry[] Those that can be read.
---@field metadata table
---@field folder string? Nil for a lone file, or a folder without a configuration, whose neighbours could be anything.
---@field config table? Its config.json.
---@field files table<string, statepack.model.File> All that is neither weights nor in a part, by its path in the folder.
---@field parts statepack.model.Description[] The other weights that it is made of, each a folder or a lone file.
---@field name string? Of a part, its path in the whole, which for a folder ends in a slash.

local MAX_DEPTH = 3

local CONFIGURATIONS = names.set "config.json adapter_config.json modules.json model_index.json params.json"

-- Weights under these names are the same model in another form, or what training left.
local OTHER_FORMS = names.set [[
  model pytorch_model diffusion_pytorch_model adapter_model consolidated openvino_model openvino_model_qint8_quantized
  ggml onnx openvino original coreml gguf metal training_args optimizer scheduler scaler checkpoint last best
]]

local function isOtherForm(name)
  return OTHER_FORMS[folder.stem(name)] or name:find "^rng_state" or name:find "^global_step"
end

local function readConfig(path)
  local config = internal.readJson(path .. "config.json")
  return type(config) == "table" and config or nil
end

local function readWeights(model, path)
  model.weights = internal.findCheckpoint(path)
  local stored, metadata, format, isNested = internal.describeEntries(model.weights)
  local computed = architecture(model.config).computed
  for index, record in ipairs(stored) do
    if not record.unreadable then
      local entry = entries.new(index, record.name, record.shape, record.dtype)
      entry.stored, entry.sameAs = record.stored, record.sameAs
      entry.isComputed = computed and entry.name and entry.name:find(computed) ~= nil
      model.entries[#model.entries + 1] = entry
    end
  end
  local stem = folder.stem((select(2, folder.split(model.weights))))
  local isAdapter = stem == "adapter_model"
    or model.files["adapter_config.json"] and not folder.isLoaded(stem .. ".bin")
  model.metadata = metadata
  model.kind = format == "gguf" and "gguf"
    or (isAdapter or names.areAdapter(model.entries)) and "adapter"
    or model.config and "transformers"
    or isNested and "checkpoint"
    or "weights"
  return model
end

local function blank(path)
  return { path = path, kind = "parts", entries = {}, metadata = {}, files = {}, parts = {} }
end

local function any(list, test)
  for _, name in ipairs(list) do
    if test(name) then return true end
  end
  return false
end

local function addFiles(model, inner, list)
  for _, name in ipairs(list) do
    model.files[inner .. name] = { original = model.folder .. inner .. name }
  end
end

local function addPart(model, name, part)
  part.name, model.parts[#model.parts + 1] = name, part
end

-- Weights beside the model's own, such as a projector or voices. A table of named tensors is a part, and anything else
-- goes along as it is.
local function addOtherWeights(model, inner, list)
  local index = model.weights:find "%.json$" and list[1] and internal.readJson(model.weights)
  local shards = {}
  for _, shard in pairs(index and index.weight_map or {}) do
    shards[tostring(shard):gsub("^%./", "")] = true
  end
  for _, name in ipairs(list) do
    local extension, path = name:match "%.(%a+)$" or "", model.folder .. inner .. name
    local isTorch = extension == "safetensors"
      or extension == "bin"
      or extension == "pt"
      or extension == "pth"
    if (isTorch or extension:find "^np[yz]$") and not isOtherForm(name) and not shards[inner .. name] then
      local part = isTorch and check.attempt(readWeights, blank(path), path)
      if part and part.kind == "weights" and part.entries[1] and part.entries[1].name then
        addPart(model, inner .. name, part)
      else
        addFiles(model, inner, { name })
      end
    end
  end
end

-- A folder with the architecture of the model that it lies in is a version of that, unless the model lists its parts.
local function isVersionOf(model, path)
  local own = not model.files["modules.json"] and model.config and model.config.model_type
  return own and own == (readConfig(path) or {}).model_type
end

local function holdsPart(path, found, depth)
  return any(found.weights, folder.isLoaded)
    or depth < MAX_DEPTH
      and any(
        found.folders,
        function(name) return any(folder.list(path .. name .. "/").weights, folder.isLoaded) end
      )
end

---@param isTemplate boolean? Only its files are wanted, so it may lack weights, or have some that cannot be read.
local function readFolder(path, depth, isTemplate)
  local model, found = blank(path), folder.list(path)
  model.folder, model.config = path, readConfig(path)
  addFiles(model, "", found.files)
  local pipeline = internal.readJson(path .. "model_index.json")
  local hasWeights = found.weights[1] and not pipeline
  if hasWeights and isTemplate then
    if not check.attempt(readWeights, model, path) then model.weights = nil end
  elseif hasWeights then
    readWeights(model, path)
  end

  local takesOthers = model.weights
    and not isTemplate
    and folder.isLoaded((select(2, folder.split(model.weights))))
  if takesOthers then addOtherWeights(model, "", found.weights) end
  for _, name in ipairs(found.folders) do
    local inner = name .. "/"
    local within = folder.list(path .. inner)
    local isOwn = pipeline and pipeline[name]
      or not isOtherForm(name) and not (within.weights[1] and isVersionOf(model, path .. inner))
    if isOwn and depth < MAX_DEPTH and holdsPart(path .. inner, within, depth + 1) then
      addPart(model, inner, readFolder(path .. inner, depth + 1))
    elseif not within.weights[1] or isOwn and takesOthers then
      addFiles(model, inner, within.files)
      if within.weights[1] then addOtherWeights(model, inner, within.weights) end
    end
  end
  return model
end

-- The folder that has the model's files, which in a Hugging Face cache is its current snapshot.
local function modelFolder(path)
  path = folder.withSlash(path)
  if internal.fileKind(path .. "snapshots") ~= "folder" or internal.fileKind(path .. "config.json") then
    return path
  end
  return (folder.split(internal.findCheckpoint(path)))
end

local read = {}

--- The path that a model's name stands for. The command replaces it, to look in the Hugging Face cache.
---@param name string
---@return string
function read.locate(name) return name end

--- The model at any path that `sp.load` takes, or in a folder of parts.
---@param path string
---@return statepack.model.Description
function read.model(path)
  path = read.locate(path)
  local root = internal.fileKind(path) == "folder" and modelFolder(path)
  if root and any(folder.list(root).files, function(name) return CONFIGURATIONS[name] end) then
    local model = readFolder(root, 0)
    model.path = path
    -- A configuration describes PyTorch's names, and not those of a model that was exported.
    local isExport = model.kind == "gguf" or (model.weights or ""):find "%.onnx$"
    if (model.weights or model.parts[1]) and not isExport then return model end
  end
  return readWeights(blank(path), path)
end

--- The folder that the option `like` names, whose own weights do not matter.
---@param path string
---@return statepack.model.Description
function read.template(path)
  path = read.locate(path)
  local kind = internal.fileKind(path)
  if kind ~= "folder" then
    check.fail(
      "like: %s %s",
      check.describe(path),
      kind and "is a file, not a model's folder" or "does not exist"
    )
  end
  return readFolder(modelFolder(path), 0, true)
end

return read
