--- Reads an adapter as PEFT, Diffusers or kohya's scripts save it, and sorts its entries by what they are for.
local check = require "statepack.check"
local core = require "statepack.core"
local folderOf = require("statepack.merge.names").folderOf
local peft = require "statepack.merge.peft"
local refuseQuantized = require("statepack.model.quantized").refuse
local sources = require "statepack.merge.sources"

local internal, sp = core.internal, core.public

--- A layer that the adapter changes.
---@class statepack.merge.Module
---@field name string
---@field entry string The first of its entries, for messages.
---@field embedding boolean?
---@field down any A
---@field up any B
---@field bias any
---@field magnitude any DoRA's lengths.
---@field alpha any The tensor of its `.alpha` entry.
---@field config statepack.merge.Config?
---@field configuredAlpha number?
---@field target statepack.merge.Entry? The rest is filled in by the merge.
---@field transposed boolean?
---@field scale number?

local WRAPPER = "base_model.model."
local FILE_NAMES = { "adapter_model.safetensors", "adapter_model.bin" }

-- What follows a module's name. A live PEFT model also has the adapter's own name in there, such as "default".
local PARTS = {
  { "^(.*)%.lora_A%.[^.]*%.?weight$", "down" },
  { "^(.*)%.lora_B%.[^.]*%.?weight$", "up" },
  { "^(.*)%.lora_B%.[^.]*%.?bias$", "bias" },
  { "^(.*)%.lora_embedding_A%.?[^.]*$", "down", embedding = true },
  { "^(.*)%.lora_embedding_B%.?[^.]*$", "up", embedding = true },
  { "^(.*)%.lora_magnitude_vector[%w_.]*$", "magnitude" },
  { "^(.*)%.lora_down%.weight$", "down" },
  { "^(.*)%.lora_up%.weight$", "up" },
}

-- Diffusers' older spellings, as replacements that lead to kohya's.
local RESPELLINGS = {
  { "%.processor%.to_out_lora%.", ".to_out.0.lora_" },
  { "%.processor%.([%w_]+)_lora%.", ".%1.lora_" },
  { "%.lora_linear_layer%.", ".lora_" },
  { "%.lora%.down%.", ".lora_down." },
  { "%.lora%.up%.", ".lora_up." },
  { "%.lora_down%.weight%.alpha$", ".alpha" },
}

