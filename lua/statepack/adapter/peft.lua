--- An adapter's settings, as PEFT writes them: where they are, whether they can be merged, and what they say.
local check = require "statepack.check"
local firstMatches = require "statepack.adapter.patterns"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local set = require("statepack.model.names").set

local peft = {}

-- Whatever their values, merging is adding B A. Any other setting that is in use is refused. The settings of an
-- initialisation are here because they do nothing unless init_lora_weights names it.
local SAFE_SETTINGS = set [[
  peft_type peft_version auto_mapping base_model_name_or_path revision task_type inference_mode runtime_config
  r rank_pattern lora_alpha alpha_pattern use_rslora use_dora fan_in_fan_out bias lora_bias init_lora_weights
  target_modules exclude_modules layers_to_transform layers_pattern modules_to_save ensure_weight_tying
  target_parameters trainable_token_indices modules_to_tie target_modules_to_tie
  lora_dropout megatron_config megatron_core qalora_group_size velora_config monteclora_config merge_weights
  loftq_config eva_config corda_config astra_config lora_ga_config lora_dtype lorap_lr_ratio lorap_emb_lr
]]

-- These leave the base as it is. Others, such as PiSSA, move part of it into the adapter.
local SAFE_INITIALISATIONS = set "gaussian eva orthogonal mica nora"

---@class statepack.adapter.Config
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
---@return statepack.adapter.Config
local function newConfig(settings, order, prefix)
  check.expect((settings.peft_type or "LORA") == "LORA", 'a peft_type of "LORA"', settings.peft_type)
  checkInitialisation(settings.init_lora_weights)
  for _, key in ipairs(order[settings]) do
    if not (SAFE_SETTINGS[key] or isUnset(settings[key])) then
      check.fail("an adapter with %s cannot be merged", internal.escape(key))
    end
  end
  for _, key in ipairs({ "alpha_pattern", "modules_to_save", "target_parameters", "trainable_token_indices" }) do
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
---@return statepack.adapter.Config?
function peft.fromFile(path)
  local settings, order = internal.readJson(path)
  if settings == nil then return nil end
  check.expect(order[settings], "an object in adapter_config.json", settings)
  return newConfig(settings, order, "")
end

--- The configurations that Diffusers puts in a header. It has one for each part of a pipeline, with keys such as
--- `transformer.lora_alpha`, or else one for a single model.
---@param text string
---@return statepack.adapter.Config[]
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
---@param config statepack.adapter.Config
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
---@param settings table
---@param name string
---@return boolean
function peft.savedInFull(settings, name)
  for _, ending in ipairs(settings.modules_to_save or {}) do
    if name:find(tostring(ending) .. ".", 1, true) then return true end
  end
  return false
end

--- Whether the modules that were tied to this saved entry still share it. One that was trained in full is a copy, unless
--- ensure_weight_tying applies, which knows the tied modules by two names only.
---@param settings table
---@param name string
---@return boolean
function peft.staysTied(settings, name)
  for _, ending in ipairs(settings.ensure_weight_tying and settings.modules_to_save or {}) do
    local last = tostring(ending):match "[^.]*$"
    if last == "embed_tokens" or last == "lm_head" then return true end
  end
  return not peft.savedInFull(settings, name)
end

local function endsWith(name, ending) return name:sub(-#ending) == ending end

--- The tokens, counted from 0, whose rows of a module were trained.
---@param settings table
---@param module string
---@param size integer That of the vocabulary.
---@return integer[]
function peft.tokenIndices(settings, module, size)
  local indices = settings.trainable_token_indices or {}
  for ending, own in pairs(indices) do
    if type(ending) == "string" and endsWith(module, ending) then indices = own end
  end
  if type(indices) ~= "table" or indices[1] == nil then
    check.fail("the adapter has no trainable_token_indices for %s", check.describe(module))
  end
  for _, index in ipairs(indices) do
    local fits = type(index) == "number" and index % 1 == 0 and index >= 0 and index < size
    check.expect(fits, ("trainable_token_indices below %d"):format(size), index)
  end
  return indices
end

--- The name of the parameter that a module's factors are for, if they are for one of target_parameters. Several of one
--- module are wrapped one inside the other, with the first innermost, and the factors lie at that `depth`.
---@param settings table
---@param module string
---@param depth integer
---@return string?
function peft.parameter(settings, module, depth)
  local found, seen = {}, {}
  for _, target in ipairs(settings.target_parameters or {}) do
    local name = module .. "." .. tostring(target):match "[^.]*$"
    -- A bare name could also be a parameter of any layer that target_modules has, so it counts only for experts.
    local isMeant = module:find "experts$" or tostring(target):find "%."
    if endsWith("." .. name, "." .. tostring(target)) and isMeant and not seen[name] then
      table.insert(found, endsWith(name, ".down_proj") and #found + 1 or 1, name)
      seen[name] = true
    end
  end
  if not found[1] then return nil end
  if #found > 2 or #found == 2 and not endsWith(found[2], ".down_proj") or depth >= #found then
    check.fail(
      "cannot tell which of the target_parameters of %s each pair of factors is for",
      check.describe(module)
    )
  end
  return found[#found - depth]
end

--- Whether a release before 0.`minor` saved the adapter. Those before 0.18 did not say which they were.
---@param settings table
---@param minor integer
---@return boolean
function peft.isBefore(settings, minor)
  local major, own = tostring(settings.peft_version):match "^(%d+)%.(%d+)"
  return not major or tonumber(major) == 0 and tonumber(own) < minor
end

return peft
