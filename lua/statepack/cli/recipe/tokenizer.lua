--- A recipe's `tokenizer` and `chat_template`: which vocabulary the result has, and where each token's rows come from.
local chat = require "statepack.model.chat"
local check = require "statepack.check"
local config = require "statepack.model.config"
local json = require "statepack.json"
local model = require "statepack.model"
local retoken = require "statepack.model.retoken"
local vocabulary = require "statepack.model.vocabulary"

local tokenizer = {}

local ROLES = { bos_token_id = "bos_token", eos_token_id = "eos_token", pad_token_id = "pad_token" }

-- As in mergekit, another model's token is added whole, even if it is a piece of words there.
local function unite(target, models)
  for _, other in ipairs(models) do
    local words = other.vocabulary
    for id = 0, math.min(words.size, other.embedding.shape[1]) - 1 do
      local token = words.tokens[id]
      if token and not target.ids[token] then vocabulary.append(target, token, words.added[token]) end
    end
  end
end

local function chosenRows(token, byName)
  if not token.model then return {} end
  local place, donor = "tokenizer.tokens." .. token.name, byName[token.model]
  if not donor then check.fail("%s: %s is not a model of the recipe", place, check.describe(token.model)) end
  local row = token.id and token.id + 1 or retoken.rowOf(donor, token.token)
  if not row or row > donor.embedding.shape[1] then
    check.fail("%s: %s has no embedding for %s", place, donor.label, check.describe(token.id or token.token))
  end
  return { [donor] = row }
end

-- A model that lacks a token gets the base's row for it, or else the mean of the others'. Returns those stand-ins,
-- and how many ids need a row. `spare` is the first id for which the tokenizer's own model has none.
local function findStandIns(target, models, base, chosen, spare)
  local standIns, size = {}, 0
  for id = 0, target.size - 1 do
    local token, count = target.tokens[id], 0
    for _, other in ipairs(models) do
      count = count + (retoken.rowOf(other, token) and 1 or 0)
    end
    standIns[id] = chosen[token or false]
    if not standIns[id] and count < #models then
      if count == 0 and token and id < spare then
        check.fail(
          "no model has an embedding for the token %s: give it a source in tokenizer.tokens",
          check.describe(token)
        )
      end
      standIns[id] = { rows = {} }
      for _, other in ipairs(base and retoken.rowOf(base, token) and { base } or models) do
        standIns[id].rows[other] = retoken.rowOf(other, token)
      end
    end
    if count > 0 or chosen[token or false] then size = id + 1 end
  end
  return standIns, size
end

local function idInRole(role, owner, target, path)
  local stated
  config.eachSection(owner.config or {}, function(section, place)
    if place == path then stated = section[role] end
  end)
  local token = target.settings[ROLES[role]]
  return stated or target.ids[type(token) == "table" and token.content or token or false]
end

-- Has the ids in config.json mean in the new vocabulary what they should: the end of a text as the tokenizer's model
-- has it, and any other the same token as before.
local function restateIds(changes, reference, owner, target)
  config.eachSection(reference.model.config or {}, function(section, path)
    for key, value in pairs(section) do
      local token = reference.vocabulary.tokens[value]
      if ROLES[key] then
        changes[path .. key] = idInRole(key, owner, target, path)
          or target.ids[token or false]
          or json.verbatim "null"
      elseif token and (key:find "_token_id$" or key:find "_token_index$") then
        changes[path .. key] = target.ids[token]
          or check.fail(
            "the tokenizer lacks %s, which is the %s of %s",
            check.describe(token),
            key,
            reference.label
          )
      end
    end
  end)
end

-- The writer restates the vocab_size that counts the embedding's rows. Any other would be left wrong.
local function checkResizable(reference)
  local stated, fits = nil, false
  config.eachSection(reference.model.config or {}, function(section)
    stated, fits = section.vocab_size or stated, fits or section.vocab_size == reference.embedding.shape[1]
  end)
  if stated and not fits then
    check.fail(
      "%s has %d embeddings but a vocab_size of %s, so they cannot be resized",
      reference.label,
      reference.embedding.shape[1],
      check.describe(stated)
    )
  end
end

local function takeFiles(files, owner)
  local function isTaken(name) return model.isTokenizerFile(name) or name == "generation_config.json" end
  for name in pairs(files) do
    if isTaken(name) then files[name] = nil end
  end
  for name, file in pairs(owner.files) do
    if isTaken(name) or name:find "^tokenization_.*%.py$" then files[name] = file end
  end
end

--- Matches the models' rows by token, and puts the tokenizer in `files` and its ids in `changes`.
---@param recipe statepack.recipe.Recipe
---@param models statepack.model.Tokenized[] The reference first. They are there by name too.
---@param owner statepack.model.Description Whose tokenizer the result starts from.
---@param files table<string, statepack.model.File|false>
---@param changes table<string, any>
function tokenizer.apply(recipe, models, owner, files, changes)
  local wanted, reference, spare = recipe.tokenizer, models[1], math.huge
  ---@cast wanted -nil
  for _, each in ipairs(models) do
    if not each.embedding then check.fail("%s has no embedding of tokens to match", each.label) end
    each.vocabulary = vocabulary.read(each.model.files, each.label)
    if each.model == owner then spare = each.embedding.shape[1] end
  end
  local target, chosen = vocabulary.read(owner.files, "model " .. check.describe(wanted.source)), {}
  local ownSize = target.size
  if wanted.source == "union" then unite(target, models) end
  for _, token in ipairs(wanted.tokens) do
    chosen[token.name] = { rows = chosenRows(token, models), force = token.force }
    if not target.ids[token.name] then
      local donor = models[token.model or false]
      vocabulary.append(target, token.name, donor and donor.vocabulary.added[token.token])
    end
  end

  local standIns, size = findStandIns(target, models, models[recipe.base or false], chosen, spare)
  local padding = -size % wanted.multiple
  if size + padding ~= reference.embedding.shape[1] then checkResizable(reference) end
  retoken.align(models, target, size, standIns, padding)
  if owner ~= reference.model then
    takeFiles(files, owner)
    restateIds(changes, reference, owner, target)
  end
  if target.size > ownSize then vocabulary.store(target, files) end
end

--- Puts a chat template in `files`. "auto" is the one that most of the models have, or the first of those.
---@param template string
---@param descriptions statepack.model.Description[]
---@param files table<string, statepack.model.File|false>
function tokenizer.setTemplate(template, descriptions, files)
  local counts, chosen = {}, template ~= "auto" and template
  for _, description in ipairs(chosen and {} or descriptions) do
    local own = chat.read(description.files)
    counts[own or false] = own and (counts[own] or 0) + 1 or 0
    if own and (not chosen or counts[own] > counts[chosen]) then chosen = own end
  end
  if chosen then chat.write(files, chosen) end
end

return tokenizer
