--- The adapter that takes a base to its fine-tune, as PEFT saves one. A linear layer's change becomes the nearest product
--- of the given rank, and any other entry that has changed is kept whole.
local bypassed = require "statepack.adapter.bypassed"
local check = require "statepack.check"
local experts = require "statepack.adapter.experts"
local files = require "statepack.files"
local finder = require "statepack.adapter.finder"
local modules = require "statepack.adapter.modules"
local names = require "statepack.model.names"
local peft = require "statepack.adapter.peft"
local quantized = require "statepack.model.quantized"
local renames = require "statepack.adapter.renames"
local slots = require "statepack.adapter.slots"
local sp = require("statepack.core").public
local task = require "statepack.adapter.task"
local ties = require "statepack.model.ties"

local PREFIX = "base_model.model."

-- A file does not say which matrices belong to linear layers. Modules with these words in their names are tables or
-- routers.
local NOT_LINEAR = names.set [[
  wte wpe shared w emb embed embeds embedding embeddings token tokens bias position positions queries codebook router
]]

local function isLinear(slot, find)
  local parent, module = ("." .. slot.liveName):match "^(.*%.)([^.]*)%.weight$"
  if not module or #slot.shape ~= 2 or not slot.floating or task.isScorer(slot) or module == "gate" then
    return false
  end
  for word in module:gmatch "%a+" do
    if NOT_LINEAR[word] then return false end
  end
  return not (bypassed(slot.liveName, find) or module:find "^%d+$" and parent:find "embed")
end

-- Some files of a model with a head leave out the name of its body.
local function bodyName(model, settings)
  local class = task.statedClass(settings) or ""
  for _, entry in ipairs((class:find "For%u" or class:find "LMHead") and model.entries or {}) do
    if entry.name:find "^h%.0%." then return "transformer." end
    if entry.name:find "^layers%.0%." or entry.name:find "^decoder%.layers%.0%." then return "model." end
  end
  return ""
end

-- Gives each of the fine-tune's slots its `liveName`, and the base's slot as `old`.
local function pairSlots(base, tuned, settings)
  local before, after = slots.of(base, ties.of(base)), slots.of(tuned, ties.of(tuned))
  local find, rename, body, used =
    finder(before, base.config), renames.of(settings), bodyName(tuned, settings), {}
  for _, slot in ipairs(after) do
    slot.liveName = rename(task.isLanguageHead(slot.name) and slot.name or body .. slot.name)
    slot.old = find(slot.name) or find(slot.liveName)
    used[slot.old and slot.old.source or false] = true
    local fits = slot.old and table.concat(slot.old.shape, ",") == table.concat(slot.shape, ",")
    if not fits and slot.name:find "%.%d+%..*%." and not names.isStaleBuffer(slot) then
      check.fail("the base has no %s of that shape", check.describe(slot.name))
    end
    slot.isResized = not fits
  end
  for _, slot in ipairs(before) do
    local isSpare = task.isLanguageHead(slot.name) or slot.name:find "pooler%." or names.isStaleBuffer(slot)
    if not (used[slot.source] or isSpare or slot.name:find "^classifier%." or task.isScorer(slot)) then
      check.fail("the fine-tune has no %s", check.describe(slot.name))
    end
  end
  return after
end

local subtract = sp.kernel(function(x, y) return x:to "f32" - y:to "f32" end)

-- A and B, each with the roots of the singular values. A matrix that is too small for the rank is padded with zeros.
local function factorize(change, rank)
  local found = math.min(rank, change:size(1), change:size(2))
  local u, s, v = change:svd { rank = found }
  local root = s:sqrt()
  return (v * root):transpose():pad(1, 0, rank - found), (u * root):pad(2, 0, rank - found)
end

-- Notes on a slot whether it `isChanged`, and the factors `down` and `up` if it is a linear layer's.
local function compare(slot, opened, rank, isTransposed, find)
  if slot.isResized then
    slot.isChanged = true
    return
  end
  local old, new = opened[1]:get(slot.old.source), opened[2]:get(slot.source)
  local change = slot.floating and slot.old.floating and slot.count > 0 and subtract(new, old)
  slot.isChanged = old ~= new and (not change or change:any())
  if
    slot.isChanged
    and change
    and not (slot.tie or slot.old.tie or slot.parameter)
    and isLinear(slot, find)
  then
    if not change:isFinite():all() then check.fail("%s is not finite", check.describe(slot.name)) end
    slot.down, slot.up = factorize(isTransposed(slot.name) and change:transpose() or change, rank)
  end
  for _, tensor in ipairs { old, new, change or nil } do
    tensor:free()
  end
end

local function isTiedAsBefore(slot)
  return slot.tie and slot.old and slot.old.tie and #slot.tie == #slot.old.tie
