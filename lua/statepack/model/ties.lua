--- Tied weights: entries that a loader makes one tensor. A file may store such a weight under any of its names, or under
--- all, and config.json only says whether there are ties. So the names come from the model's own.
local architecture = require "statepack.model.architectures"
local config = require "statepack.model.config"
local files = require "statepack.files"
local json = require "statepack.json"
local names = require "statepack.model.names"

local ties = {}

--- The names of one weight. `stored` is one that the model's file has.
---@alias statepack.model.Tie {[integer]: string, stored: string?}

local LANGUAGE_HEADS = {
  "CausalLM",
  "LMHead",
  "Generation",
  "MaskedLM",
  "PreTraining",
  "MTModel",
  "DoubleHeads",
  "Text2Text",
  "EncoderDecoder",
}

-- Transformers 4 left the key out where it was true, and kept it in a submodel's configuration.
local function saysTied(settings)
  local affirmed, denied = false, false
  config.eachSection(settings, function(section, path)
    if path == "" or path == "text_config." or path == "decoder." then
      affirmed, denied =
        affirmed or section.tie_word_embeddings == true, denied or section.tie_word_embeddings == false
    end
  end)
  return affirmed or not denied
end

--- Whether a configuration's class predicts tokens.
---@param settings table
---@return boolean
function ties.hasLanguageHead(settings)
  local class = type(settings.architectures) == "table" and settings.architectures[1]
  if type(class) ~= "string" then return settings.model_type ~= nil end
  for _, word in ipairs(LANGUAGE_HEADS) do
    if class:find(word) then return true end
  end
  return false
end

