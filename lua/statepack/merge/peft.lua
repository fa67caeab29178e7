--- An adapter's settings, as PEFT writes them: where they are, whether they can be merged, and what they say.
local check = require "statepack.check"
local firstMatches = require "statepack.adapter.patterns"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local set = require("statepack.merge.names").set

local peft = {}

-- Whatever their values, merging is adding B A. Any other setting that is in use is refused. The settings of an
-- initialisation are here because they do nothing unless init_lora_weights names it.
local SAFE_SETTINGS = set [[
  peft_type peft_version auto_mapping base_model_name_or_path revision task_type inference_mode runtime_config
  r rank_pattern lora_alpha alpha_pattern use_rslora use_dora fan_in_fan_out bias lora_bias init_lora_weights
  target_modules exclude_modules layers_to_transform layers_pattern modules_to_save ensure_weight_tying
  lora_dropout megatron_config megatron_core qalora_group_size velora_config monteclora_config merge_weights
  loftq_config eva_config corda_config astra_config lora_ga_config lora_dtype lorap_lr_ratio lorap_emb_lr
]]

-- These leave the base as it is. Others, such as PiSSA, move part of it into the adapter.
local SAFE_INITIALISATIONS = set "gaussian eva orthogonal mica nora"

---@class statepack.merge.Config
---@field settings table What the file says.
---@field patterns string[] The keys of `alpha_pattern`, in the file's order.
---@field prefix string What the names of its modules start with, beyond those that PEFT saw.

local function isUnset(value) return not value or value == "" or type(value) == "table" and next(value) == nil end

local function checkInitialisation(name)
  if type(name) == "string" and not SAFE_INITIALISATIONS[name:lower()] then
    check.fail(
      "init_lora_weights is %s, which may have changed the base: have PEFT convert it to a plain LoRA",
      check.describe(name)
    )
  end
  check.expect(
    type(name) == "string" or name == true or not name,
    "a name or a boolean as init_lora_weights",
    name
  )
end

---@param order table<table, string[]> The keys of each JSON object.
---@return statepack.merge.Config
local function newConfig(settings, order, prefix)
  check.expect((settings.peft_type or "LORA") == "LORA", 'a peft_type of "LORA"', settings.peft_type)
  checkInitialisation(settings.init_lora_weights)
  for _, key in ipairs(order[settings]) do
    if not (SAFE_SETTINGS[key] or isUnset(settings[key])) then
      check.fail("an adapter with %s cannot be merged", internal.escape(key))
    end
  end
  for _, key in ipairs({ "alpha_pattern", "modules_to_save" }) do
    check.expect(type(settings[key] or {}) == "table", "a collection or null as " .. key, settings[key])
  end
  local patterns = isUnset(settings.alpha_pattern) and {} or order[settings.alpha_pattern]
  check.expect(patterns, "an object as alpha_pattern", settings.alpha_pattern)
  numeric.finite("lora_alpha", settings.lora_alpha)
  numeric.flag("use_rslora", settings.use_rslora)
  numeric.flag("fan_in_fan_out", settings.fan_in_fan_out)
  return { settings = settings, patterns = patterns, prefix = prefix }
end

--- The configuration in a JSON file, or nil if there is no such file.
---@param path string
---@return statepack.merge.Config?
function peft.fromFile(path)
  local settings, order = internal.readJson(path)
  if settings == nil then return nil end
  check.expect(order[settings], "an object in adapter_config.json", settings)
  return newConfig(settings, order, "")
end

--- The configurations that Diffusers puts in a header. It has one for each part of a pipeline, with keys such as
--- `transformer.lora_alpha`, or else one for a single model.
---@param text string
---@return statepack.merge.Config[]
function peft.fromHeader(text)
  local flat, order = internal.parseJson(text)
  check.expect(order[flat], "an object as lora_adapter_metadata", flat)
  local parts, prefixes, configs = {}, {}, {}
  for _, key in ipairs(order[flat]) do
    local prefix, setting = key:match "^([^.]*%.)(.*)$"
    prefix, setting = prefix or "", setting or key
    if not parts[prefix] then
      parts[prefix], prefixes[#prefixes + 1] = {}, prefix
      order[parts[prefix]] = {}
    end
    parts[prefix][setting] = flat[key]
    table.insert(order[parts[prefix]], setting)
  end
  for i, prefix in ipairs(prefixes) do
    configs[i] = newConfig(parts[prefix], order, prefix)
  end
  return configs
end

--- Each module's alpha, by its name: that of the first pattern that matches, or else the general one.
---@param config statepack.merge.Config
---@param modules string[] Without the configuration's prefix.
---@return table<string, number>
function peft.alphas(config, modules)
  local given, matched, alphas =
    config.settings.alpha_pattern or {}, firstMatches(config.patterns, modules), {}
  for _, name in ipairs(modules) do
    alphas[name] = numeric.finite("alpha_pattern", given[matched[name] or name], config.settings.lora_alpha)
  end
  return alphas
end

--- Whether an entry lies in a module that was trained and saved in full. PEFT goes by how a module's name ends, so
--- "classifier" also stands for "pre_classifier".
---@param config statepack.merge.Config?
---@param name string
---@return boolean
function peft.savedInFull(config, name)
  for _, ending in ipairs(config and config.settings.modules_to_save or {}) do
    if name:find(tostring(ending) .. ".", 1, true) then return true end
  end
  return false
end

return peft
