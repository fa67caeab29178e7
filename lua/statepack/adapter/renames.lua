--- The names that Transformers 5 changes as it loads a model. Its files keep the old ones, but PEFT saves and loads an
--- adapter under those of the live model. A row has model types, and then replacements for `string.gsub`, in order.
local check = require "statepack.check"
local config = require "statepack.model.config"
local set = require("statepack.model.names").set

local VIT = "vit deit ijepa beit vit_mae vit_msn vivit audio-spectrogram-transformer pixio "
local DETR = "detr conditional_detr deformable_detr rt_detr rt_detr_v2 maskformer "

local ROWS = {
  {
    set [[
      llava llava_next llava_next_video llava_onevision vipllava video_llava aria paligemma aya_vision got_ocr2 gemma3
      internvl mistral3 fuyu mllama qwen2_audio voxtral voxtral_realtime granite_speech granite_speech_plus
      audioflamingo3 musicflamingo glmasr vibevoice_asr
    ]],
    { "^", "model." },
    { "^model%.model%.", "model." },
    { "^model%.language_model%.model%.model%.", "model.language_model." },
    { "^model%.language_model%.model%.", "model.language_model." },
    { "^model%.language_model%.lm_head%.", "lm_head." },
    { "^model%.lm_head%.", "lm_head." },
    { "_tower%.vision_model%.", "_tower." },
  },
  {
    set "qwen2_vl qwen2_5_vl",
    { "^model%.", "model.language_model." },
    { "^model%.language_model%.language_model%.", "model.language_model." },
    { "^model%.language_model%.visual%.", "visual." },
    { "^visual%.", "model.visual." },
  },
  { set "clip_text_model siglip_text_model", { "^text_model%.", "" }, bare = true },
  {
    set "clip_vision_model siglip_vision_model siglip2_vision_model",
    { "^vision_model%.", "" },
    bare = true,
  },
  { set "gpt_neox", { "^embed_out%.", "lm_head." } },
  { set "nemotron_h", { "^backbone%.", "model." } },
  { set "mixtral minimax minimax_m2 phimoe", { "%.block_sparse_moe%.", ".mlp." } },
  { set "phimoe", { "%.mlp%.gate%.", ".mlp.router." } },
  { set "ernie4_5_moe", { "%.mlp%.moe_statics%.", ".mlp.gate.moe_statics." } },
  { set "exaone_moe", { "%.mlp%.e_score_", ".mlp.gate.e_score_" } },
  { set "laguna", { "%.shared_expert%.", ".shared_experts." }, { "%.experts%.e_score_", ".gate.e_score_" } },
  {
    set "hy_v3",
    { "%.shared_mlp%.", ".shared_experts." },
    { "%.router%.gate%.", ".gate." },
    { "%.expert_bias$", ".e_score_correction_bias" },
  },
  { set "altclip", { "%.layer%.", ".layers." } },
  { set "timesfm2_5", { "%.ff0%.", ".fc1." }, { "%.ff1%.", ".fc2." } },
  {
    set "granitemoe granitemoeshared granitemoehybrid",
    { "_moe%.input_linear%.weight$", "_moe.experts.gate_up_proj" },
    { "_moe%.output_linear%.weight$", "_moe.experts.down_proj" },
    { "%.router%.layer%.", ".router." },
  },
  {
    set(VIT .. "swin segformer"),
    { "%.attention%.%a+%.query%.", ".attention.q_proj." },
    { "%.attention%.%a+%.key%.", ".attention.k_proj." },
    { "%.attention%.%a+%.value%.", ".attention.v_proj." },
    { "%.attention%.output%.dense%.", ".attention.o_proj." },
    { "%.intermediate%.dense%.", ".mlp.fc1." },
    { "%.output%.dense%.", ".mlp.fc2." },
    { "%.%a+%.relative_position_bias_table$", ".relative_position_bias.relative_position_bias_table" },
    { "%.attention%.attention%.relative_", ".relative_" },
  },
  { set(VIT), { "encoder%.layer%.", "layers." } },
  { set "beit", { "encoder%.relative_position_bias%.", "shared_position_bias." } },
  {
    set "segformer",
    { "encoder%.patch_embeddings%.(%d+)%.", "stages.%1.patch_embeddings." },
    { "encoder%.block%.(%d+)%.", "stages.%1.blocks." },
    { "encoder%.layer_norm%.(%d+)%.", "stages.%1.layer_norm." },
    { "%.self%.sr%.", ".sequence_reduction.sequence_reduction." },
    { "%.self%.layer_norm%.", ".sequence_reduction.layer_norm." },
    { "%.mlp%.dense(%d)%.", ".mlp.fc%1." },
    { "%.layer_norm_1%.", ".layernorm_before." },
    { "%.layer_norm_2%.", ".layernorm_after." },
    { "%.linear_c%.", ".linear_projections." },
  },
  { set "dinov3_vit", { "^layer%.", "model.layer." } },
  {
    set(DETR),
    { "backbone%.conv_encoder%.", "backbone." },
    { "attn%.out_proj%.", "attn.o_proj." },
    { "(layers%.%d+)%.fc(%d)%.", "%1.mlp.fc%2." },
    { "encoder%.encoder%.(%d+)%.layers%.", "encoder.aifi.%1.layers." },
  },
}

