--- Reads an adapter as PEFT saves it: its settings, and what each of its entries is for.
local check = require "statepack.check"
local files = require "statepack.files"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local peft = {}

local WRAPPER = "base_model.model."

-- What follows a module's name. A live model also has the adapter's own name in there, such as "default".
local PARTS = {
  { "^(.*)%.lora_A%.[^.]*%.?weight$", "down" },
  { "^(.*)%.lora_B%.[^.]*%.?weight$", "up" },
  { "^(.*)%.lora_B%.[^.]*%.?bias$", "bias" },
  { "^(.*)%.lora_embedding_A%.?[^.]*$", "down", embedding = true },
  { "^(.*)%.lora_embedding_B%.?[^.]*$", "up", embedding = true },
  { "^(.*)%.lora_magnitude_vector[%w_.]*$", "magnitude" },
}

-- Settings under which adding B A to the base is not what PEFT would compute.
local UNMERGEABLE =
  { "layer_replication", "alora_invocation_tokens", "target_parameters", "arrow_config", "use_qalora" }
local CHANGES_BASE = { pissa = true, olora = true, corda = true, loftq = true }

local function isSet(value) return value == true or (type(value) == "table" and next(value) ~= nil) end

local function checkConfig(config)
  check.expect(type(config) == "table", "an object in adapter_config.json", config)
  check.expect((config.peft_type or "LORA") == "LORA", 'a peft_type of "LORA"', config.peft_type)
  for _, key in ipairs(UNMERGEABLE) do
    if isSet(config[key]) then check.fail("an adapter with %s cannot be merged", key) end
  end
  local init = config.init_lora_weights
  if type(init) == "string" and CHANGES_BASE[init:lower():match("^%a*")] then
    check.fail(
      "the adapter belongs to a base that %s changed: have PEFT convert it to a plain LoRA",
      check.describe(init)
    )
  end
  for _, key in ipairs({ "alpha_pattern", "modules_to_save" }) do
    check.expect(type(config[key] or {}) == "table", "a collection or null as " .. key, config[key])
  end
  numeric.finite("lora_alpha", config.lora_alpha)
  numeric.flag("use_rslora", config.use_rslora)
  numeric.flag("fan_in_fan_out", config.fan_in_fan_out)
  return config
end

--- Returns the adapter as a State, and its configuration if it has one.
---@param adapter any A State, a PEFT folder, or a file.
---@return any state
---@return table? config
function peft.load(adapter)
  if check.typeOf(adapter) == "State" then return adapter end
  check.expect(type(adapter) == "string", "a State or a path as the adapter", adapter)

  local state = sp.load(adapter)
  local folder = adapter:match("^(.-)adapter_model%.%a+$") or adapter .. "/"
  local config = files.readJson(folder .. "adapter_config.json")
  return state, config and checkConfig(config)
end

--- Sorts an adapter's entries. Module and entry names lose PEFT's prefix.
---@return table[] modules Each has a `name`, and some of `down`, `up`, `bias`, `magnitude` and `embedding`.
---@return table[] whole The other entries, as `{name, tensor, entry}`, which stand in for the base's.
function peft.sort(state)
  local modules, byName, whole = {}, {}, {}
  for entry, tensor in state:entries() do
    if type(entry) ~= "string" then check.fail("the adapter's entries have no names") end
    local name = entry:sub(1, #WRAPPER) == WRAPPER and entry:sub(#WRAPPER + 1) or entry
    local owner, part
    for _, candidate in ipairs(PARTS) do
      if not owner then
        owner, part = name:match(candidate[1]), candidate
      end
    end
    if owner then
      if not byName[owner] then
        byName[owner] = { name = owner, entry = entry, embedding = part.embedding }
        modules[#modules + 1] = byName[owner]
      end
      if byName[owner][part[2]] then
        check.fail("adapter entry %s is unused: its module has one already", check.describe(entry))
      end
      byName[owner][part[2]] = tensor
    else
      whole[#whole + 1] = { name = name:gsub("%.base_layer%.", "."), tensor = tensor, entry = entry }
    end
  end
  return modules, whole
end

-- A key of alpha_pattern is a regular expression for the end of a module's name, from a dot on.
local function matches(key, module)
  if key:find("[(|{]") then check.fail("alpha_pattern: %s has a group or a choice", check.describe(key)) end
  local pattern = key
    :gsub("%$$", "")
    :gsub("%%", "%%%%")
    :gsub("\\", "%%")
    :gsub("%b[]", function(set) return (set:gsub("%-", "\1")) end)
  pattern = pattern:gsub("%%?%-", "%%-"):gsub("\1", "-") .. "$"
  if pattern:sub(1, 1) == "^" then return module:find(pattern) ~= nil end
  return ("." .. module):find("%." .. pattern) ~= nil
end

--- A module's alpha. PEFT takes the first pattern that matches, and saves them sorted.
---@return number
function peft.alpha(config, module)
  local first
  for key in pairs(config.alpha_pattern or {}) do
    if matches(tostring(key), module) and (not first or key < first) then first = key end
  end
  return first and numeric.finite("alpha_pattern", config.alpha_pattern[first]) or config.lora_alpha
end

--- Whether an entry lies in a module that was trained and saved in full.
---@return boolean
function peft.savedInFull(config, name)
  for _, module in ipairs(config and config.modules_to_save or {}) do
    if ("." .. name):find("." .. tostring(module) .. ".", 1, true) then return true end
  end
  return false
end

return peft