end

-- The modules that PEFT is to hold copies of: those with a weight that is kept whole, and no module inside. The other
-- whole entries it loads into the base, as it does a saved embedding, which keeps their ties.
local function modulesToSave(plan)
  local list, isParent, embedding = {}, {}, names.embedding(plan)
  for _, slot in ipairs(plan) do
    for after in slot.liveName:gmatch "()%." do
      if slot.liveName:find(".", after + 1, true) then isParent[slot.liveName:sub(1, after - 1)] = true end
    end
  end
  for _, slot in ipairs(plan) do
    local module = slot.liveName:match "^(.*)%.weight$"
    local isWhole = slot.isChanged and not (slot.down or slot.parameter or isTiedAsBefore(slot))
    local mayBeTied = slot == embedding and not (slot.old and slot.old.tie) -- to a head that we do not know of
    if module and isWhole and not (isParent[module] or mayBeTied) then list[#list + 1] = module end
  end
  return list
end

local function stackExperts(parameter, find, tuned)
  local pieces, shape = experts.pieces(parameter, find)
  local matrices = {}
  for i, piece in ipairs(pieces or slots.failUnused(parameter, parameter)) do
    matrices[i] = tuned:get(piece.entry.source)
  end
  return sp.cat(matrices):view(shape)
end

local function collect(plan, settings, find, tuned)
  local list, isTarget, isStacked = {}, {}, {}
  local function add(name, tensor) list[#list + 1] = { PREFIX .. name, tensor } end
  for _, slot in ipairs(plan) do
    local module = slot.down
      and not peft.savedInFull(settings, slot.liveName)
      and slot.liveName:match "^(.*)%.weight$"
    if module then
      table.insert(settings.target_modules, module)
      isTarget[module] = true
      add(module .. ".lora_A.weight", slot.down)
      add(module .. ".lora_B.weight", slot.up)
    end
  end
  for _, slot in ipairs(plan) do
    local module, leaf = slot.liveName:match "^(.*)%.([^.]*)$"
    local isWanted = slot.isChanged and not slot.down and not (isTiedAsBefore(slot) and slot.omitted)
    if slot.parameter then
      if slot.isChanged and not isStacked[slot.parameter] then
        isStacked[slot.parameter] = true
        add(slot.parameter, stackExperts(slot.parameter, find, tuned))
      end
    elseif isWanted or peft.savedInFull(settings, slot.liveName) and not names.isStaleBuffer(slot) then
      if isTarget[module] then settings.bias = "lora_only" end
      add(
        isTarget[module] and module .. ".base_layer." .. leaf or slot.liveName,
        tuned:get(slot.source):clone()
      )
    end
  end
  if not settings.target_modules[1] then check.fail "no linear layer differs between the two models" end
  return sp.State(list)
end

local function checkModel(model, label)
  if model.kind == "adapter" then check.fail("%s is itself an adapter", label) end
  if model.parts[1] then
    check.fail(
      "%s has other weights in %s: name one file or part",
      label,
      check.describe(model.parts[1].name)
    )
  end
  quantized.refuse(model, label)
end

--- Returns the adapter's entries, and what its adapter_config.json is to say.
---@param base statepack.model.Description
---@param tuned statepack.model.Description
---@param rank integer
---@param report fun(done: integer, total: integer, name: string)
---@return statepack.State, table
return function(base, tuned, rank, report)
  checkModel(base, "the base")
  checkModel(tuned, "the fine-tune")
  local config = tuned.config or base.config
  renames.checkKnown(config)
  local plan, class = pairSlots(base, tuned, config), task.statedClass(config)
  local find = finder(plan, config)
  local isTransposed = modules.orientation(plan, find)
  local settings = { peft_type = "LORA", r = rank, lora_alpha = rank, target_modules = {}, bias = "none" }
  if class and (class:find "ForCausalLM$" or class:find "LMHeadModel$") then
    settings.task_type = "CAUSAL_LM"
  elseif class then
    settings.auto_mapping = { base_model_class = class, parent_library = "transformers" }
  end

  return files.using({ base.container or base.weights, tuned.container or tuned.weights }, function(opened)
    for index, slot in ipairs(plan) do
      slot.parameter = config and experts.parameterOf(slot.liveName, find)
      if not (names.isStaleBuffer(slot) or slot.omitted and isTiedAsBefore(slot)) then
        compare(slot, opened, rank, isTransposed, find)
      end
      settings.fan_in_fan_out = settings.fan_in_fan_out or slot.down and isTransposed(slot.name)
      report(index, #plan, slot.name)
    end
    local saved = modulesToSave(plan)
    settings.modules_to_save = saved[1] and saved
    return collect(plan, settings, find, opened[2])
  end),
    settings
end
