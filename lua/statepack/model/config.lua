--- Keeps config.json true to the weights that are written beside it.
local check = require "statepack.check"
local dtypes = require "statepack.model.dtypes"
local json = require "statepack.json"
local layers = require "statepack.model.layers"
local names = require "statepack.model.names"
local restack = require "statepack.model.restack"

local config = {}

--- Gives the number that each layer of a stack had before, or nil if that is not known or none has moved.
---@alias statepack.model.Origins fun(stack: statepack.model.Stack, isResized: boolean): integer[]?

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
  -- Of several types, the one that is stated may be the wider on purpose.
  local declared = main == config.mainType(before)
    and dtypes.fromTorch(settings.dtype or settings.torch_dtype)
  for _, entry in ipairs(written) do
    if entry.dtype == declared and not names.isStaleBuffer(entry) then main = entry.dtype end
  end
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

-- A list such as `layer_types` has an item for each layer. Unless they are all alike, it matters which layers are left.
local function resizeList(list, key, count)
  local items = {}
  for i = 1, math.max(#list, count) do
    if i <= #list and list[i] ~= list[1] then
      check.fail(
        "there are %d layers now, and config.json has a %s for each of %d: set it too",
        count,
        key,
        #list
      )
    end
    items[i] = i <= count and list[1] or nil
  end
  return items
end

-- The keys that count a stack which had `oldCount` layers. A file may have a few more, for drafting, which are not loaded.
local function keysOf(settings, stack, oldCount, isOnly)
  local candidates, section, path = layers.countKeys(settings, stack.prefix)
  local keys = {}
  for _, key in ipairs(candidates) do
    local stated = section[key:sub(#path + 1)]
    if not oldCount or stated == oldCount or isOnly and stated < oldCount then keys[#keys + 1] = key end
  end
  return keys, section, path
end

-- With the number that each layer had before, all that config.json says or implies of it can follow it.
local function followOrigins(settings, changes, before, stack, origins)
  local old = { label = "the model", config = settings, layouts = layers.layouts(before, stack.prefix) }
  local picks, derived = {}, {}
  old.count = #old.layouts + 1
  for i, number in ipairs(origins) do
    picks[i] = { from = old, number = number }
  end
  restack(derived, old, stack.prefix, picks)
  for key, value in pairs(derived) do
    if changes[key] == nil then changes[key] = value end
  end
end

local function stateCount(changes, keys, section, path, count)
  local stated = section[keys[1]:sub(#path + 1)]
  count = changes[keys[1]] or count
  for _, key in ipairs(keys) do
    changes[key] = changes[key] or count
  end
  for key, list in pairs(count ~= stated and section or {}) do
    local perLayer = type(list) == "table" and #list == stated and tostring(key):find "layer"
    if perLayer and changes[path .. key] == nil then changes[path .. key] = resizeList(list, key, count) end
  end
end

local function stateStack(job, stack, earlier)
  local settings, changes, oldCount = job.settings, job.changes, earlier and earlier.count
  local keys, section, path = keysOf(settings, stack, oldCount, job.isOnly)
  local isResized = stack.count ~= oldCount or stack.last >= stack.count
  if not keys[1] then
    if
      isResized
      and oldCount
      and settings.model_type
      and layers.isStackName(stack.prefix)
      and not job.isSteered
    then
      local problem =
        "there are %d layers in %s now, not %d, and no known key of config.json counts them: set it"
      check.fail(problem, stack.count, check.describe(stack.prefix), oldCount)
    end
    return
  end
  if stack.last >= stack.count then
    check.fail(
      "the layers %s are not numbered from 0 without a gap: rename them",
      check.describe(stack.prefix)
    )
  end
  local origins = earlier and earlier.prefix == stack.prefix and job.origins and job.origins(stack, isResized)
  if origins then
    followOrigins(settings, changes, job.before, stack, origins)
  elseif isResized then
    stateCount(changes, keys, section, path, stack.count)
  end
end

local function stateLayers(job, written)
  local old, new = layers.stacks(job.before), layers.stacks(written)
  job.isOnly = #old <= 1 and #new == 1
  -- T5's decoder has as many layers as its encoder, unless a key says otherwise.
  local settings, decoder = job.settings, old["decoder.block."]
  local isImplied = decoder
    and old["encoder.block."]
    and settings.num_layers
    and not settings.num_decoder_layers
  if isImplied then
    job.settings = setmetatable({ num_decoder_layers = decoder.count }, { __index = settings })
  end
  for _, stack in ipairs(new) do
    local earlier = old[stack.prefix] or job.isOnly and old[1] or nil
    if earlier and earlier.last < earlier.count or not earlier and job.isOnly then
      stateStack(job, stack, earlier)
    end
  end
  if isImplied and job.changes.num_layers then
    job.changes.num_decoder_layers = job.changes.num_decoder_layers or decoder.count
  end
end

--- Adds to `changes` the keys that state the type, the vocabulary and the layers of what was written. Keys that it has
--- already stay as they are.
---@param settings table The config.json that `changes` apply to.
---@param changes table<string, any>
---@param before statepack.model.Entry[] What `settings` described, as far as that is known.
---@param written statepack.model.Entry[]
---@param origins statepack.model.Origins?
function config.restate(settings, changes, before, written, origins)
  local job = { settings = settings, changes = changes, before = before, origins = origins }
  job.isSteered = next(changes) ~= nil
  stateType(settings, changes, before, written, stateQuantization(settings, changes, before, written))
  stateVocabulary(settings, changes, before, written)
  stateLayers(job, written)
  -- With this key, Transformers looks for the weights under another name than the one that they now have.
  if settings.transformers_weights then changes.transformers_weights = json.absent end
end

return config
