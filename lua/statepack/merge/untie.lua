--- What becomes of a head that is tied to the embedding, when an adapter brings its own copy of either.
--- PEFT then has two matrices, so the result must store both, and its config.json must say so.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local names = require "statepack.merge.names"
local peft = require "statepack.merge.peft"

local function readConfig(folder)
  local config = internal.readJson(folder .. "config.json")
  return type(config) == "table" and config or nil
end

-- Whether the adapter was trained on a model with a language head: "causal", "other" or nil.
local function headKind(settings, config)
  local mapping, classes = settings.auto_mapping, config and config.architectures
  local model = settings.task_type
    or type(mapping) == "table" and mapping.base_model_class
    or type(classes) == "table" and classes[1]
  local name = tostring(model):lower():gsub("_", "")
  if name:find "causallm" or name:find "lmhead" then return "causal" end
  return (name:find "seq2seq" or name:find "maskedlm" or name:find "generation") and "other" or nil
end

-- The head's name is in neither file. Only a decoder's is the same everywhere: an encoder's head has further
-- entries, and a model with both ties more than two matrices.
local function appendHead(entries, embedding, kind)
  for _, entry in ipairs(entries) do
    if entry.name:find "encoder%." and not entry.name:find "vision" then kind = "other" end
  end
  if kind ~= "causal" then
    check.fail(
      "the adapter replaces %s, to which a head is tied that the base leaves out: add that head to the base",
      check.describe(embedding.name)
    )
  end
  local name = names.headFor(embedding.name)
  entries[#entries + 1] =
    { name = name, shape = embedding.shape, dtype = embedding.dtype, copyOf = embedding.index }
end

local function isChanged(entry) return entry.module or entry.replacement end

-- Appends the head to `entries` if need be, and says whether it differs from the embedding from now on.
local function separate(entries, base, adapterConfig)
  local settings, embedding = adapterConfig and adapterConfig.settings or {}, names.embedding(entries)
  if not embedding or settings.ensure_weight_tying then return false end
  local head = names.head(entries, embedding)
  if head then return isChanged(head) or isChanged(embedding) end
  if not (embedding.replacement and peft.savedInFull(adapterConfig, embedding.name)) then return false end

  local config = type(base) == "string" and readConfig(names.folderOf(internal.findCheckpoint(base)))
  local kind = headKind(settings, config)
  if not kind or config and config.tie_word_embeddings == false then return false end
  appendHead(entries, embedding, kind)
  return true
end

local function copy(original)
  local result = {}
  for key, value in pairs(original or {}) do
    result[key] = value
  end
  return result
end

--- Completes the plan in `entries`, and returns the options to write with.
---@param entries statepack.merge.Entry[] The base's, with what the adapter does to them.
---@param base any The base as the caller gave it.
---@param adapterConfig statepack.merge.Config?
---@param options table
---@return table
return function(entries, base, adapterConfig, options)
  if not separate(entries, base, adapterConfig) then return options end
  local hasConfig = options.like or options.config or options.out and readConfig(options.out .. "/")
  if not hasConfig then return options end

  check.expect(type(options.config or {}) == "table", "a table as config", options.config)
  options = copy(options)
  options.config = copy(options.config)
  if options.config.tie_word_embeddings == nil then options.config.tie_word_embeddings = false end
  return options
end
