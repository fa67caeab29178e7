--- From the description of a base, and an adapter, to that of the model which computes what the two do together in PEFT.
--- Every entry of the adapter finds its place at once, and values are computed as they are read.
local check = require "statepack.check"
local config = require "statepack.model.config"
local entries = require "statepack.model.entries"
local experts = require "statepack.adapter.experts"
local files = require "statepack.files"
local finder = require "statepack.adapter.finder"
local internal = require("statepack.core").internal
local json = require "statepack.json"
local modules = require "statepack.adapter.modules"
local names = require "statepack.model.names"
local overlaid = require "statepack.overlaid"
local peft = require "statepack.adapter.peft"
local quantized = require "statepack.model.quantized"
local read = require "statepack.adapter.read"
local slots = require "statepack.adapter.slots"
local sp = require("statepack.core").public
local task = require "statepack.adapter.task"
local ties = require "statepack.model.ties"

-- The ties of the model that the adapter was trained on, which may have had another head than the base's own class.
local function liveTies(base, adapter)
  local class = task.class(adapter.settings)
  for _, list in ipairs { adapter.modules, adapter.whole } do
    for _, part in ipairs(list) do
      class = class or part.name:find "^lm_head%f[^%w_]" and "ForCausalLM"
    end
  end
  local view = class and overlaid(base.config, { architectures = { class } }) or base.config
  return ties.of(overlaid(base, { config = view }))
end

-- Entries that stand in for the base's

-- Along with an embedding, PEFT saves the output layer that is tied to it.
local function isTiedCopy(part, whole, find)
  for _, other in ipairs(whole) do
    if other.tensor:nDimension() == 2 and find(other.name) and other.tensor == part.tensor then
      return true
    end
  end
  return false
end

