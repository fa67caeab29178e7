-- Embeds sentences with sentence-transformers/all-MiniLM-L6-v2, or another BERT, from its downloaded folder, and
-- prints how alike each pair is. Each line of IDS has a sentence as its tokenizer's ids; `#` starts a comment.
--
--   lua examples/minilm.lua all-MiniLM-L6-v2/ examples/sentences.txt [embeddings.safetensors]
local sp = require "statepack"
local nn = sp.nn

local folder, idsPath, outPath = ...
if not idsPath then
  io.stderr:write "usage: lua examples/minilm.lua FOLDER IDS [OUT]\n"
  os.exit(2)
end

local config = sp.readJson(folder .. "/config.json")
local weights = sp.load(folder)

local function linear(w, name, x) return nn.linear(x, w:get(name .. ".weight"), w:get(name .. ".bias")) end

local function norm(w, name, x)
  name = name .. ".LayerNorm"
  return nn.layerNorm(x, w:get(name .. ".weight"), w:get(name .. ".bias"), { eps = config.layer_norm_eps })
end

local function encoderLayer(w, name, x, mask)
  local function heads(part)
    local y = linear(w, name .. ".attention.self." .. part, x)
    return y:view({ y:size(1), y:size(2), config.num_attention_heads, -1 }):transpose(2, 3)
  end
  local attended = nn.attention(heads "query", heads "key", heads "value", { mask = mask })
  attended = linear(w, name .. ".attention.output.dense", attended:rearrange "b h t d -> b t (h d)")
  x = norm(w, name .. ".attention.output", x + attended)
  local hidden = linear(w, name .. ".intermediate.dense", x):gelu()
  return norm(w, name .. ".output", x + linear(w, name .. ".output.dense", hidden))
end

-- `ids` and `real` are {sentences, tokens}; `real` is false where a short sentence was padded.
local embed = sp.compile(function(w, ids, real)
  local x = nn.embedding(ids + 1, w:get "embeddings.word_embeddings.weight")
    + w:get("embeddings.token_type_embeddings.weight"):select(1, 1)
    + w:get("embeddings.position_embeddings.weight"):narrow(1, 1, ids:size(2))
  x = norm(w, "embeddings", x)
  for i = 0, config.num_hidden_layers - 1 do
    x = encoderLayer(w, ("encoder.layer.%d"):format(i), x, real:unsqueeze(2):unsqueeze(2))
  end
  local pooled = (x * real:unsqueeze(3)):sum(2)
  return pooled / pooled:norm(2, { keepDim = true }), x
end)

local sentences, longest = {}, 0
for line in io.lines(idsPath) do
  local sentence = {}
  for id in line:gsub("#.*", ""):gmatch "%d+" do
    sentence[#sentence + 1] = tonumber(id)
  end
  if #sentence > 0 then sentences[#sentences + 1] = sentence end
  longest = math.max(longest, #sentence)
end
local ids, real = sp.zeros({ #sentences, longest }, "i64"), sp.zeros({ #sentences, longest }, "bool")
for i, sentence in ipairs(sentences) do
  ids[i]:narrow(1, 1, #sentence):copy_(sentence)
  real[i]:narrow(1, 1, #sentence):fill_(true)
end

local embeddings, tokens = embed(weights, ids, real)
print(sp.einsum(embeddings, embeddings, "a d, b d -> a b"))
if outPath then sp.State({ embeddings = embeddings, tokens = tokens }):save(outPath) end

return embed, weights, ids, real -- for the benchmark
