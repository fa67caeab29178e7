-- Turns the Hugging Face folder of a Llama model with a GPT-2 tokenizer, such as SmolLM2, into a file that
-- llama.cpp runs. It holds one entry at a time. statepack knows the format; all that is about the model is here.
--
--   lua examples/to_gguf.lua SmolLM2-135M-Instruct smollm2.gguf q8_0
--   llama-cli -m smollm2.gguf
local sp = require "statepack"

local FILE_TYPES = { f16 = 1, q4_0 = 2, q8_0 = 7 } -- as llama.cpp numbers them

local folder, target, precision = ...
precision = precision or "q8_0"
if not (target and FILE_TYPES[precision]) then
  io.stderr:write "usage: lua examples/to_gguf.lua FOLDER TARGET.gguf [q8_0|q4_0|f16]\n"
  os.exit(2)
end

local config = sp.readJson(folder .. "/config.json")
assert(config.model_type == "llama", "this example knows only the Llama architecture")
local rope = config.rope_parameters or config.rope_scaling or {}
assert((rope.rope_type or rope.type or "default") == "default", "this example does not know scaled RoPE")
local heads =
  { q_proj = config.num_attention_heads, k_proj = config.num_key_value_heads or config.num_attention_heads }
local headSize = config.head_dim or math.floor(config.hidden_size / heads.q_proj)

local metadata = {
  ["general.architecture"] = "llama",
  ["general.file_type"] = FILE_TYPES[precision],
  ["llama.vocab_size"] = config.vocab_size,
  ["llama.context_length"] = config.max_position_embeddings,
  ["llama.block_count"] = config.num_hidden_layers,
  ["llama.embedding_length"] = config.hidden_size,
  ["llama.feed_forward_length"] = config.intermediate_size,
  ["llama.attention.head_count"] = heads.q_proj,
  ["llama.attention.head_count_kv"] = heads.k_proj,
  ["llama.attention.key_length"] = headSize,
  ["llama.attention.value_length"] = headSize,
  ["llama.attention.layer_norm_rms_epsilon"] = config.rms_norm_eps,
  ["llama.rope.dimension_count"] = headSize,
  ["llama.rope.freq_base"] = rope.rope_theta or config.rope_theta or 10000,
}

-- The tokenizer

local NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5

-- llama.cpp has a name for each way of cutting text into words.
local WORD_SPLITTERS = { ByteLevel = "gpt-2", ["Digits ByteLevel"] = "smollm" }

local function splitterName(splitter)
  local steps = {}
  for i, step in ipairs(splitter.pretokenizers or { splitter }) do
    steps[i] = step.type
  end
  return assert(
    WORD_SPLITTERS[table.concat(steps, " ")],
    "this example does not know the model's pre-tokenizer"
  )
end

local tokenizer = sp.readJson(folder .. "/tokenizer.json")
local settings = sp.readJson(folder .. "/tokenizer_config.json")
local tokens, kinds, ids, merges = {}, {}, {}, {}
for i = 1, config.vocab_size do
  tokens[i], kinds[i] = ("[PAD%d]"):format(i - 1), UNUSED
end
local function define(token, id, kind)
  tokens[id + 1], kinds[id + 1], ids[token] = token, kind, id
end
for token, id in pairs(tokenizer.model.vocab) do
  define(token, id, NORMAL)
end
for _, added in ipairs(tokenizer.added_tokens) do
  define(added.content, added.id, added.special and CONTROL or USER_DEFINED)
end
for i, merge in ipairs(tokenizer.model.merges) do
  merges[i] = type(merge) == "table" and table.concat(merge, " ") or merge
end

metadata["tokenizer.ggml.model"] = "gpt2"
metadata["tokenizer.ggml.pre"] = splitterName(tokenizer.pre_tokenizer or {})
metadata["tokenizer.ggml.tokens"] = tokens
metadata["tokenizer.ggml.token_type"] = kinds
metadata["tokenizer.ggml.merges"] = merges
metadata["tokenizer.ggml.add_bos_token"] = settings.add_bos_token or false
for ours, theirs in pairs { bos = "bos", eos = "eos", unknown = "unk", padding = "pad" } do
  local token = settings[theirs .. "_token"]
  metadata["tokenizer.ggml." .. ours .. "_token_id"] = ids[type(token) == "table" and token.content or token]
end
local templateFile = io.open(folder .. "/chat_template.jinja")
metadata["tokenizer.chat_template"] = templateFile and templateFile:read "*a" or settings.chat_template
if templateFile then templateFile:close() end

-- The weights

local NAMES = {
  embed_tokens = "token_embd",
  norm = "output_norm",
  lm_head = "output",
  input_layernorm = "attn_norm",
  q_proj = "attn_q",
  k_proj = "attn_k",
  v_proj = "attn_v",
  o_proj = "attn_output",
  post_attention_layernorm = "ffn_norm",
  gate_proj = "ffn_gate",
  up_proj = "ffn_up",
  down_proj = "ffn_down",
}

local function convert(tensor, name)
  local module, parameter = name:match "([^.]+)%.([^.]+)$"
  if module == "rotary_emb" then return false end
  local layer = name:match "%.layers%.(%d+)%."
  local renamed = assert(NAMES[module], "an unknown entry: " .. name) .. "." .. parameter

  -- Within a head, transformers rotates each row with the one half a head away, and llama.cpp with the next.
  if heads[module] then
    tensor =
      sp.rearrange(tensor, "(head half row) ... -> (head row half) ...", { head = heads[module], half = 2 })
  end
  if tensor:nDimension() == 1 then
    tensor = tensor:to "f32"
  elseif precision == "f16" then
    tensor = tensor:to "f16"
  end
  return { { layer and "blk." .. layer .. "." .. renamed or renamed, tensor } }
end

sp.transform(folder, target, convert, {
  format = "gguf",
  quantize = precision ~= "f16" and precision or nil,
  metadata = metadata,
  metadataTypes = { ["llama.rope.freq_base"] = "f32" }, -- a whole number would be stored as u32
})
print(("Wrote %s: %d entries, %d tokens"):format(target, #sp.inspect(target), #tokens))
