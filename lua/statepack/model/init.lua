--- A model is more than its tensors: it has a configuration, a tokenizer, ties, and often several parts. `read` gives all
--- that as one description, and `write` is how every model reaches the disk. This folder is private, and its functions
--- are to be called from inside an exported one.
local check = require "statepack.check"
local folder = require "statepack.model.folder"
local read = require "statepack.model.read"
local write = require "statepack.model.write"

local model = {
  read = read.model,
  write = write.model,
  eachPart = write.eachPart,
  checkPlace = write.checkPlace,
  isFolder = folder.isFolder,
  isTokenizerFile = folder.isTokenizerFile,
}

--- The options of `save`.
model.saveOptions =
  { "metadata", "format", "maxShardSize", "quantize", "metadataTypes", "like", "config", "variant" }

--- The options of whatever writes one entry at a time.
model.writeOptions = { "progress", (table.unpack or unpack)(model.saveOptions) }

--- The description of a model to write, with the options that a caller has given for it.
---@param new statepack.model.New
---@param options table
---@return statepack.model.New
function model.withOptions(new, options)
  check.expect(
    options.like == nil or type(options.like) == "string",
    "a model's folder for like",
    options.like
  )
  for _, key in ipairs(model.writeOptions) do
    if new[key] == nil then new[key] = options[key] end
  end
  return new
end

return model
