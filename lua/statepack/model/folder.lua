--- What the names in a model's folder stand for. Paths of folders end in a slash.
local internal = require("statepack.core").internal
local set = require("statepack.model.names").set

local folder = {}

local WEIGHT_EXTENSIONS = set [[
  safetensors sft bin pt pth ckpt gguf ggml onnx onnx_data npy npz h5 hdf5 keras msgpack ot pb tflite mlmodel mlpackage
  tar zip pkl nemo pdparams
]]

-- What Hugging Face's libraries, and Mistral's, call the weights that they load.
local LOADED_STEMS = set "model pytorch_model diffusion_pytorch_model adapter_model consolidated"

local TOKENIZER_FILES = set [[
  tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json vocab.json vocab.txt merges.txt
  tekken.json bpe.codes normalizer.json source.spm target.spm chat_template.jinja chat_template.json
]]

-- Loaders look for these of their own accord, so one that an earlier model left would apply to the next.
local SETTINGS_FILES = set [[
  config.json generation_config.json preprocessor_config.json processor_config.json video_preprocessor_config.json
  modules.json sentence_bert_config.json config_sentence_transformers.json model_index.json params.json
  quantize_config.json quant_config.json hf_quant_config.json
]]

---@param path string
---@return string
function folder.withSlash(path) return path:sub(-1) == "/" and path or path .. "/" end

--- The folder of a file, which is empty for a bare name, and the file's name in it.
---@param path string
---@return string, string
function folder.split(path)
  local parent = path:match "^.*[/\\]" or ""
  return parent, path:sub(#parent + 1)
end

--- Whether saving to this path makes a model's folder.
---@param path string
---@return boolean
function folder.isFolder(path) return path:sub(-1) == "/" or internal.fileKind(path) == "folder" end

--- "model" for "model.fp16-00001-of-00002.safetensors".
---@param name string
---@return string
function folder.stem(name) return name:match "^[^.-]*" end

--- Whether a file has weights of any format, or is an index of their shards.
---@param name string
---@return boolean
function folder.isWeights(name)
  name = name:lower()
  return WEIGHT_EXTENSIONS[name:match "%.([^.]*)$" or ""]
    or name:find "%.index%.json$" ~= nil
    or name:find "%.index%.[^.]+%.json$" ~= nil
    or name:find "%.onnx%.data$" ~= nil
    or name:find "%.ckpt[.-]" ~= nil
end

--- Whether a file has weights under a name that a loader looks for.
---@param name string
---@return boolean
function folder.isLoaded(name)
  return LOADED_STEMS[folder.stem(name)] and (name:find "%.safetensors" or name:find "%.bin") ~= nil or false
end

--- Whether a file belongs to the tokenizer. The chat template does.
---@param name string Its path inside the model's folder.
---@return boolean
function folder.isTokenizerFile(name)
  return TOKENIZER_FILES[name]
    or name:find "^[^/]*%.model$" ~= nil
    or name:find "^[^/]*%.tiktoken$" ~= nil
    or name:find "^tokenizer%.model%.v%d" ~= nil
    or name:find "^additional_chat_templates/" ~= nil
end

--- Whether a file changes what a loader makes of any weights beside it.
---@param name string Its path inside the model's folder.
---@return boolean
function folder.isSettings(name) return SETTINGS_FILES[name] or folder.isTokenizerFile(name) end

--- The names in a folder, but for hidden ones: its `weights`, its other `files`, and its `folders`. They are empty
--- if there is no such folder.
---@param path string
---@return {weights: string[], files: string[], folders: string[]}
function folder.list(path)
  local found = { weights = {}, files = {}, folders = {} }
  for _, name in ipairs(internal.fileKind(path) == "folder" and internal.listFolder(path) or {}) do
    local kind = name:sub(1, 1) ~= "." and internal.fileKind(path .. name)
    if kind then table.insert(found[folder.isWeights(name) and "weights" or kind .. "s"], name) end
  end
  return found
end

return folder
