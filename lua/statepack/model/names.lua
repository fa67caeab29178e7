--- How models name their entries.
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

--- The named entries of a list, by name.
---@param entries statepack.model.Entry[]
---@return table<string, statepack.model.Entry>
function names.index(entries)
  local byName = {}
  for _, entry in ipairs(entries) do
    if entry.name then byName[entry.name] = entry end
  end
  return byName
end

-- The modules that may be each, the likeliest first.
local EMBEDDINGS = [[
  shared embed_tokens wte word_embeddings embed_in tok_embeddings token_embd tokens_embed word_embedding embeddings
  embedding embed emb w
]]
local HEADS = [[
  lm_head embed_out output output_projection proj_out vocab_projector decoder head generator_lm_head lm_loss proj
  out_proj
]]

local function ranking(modules)
  local ranks, count = {}, 0
  for module in modules:gmatch "%S+" do
    count = count + 1
    ranks[module] = count
  end
  return ranks
end

local EMBEDDING_RANKS, HEAD_RANKS = ranking(EMBEDDINGS), ranking(HEADS)

-- The matrix outside the layers whose module ranks first. Between two such, a decoder's wins.
local function findMatrix(entries, ranks, shape)
  local best, bestRank = nil, math.huge
  for _, entry in ipairs(entries) do
    local name = "." .. (entry.name or "")
    local rank = #entry.shape == 2 and name:sub(-7) == ".weight" and ranks[name:match "%.([^.]*)%.weight$"]
    local fits = not shape or entry.shape[1] == shape[1] and entry.shape[2] == shape[2]
    if rank and fits and not name:find "%.%d+%." then
      if name:find "%.decoder%..*%." then rank = rank - 0.5 end
      if rank < bestRank then
        best, bestRank = entry, rank
      end
    end
  end
  return best
end

--- The embedding of a model's tokens, if it has one.
---@param entries statepack.model.Entry[]
---@return statepack.model.Entry?
function names.embedding(entries) return findMatrix(entries, EMBEDDING_RANKS) end

--- The output layer that could be tied to `embedding`, if the model stores one.
---@param entries statepack.model.Entry[]
---@param embedding statepack.model.Entry?
---@return statepack.model.Entry?
function names.head(entries, embedding) return embedding and findMatrix(entries, HEAD_RANKS, embedding.shape) end

local STALE = {
  "rotary_emb%.inv_freq$",
  "%.masked_bias$",
  "embeddings%.position_ids$",
  "%.relative_position_index$",
  "%.EncDecAttention%.relative_attention_bias%.weight$",
}

--- Whether this is a buffer that only older files have, since Transformers now computes it or does without.
---@param entry statepack.model.Entry
---@return boolean
function names.isStaleBuffer(entry)
  local name = entry.name or ""
  for _, pattern in ipairs(STALE) do
    if name:find(pattern) then return true end
  end
  local isMask = name:find "%.bias$" ~= nil and #entry.shape == 4 and entry.shape[1] * entry.shape[2] == 1
  return entry.isComputed or isMask
end

-- PEFT puts the first before all that it trains. The others are those of LoRA and LyCORIS, in any tool's spelling.
local ADAPTER_MARKS = { "^base_model%.", "^prompt_embeddings$", "%f[%a]lora[_.]", "%.hada_w", "%.lokr_w" }

--- Whether these are an adapter's entries, rather than those of a model with or without an adapter in it.
---@param entries statepack.model.Entry[]
---@return boolean
function names.areAdapter(entries)
  for _, entry in ipairs(entries) do
    local marked = false
    for _, mark in ipairs(ADAPTER_MARKS) do
      marked = marked or (entry.name or ""):find(mark) ~= nil
    end
    if not marked then return false end
  end
  return entries[1] ~= nil
end

return names
