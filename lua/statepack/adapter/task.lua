--- What an adapter changes beside the weights: the model's class and labels, and its tokenizer.
local check = require "statepack.check"
local folder = require "statepack.model.folder"
local json = require "statepack.json"
local set = require("statepack.model.names").set

local task = {}

-- How the name of a class ends, by PEFT's task_type.
local CLASSES = {
  CAUSAL_LM = "ForCausalLM",
  SEQ_2_SEQ_LM = "ForConditionalGeneration",
  SEQ_CLS = "ForSequenceClassification",
  TOKEN_CLS = "ForTokenClassification",
  QUESTION_ANS = "ForQuestionAnswering",
  FEATURE_EXTRACTION = "Model",
}

-- What the names of a language model's head start with.
local LANGUAGE_HEADS = set [[
  lm_head embed_out proj_out cls predictions lm_predictions vocab_transform vocab_layer_norm vocab_projector
  generator_lm_head generator_predictions discriminator_predictions final_logits_bias decoder.bias decoder.weight
]]

-- The modules that have a row for each label.
local SCORERS =
  set "score classifier qa_outputs classifier.out_proj classification_head.out_proj classifier.1"

local PROCESSOR_FILES = set [[
  generation_config.json preprocessor_config.json processor_config.json video_preprocessor_config.json
]]

--- The class of the model that an adapter was trained on, or only how its name ends, if its settings say.
---@param settings table
---@return string?
function task.class(settings)
  local mapping = type(settings.auto_mapping) == "table" and settings.auto_mapping or {}
  local isKnown = (tostring(mapping.parent_library) .. "."):find "^transformers%."
  return CLASSES[settings.task_type or false] or isKnown and tostring(mapping.base_model_class) or nil
end

--- The class that a config.json states.
---@param config table?
---@return string?
function task.statedClass(config)
  local class = config and type(config.architectures) == "table" and config.architectures[1]
  return type(class) == "string" and class or nil
end

--- Whether this is the weight that has a row for each label.
---@param entry statepack.model.Entry
function task.isScorer(entry) return #entry.shape == 2 and SCORERS[entry.name:match "^(.*)%.weight$" or false] end

--- Whether a name lies in a language model's head.
---@param name string
function task.isLanguageHead(name)
  name = name:gsub("^language_model%.", "")
  return LANGUAGE_HEADS[name] or LANGUAGE_HEADS[name:match "^[^.]*"]
end

local function count(map)
  local total = 0
  for _ in pairs(type(map) == "table" and map or {}) do
    total = total + 1
  end
  return total
end

-- The labels are those of a config.json beside the adapter, or the base's, or else numbered.
local function stateLabels(changes, labels, config, own, isNewTask)
  local source = count(own.id2label) == labels and own
    or not isNewTask and count(config.id2label) == labels and config
  if source == config then return end
  changes.id2label, changes.label2id = {}, {}
  for i = 0, labels - 1 do
    local label = source and source.id2label[tostring(i)] or "LABEL_" .. i
    changes.id2label[tostring(i)], changes.label2id[tostring(label)] = label, i
  end
  changes.num_labels, changes._num_labels = json.absent, json.absent
  changes.problem_type = own.problem_type or json.absent
end

-- These classify what a pooler makes of the first token. A masked language model's file has none.
local POOLED =
  set "bert albert deberta deberta-v2 ernie megatron-bert mobilebert rembert layoutlm squeezebert"

local function checkPooler(plan, class, config)
  if not (POOLED[config.model_type or false] and class:find "ForSequenceClassification$") then return end
  for _, slot in ipairs(plan) do
    if slot.name:find "pooler%." then return end
  end
  check.fail "neither the base nor the adapter has the classifier's pooler, so it was trained on random weights that are lost"
end

--- The keys of config.json that the adapter changes. If it makes the model one of another class, the second result is
--- true.
---@param plan statepack.adapter.Slot[]
---@param config table The base's config.json.
---@param adapter statepack.adapter.Adapter
---@return table<string, any>, boolean
function task.changes(plan, config, adapter)
  local changes, own, scorer, hasNewHead = {}, adapter.modelConfig, nil, false
  for _, key in ipairs { "bos_token_id", "eos_token_id", "pad_token_id" } do
    changes[key] = own[key]
  end
  for _, slot in ipairs(plan) do
    scorer = slot.replacement and task.isScorer(slot) and slot or scorer
    hasNewHead = hasNewHead or not slot.source
  end

  local stated, class = task.statedClass(config), task.class(adapter.settings) or ""
  if not class:find "For%u" or class:find "LM$" or class:find "Generation$" then
    class = scorer and not scorer.source and scorer.name == "score.weight" and CLASSES.SEQ_CLS or ""
  end
  if class:find "^For" then
    local family = stated and stated:gsub("For%u.*", ""):gsub("W?i?t?h?LMHead", ""):gsub("Model$", "")
    class = family and family .. class or ""
  end
  local isNewTask = class ~= "" and class ~= stated and (hasNewHead or scorer ~= nil)
  if isNewTask then
    checkPooler(plan, class, config)
    changes.architectures = { class }
  end
  if scorer then stateLabels(changes, scorer.shape[1], config, own, isNewTask) end
  return changes, isNewTask
end

local function hasVocabulary(files)
  for name in pairs(files) do
    if name == "tokenizer.json" or name:find "^vocab%." or name:find "%.model$" then return true end
  end
  return false
end

--- The files beside an adapter that take the place of the base's. A whole tokenizer takes that of all the base's
--- tokenizer files, which are false here, since a loader would mix the two.
---@param base table<string, statepack.model.File>
---@param own table<string, statepack.model.File>
---@return table<string, statepack.model.File|false>
function task.files(base, own)
  local files = {}
  for name in pairs(hasVocabulary(own) and base or {}) do
    if folder.isTokenizerFile(name) then files[name] = false end
  end
  if own["chat_template.json"] or own["chat_template.jinja"] then
    files["chat_template.json"], files["chat_template.jinja"] = false, false
  end
  for name, file in pairs(own) do
    -- Sentence Transformers saves all the modules that follow the adapted one, each in a numbered folder.
    local isModules = own["modules.json"]
      and (name:find "^%d+_.*/" or folder.isSettings(name) and name ~= "config.json")
    if folder.isTokenizerFile(name) or PROCESSOR_FILES[name] or isModules then files[name] = file end
  end
  return files
end

return task