local function plainName(entry)
  local name = entry:sub(1, #WRAPPER) == WRAPPER and entry:sub(#WRAPPER + 1) or entry
  for _, respelling in ipairs(RESPELLINGS) do
    name = name:gsub(respelling[1], respelling[2])
  end
  return name
end

local function findPart(name)
  for _, part in ipairs(PARTS) do
    local owner = name:match(part[1])
    if owner then return owner, part end
  end
end

-- VeLoRA and MonteCLoRA save these, but use them only in training.
local function isForTraining(name) return name:find "%.lora_velora_" or name:find "%.lora_monteclora_" end

local function setPart(module, role, tensor, entry)
  if module[role] then
    check.fail("adapter entry %s is unused: its module has one already", check.describe(entry))
  end
  module[role] = tensor
end

local function sortEntries(state)
  local modules, byName, others, whole = {}, {}, {}, {}
  for entry, tensor in state:entries() do
    if type(entry) ~= "string" then check.fail "the adapter's entries have no names" end
    local name = plainName(entry)
    local owner, part = findPart(name)
    if owner then
      if not byName[owner] then
        byName[owner] = { name = owner, entry = entry, embedding = part.embedding }
        modules[#modules + 1] = byName[owner]
      end
      setPart(byName[owner], part[2], tensor, entry)
    elseif not isForTraining(name) then
      others[#others + 1] = { name = name:gsub("%.base_layer%.", "."), tensor = tensor, entry = entry }
    end
  end
  -- Only beside a module's factors is ".alpha" its alpha: some layers have a parameter of that name.
  for _, other in ipairs(others) do
    local module = other.tensor:nElement() == 1 and byName[other.name:match "^(.*)%.alpha$"]
    if module then
      setPart(module, "alpha", other.tensor, other.entry)
    else
      whole[#whole + 1] = other
    end
  end
  return modules, whole
end

-- In a folder that also holds the base, `sp.load` would take the base.
local function findFile(path)
  local found = internal.findCheckpoint(path)
  if internal.fileKind(path) ~= "folder" then return found end
  for _, name in ipairs(FILE_NAMES) do
    if internal.fileKind(folderOf(found) .. name) then return folderOf(found) .. name end
  end
  return found
end

local function hasOtherRank(settings, modules)
  local pattern = settings.rank_pattern
  if type(settings.r) ~= "number" or type(pattern) == "table" and next(pattern) then return false end
  for _, module in ipairs(modules) do
    if module.down and module.down:shape()[1] ~= settings.r then return true end
  end
  return false
end

-- A file that PEFT did not name may only share a folder with the configuration, so that has to fit it.
local function configBeside(file, modules, hasAlpha)
  local path = folderOf(file) .. "adapter_config.json"
  if file:find "adapter_model%.[^/\\]*$" then return peft.fromFile(path) end
  if modules[1] and modules[1].alpha then return nil end
  local config = peft.fromFile(path)
  if not (config and hasOtherRank(config.settings, modules)) then return config end
  if not hasAlpha then
    local rank = check.describe(config.settings.r)
    check.fail("%s is for rank %s, so for another adapter: give alpha", check.describe(path), rank)
  end
end

-- Converters to other names fold alpha into the factors, but copy the header.
local function kohyaAlpha(modules, metadata)
  local entry = modules[1] and modules[1].entry or ""
  local isKohyas = entry:find "%.lora_down%." or entry:find "%.lora_up%."
  return isKohyas and tonumber(tostring(metadata.ss_network_alpha))
end

-- What a file says of itself comes before what lies beside it.
local function configure(modules, file, metadata, hasAlpha)
  local header = metadata.lora_adapter_metadata
  local configs = type(header) == "string" and peft.fromHeader(header) or {}
  if file and not (configs[1] or kohyaAlpha(modules, metadata)) then
    configs[1] = configBeside(file, modules, hasAlpha)
  end

  for _, module in ipairs(modules) do
    for _, config in ipairs(configs) do
      if module.name:sub(1, #config.prefix) == config.prefix then module.config = config end
    end
    if configs[1] and not (module.config or module.alpha or hasAlpha) then
      check.fail("lora_adapter_metadata has no settings for %s: give alpha", check.describe(module.name))
    end
  end
  for _, config in ipairs(configs) do
    local names, own = {}, {}
    for _, module in ipairs(modules) do
      local name = module.config == config and module.name:sub(#config.prefix + 1)
      if name then
        names[#names + 1], own[#own + 1] = name, module
      end
    end
    local alphas = peft.alphas(config, names)
    for i, module in ipairs(own) do
      module.configuredAlpha = alphas[names[i]]
    end
  end
  return configs[1]
end

--- An adapter that has been read.
---@class statepack.merge.Adapter
---@field modules statepack.merge.Module[] Their names have lost PEFT's prefix.
---@field whole {name: string, tensor: any, entry: string}[] The other entries, which stand in for the base's.
---@field config statepack.merge.Config?
---@field alpha number? What kohya's header gives for modules without an alpha of their own.

---@param given any A State, a folder, or a file.
---@param metadata table? What `sp.load` gave with the State.
---@param hasAlpha boolean Whether the caller has given one.
---@return statepack.merge.Adapter
return function(given, metadata, hasAlpha)
  local state, file = given, nil
  metadata = metadata or {}
  if check.typeOf(given) ~= "State" then
    check.expect(type(given) == "string", "a State or a path as the adapter", given)
    file = findFile(given)
    state, metadata = sp.load(file)
  end
  refuseQuantized({ entries = sources.entries(state:layout()) }, "the adapter")
  local modules, whole = sortEntries(state)
  local config = configure(modules, file, metadata, hasAlpha)
  return {
    modules = modules,
    whole = whole,
    config = config,
    alpha = kohyaAlpha(modules, metadata),
  }
end
