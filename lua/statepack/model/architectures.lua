--- What must be known of particular architectures, by the `model_type` of their config.json. All that follows from
--- a model's own names and keys is a rule elsewhere in this folder, so most architectures have no row.

---@class statepack.model.Architecture
---@field head string? The output layer that is tied to the embedding, if that is not `lm_head`.
---@field shared boolean? The encoder's and the decoder's `embed_tokens` are both the module `shared`.
---@field scalesIfTied boolean? `tie_word_embeddings` also has the head's input divided by the root of `d_model`.

local BART = { shared = true }
local T5 = { shared = true, scalesIfTied = true }

---@type table<string, statepack.model.Architecture>
local ROWS = {
  bart = BART,
  bigbird_pegasus = BART,
  biogpt = { head = "output_projection" },
  blenderbot = BART,
  ["blenderbot-small"] = BART,
  fsmt = { head = "model.decoder.output_projection" },
  gpt_neox = { head = "embed_out" },
  gpt_neox_japanese = { head = "embed_out" },
  led = BART,
  longt5 = T5,
  m2m_100 = BART,
  marian = BART,
  mbart = BART,
  moonshine = { head = "proj_out" },
  mt5 = T5,
  mvp = BART,
  ["nllb-moe"] = BART,
  pegasus = BART,
  pegasus_x = BART,
  plbart = BART,
  pop2piano = T5,
  rwkv = { head = "head" },
  switch_transformers = T5,
  t5 = T5,
  t5gemma = { head = "lm_head.out_proj" },
  t5gemma2 = { head = "lm_head.out_proj" },
  trocr = { head = "output_projection" },
  udop = T5,
  umt5 = T5,
  whisper = { head = "proj_out" },
}

--- The row of a configuration's architecture, which is empty for most.
---@param config table?
---@return statepack.model.Architecture
return function(config) return ROWS[config and config.model_type or false] or {} end
