--- Recognises quantized weights: integers or 8-bit floats that mean nothing without a scale or a zero point
--- stored beside them. No values are looked at.
local check = require "statepack.check"
local config = require "statepack.model.config"
local entriesOf = require("statepack.model.entries").of
local folder = require "statepack.model.folder"
local internal = require("statepack.core").internal
local set = require("statepack.model.names").set

-- Words in the last part of a name. GPTQ, AWQ, bitsandbytes, compressed-tensors, MLX, HQQ, Quanto, MXFP4, ONNX
-- and the FP8 checkpoints all keep to these.
local SCALE_WORDS = set [[
  scale scales scaling zero zeros qzeros zeropoint zp scb absmax suh svh s wscale wscales wzeros qscale qscales
]]
local WEIGHT_WORDS =
  set "weight weights qweight w b kernel embedding blocks codes trellis quantized packed qidxs"
-- A name that ends in one of the first is a buffer's. The second mark a learnt gain, as in `logit_scale`.
local BUFFER_WORDS, GAIN_WORDS = set "mask bias index ids idx shape format", set "logit layer loss"

local function hasWord(leaf, words)
  for word in leaf:gsub("(%l)(%u)", "%1_%2"):lower():gmatch "%w+" do
    if words[word] then return true end
  end
  return false
end

local function isScale(leaf) return hasWord(leaf, SCALE_WORDS) and not GAIN_WORDS[leaf:match "(%a+)_scale"] end

local function split(name)
  local module, leaf = name:match "^(.*)[./]([^./]*)$"
  return module or "", leaf or name
end

local function isEightBit(dtype) return dtype:find "^[iuf]8" ~= nil end

-- The scale that belongs to `entry`, if it has one.
---@param scales table<string, string[]> The names of the scales in each module.
local function scaleOf(entry, scales)
  local name = entry.name:gsub("%._data", "") -- Quanto keeps values and scales below the weight's name.
  local module, leaf = split(name)
  if hasWord(leaf, SCALE_WORDS) or BUFFER_WORDS[leaf:match "%a*$"] then return nil end
  if scales[name] then return scales[name][1] end
  local isWeight = hasWord(leaf, WEIGHT_WORDS) or isEightBit(entry.dtype) and #entry.shape > 1
  for _, scale in ipairs(scales[module] or {}) do
    if isWeight or scale:sub(1, #name + 1) == name .. "_" then return scale end
  end
end

-- Which entry is a quantized weight by its name and type, if any is.
local function findEntry(entries)
  local suspects, scales, packed = {}, {}, {}
  for _, entry in ipairs(entries) do -- bitsandbytes can pack its 4-bit weights into any type, floating ones too.
    local weight = entry.name and entry.name:match "^(.*)%.quant_state%.bitsandbytes"
    if weight then packed[weight] = true end
  end
  for _, entry in ipairs(entries) do
    local narrow = not entry.floating and entry.dtype:find "^[iu]%d" or isEightBit(entry.dtype)
    narrow = narrow or packed[entry.name or false]
    if narrow and entry.name and #entry.shape > 0 then suspects[#suspects + 1] = entry end
  end
  if #suspects == 0 then return nil end

  for _, entry in ipairs(entries) do
    local module, leaf = split(entry.name)
    if isScale(leaf) then
      module = module:match "^(.*)%.weight_[%w_]*quant%a*$" or module -- A weight's quantizer is a module of its own.
      scales[module] = scales[module] or {}
      table.insert(scales[module], entry.name)
    end
  end
  for _, entry in ipairs(suspects) do
    local scale = scaleOf(entry, scales)
    if scale then
      local found = check.entry(entry.index, entry.name)
      return ("%s is quantized (%s, with %s)"):format(found, entry.dtype, check.describe(scale))
    end
  end
end

-- The key by which a configuration declares that its model is quantized. MLX and compressed-tensors have their own.
local function findKey(model)
  local settings, parent, name = model.config, folder.split(model.weights or "")
  if not model.folder and folder.isLoaded(name) then settings = internal.readJson(parent .. "config.json") end
  local found
  config.eachSection(settings or {}, function(section, path)
    for _, key in ipairs { "quantization_config", "compression_config", "quantization" } do
      if type(section[key]) == "table" and next(section[key]) then found = found or path .. key end
    end
  end)
  return found and "it is quantized (config.json has a " .. found .. ")"
end

local quantized = {}

--- What shows that a model is quantized, or nil if it is not.
---@param model statepack.model.Description|{entries: statepack.model.Entry[]}
---@return string?
function quantized.evidence(model) return findEntry(model.entries) or findKey(model) end

--- Raises if a model that is to be merged is quantized.
---@param model statepack.model.Description|{entries: statepack.model.Entry[]}
---@param label string Which model this is.
function quantized.refuse(model, label)
  local evidence = quantized.evidence(model)
  if evidence then
    check.fail("%s: %s: merge the unquantized models, and quantize the result", label, evidence)
  end
end

--- Raises if the option `dtype` would cast 8-bit floats that have scales.
---@param layout any Of the whole checkpoint.
---@param path string?
function quantized.checkCast(layout, path)
  local evidence =
    quantized.evidence { entries = entriesOf(layout), weights = path and internal.findCheckpoint(path) }
  if evidence then
    check.fail("%s, and dtype would not apply its scales: read it as it is, and multiply by them", evidence)
  end
end

return quantized
