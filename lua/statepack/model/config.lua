--- Keeps config.json true to the weights that are written beside it.
local check = require "statepack.check"
local dtypes = require "statepack.model.dtypes"
local json = require "statepack.json"
local layers = require "statepack.model.layers"
local names = require "statepack.model.names"

local config = {}

local DTYPE_KEYS = { "dtype", "torch_dtype" }

--- Calls `f(object, path)` on a configuration and on those of its submodels, whose path is like "text_config.".
---@param settings table
---@param f fun(object: table, path: string)
---@param path string?
function config.eachSection(settings, f, path)
  f(settings, path or "")
  for key, value in pairs(settings) do
    local isSubmodel = key == "encoder" or key == "decoder" or tostring(key):find "_config$"
    if isSubmodel and type(value) == "table" and key ~= "quantization_config" then
      config.eachSection(value, f, (path or "") .. key .. ".")
    end
  end
end

--- The floating type that most values have.
---@param entries statepack.model.Entry[]
---@return string?
function config.mainType(entries)
  local counts, main = {}, nil
  for _, entry in ipairs(entries) do
    if entry.floating and not names.isStaleBuffer(entry) then
      counts[entry.dtype] = (counts[entry.dtype] or 0) + entry.count
      if counts[entry.dtype] > (counts[main] or 0) then main = entry.dtype end
    end
  end
  return main
end

local function hasNarrowMatrix(entries)
  for _, entry in ipairs(entries) do
    local isNarrow = not entry.floating or entry.dtype:find "^f8"
    if isNarrow and #entry.shape > 1 and not names.isStaleBuffer(entry) then return true end
  end
  return false
end

-- Returns whether the model is quantized still. One whose weights have all become floats has either had its scales
-- applied and dropped, or has merely been cast.
local function stateQuantization(settings, changes, before, written)
  if not settings.quantization_config or changes.quantization_config ~= nil then
    return settings.quantization_config
  end
  if hasNarrowMatrix(written) or not hasNarrowMatrix(before) then return true end
  local kept = names.index(written)
  for _, entry in ipairs(before) do
    if not kept[entry.name or false] then
      changes.quantization_config = json.absent
      return false
    end
  end
  check.fail "config.json is that of a quantized model, whose weights have been cast: apply their scales, and drop those"
end

-- Transformers reads `dtype` before the older `torch_dtype`. With neither, it goes by whichever entry comes first.
local function stateType(settings, changes, before, written, isQuantized)
  local main, stated = config.mainType(written), false
  local name = changes.dtype or changes.torch_dtype or not isQuantized and dtypes.toTorch(main)
  if not name then return end
  config.eachSection(settings, function(section, path)
    for _, key in ipairs(DTYPE_KEYS) do
      if dtypes.fromTorch(section[key]) then
        changes[path .. key], stated = changes[path .. key] or name, stated or path == ""
      end
    end
  end)
  if not stated and settings.model_type and main ~= config.mainType(before) then
    changes.dtype, changes.torch_dtype = name, name
  end
end

local function stateVocabulary(settings, changes, before, written)
  local old, new = names.embedding(before), names.embedding(written)
  if not (old and new) or old.shape[1] == new.shape[1] then return end
  config.eachSection(settings, function(section, path)
    local key = path .. "vocab_size"
    if section.vocab_size == old.shape[1] then changes[key] = changes[key] or new.shape[1] end
  end)
end

-- A list such as `layer_types` has an item for each layer. Which layers were kept is known only to the caller.
local function resizeList(list, key, count, keepsPlaces)
  local items = {}
  for i = 1, math.max(#list, count) do
    if (i > #list and keepsPlaces) or (i <= #list and not keepsPlaces and list[i] ~= list[1]) then
      check.fail(
        "there are %d layers now, and config.json has a %s for each of %d: set it too",
        count,
        key,
        #list
      )
    end
    if i <= count then items[i] = list[math.min(i, #list)] end
  end
  return items
end

local function stateStack(settings, changes, stack, oldCount, keepsPlaces)
  local keys, section, path = layers.countKeys(settings, stack.prefix)
  local stated = keys[1] and section[keys[1]:sub(#path + 1)]
  if not stated or (oldCount or stated) == stack.count and stack.last < stack.count then return end
  local isCounted = (oldCount or stated) >= stated -- Layers past the count are not loaded, as those for drafting.
  if not isCounted or stack.count == stated and stack.last < stated then return end
  if stack.last >= stack.count then
    check.fail(
      "the layers %s are not numbered from 0 without a gap: rename them",
      check.describe(stack.prefix)
    )
  end
  local count = changes[keys[1]] or stack.count
  for _, key in ipairs(keys) do
    changes[key] = changes[key] or count
  end
  -- T5's decoder has as many layers as its encoder, unless a key says otherwise.
  if
    settings.is_encoder_decoder
    and stack.prefix:find "^encoder%.block%."
    and not settings.num_decoder_layers
  then
    changes.num_decoder_layers = changes.num_decoder_layers or stated
  end
  for key, list in pairs(section) do
    local perLayer = type(list) == "table" and #list == stated and tostring(key):find "layer"
    if perLayer and changes[path .. key] == nil then
      changes[path .. key] = resizeList(list, key, count, keepsPlaces and count <= stated)
    end
  end
end

local function stateLayers(settings, changes, before, written, keepsPlaces)
  local old, new = layers.stacks(before), layers.stacks(written)
  for _, stack in ipairs(new) do
    local earlier = old[stack.prefix] or #old == 1 and #new == 1 and old[1]
    if earlier and earlier.last < earlier.count or #old == 0 and #new == 1 then
      stateStack(settings, changes, stack, earlier and earlier.count, keepsPlaces)
    end
  end
end

--- Adds to `changes` the keys that state the type, the vocabulary and the layers of what was written. Keys that it has
--- already stay as they are.
---@param settings table The config.json that `changes` apply to.
---@param changes table<string, any>
---@param before statepack.model.Entry[] What `settings` described, as far as that is known.
---@param written statepack.model.Entry[]
---@param keepsPlaces boolean? Each layer is known to have the number that it had before.
function config.restate(settings, changes, before, written, keepsPlaces)
  stateType(settings, changes, before, written, stateQuantization(settings, changes, before, written))
  stateVocabulary(settings, changes, before, written)
  stateLayers(settings, changes, before, written, keepsPlaces)
end

return config