local EVERY_MODEL = {
  {},
  { "LayerNorm%.gamma$", "LayerNorm.weight" },
  { "LayerNorm%.beta$", "LayerNorm.bias" },
  { "%.weight_g$", ".parametrizations.weight.original0" },
  { "%.weight_v$", ".parametrizations.weight.original1" },
}

-- These are renamed too, in ways that have no row.
local UNKNOWN = set [[
  axk1 axk2 cohere_asr conditional_detr cosmos3_edge cosmos3_omni d_fine deepseek_ocr2 deepseek_v4 dinov3_convnext
  ernie4_5_vl_moe glm5_next hrm_text hunyuan_vl hy_v4 inkling_mm_model jina_embeddings_v3 kimi_k25 kimi_linear lw_detr
  mask2former mimo_v2_flash minimax_m3_vl nomic_bert olmo_hybrid paddleocr_vl pi0 pixio pp_doclayout_v2 pp_doclayout_v3
  qianfan_ocr qwen4_exp radio rf_detr sam3_tracker sam3_tracker_video sapiens2 step3p7 t5gemma2 timm_wrapper tipsv2
  tipsv2_text_model tipsv2_vision_model vit_msn
]]

-- Which names a submodel's row is for, by where its configuration lies.
local SCOPES = {
  [""] = "",
  ["text_config."] = "",
  ["encoder."] = "^encoder%.",
  ["decoder."] = "^decoder%.",
  ["vision_config."] = "vis[iu]",
  ["backbone_config."] = "backbone",
}

local renames = {}

local function apply(row, name)
  for i = 2, #row do
    name = name:gsub(row[i][1], row[i][2])
  end
  return name
end

--- A function from the name in a model's file to that in the live model.
---@param settings table? The model's config.json.
---@return fun(name: string): string
function renames.of(settings)
  local steps = {}
  local class = tostring(settings and type(settings.architectures) == "table" and settings.architectures[1])
  for _, row in ipairs(ROWS) do
    config.eachSection(settings or {}, function(section, path)
      local applies = row[1][section.model_type or false] and SCOPES[path]
      if applies and not (row.bare and (path ~= "" or not class:find "Model$")) then
        steps[#steps + 1] = { row = row, scope = SCOPES[path] }
      end
    end)
  end
  return function(name)
    for _, step in ipairs(steps) do
      if name:find(step.scope) then name = apply(step.row, name) end
    end
    return apply(EVERY_MODEL, name)
  end
end

--- Raises if the live names of a model are known to differ from those that `renames.of` gives.
---@param settings table?
function renames.checkKnown(settings)
  config.eachSection(settings or {}, function(section)
    if UNKNOWN[section.model_type or false] then
      check.fail(
        "Transformers renames the weights of %s on loading, and PEFT needs the new names, which are not known",
        section.model_type
      )
    end
  end)
end

--- Such functions for a model whose type is not known: one for each way of renaming.
---@return (fun(name: string): string)[]
function renames.all()
  local list = {}
  for i, row in ipairs(ROWS) do
    local first
    for type in pairs(row[1]) do
      first = first and first < type and first or type
    end
    list[i] = renames.of { model_type = first }
  end
  return list
end

return renames
