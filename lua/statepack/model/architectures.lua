--- What must be known of particular architectures, by the `model_type` of their config.json. All that follows from
--- a model's own names and keys is a rule elsewhere in this folder, so most architectures have no row.

---@class statepack.model.Architecture
---@field head string? The output layer that is tied to the embedding, if that is not `lm_head`.
---@field shared boolean? The encoder's and the decoder's `embed_tokens` are both the module `shared`.
---@field embedding string? What all three are called instead.
---@field scalesIfTied boolean? `tie_word_embeddings` also has the head's input divided by the root of `d_model`.
---@field oneBias boolean? The bias of its masked model's head is not also that of the `decoder` inside.
---@field otherTies boolean? It also ties other weights than those of the tokens.
---@field computed string? A pattern for entries that the loader computes, and that only some files have.
---@field fullEvery integer? Without `layer_types`, every so-manyth layer has full attention, and the others slide.
---@field periodKey string? The key that gives that number instead.
---@field fullFirst boolean? The full layer is the first of each run, rather than the last.
---@field slidesLate boolean? With `use_sliding_window`, the layers from `max_window_layers` on slide.
---@field listed string? A list with an item for each layer, without which their kinds repeat with `period`.
---@field period integer?
---@field byNumber boolean? What a layer computes depends on its number, so layers cannot move.

local ALTERNATING, FULL_FIRST = { fullEvery = 2 }, { fullEvery = 4, fullFirst = true }
local MODERNBERT = { fullEvery = 3, fullFirst = true, periodKey = "global_attn_every_n_layers" }
local BY_NUMBER, QWEN = { byNumber = true }, { slidesLate = true }
local ZAMBA = { byNumber = true, otherTies = true }
local BART = { shared = true }
local T5 = { shared = true, scalesIfTied = true }

---@type table<string, statepack.model.Architecture>
local ROWS = {
  afmoe = { fullEvery = 4, periodKey = "global_attn_every_n_layers" },
  bart = BART,
  bigbird_pegasus = BART,
  biogpt = { head = "output_projection" },
  blenderbot = BART,
  ["blenderbot-small"] = BART,
  bridgetower = { oneBias = true },
  cohere2 = { fullEvery = 4, periodKey = "sliding_window_pattern" },
  cwm = FULL_FIRST,
  deepseek_v4 = { head = "head" },
  diffllama = BY_NUMBER,
  esm = { byNumber = true, oneBias = true },
  exaone4 = { fullEvery = 4, periodKey = "sliding_window_pattern" },
  fsmt = { head = "model.decoder.output_projection", otherTies = true },
  gemma2 = ALTERNATING,
  gemma3_text = { fullEvery = 6, periodKey = "sliding_window_pattern" },
  gemma3n_text = BY_NUMBER,
  gpt_neox = { head = "embed_out" },
  gpt_neox_japanese = { head = "embed_out", byNumber = true },
  gpt_oss = ALTERNATING,
  granite_swa = FULL_FIRST,
  granitemoe_swa = FULL_FIRST,
  led = BART,
  llama4_text = { listed = "no_rope_layers", period = 4 },
  longt5 = T5,
  luke = { otherTies = true },
  lxmert = { oneBias = true },
  m2m_100 = BART,
  marian = { shared = true, computed = "coder%.embed_positions%.weight$" },
  mbart = BART,
  minimax = BY_NUMBER,
  modernbert = MODERNBERT,
  ["modernbert-decoder"] = MODERNBERT,
  moonshine = { head = "proj_out" },
  mt5 = T5,
  mvp = BART,
  neomme = { otherTies = true },
  ["nllb-moe"] = BART,
  olmo3 = { fullEvery = 4 },
  pegasus = BART,
  pegasus_x = BART,
  pix2struct = { head = "decoder.lm_head", otherTies = true },
  plbart = BART,
  pop2piano = T5,
  prophetnet = { shared = true, embedding = "word_embeddings" },
  qwen2 = QWEN,
  qwen2_5_vl = QWEN,
  qwen2_5_vl_text = QWEN,
  qwen2_vl = QWEN,
  qwen2_vl_text = QWEN,
  qwen3 = QWEN,
  rwkv = { head = "head" },
  smollm3 = { listed = "no_rope_layers", period = 4 },
  switch_transformers = T5,
  t5 = T5,
  t5gemma = { head = "lm_head.out_proj" },
  t5gemma2 = { head = "lm_head.out_proj", otherTies = true },
  trocr = { head = "output_projection" },
  udop = T5,
  umt5 = T5,
  vaultgemma = ALTERNATING,
  whisper = { head = "proj_out" },
  zamba = ZAMBA,
  zamba2 = ZAMBA,
}

--- The row of a configuration's architecture, which is empty for most.
---@param config table?
---@return statepack.model.Architecture
return function(config) return ROWS[config and config.model_type or false] or {} end
