--- Saving a model's folder: what its weights are called, and which files go beside them. src/format/folder.c
--- writes those. It is private, and its functions are to be called from inside an exported one.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local json = require "statepack.json"

local folder = {}

local MAX_FILES = 1000

local WEIGHT_EXTENSIONS = {}
for extension in
  ("safetensors sft bin pt pth ckpt gguf ggml onnx onnx_data npy npz h5 hdf5 keras msgpack ot pb tflite mlmodel mlpackage tar zip pkl nemo pdparams"):gmatch "%S+"
do
  WEIGHT_EXTENSIONS[extension] = true
end

--- Weights, or what would lead a loader to them: an index of shards, or an adapter's settings.
local function belongsToWeights(name)
  name = name:lower()
  return WEIGHT_EXTENSIONS[name:match "%.([^.]*)$"]
    or name:find "%.index%.json$"
    or name:find "%.index%.[^.]+%.json$"
    or name:find "%.onnx%.data$"
    or name:find "%.ckpt[.-]"
    or name == "adapter_config.json"
end

local function withSlash(path) return path:sub(-1) == "/" and path or path .. "/" end

--- Whether saving to this path makes a model's folder.
---@param path string
---@return boolean
function folder.isFolder(path) return path:sub(-1) == "/" or internal.fileKind(path) == "folder" end

--- The folder that has the model's files, which in a Hugging Face cache is its current snapshot.
local function findModel(like)
  check.expect(type(like) == "string", "a model's folder for like", like)
  local kind = internal.fileKind(like)
  if kind ~= "folder" then
    check.fail(
      "like: %s %s",
      check.describe(like),
      kind and "is a file, not a model's folder" or "does not exist"
    )
  end
  like = withSlash(like)
  if internal.fileKind(like .. "snapshots") ~= "folder" or internal.fileKind(like .. "config.json") then
    return like
  end
  return (internal.findCheckpoint(like):match "^.*[/\\]")
end

--- The names of a folder's files and of its folders, leaving out hidden ones and weights; and whether it has weights.
local function list(path)
  local names, hasWeights = { file = {}, folder = {} }, false
  for _, name in ipairs(internal.listFolder(path)) do
    local kind = name:sub(1, 1) ~= "." and internal.fileKind(path .. name)
    if kind and belongsToWeights(name) then
      hasWeights = true
    elseif kind then
      table.insert(names[kind], name)
    end
  end
  return names.file, names.folder, hasWeights
end

--- The paths, inside a model's folder, of what is not its weights. A folder in it may hold settings, as
--- sentence-transformers' 1_Pooling does. One that holds weights is another form of the model, and is left out.
local function otherFiles(model)
  local names, folders = list(model)
  for _, inner in ipairs(folders) do
    local innerNames, _, hasWeights = list(model .. inner .. "/")
    for _, name in ipairs(hasWeights and {} or innerNames) do
      names[#names + 1] = inner .. "/" .. name
    end
  end
  if #names > MAX_FILES then
    check.fail("like: %s has %d other files, past the limit of %d", check.describe(model), #names, MAX_FILES)
  end
  return names
end

--- `stem`, if `path` is a folder whose weights go by it and not by transformers' names.
local function usedStem(path, stem)
  if not path or internal.fileKind(path) ~= "folder" then return nil end
  local used
  for _, name in ipairs(internal.listFolder(path)) do
    local own = belongsToWeights(name) and name:match "^[^.-]*"
    if own == "model" or own == "pytorch_model" then return nil end
    if own == stem then used = stem end
  end
  return used
end

--- diffusers and PEFT look only for their own names, and would go on loading the old weights.
local function weightsName(path, model, variant)
  local stem = usedStem(path, "adapter_model")
    or usedStem(path, "diffusion_pytorch_model")
    or usedStem(model, "diffusion_pytorch_model")
    or "model"
  if variant == nil then return stem .. ".safetensors" end
  local isName = type(variant) == "string" and variant:find "^[0-9A-Za-z_-]+$"
  check.expect(isName, 'a name such as "fp16" for variant', variant)
  return stem .. "." .. variant .. ".safetensors"
end

--- Returns the path of the file to save. For a folder, a plan follows, whose `files` each have a `path`, and
--- an `original` to copy or a `text`.
---@param path string
---@param options table
---@return string
---@return table?
function folder.plan(path, options)
  if not folder.isFolder(path) then
    for _, key in ipairs { "like", "config", "variant" } do
      if options[key] ~= nil then
        check.fail("%s is for a model's folder: end the path %s with a slash", key, check.describe(path))
      end
    end
    return path
  end
  path = withSlash(path)
  local config, variant = options.config, options.variant
  check.expect(config == nil or type(config) == "table", "a table for config", config)
  local model = options.like ~= nil and findModel(options.like)
  local files, baseConfig = {}, path .. "config.json"
  for _, name in ipairs(model and otherFiles(model) or {}) do
    if config and name == "config.json" then
      baseConfig = model .. name
    else
      files[#files + 1] = { path = path .. name, original = model .. name }
    end
  end
  if config then
    files[#files + 1] = { path = path .. "config.json", text = json.override(baseConfig, config) }
  end
  return path .. weightsName(path, model, variant), { files = files, variant = variant }
end

return folder