local function hasBelow(entries, prefix)
  for _, entry in ipairs(entries) do
    if (entry.name or ""):sub(1, #prefix) == prefix then return true end
  end
  return false
end

-- A masked model's head has a bias for each token, so a module with such a bias and no weight shows where it is. If
-- that module has others inside, the head is its `decoder`, whose bias is the module's. Returns the head's weight, and
-- the tie of the biases.
local function headByBias(entries, byName, tokens)
  for _, entry in ipairs(entries) do
    local module = #entry.shape == 1 and entry.shape[1] == tokens and (entry.name or ""):match "^(.*)%.bias$"
    if module and not module:find "%.%d+%." then
      local outer = module:match "^(.*)%.decoder$" or module
      if hasBelow(entries, outer .. ".transform.") or byName[outer .. ".dense.weight"] then
        return outer .. ".decoder.weight", { outer .. ".bias", outer .. ".decoder.bias" }
      end
      if not byName[module .. ".weight"] then return module .. ".weight" end
    end
  end
end

-- An inner language model, as in "language_model.model.embed_tokens", has its head beside it.
local function headByClass(settings, embedding)
  if not ties.hasLanguageHead(settings) or embedding:find "embeddings%.word_embeddings%." then return nil end
  local inner = embedding:match "^(.-language_model%.)model%."
    or embedding:match "^(.*%.)model%.embed_tokens%.weight$"
    or embedding:match "^(.*%.)model%.decoder%.embed_tokens%.weight$"
    or embedding:match "^(.*%.)transformer%.wte%.weight$"
    or embedding:match "^(language_model%.)shared%.weight$"
  local row = architecture(inner and (settings.text_config or settings.decoder) or settings)
  return (inner or "") .. (row.head or "lm_head") .. ".weight"
end

-- The names of the embedding itself, of which an encoder with a decoder has three.
local function embeddingNames(settings, entries, embedding)
  local row = architecture(settings)
  local shared, inner =
    (row.embedding or "shared") .. ".weight", (row.embedding or "embed_tokens") .. ".weight"
  local root = row.shared and embedding:match("^(.-)%a%acoder%." .. inner .. "$")
  if root and not (row.embedding or hasBelow(entries, root .. "encoder.")) then root = nil end
  root = root or embedding:match("^(.*)" .. shared .. "$")
  if not root then return { embedding } end
  local tie = { root .. shared }
  for _, stack in ipairs { "encoder.", "decoder.", "text_encoder.", "text_decoder." } do
    if hasBelow(entries, root .. stack) then tie[#tie + 1] = root .. stack .. inner end
  end
  return tie
end

--- The ties that a model with this configuration and these entries is meant to have. Without a configuration, they are
--- those that its entries could have.
---@param settings table?
---@param entries statepack.model.Entry[]
---@return statepack.model.Tie[]
function ties.expected(settings, entries)
  local embedding = names.embedding(entries)
  if not embedding then return {} end
  local tie, bias = embeddingNames(settings, entries, embedding.name), nil
  if saysTied(settings or {}) then
    local stored = names.head(entries, embedding)
    local head, biases = headByBias(entries, names.index(entries), embedding.shape[1])
    -- Without a configuration, the name of the model's body stands for its type.
    local row = architecture(
      settings and settings.model_type and settings or { model_type = embedding.name:match "^[^.]*" }
    )
    bias = not row.oneBias and biases or nil
    tie[#tie + 1] = stored and stored.name or head or headByClass(settings or {}, embedding.name)
  end
  local list = { tie[2] and tie }
  list[#list + 1] = bias
  return list
end

-- Whether two stored entries have the same values.
local function areEqual(model, a, b)
  if (a.sameAs or a.index) == (b.sameAs or b.index) then return true end
  if a.dtype ~= b.dtype or a.count ~= b.count then return false end
  local function isWanted(name) return name == a.name or name == b.name end
  return files.using({ model.container or model.weights }, function(opened)
    local x, y = opened[1]:get(a.name), opened[1]:get(b.name)
    local equal = x == y
    x:free()
    y:free()
    return equal
  end, model.weights and { only = isWanted } or nil)
end

-- What is left of a tie without the stored names that have values of their own, as Transformers sees it.
local function verified(model, expected, byName)
  local tie = {}
  for _, name in ipairs(expected) do
    tie.stored = tie.stored or byName[name] and name
  end
  for _, name in ipairs(tie.stored and expected or {}) do
    if not byName[name] or areEqual(model, byName[tie.stored], byName[name]) then tie[#tie + 1] = name end
  end
  return tie
end

--- The ties of a model, by each of their names: those of its configuration that its values bear out, and those that a
--- PyTorch file has by sharing memory. Values are read only where a weight is stored twice.
---@param model statepack.model.Description
---@param others statepack.model.Entry[]? A like model's entries, whose names it may have left out.
---@return table<string, statepack.model.Tie>
function ties.of(model, others)
  local byName, all, byIndex, found = names.index(model.entries), {}, {}, {}
  for i, entry in ipairs(model.entries) do
    all[i], byIndex[entry.index] = entry, entry
  end
  for _, entry in ipairs(others or {}) do
    if not byName[entry.name or false] and model.config then all[#all + 1] = entry end
  end
  for _, expected in ipairs(ties.expected(model.config, all)) do
    local tie = verified(model, expected, byName)
    for _, name in ipairs(tie[2] and tie or {}) do
      found[name] = tie
    end
  end
  for _, entry in ipairs(model.entries) do
    local first = entry.sameAs and entry.count > 0 and byIndex[entry.sameAs].name
    if first and not (found[entry.name] and found[first]) then
      local tie = found[first] or found[entry.name] or { first, stored = first }
      tie[#tie + 1] = found[entry.name] and first or entry.name
      found[first], found[entry.name] = tie, tie
    end
  end
  return found
end

--- Compares the entries of tied names as they are written.
---@class statepack.model.TieWatch
---@field package settings table
---@field package tieOf table<string, statepack.model.Tie>
---@field package list statepack.model.Tie[]
---@field package held table<statepack.model.Tie, any> The values that names which are not written would have.
---@field package written table<string, true>
---@field package broken boolean
---@field package headKey string? The key that unties the head, where that is all that can be untied.
local Watch = {}
Watch.__index = Watch

-- Transformers does not tie names that are stored with different values, but other loaders go by the key alone. It
-- can be changed only if every tie is known, and if it means nothing else.
local function canUntie(settings)
  local row = architecture(settings)
  return not (row.scalesIfTied or row.otherTies)
    and not (settings.is_encoder_decoder and not (row.shared or row.head))
end

-- T5's usual key also ends the scaling of its output, so it serves only where that is off. Transformers 4.57 and later
-- read a key for the decoder alone, which leaves the scaling on.
local DECODER_KEY = "decoder_tie_word_embeddings"
local function headKey(settings)
  if not architecture(settings).scalesIfTied then return nil end
  return settings.scale_decoder_outputs == false and "tie_word_embeddings" or DECODER_KEY
end

--- Returns a watch, unless the ties of `settings` are sure to hold.
---@param settings table
---@param entries statepack.model.Entry[] What is to be written.
---@param unties boolean? What the caller has decided, by setting the key.
---@param isForecast boolean? Other names may be written too.
---@return statepack.model.TieWatch?
function ties.watch(settings, entries, unties, isForecast)
  local key = not unties and headKey(settings) or nil
  if unties == false or not saysTied(settings) or not (unties or key or canUntie(settings)) then
    return nil
  end
  local watch = { settings = settings, list = ties.expected(settings, entries), broken = unties or false }
  local byName, mayBreak = names.index(entries), unties or isForecast or settings[DECODER_KEY] == false
  watch.tieOf, watch.held, watch.written, watch.headKey = {}, {}, {}, key
  for _, tie in ipairs(watch.list) do
    local count = 0
    for _, name in ipairs(tie) do
      watch.tieOf[name], count = tie, count + (byName[name] and 1 or 0)
    end
    mayBreak = mayBreak or count > 1
  end
  return watch.list[1] and mayBreak and setmetatable(watch, Watch) or nil
end

---@param name string|integer
---@param tensor any
function Watch:see(name, tensor)
  local tie = self.tieOf[name]
  if not tie then return end
  local held = self.held[tie]
  self.written[name] = true
  self.broken = self.broken or held ~= nil and held ~= tensor
  if held and name ~= tie[1] then return end
  if held then held:free() end
  self.held[tie] = tensor:alias()
end

--- If a tie is broken, says so in `changes`, and calls `put(name, tensor)` for each name that now needs its own entry.
---@param changes table<string, any>
---@param put fun(name: string, tensor: any)
function Watch:finish(changes, put)
  if self.headKey then
    if self.broken and self.written["lm_head.weight"] then
      changes[self.headKey] = false
    elseif self.settings[DECODER_KEY] == false and not self.written["lm_head.weight"] then
      changes[DECODER_KEY] = json.absent
    end
    self.broken = false
  end
  for _, tie in ipairs(self.list) do
    local held = self.held[tie]
    for _, name in ipairs(held and self.broken and tie or {}) do
      if not self.written[name] then put(name, held:alias()) end
    end
    if held then held:free() end
  end
  if not self.broken then return end
  config.eachSection(self.settings, function(_, path)
    if path == "" or path == "text_config." or path == "decoder." then
      changes[path .. "tie_word_embeddings"] = false
    end
  end)
end

return ties