-- What the base lacks can only be a head. Anything in the model's body is there under a name that we do not know.
local function isHead(name, adapter)
  local root = name:match "^[^.]*%."
  if not (root and peft.savedInFull(adapter.settings, name)) then return false end
  return name:find "pooler%." or adapter.modules[1] and adapter.modules[1].name:sub(1, #root) ~= root
end

-- A vocabulary and a set of labels may have another size. That is the first dimension, of weights outside the layers.
local function replace(slot, part, tensor, settings)
  local shape = tensor:shape()
  if not tensor:isSize(slot.shape) then
    local others = overlaid(slot.shape, { shape[1] })
    local isInLayer = slot.name:find "%.%d+%..*%."
    if isInLayer or not (slot.shape[1] and tensor:isSize(others)) then slots.failShape(slot, shape) end
    slot.shape = shape
  end
  if slot.replacement ~= tensor then slots.assign(slot, "replacement", tensor, part.entry) end
  slot.isShared = part.isOriginal or peft.staysTied(settings, part.name)
end

local function placeWhole(plan, adapter, find)
  local originals = {}
  for _, part in ipairs(adapter.whole) do
    local slot, tensor = find(part.name), part.tensor
    local pieces, shape = experts.pieces(part.name, find)
    if part.isOriginal then
      originals[#originals + 1] = part
    elseif slot then
      replace(slot, part, tensor, adapter.settings)
    elseif pieces and tensor:isSize(shape) then
      for _, piece in ipairs(pieces) do
        replace(piece.entry, part, tensor[piece.expert]:narrow(1, piece.first, piece.rows), adapter.settings)
      end
    elseif isHead(part.name, adapter) then
      plan[#plan + 1] = overlaid(entries.new(#plan + 1, part.name, tensor:shape(), tensor:dtype()), {
        replacement = tensor,
      })
    elseif not (adapter.isConfigured and isTiedCopy(part, adapter.whole, find)) then
      slots.failUnused(part.entry, part.name)
    end
  end
  return originals
end

local function placeTokens(adapter, find)
  for _, part in ipairs(adapter.tokens) do
    local slot = find(part.name .. ".weight") or slots.failUnused(part.entry, part.name .. ".weight")
    local indices = peft.tokenIndices(adapter.settings, part.name, slot.shape[1] or 0)
    if not part.tensor:isSize { #indices, slot.shape[2] } then slots.failShape(slot, part.tensor:shape()) end
    slots.assign(slot, "tokens", { indices = sp.vector(indices, "i64") + 1, rows = part.tensor }, part.entry)
  end
end

-- Ties

-- The slots of each tie.
local function tiedGroups(plan)
  local groups, byTie = {}, {}
  for _, slot in ipairs(plan) do
    if slot.tie then
      if not byTie[slot.tie] then
        byTie[slot.tie] = {}
        groups[#groups + 1] = byTie[slot.tie]
      end
      table.insert(byTie[slot.tie], slot)
    end
  end
  return groups
end

-- PEFT loads a saved embedding into the one parameter that all tied modules have. A module that was trained in full
-- has a copy of its own, and may have been saved with the `original` that the others still share.
local function shareReplacements(groups, originals, find)
  for _, group in ipairs(groups) do
    local shared
    for _, part in ipairs(originals) do
      shared = shared or (find(part.name) or {}).tie == group[1].tie and part.tensor
    end
    for _, slot in ipairs(group) do
      shared = shared or slot.isShared and slot.replacement
    end
    for _, slot in ipairs(shared and group or {}) do
      if not slot.replacement then
        slot.replacement, slot.shape = shared, shared:shape()
      end
    end
  end
end

-- Trained tokens are the tied modules' too. But a LoRA changes only its own module, so then each needs an entry.
local function settleTie(group, base, adapter)
  local tokens, isBroken = nil, false
  for _, slot in ipairs(group) do
    tokens = tokens or not task.isLanguageHead(slot.name) and slot.tokens
  end
  for _, slot in ipairs(group) do
    slot.tokens = slot.tokens or tokens or nil
    local differs = slot.replacement ~= group[1].replacement or slot.tokens ~= group[1].tokens
    isBroken = isBroken or differs or slot.update ~= nil or slot.shift ~= nil
  end
  local class = task.class(adapter.settings) or "ForCausalLM"
  for _, slot in ipairs(isBroken and group or {}) do
    local isGuess = slot.omitted and not (base.config or slot.replacement or slot.update)
    if isGuess and not (class:find "CausalLM" or class:find "LMHead") then
      check.fail(
        "the adapter changes one use of the tied %s, and the others' names are not known: give the base as a folder",
        check.describe(slot.source)
      )
    end
    slot.omitted = false
  end
end

-- With a new vocabulary, all that has a row for each token must have come with the adapter. Any other new size must be
-- that of a module which was trained in full.
local function checkSizes(plan, base, adapter)
  local old, stored = names.embedding(base.entries), names.index(base.entries)
  local before, after = old and old.shape[1], old and plan[old.index].shape[1]
  for _, slot in ipairs(plan) do
    local original = slot.source and stored[slot.source].shape or {}
    local perToken = before ~= after and original[1] == before and not slot.name:find "%.%d+%."
    perToken = perToken and (slot.tie or old and slot.index == old.index or task.isLanguageHead(slot.name))
    if slot.name:find "final_logits_bias$" and before ~= after then
      slot.padding, slot.shape = not slot.replacement and after - before or nil, { 1, after }
    elseif perToken and slot.shape[1] ~= after and not slot.omitted then
      check.fail("the adapter has %d tokens, and no %s for them", after, check.describe(slot.name))
    elseif slot.source and slot.shape[1] ~= original[1] and not perToken then
      local isHeadOfOwn = peft.savedInFull(adapter.settings, slot.name) and not slot.name:find "embed"
      if not isHeadOfOwn then slots.failShape(overlaid(slot, { shape = original }), slot.shape) end
    end
  end
end

-- The result

-- A model of another class has no use for the old head, and has its body under the name that the adapter knows.
local function changeClass(plan, root)
  for _, slot in ipairs(plan) do
    if task.isLanguageHead(slot.name) and not (slot.replacement or slot.update) then
      slot.omitted, slot.tie = true, nil
    elseif root and slot.source then
      slot.storedAs = root .. slot.name
    end
  end
end

local function describe(base, plan, changes, adapter)
  local kept, layout, ownFiles = {}, {}, task.files(base.files, adapter.files)
  for _, slot in ipairs(plan) do
    if not slot.omitted then
      kept[#kept + 1], layout[#kept + 1] = slot, { slot.storedAs or slot.name, slot.shape, slot.dtype }
    end
  end
  layout = sp.Layout(layout)
  local folded = overlaid(
    base,
    { entries = entries.of(layout), changes = changes, ownFiles = ownFiles, parts = adapter.parts }
  )
  folded.container = files.derived(
    base.container or base.weights,
    layout,
    function(source, position) return slots.values(kept[position], source, not base.container) end
  )
  folded.files = overlaid(base.files, ownFiles)
  for name, file in pairs(folded.files) do
    folded.files[name] = file or nil
  end
  local original = base.files["config.json"]
  if original and base.config then
    local all = overlaid(changes)
    config.restate(base.config, all, base.entries, folded.entries)
    local text = json.override(original.text or select(3, internal.readJson(original.original)), all)
    folded.files["config.json"], folded.config = { text = text }, internal.parseJson(text)
  end
  return folded
end

---@class statepack.adapter.Folded: statepack.model.Description
---@field container statepack.Derived Its values, for `files.using`.
---@field changes table<string, any> The keys of config.json that the adapter has changed.
---@field ownFiles table<string, statepack.model.File|false> The files that it has changed.

---@param base statepack.model.Description It has a `container` in place of `weights` if it is in memory.
---@param adapter string|statepack.adapter.Adapter A path, or what `read.adapter` has given.
---@param options {alpha: number?, fanInFanOut: boolean?, rslora: boolean?}?
---@return statepack.adapter.Folded
return function(base, adapter, options)
  if type(adapter) == "string" then adapter = read.adapter(adapter) end
  if base.kind == "adapter" then check.fail("the base %s is itself an adapter", check.describe(base.path)) end
  quantized.refuse(base, "the base")
  local plan = slots.of(base, liveTies(base, adapter))
  local find, groups = finder(overlaid(plan), base.config), tiedGroups(plan)

  shareReplacements(groups, placeWhole(plan, adapter, find), find)
  placeTokens(adapter, find)
  local root = modules.place(adapter.modules, plan, find, options or {})
  local changes, isNewTask = {}, false
  if base.config then
    changes, isNewTask = task.changes(plan, base.config, adapter)
  end
  if isNewTask then changeClass(plan, root) end
  for _, group in ipairs(tiedGroups(plan)) do
    settleTie(group, base, adapter)
  end
  checkSizes(plan, base, adapter)
  return describe(base, plan, changes, adapter)
end
