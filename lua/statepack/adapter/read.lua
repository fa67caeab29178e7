--- Reads an adapter as PEFT, Diffusers or kohya's scripts save it, and sorts its entries by what they are for.
local check = require "statepack.check"
local core = require "statepack.core"
local entries = require "statepack.model.entries"
local folder = require "statepack.model.folder"
local overlaid = require "statepack.overlaid"
local peft = require "statepack.adapter.peft"
local quantized = require "statepack.model.quantized"
local readModel = require "statepack.model.read"

local internal, sp = core.internal, core.public

local read = {}

--- A layer that the adapter changes.
---@class statepack.adapter.Module
---@field name string
---@field entry string The first of its entries, for messages.
---@field embedding boolean?
---@field isParameter boolean? `name` is that of a parameter, and not of a module with a weight.
---@field down any A
---@field up any B
---@field bias any
---@field magnitude any DoRA's lengths.
---@field alpha number? Nil where the convention is that it equals the rank.
---@field config statepack.adapter.Config?

--- An entry that is no factor. `isOriginal` marks what a module had before it was trained in full.
---@alias statepack.adapter.Part {name: string, tensor: any, entry: string, isOriginal: boolean?}

--- An adapter that has been read. Its names have lost PEFT's prefix, and those of wrappers.
---@class statepack.adapter.Adapter
---@field modules statepack.adapter.Module[]
---@field whole statepack.adapter.Part[] They stand in for the base's entries.
---@field tokens statepack.adapter.Part[] Trained rows, by the name of their module.
---@field settings table Its adapter_config.json, or empty.
---@field isConfigured boolean
---@field files table<string, statepack.model.File> Those that were saved with it.
---@field parts statepack.model.Description[]? The further modules of a sentence model, which are saved whole.
---@field modelConfig table The config.json among them, or empty.

--- The header of each State that `extractLora` has returned.
---@type table<any, table>
read.headers = setmetatable({}, { __mode = "k" })

local FILE_NAMES = { "adapter_model.safetensors", "adapter_model.bin" }

-- PEFT and DistributedDataParallel put these first, and torch.compile, FSDP and checkpointing theirs anywhere.
local PREFIXES = { "^base_model%.model%.", "^module%." }
local WRAPPERS =
  { "%f[%w_]_orig_mod%.", "%f[%w_]_fsdp_wrapped_module%.", "%f[%w_]_checkpoint_wrapped_module%." }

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

local function plainName(name)
  for _, wrapper in ipairs(WRAPPERS) do
    name = name:gsub(wrapper, "")
  end
  repeat
    local length = #name
    name = name:gsub(PREFIXES[1], ""):gsub(PREFIXES[2], "")
  until #name == length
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

-- VeLoRA, MonteCLoRA and trainable tokens save these, but use them only in training.
local function isForTraining(name)
  return name:find "%.lora_velora_"
    or name:find "%.lora_monteclora_"
    or name:find "%.trainable_tokens_original"
end

local function setPart(module, role, tensor, entry)
  if module[role] then
    check.fail("adapter entry %s is unused: its module has one already", check.describe(entry))
  end
  module[role] = tensor
end

-- The name in the model, without the layers that PEFT has put around a module.
local function unwrapped(name)
  name =
    name:gsub("%.base_layer%f[^%w_]", ""):gsub("%.token_adapter%f[^%w_]", ""):gsub("%.original_module%.", ".")
  return (name:gsub("%.modules_to_save%.default%.", "."):gsub("%.modules_to_save%.", "."))
end

local function checkFactors(modules)
  for _, module in ipairs(modules) do
    if not (module.down and module.up) then
      local entry, name = check.describe(module.entry), check.describe(module.name)
      check.fail("adapter entry %s is unused: %s lacks lora_%s", entry, name, module.down and "B" or "A")
    end
  end
  if #modules == 0 then check.fail "the adapter has no lora_A and lora_B entries" end
end

