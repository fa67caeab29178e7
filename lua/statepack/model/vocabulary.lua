--- A tokenizer's vocabulary, read from its files and added to. Nothing here tokenizes.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local json = require "statepack.json"

local vocabulary = {}

---@class statepack.model.Vocabulary
---@field ids table<string, integer> From 0.
---@field tokens table<integer, string> The reverse.
---@field added table<string, table> The tokens that are matched before the text is split, with their flags.
---@field size integer One more than the highest id.
---@field settings table Its tokenizer_config.json.

local MAX_ID = 2 ^ 24
local FLAGS = { "single_word", "lstrip", "rstrip", "normalized", "special" }

--- The contents of one of a model's files, or nil if it has none of that name.
---@param files table<string, statepack.model.File|false>
---@param name string
---@return string?
function vocabulary.text(files, name)
  local file = files[name]
  if not file or file.text then return file and file.text or nil end
  local handle, problem = io.open(file.original, "rb")
  if not handle then return check.fail("cannot open %s", problem) end
  local text = handle:read "*a"
  handle:close()
  return text
end

--- One of a model's JSON files as a table, or nil if it has none of that name.
---@param files table<string, statepack.model.File|false>
---@param name string
---@return table?
function vocabulary.json(files, name)
  local file = files[name]
  return file and (file.text and internal.parseJson(file.text) or internal.readJson(file.original)) or nil
end

--- Sets keys in one of a model's JSON files, which is made if there is none.
---@param files table<string, statepack.model.File|false>
---@param name string
---@param changes table<string, any>
function vocabulary.override(files, name, changes)
  files[name] = { text = json.override(vocabulary.text(files, name) or "{}", changes) }
end

-- SentencePiece's file is a protocol buffer. It starts with its pieces, as field 1, which each start with their text.
local function readPieces(bytes)
  local pieces, at = {}, 1
  local function lengthOfField()
    local length, unit = 0, 1
    repeat
      at = at + 1
      local byte = bytes:byte(at) or 0
      length, unit = math.min(length + byte % 128 * unit, #bytes), math.min(unit * 128, #bytes)
    until byte < 128
    at = at + 1
    return length
  end
  while bytes:byte(at) == 10 do
    local length = lengthOfField()
    local after = at + length
    length = lengthOfField()
    pieces[#pieces + 1], at = bytes:sub(at, at + length - 1), after
  end
  return pieces
end

local function readLines(text)
  local lines = {}
  for line in text:gsub("\n?$", "\n", 1):gmatch "(.-)\r?\n" do
    lines[#lines + 1] = line
  end
  return lines
end

-- A table from tokens to ids, or a list of tokens or of pairs that start with one.
local function readPlain(files, whole)
  if whole then return type(whole.model) == "table" and whole.model.vocab end
  return vocabulary.json(files, "vocab.json")
    or files["vocab.txt"] and readLines(vocabulary.text(files, "vocab.txt"))
    or files["tokenizer.model"] and readPieces(vocabulary.text(files, "tokenizer.model"))
end

local function tableOr(value) return type(value) == "table" and value or {} end

--- The vocabulary in a model's files.
---@param files table<string, statepack.model.File|false>
---@param label string Whose they are.
---@return statepack.model.Vocabulary
function vocabulary.read(files, label)
  local whole = vocabulary.json(files, "tokenizer.json")
  local plain = tableOr(readPlain(files, whole))
  if not next(plain) then
    check.fail("%s has no vocabulary in a tokenizer.json, vocab.json, vocab.txt or tokenizer.model", label)
  end
  local result = { ids = {}, tokens = {}, added = {}, size = 0 }
  result.settings = vocabulary.json(files, "tokenizer_config.json") or {}
  local function add(token, id, flags)
    if not (type(token) == "string" and type(id) == "number" and id >= 0 and id < MAX_ID and id % 1 == 0) then
      check.fail(
        "the tokenizer of %s has the token %s with the id %s",
        label,
        check.describe(token),
        check.describe(id)
      )
    end
    if flags and result.added[token] then return end
    local renamed = flags and result.tokens[id]
    if renamed and result.added[renamed] then return end
    if renamed then result.ids[renamed] = nil end
    result.ids[token], result.tokens[id], result.added[token] = id, token, flags
    result.size = math.max(result.size, id + 1)
  end

  for index, item in ipairs(plain) do
    add(type(item) == "table" and item[1] or item, index - 1)
  end
  for token, id in pairs(plain[1] and {} or plain) do
    add(token, id)
  end
  for _, record in ipairs(tableOr(whole and whole.added_tokens)) do
    add(tableOr(record).content, tableOr(record).id, record)
  end
  for id, record in pairs(tableOr(result.settings.added_tokens_decoder)) do
    add(tableOr(record).content, tonumber(id), record)
  end
  for token, id in pairs(not whole and vocabulary.json(files, "added_tokens.json") or {}) do
    add(token, id, { normalized = true })
  end
  return result
end

--- Gives a token the next id, as an added token.
---@param words statepack.model.Vocabulary
---@param token string
---@param flags table? As another vocabulary has them.
function vocabulary.append(words, token, flags)
  words.ids[token], words.tokens[words.size], words.size = words.size, token, words.size + 1
  words.added[token] = flags or { normalized = true }
end

--- Writes the added tokens to each file that lists them.
---@param words statepack.model.Vocabulary
---@param files table<string, statepack.model.File|false>
function vocabulary.store(words, files)
  local list, byId, byToken = {}, {}, {}
  for id = 0, words.size - 1 do
    local token = words.tokens[id]
    if words.added[token or false] then
      ---@type table<string, any>, table<string, any>
      local record, listed = { content = token }, { content = token, id = id }
      for _, flag in ipairs(FLAGS) do
        record[flag], listed[flag] = words.added[token][flag] == true, words.added[token][flag] == true
      end
      list[#list + 1], byId[("%d"):format(id)], byToken[token] = listed, record, id
    end
  end
  if files["tokenizer.json"] then vocabulary.override(files, "tokenizer.json", { added_tokens = list }) end
  if files["added_tokens.json"] then files["added_tokens.json"] = { text = json.encode(byToken) .. "\n" } end
  vocabulary.override(files, "tokenizer_config.json", { added_tokens_decoder = byId })
end

return vocabulary
