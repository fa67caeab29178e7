--- Converting to GGUF: what is copied as it is stored, and what the header then says. The writer itself keeps
--- `general.file_type` true, and knows what llama-quantize spares (src/format/gguf/).
local check = require "statepack.check"
local entries = require "statepack.model.entries"
local internal = require("statepack.core").internal
local json = require "statepack.json"
local names = require "statepack.model.names"

local gguf = {}

local BLOCK_LENGTH = 32 -- of both types that can be written

local CONVERTERS = {
  transformers = "convert_hf_to_gguf.py",
  parts = "convert_hf_to_gguf.py",
  adapter = "convert_lora_to_gguf.py",
}

-- How the keys end that llama.cpp reads only as floats, however they are typed.
local FLOAT_KEYS = { "freq_base", "freq_base_swa", "epsilon", "factor", "scale", "softcapping" }

--- Whether writing to this path gives a GGUF file.
---@param path string
---@return boolean
function gguf.isFile(path) return path:lower():find "%.gguf$" ~= nil and internal.fileKind(path) ~= "folder" end

--- Raises if this model's entries, written to a GGUF file, would only look like a model to llama.cpp.
---@param model statepack.model.Description
function gguf.checkSource(model)
  local label, converter = check.describe(model.path), CONVERTERS[model.kind]
  if converter then
    check.fail(
      "llama.cpp needs other names and settings than %s has: convert it with llama.cpp's %s",
      label,
      converter
    )
  elseif model.kind ~= "gguf" and model.metadata["general.architecture"] then
    check.fail(
      "%s has a GGUF header only as text, which llama.cpp cannot read: start from the GGUF file",
      label
    )
  end
end

-- The layer of llama.cpp's model that an entry belongs to.
local function layerOf(key) return type(key) == "string" and tonumber(key:match "^blk%.(%d+)%.") or nil end

-- The header gets the count of the layers that are left, and each one's item of the lists by layer. Without an
-- embedding, the file is plainly a piece of a model, and may have any of them.
local function restateLayers(header, oldKeys, newEntries)
  local prefix = tostring(header["general.architecture"]) .. "."
  local oldCount, origins, count, last = header[prefix .. "block_count"], {}, 0, -1
  for i, entry in ipairs(newEntries) do
    local layer, origin = layerOf(entry.name), layerOf(oldKeys[i])
    if layer and origin and not origins[layer] then
      origins[layer], count, last = origin, count + 1, math.max(last, layer)
    end
  end
  if oldCount and count ~= last + 1 and names.embedding(newEntries) then
    check.fail 'the layers "blk." are not numbered from 0 without a gap: --rename them'
  end
  if not oldCount or count == 0 or count ~= last + 1 then return end
  for key, list in pairs(header) do
    if
      key:sub(1, #prefix) == prefix
      and type(list) == "table"
      and #list == oldCount
      and not key:find "sections$"
    then
      header[key] = {}
      for layer = 0, last do
        header[key][layer + 1] = list[origins[layer] + 1]
      end
    end
  end
  header[prefix .. "block_count"] = count
end

local function isFloatKey(key)
  for _, ending in ipairs(FLOAT_KEYS) do
    if key:sub(-#ending) == ending then return true end
  end
  return false
end

-- A key keeps its type, and those that describe the model are text, so a name may be set to 7, and a float to 1. null removes a key.
local function set(header, types, key, text)
  if key == "general.file_type" or key == "general.quantization_version" then
    check.fail("--set %s: that follows from the entries", key)
  end
  local old, value = header[key], json.fromArgument(text)
  local isText = type(old) == "string"
    or old == nil and type(value) ~= "table" and key:find "^general%.[^.]*$" and key ~= "general.alignment"
  if isText and value ~= nil then value = text end
  if old ~= nil and type(old) ~= "string" and type(value) == "string" then
    check.fail(
      "--set %s: expected a %s, got %s",
      key,
      type(old) == "table" and "list" or type(old),
      check.describe(text)
    )
  end
  if old == nil and value == nil then check.fail("--set %s: the header has no such key to remove", key) end
  if old == nil and type(value) == "number" and (isFloatKey(key) or text:find "[.eE]") then
    types[key] = "f32"
  end
  header[key] = value
end

--- Makes a conversion fit for GGUF. `new.produce` casts the entries of `new.sources[1]`, one for one; it is then called
--- only for those that are to be cast.
---@param new statepack.model.New
---@param dtype string?
---@param settings string[][] The keys to set in the header, each with its value as it was typed.
function gguf.adapt(new, dtype, settings)
  local source, cast = new.sources[1], assert(new.produce)
  local header, old, named = source.metadata, entries.of(source.layout), entries.of(new.layout)
  local isCopy = #old == #internal.describeEntries(new.like.weights)
  for i, entry in ipairs(old) do
    isCopy = isCopy and entry.name == named[i].name
  end
  if not isCopy then restateLayers(header, source.keys, named) end
  new.metadataTypes = {}
  for _, setting in ipairs(settings) do
    set(header, new.metadataTypes, setting[1], setting[2])
  end

  function new.produce(key, index)
    local entry = old[index]
    local stored = source.stored[source.keys[index]] or entry.dtype
    local isSpared = header["general.architecture"]
      and named[index].name
      and internal.isSpared(key, new.layout, index)
    local changes = entry.floating and not isSpared
    local quantizes = changes
      and new.quantize
      and entry.shape[2]
      and entry.shape[#entry.shape] % BLOCK_LENGTH == 0
    local wanted = quantizes and new.quantize:upper() or changes and dtype or stored
    if wanted == stored and new.like.kind == "gguf" then return source:asStored(index) end
    return (quantizes or not changes) and source:get(index) or cast(key, index)
  end
end

return gguf