local function sortEntries(state)
  local modules, byName, others = {}, {}, {}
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
      local isOriginal = name:find "%.original_module%." ~= nil
      others[#others + 1] =
        { name = unwrapped(name), tensor = tensor, entry = entry, isOriginal = isOriginal }
    end
  end

  local adapter = { modules = modules, whole = {}, tokens = {} }
  for _, other in ipairs(others) do
    -- Only beside a module's factors is ".alpha" its alpha: some layers have a parameter of that name.
    local module = other.tensor:nElement() == 1 and byName[other.name:match "^(.*)%.alpha$"]
    local embedding = other.name:match "^(.*)%.trainable_tokens_delta"
    if module then
      setPart(module, "alpha", other.tensor:to("f64"):sum(), other.entry)
    else
      other.name = embedding or other.name
      table.insert(embedding and adapter.tokens or adapter.whole, other)
    end
  end
  return adapter
end

-- In a folder that also holds the base, `sp.load` would take the base.
local function findFile(path)
  local found = internal.findCheckpoint(path)
  if internal.fileKind(path) ~= "folder" then return found end
  local parent = folder.split(found)
  for _, name in ipairs(FILE_NAMES) do
    if internal.fileKind(parent .. name) then return parent .. name end
  end
  return found
end

local function hasOtherRank(settings, modules)
  local pattern = settings.rank_pattern
  if
    type(settings.r) ~= "number"
    or settings.target_parameters
    or type(pattern) == "table" and next(pattern)
  then
    return false
  end
  for _, module in ipairs(modules) do
    if module.down and module.down:shape()[1] ~= settings.r then return true end
  end
  return false
end

-- A file that PEFT did not name may only share a folder with the configuration, so that has to fit it.
local function configBeside(file, modules, hasAlpha)
  local path = folder.split(file) .. "adapter_config.json"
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

-- Gives the modules of one configuration their names in the model, and their alphas.
local function applyConfig(config, modules)
  local names, own = {}, {}
  for _, module in ipairs(modules) do
    if module.config == config then
      local name, depth = module.name:gsub("%.base_layer%f[^%w_]", "")
      local parameter = peft.parameter(config.settings, name, depth)
      module.name, module.isParameter = parameter or name, parameter ~= nil
      own[#own + 1], names[#own + 1] = module, module.name:sub(#config.prefix + 1)
    end
  end
  local alphas = peft.alphas(config, names)
  for i, module in ipairs(own) do
    module.alpha = module.alpha or alphas[names[i]]
  end
end

-- In the files of kohya's scripts and of Diffusers, an alpha that is left out equals the rank. PEFT has no such rule.
local function isPefts(module)
  return module.entry:find "base_model%.model%." or module.entry:find "%.lora_A%.[^.]+%.weight$"
end

-- What a file says of itself comes before what lies beside it.
local function configure(modules, file, metadata, hasAlpha)
  local header, general = metadata.lora_adapter_metadata, kohyaAlpha(modules, metadata)
  local configs = type(header) == "string" and peft.fromHeader(header) or {}
  if file and not (configs[1] or general) then configs[1] = configBeside(file, modules, hasAlpha) end

  for _, module in ipairs(modules) do
    for _, config in ipairs(configs) do
      if module.name:sub(1, #config.prefix) == config.prefix then module.config = config end
    end
    if not module.config then
      module.name, module.alpha = unwrapped(module.name), module.alpha or general or nil
    end
    if not (module.config or module.alpha or hasAlpha) then
      if configs[1] then
        check.fail("lora_adapter_metadata has no settings for %s: give alpha", check.describe(module.name))
      elseif isPefts(module) then
        check.fail "PEFT keeps this adapter's alpha in adapter_config.json: give the folder that has both, or give alpha"
      end
    end
  end
  for _, config in ipairs(configs) do
    applyConfig(config, modules)
  end
  return configs[1]
end

-- The files in a folder that PEFT saved, by their names in it; and the parts, if it is a sentence model's.
local function filesBeside(file)
  local parent, name = folder.split(file or "")
  if folder.stem(name) ~= "adapter_model" then return {} end
  parent = parent == "" and "./" or parent
  if internal.fileKind(parent .. "modules.json") then
    local whole = readModel.template(parent)
    return whole.files, whole.parts
  end
  local files = {}
  for _, inner in ipairs { "", "additional_chat_templates/" } do
    for _, other in ipairs(folder.list(parent .. inner).files) do
      files[inner .. other] = { original = parent .. inner .. other }
    end
  end
  return files
end

---@param given any A State, a folder, or a file.
---@param metadata table? What `sp.load` gave with the State.
---@param hasAlpha boolean? Whether the caller has given one.
---@return statepack.adapter.Adapter
function read.adapter(given, metadata, hasAlpha)
  local state, file = given, nil
  if check.typeOf(given) ~= "State" then
    check.expect(type(given) == "string", "a State or a path as the adapter", given)
    file = findFile(given)
    state, metadata = sp.load(file)
  end
  quantized.refuse({ entries = entries.of(state:layout()) }, "the adapter")
  local adapter = sortEntries(state)
  local config = configure(adapter.modules, file, metadata or read.headers[state] or {}, hasAlpha)
  checkFactors(adapter.modules)
  adapter.settings, adapter.isConfigured = config and config.settings or {}, config ~= nil
  adapter.files, adapter.parts = filesBeside(file)
  local modelConfig = adapter.files["config.json"]
    and internal.readJson(adapter.files["config.json"].original)
  adapter.modelConfig = type(modelConfig) == "table" and modelConfig or {}
  return adapter
end

local KOHYA_PARTS = {
  unet = "unet",
  transformer = "transformer",
  te = "text_encoder",
  te1 = "text_encoder",
  te2 = "text_encoder_2",
  te3 = "text_encoder_3",
}

--- Divides a pipeline's adapter among the parts that its names start with.
---@param adapter statepack.adapter.Adapter
---@param parts statepack.model.Description[]
---@return table<statepack.model.Description, statepack.adapter.Adapter>
function read.byPart(adapter, parts)
  local byName, divided = {}, {}
  for _, part in ipairs(parts) do
    byName[part.name] = part.weights and part
  end
  for _, kind in ipairs { "modules", "whole", "tokens" } do
    for _, item in ipairs(adapter[kind]) do
      local name = KOHYA_PARTS[item.name:match "^lora_(%w+)_" or false] or item.name:match "^[^.]*"
      local part = byName[name .. "/"]
      if not part then
        check.fail(
          "adapter entry %s is for none of the base's parts: give the folder of one",
          check.describe(item.entry)
        )
      end
      divided[part] = divided[part]
        or overlaid(adapter, { modules = {}, whole = {}, tokens = {}, files = {} })
      table.insert(divided[part][kind], overlaid(item, { name = item.name:match "^[^.]*%.(.*)$" }))
    end
  end
  return divided
end

return read
