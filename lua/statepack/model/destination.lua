--- Where a model is written, and what may be replaced there.
local check = require "statepack.check"
local folder = require "statepack.model.folder"
local internal = require("statepack.core").internal
local names = require "statepack.model.names"
local read = require "statepack.model.read"

local destination = {}

-- The stems of the weights in a folder that loaders look for.
local function stemsIn(found)
  local stems = {}
  for _, name in ipairs(found.weights) do
    if folder.isLoaded(name) then stems[folder.stem(name)] = true end
  end
  return stems
end

local function holdsAdapter(path)
  local stems = stemsIn(folder.list(path))
  return internal.fileKind(path .. "adapter_config.json")
    or stems.adapter_model and not (stems.model or stems.pytorch_model)
end

-- An adapter's names are known by their marks, or by being those of the adapter that they come from or replace.
local function areAdapter(entries, path, like)
  if names.areAdapter(entries) then return true end
  local model = like and like.kind == "adapter" and like
    or holdsAdapter(path) and check.attempt(read.model, path)
  if not (model and model.kind == "adapter") then return false end
  local known = names.index(model.entries)
  for _, entry in ipairs(entries) do
    if not known[entry.name or false] then return false end
  end
  return true
end

--- What the weights are called in the folder at `path`, without an extension. Diffusers and PEFT look only for their own
--- names. Raises if a model would meet an adapter there: Transformers would load the one on top of the other.
---@param path string
---@param like statepack.model.Description?
---@param entries statepack.model.Entry[]
---@return string
function destination.stem(path, like, entries)
  local stems, hasAdapter = stemsIn(folder.list(path)), holdsAdapter(path)
  local hasModel = stems.model or stems.pytorch_model
  if (hasAdapter or like and like.kind == "adapter") and areAdapter(entries, path, like) then
    if hasAdapter or not (hasModel or stems.diffusion_pytorch_model) then return "adapter_model" end
    check.fail("%s holds a model, and this is an adapter: write to another folder", check.describe(path))
  end
  if hasAdapter then
    check.fail(
      "%s holds an adapter, and this is a whole model: write to another folder",
      check.describe(path)
    )
  end
  local own = like and like.weights and folder.stem((select(2, folder.split(like.weights))))
  if own == "diffusion_pytorch_model" or own == "consolidated" and not (like and like.config) then
    if hasModel then
      check.fail("%s holds a model of another kind: write to another folder", check.describe(path))
    end
    return own
  end
  local isDiffusers = like and like.config and like.config._diffusers_version
    or not own and stems.diffusion_pytorch_model
  return isDiffusers and not hasModel and "diffusion_pytorch_model" or "model"
end

--- The files at `path` that a loader would apply to a new model with these `files`, though they are not its own. They go
--- with the earlier model that they belong to. Without one, somebody has put them there: a tokenizer stays if the new
--- model has none, and anything else is refused.
---@param path string
---@param files table<string, statepack.model.File|false>
---@return string[]
function destination.staleFiles(path, files)
  local found, hasTokenizer, stale = folder.list(path), false, {}
  local inner = { ["additional_chat_templates/"] = true }
  for name in pairs(files) do
    hasTokenizer = hasTokenizer or folder.isTokenizerFile(name)
    inner[folder.split(name)] = true -- such as a pipeline's tokenizer/
  end
  for prefix in pairs(inner) do
    for _, name in ipairs(prefix ~= "" and folder.list(path .. prefix).files or {}) do
      table.insert(found.files, prefix .. name)
    end
  end
  local hadModel = next(stemsIn(found)) or internal.fileKind(path .. "model_index.json")
  for _, name in ipairs(found.files) do
    if
      (folder.isSettings(name) or folder.isSettings((select(2, folder.split(name))))) and not files[name]
    then
      if hadModel then
        stale[#stale + 1] = name
      elseif hasTokenizer or not folder.isTokenizerFile(name) then
        check.fail("%s would override the new model's settings: remove it", check.describe(path .. name))
      end
    end
  end
  return stale
end

--- Raises if the file at `path` holds more than the new one could: what training keeps beside its tensors, or the
--- header that makes a GGUF file a model.
---@param path string
---@param metadata any The new file's.
function destination.checkReplaceable(path, metadata)
  -- Most saves replace a safetensors file, which holds neither, and they need not wait for its header.
  if path:find "%.safetensors$" or internal.fileKind(path) ~= "file" then return end
  local old = check.attempt(read.model, path) or {}
  local key = "general.architecture"
  if old.kind == "checkpoint" then
    check.fail(
      "%s holds more than a table of tensors, and the rest would be lost: write to another path",
      check.describe(path)
    )
  elseif old.kind == "gguf" and old.metadata[key] and not (type(metadata) == "table" and metadata[key]) then
    check.fail(
      "%s has a model's settings and tokenizer, which would be lost: save with its metadata, or to another path",
      check.describe(path)
    )
  end
end

local HEADERLESS = names.set "pytorch pt pth bin ckpt npz"

--- Raises if the source is an adapter whose alpha is only in its header, and the new file can have none. The alpha
--- would then be taken for the rank. No other metadata changes what tensors compute in these formats.
---@param path string
---@param format any The option.
---@param source statepack.Source
function destination.checkKeepsAlpha(path, format, source)
  if not HEADERLESS[format or path:lower():match "%.(%w+)$" or ""] then return end
  local header = source.metadata
  for _, key in ipairs((header.lora_adapter_metadata or header.ss_network_alpha) and source.keys or {}) do
    local module = tostring(key):match "^(.*)%.lora[_.]"
    if module and (header.lora_adapter_metadata or not source:has(module .. ".alpha")) then
      check.fail("the adapter has its alpha in its header, which %s cannot hold", check.describe(path))
    end
  end
end

return destination
