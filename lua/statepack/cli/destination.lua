--- What the commands that write a model share: where OUT leads, and how to write there.
local folder = require "statepack.model.folder"
local gguf = require "statepack.model.gguf"
local internal = require("statepack.core").internal
local output = require "statepack.cli.output"
local set = require("statepack.model.names").set

local destination = {}

local FILE_EXTENSIONS = set "safetensors sft gguf pt pth bin ckpt npy npz onnx h5"

--- The options for `model.write` that every such command has.
---@param args table
---@return table
function destination.options(args)
  return {
    maxShardSize = tonumber(args.max_shard_size or "") or args.max_shard_size,
    progress = output.showsProgress(),
  }
end

--- OUT, as the writer takes it. A model's folder gives a whole folder, unless OUT is named like a file, or is one.
---@param out string
---@param model statepack.model.Description
---@return string
function destination.path(out, model)
  if gguf.isFile(out) then gguf.checkSource(model) end
  local isFile = FILE_EXTENSIONS[out:lower():match "%.(%w+)$"] or internal.fileKind(out) == "file"
  return model.folder and not isFile and folder.withSlash(out) or out
end

return destination
