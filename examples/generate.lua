-- Continues a prompt with HuggingFaceTB/SmolLM2-135M-Instruct, or another plain Llama, from its downloaded folder,
-- always taking the likeliest token. IDS has the prompt as its tokenizer's ids; `#` starts a comment.
--
--   lua examples/generate.lua SmolLM2-135M-Instruct/ examples/prompt.txt [TOKENS [SLOTS]]
local sp = require "statepack"
local nn = sp.nn

local folder, idsPath, maxTokens, slots = ...
if not idsPath then
  io.stderr:write "usage: lua examples/generate.lua FOLDER IDS [TOKENS [SLOTS]]\n"
  os.exit(2)
end

local config, weights = sp.readJson(folder .. "/config.json"), sp.load(folder)
local headSize = math.floor(config.hidden_size / config.num_attention_heads)
local ROPE = { base = config.rope_theta or config.rope_parameters.rope_theta }

local function linear(w, name, x) return nn.linear(x, w:get(name .. ".weight")) end
local function norm(w, name, x) return nn.rmsNorm(x, w:get(name .. ".weight"), { eps = config.rms_norm_eps }) end

-- `keys` and `values` are {heads, slots, headSize}. The rows of x go to `positions`, which end at `length`.
local function attend(w, name, x, keys, values, positions, length)
  local function heads(part) return linear(w, name .. part, x):view({ #x, -1, headSize }):transpose(1, 2) end
  keys:put_(2, positions, nn.rope(heads "k_proj", positions, ROPE))
  values:put_(2, positions, heads "v_proj")
  local queries = nn.rope(heads "q_proj", positions, ROPE)
  local seen = nn.attention(queries, keys, values, { causal = true, grouped = true, length = length })
  return linear(w, name .. "o_proj", seen:rearrange "h t d -> t (h d)")
end

-- Adds `ids` to the cache, which then holds `length` tokens, and gives the id that follows them.
local step = sp.compile(function(w, cache, ids, length)
  local positions = sp.arange(#ids, "i64") + (length - #ids + 1)
  local x = nn.embedding(ids + 1, w:get "model.embed_tokens.weight"):to "f32"
  for i = 1, config.num_hidden_layers do
    local name = ("model.layers.%d."):format(i - 1)
    local input = norm(w, name .. "input_layernorm", x)
    x = x + attend(w, name .. "self_attn.", input, cache[i][1], cache[i][2], positions, length)
    input = norm(w, name .. "post_attention_layernorm", x)
    local hidden = linear(w, name .. "mlp.gate_proj", input):silu() * linear(w, name .. "mlp.up_proj", input)
    x = x + linear(w, name .. "mlp.down_proj", hidden)
  end
  local head = config.tie_word_embeddings and "model.embed_tokens" or "lm_head"
  return linear(w, head, norm(w, "model.norm", x:narrow(1, #x, 1))):argmax(2) - 1
end)

local prompt = {}
for line in io.lines(idsPath) do
  for id in line:gsub("#.*", ""):gmatch "%d+" do
    prompt[#prompt + 1] = tonumber(id)
  end
end
maxTokens = tonumber(maxTokens or 60)
slots = tonumber(slots or #prompt + maxTokens)
local cache = sp.zeros { config.num_hidden_layers, 2, config.num_key_value_heads, slots, headSize }

local function generate()
  local ids, token = {}, step(weights, cache, sp.vector(prompt, "i64"), #prompt)
  for i = 1, maxTokens do
    if i > 1 then step:into(token, weights, cache, token, #prompt + i - 1) end
    ids[i] = token[1]
    if ids[i] == config.eos_token_id then break end
  end
  return ids
end

-- The vocabulary spells a byte that does not print as the next character from U+0100 on, and any other as itself.
local function textOf(ids)
  local spellings, hidden, text = {}, {}, {}
  for spelling, id in pairs(sp.readJson(folder .. "/vocab.json")) do
    spellings[id] = spelling
  end
  for byte = 0, 173 do
    if byte <= 32 or (byte >= 127 and byte <= 160) or byte == 173 then hidden[#hidden + 1] = byte end
  end
  for i, id in ipairs(ids) do
    text[i] = spellings[id]:gsub("[\194-\197].", function(character)
      local code = character:byte(1) % 32 * 64 + character:byte(2) % 64
      return string.char(hidden[code - 255] or code)
    end)
  end
  return table.concat(text)
end

local ids = generate()
print(table.concat(ids, " "))
print(textOf(ids))

return generate -- for the benchmark
