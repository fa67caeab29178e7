--- What config.json must say when a stack is rebuilt from layers of several models, or in another order. Each layer
--- has to compute in its new place what it did in its old one; where config.json cannot say that, this raises.
local architecture = require "statepack.model.architectures"
local check = require "statepack.check"
local json = require "statepack.json"
local layers = require "statepack.model.layers"
local set = require("statepack.model.names").set

--- A model's stack.
---@class statepack.model.Origin
---@field label string
---@field config table?
---@field layouts table<integer, string> By each layer's number, a text that is equal for the same names and shapes.
---@field count integer

-- Lists with an item for each layer, beside those that have "layer" in their key.
local PER_LAYER = set [[
  attention_window sliding_windows activation_sparsity_pattern intermediate_size num_experts moe_topk block_configs
  num_query_heads num_kv_heads ffn_multipliers indexer_types compress_ratios hybrid_override_pattern
]]

-- Lists of the numbers of some layers.
local NUMBERS =
  set "mlp_only_layers moe_layers cross_attention_layers full_attn_idxs attn_layer_indices hybrid_layer_ids"

-- With these, what a layer computes depends on its number.
local BY_NUMBER = set "scale_attn_by_inverse_layer_idx num_kv_shared_layers per_layer_config"

-- Keys that give every n-th layer another kind, and the list that overrides each.
local PERIODS = {
  sliding_window_pattern = "layer_types",
  _sliding_window_pattern = "layer_types",
  global_attn_every_n_layers = "layer_types",
  full_attention_interval = "layer_types",
  no_rope_layer_interval = "no_rope_layers",
  interleave_moe_layer_step = "moe_layers",
}

-- Layers that differ only in these have the same entries.
local WINDOWS = set "sliding_attention full_attention chunked_attention global local"

-- A backbone's choice among its layers, which Transformers checks against their count, and can do without.
local STAGES = { "stage_names", "out_features", "out_indices" }

local function impliedType(section, number)
  local row = architecture(section)
  if row.slidesLate then
    local slides = section.use_sliding_window
      and section.sliding_window
      and number >= (section.max_window_layers or 28)
    return section.use_sliding_window and (slides and "sliding_attention" or "full_attention") or nil
  end
  if not row.fullEvery then return nil end
  local period = tonumber(section[row.periodKey or false] or row.fullEvery)
  if not period or period < 1 then return nil end
  return (number + (row.fullFirst and 0 or 1)) % period == 0 and "full_attention" or "sliding_attention"
end

local function isPerLayer(key, value, count)
  local named = PER_LAYER[key]
    or type(value) == "table" and (key:find "layer" or count > 7 and not key:find "token")
  return named
    and (type(value) == "table" or type(value) == "string")
    and #value == count
    and not NUMBERS[key]
end

-- All that a configuration says or implies of one layer.
local function traitsOf(section, count, number)
  local traits = { layer_types = impliedType(section, number) }
  for key, value in pairs(section) do
    if isPerLayer(key, value, count) then
      traits[key] = type(value) == "string" and value:sub(number + 1, number + 1) or value[number + 1]
    elseif NUMBERS[key] and type(value) == "table" then
      traits[key] = false
      for _, listed in ipairs(value) do
        traits[key] = traits[key] or listed == number
      end
    end
  end
  return traits
end

-- The periods that no list overrides, by their keys.
local function periodsOf(section, traits)
  local row = architecture(section)
  local periods = { [row.listed or ""] = row.listed and traits[row.listed] == nil and row.period or nil }
  for key, value in pairs(section) do
    local isPeriod = PERIODS[key]
      or key:find "_period$"
      or key:find "layer_interval$"
      or key:find "layer_freq$"
      or key:find "sparse_step$"
      or key:find "every_n_layers$"
    if key == "block_types" and type(value) == "table" then
      periods[key] = #value
    elseif isPeriod and type(value) == "number" and value > 1 and traits[PERIODS[key] or false] == nil then
      periods[key] = value
    end
  end
  return periods
end

local function whyFixed(section)
  if architecture(section).byNumber then return "being of the type " .. check.describe(section.model_type) end
  for key in pairs(BY_NUMBER) do
    local value = section[key]
    if value and value ~= 0 and (type(value) ~= "table" or next(value)) then return "having " .. key end
  end
  return section.use_sliding_window
    and not section.layer_types
    and not architecture(section).slidesLate
    and "having use_sliding_window"
end

-- Whether two layers' traits give them the same entries.
local function areAlike(a, b)
  for key, value in pairs(a) do
    local isIdle = key == "no_rope_layers" or WINDOWS[value] and WINDOWS[b[key]]
    if not isIdle and json.encode { value } ~= json.encode { b[key] } then return false end
  end
  return true
