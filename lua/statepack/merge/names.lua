--- What merges know of how models name their entries and files.
local check = require "statepack.check"

local names = {}

--- The set of the words in a text.
---@param words string
---@return table<string, true>
function names.set(words)
  local members = {}
  for word in words:gmatch "%S+" do
    members[word] = true
  end
  return members
end

--- The folder of a file, with its closing slash; empty for a bare name.
---@param path string
function names.folderOf(path) return path:match "^.*[/\\]" or "" end

local EMBEDDINGS = { "embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings", "token_embd" }
local OTHER_EMBEDDINGS = { "shared", "embeddings", "embedding", "embed", "emb" }
local HEADS =
  { "lm_head", "embed_out", "output", "output_projection", "proj_out", "vocab_projector", "decoder", "head" }

-- The first matrix that is the weight of a module with one of these names.
local function findMatrix(entries, modules, accepts)
  for _, module in ipairs(modules) do
    local ending = "." .. module .. ".weight"
    for _, entry in ipairs(entries) do
      local named = entry.name and #entry.shape == 2 and ("." .. entry.name):sub(-#ending) == ending
      if named and (not accepts or accepts(entry)) then return entry end
    end
  end
end

--- The embedding of a model's tokens, if it has one.
---@param entries statepack.merge.Entry[]
---@return statepack.merge.Entry?
function names.embedding(entries)
  return findMatrix(entries, EMBEDDINGS) or findMatrix(entries, OTHER_EMBEDDINGS)
end

--- The output layer that could be tied to `embedding`, if the model stores one.
---@param entries statepack.merge.Entry[]
---@param embedding statepack.merge.Entry?
---@return statepack.merge.Entry?
function names.head(entries, embedding)
  return embedding
    and findMatrix(entries, HEADS, function(entry)
      local inLayer = entry.name:find "%.%d+%."
      return not inLayer and entry.shape[1] == embedding.shape[1] and entry.shape[2] == embedding.shape[2]
    end)
end

--- The name that Transformers gives the head of a causal language model with this embedding.
---@param embedding string
---@return string
function names.headFor(embedding)
  if embedding:find "embed_in%.weight$" then return "embed_out.weight" end
  if embedding:find "^biogpt%." then return "output_projection.weight" end
  return (embedding:match "^(.*%.)model%.embed_tokens%.weight$" or "") .. "lm_head.weight"
end

--- `name` with `to` in place of a leading `from`, or as it is if it has none.
---@return string
function names.withPrefix(name, from, to)
  return name:sub(1, #from) == from and to .. name:sub(#from + 1) or name
end

-- What is left of two names without the dotted parts that they end in. Nil if there are none.
local function beforeCommonEnding(a, b)
  local length, shared = 0, nil
  a, b = "." .. a, "." .. b
  while length < math.min(#a, #b) and a:byte(#a - length) == b:byte(#b - length) do
    length = length + 1
    if a:sub(-length, -length) == "." then shared = length - 1 end
  end
  if shared then return a:sub(2, #a - shared), b:sub(2, #b - shared) end
end

-- The names of `entries` that `others` lacks, as a list and a set.
local function surplus(entries, others, except)
  local known, list = {}, {}
  for _, entry in ipairs(others) do
    known[entry.name] = true
  end
  local members = {}
  for _, entry in ipairs(entries) do
    if not known[entry.name] and entry ~= except then
      list[#list + 1], members[entry.name] = entry.name, true
    end
  end
  return list, members
end

local function renamesAll(list, from, to, wanted)
  for _, name in ipairs(list) do
    if not wanted[names.withPrefix(name, from, to)] then return false end
  end
  return true
end

--- How the names of two models differ, if it is only by a prefix, by a head that one of them leaves out, or both.
---@param ours statepack.merge.Entry[]
---@param theirs statepack.merge.Entry[]
---@return {from: string?, to: string?, ourHead: table?, theirHead: table?}? difference Theirs have `from` for `to`.
function names.difference(ours, theirs)
  local ourHead, theirHead =
    names.head(ours, names.embedding(ours)), names.head(theirs, names.embedding(theirs))
  local difference =
    { ourHead = not theirHead and ourHead or nil, theirHead = not ourHead and theirHead or nil }
  local missing, wanted = surplus(ours, theirs, difference.ourHead)
  local extra = surplus(theirs, ours, difference.theirHead)
  if #missing ~= #extra then return nil end
  if #missing == 0 then return difference end

  for _, name in ipairs(missing) do
    local from, to = beforeCommonEnding(extra[1], name)
    if from and renamesAll(extra, from, to, wanted) then
      difference.from, difference.to = from, to
      return difference
    end
  end
end

local function prefixAdvice(from, to)
  local quoted, pattern = check.describe, check.describe("^" .. from:gsub("%p", "%%%0"))
  local problem = to == "" and "have the prefix " .. quoted(from)
    or from == "" and "lack the prefix " .. quoted(to)
    or ("have the prefix %s in place of %s"):format(quoted(from), quoted(to))
  return ("its names %s: mend them with :rename(%s, %s)"):format(
    problem,
    pattern,
    quoted((to:gsub("%%", "%%%%")))
  )
end

local function headAdvice(head, embedding, who)
  local name = check.describe(head.name)
  return ("%s leaves out %s, as a model with a tied head does: add it with :push(model:get %s, %s)"):format(
    who,
    name,
    check.describe(embedding.name),
    name
  )
end

--- Says how to make `theirs` match `ours`, where `names.difference` knows.
---@param ours statepack.merge.Entry[]
---@param theirs statepack.merge.Entry[]
---@param ourLabel string
---@return string?
function names.advice(ours, theirs, ourLabel)
  local difference, advice = names.difference(ours, theirs), {}
  if not difference then return nil end
  if difference.from then advice[1] = prefixAdvice(difference.from, difference.to) end
  local head, embedding = difference.ourHead or difference.theirHead, names.embedding(ours)
  if head and embedding then
    advice[#advice + 1] = headAdvice(head, embedding, difference.ourHead and "it" or ourLabel)
  end
  return advice[1] and table.concat(advice, "; and ")
end

return names