end

-- The layer of the model's own stack that a loader would build at `place`, given the traits: the nearest one like it.
local function builtAt(own, traits, periods, place)
  local nearest
  for number = 0, own.count - 1 do
    local fits = areAlike(own.traits[number], traits)
    for _, period in pairs(periods) do
      fits = fits and (number - place) % period == 0
    end
    if fits and (not nearest or math.abs(number - place) < math.abs(nearest - place)) then
      nearest = number
    end
  end
  return nearest
end

local function checkLayer(own, pick, traits, place)
  local layout, isKnown, isUniform = pick.from.layouts[pick.number], false, true
  for number = 0, own.count - 1 do
    isKnown, isUniform = isKnown or own.layouts[number] == layout, isUniform and own.layouts[number] == layout
  end
  local which = ("layer %d of %s"):format(pick.number, pick.from.label)
  if not isKnown then check.fail("%s has the names and shapes of no layer of %s", which, own.label) end
  local periods = periodsOf(own.section, own.traits[0])
  for key, period in pairs(periods) do
    if (place - pick.number) % period ~= 0 then
      check.fail(
        "%s would be of another kind as layer %d, since kinds repeat every %d layers (%s)",
        which,
        place,
        period,
        key
      )
    end
  end
  if not isUniform and own.layouts[builtAt(own, traits, periods, place) or false] ~= layout then
    check.fail(
      "%s is of another kind than layer %d of %s, and config.json could not say so",
      which,
      place,
      own.label
    )
  end
end

-- The keys that count the stack, the object that has them, its path, and the count that it states.
local function locate(origin, prefix)
  local keys, section, path = layers.countKeys(origin.config or {}, prefix)
  if not keys[1] then keys = layers.countKeys(origin.config or {}, (prefix:gsub("[^.]*%.$", "layers."))) end
  return keys, section, path, keys[1] and section[keys[1]:sub(#path + 1)] or origin.count
end

local function listOf(key, original, picked)
  local items = {}
  for i, traits in ipairs(picked) do
    if traits[key] == nil then
      check.fail("the config.json for layer %d of the result has no %s", i - 1, key)
    end
    if not NUMBERS[key] then items[i] = traits[key] end
    if NUMBERS[key] and traits[key] then items[#items + 1] = i - 1 end
  end
  return type(original) == "string" and table.concat(items) or items
end

--- Adds to `changes` the keys for a stack of these layers.
---@param changes table<string, any>
---@param model statepack.model.Origin The model whose config.json the result has.
---@param prefix string
---@param picks {from: statepack.model.Origin, number: integer}[] Where each layer comes from.
return function(changes, model, prefix, picks)
  local keys, section, path, stated = locate(model, prefix)
  if model.config and (stated > model.count or not keys[1] and #picks ~= model.count) then
    check.fail(
      "cannot tell which key counts the layers %s in the config.json of %s",
      check.describe(prefix),
      model.label
    )
  end
  local own, picked, moved =
    setmetatable({ section = section, traits = {} }, { __index = model }), {}, #picks ~= stated
  for number = 0, model.count - 1 do
    own.traits[number] = traitsOf(section, stated, number)
  end
  for i, pick in ipairs(picks) do
    local _, theirs, _, count = locate(pick.from, prefix)
    picked[i], moved =
      traitsOf(pick.from.config and theirs or section, count, pick.number), moved or pick.number ~= i - 1
    checkLayer(own, pick, picked[i], i - 1)
  end
  local why = moved and whyFixed(section)
  if why then
    check.fail("the layers of %s cannot move: %s, they depend on their places", model.label, why)
  end

  for _, key in ipairs(keys) do
    changes[key] = #picks
  end
  for key in pairs(own.traits[0]) do
    changes[path .. key] = listOf(key, section[key], picked)
  end
  -- Without this key, T5's decoder goes by the encoder's count.
  if section.is_encoder_decoder and prefix:find "^decoder%.block%." then
    changes.num_decoder_layers = #picks
  end
  if section.moe_layer_end_index == stated - 1 then changes[path .. "moe_layer_end_index"] = #picks - 1 end
  -- GPT-Neo derives that list from this one, of patterns and their counts.
  if section.attention_types and changes[path .. "attention_layers"] then
    changes[path .. "attention_types"] = { { changes[path .. "attention_layers"], 1 } }
  end
  for _, key in ipairs(#picks ~= stated and STAGES or {}) do
    changes[path .. key] = section[key] and json.absent
  end
end
