#include "format/gguf/llama.h"

/* Parts of the names of matrices that are added or multiplied element by element, or that choose experts. */
static const char *const in_f32[] = {
    "_norm.weight", "ffn_gate_inp.weight", "position_embd",   "token_types.weight",
    "ssm_conv1d",   "shortconv.conv.",     "time_mix_first.", "time_mix_lerp_fused.",
    "time_mix_w0.", "time_mix_a0.",        "time_mix_v0.",    "sam.pos_embd",
};

/* And of those that are small, or that an operator takes in only some types. */
static const char *const also_spared[] = {
    "altup",        "laurel",           "per_layer_model_proj", "time_mix_w1.", "time_mix_w2.",
    "time_mix_a1.", "time_mix_a2.",     "time_mix_v1.",         "time_mix_v2.", "time_mix_g1.",
    "time_mix_g2.", "time_mix_decay_w", "attn_rel_b.",          "sam.neck.",    "sam.net_",
    ".rel_pos",     ".patch_embd",      ".patch_merger",
};

static bool has_any(SpString name, const char *const *parts, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (strstr(name.bytes, parts[i])) return true;
  return false;
}

/* ggml does not count leading sizes of 1. */
static bool is_vector(const SpTensor *tensor) {
  return tensor->rank < 2 || tensor->count == tensor->shape[tensor->rank - 1];
}

bool sp_llama_spares(SpString name, const SpTensor *tensor) {
  return is_vector(tensor) || !sp_ends_with(name, "weight") || has_any(name, in_f32, SP_COUNT_OF(in_f32)) ||
         has_any(name, also_spared, SP_COUNT_OF(also_spared));
}

bool sp_llama_dtype(SpRuntime *rt, SpString name, const SpTensor *tensor, SpDtype *dtype) {
  *dtype = tensor->dtype;
  for (int d = 0; d < tensor->rank - 1; d++)
    if (tensor->shape[d] == 0) return sp_fail(rt, "llama.cpp opens no model with an entry that has no rows");
  bool weight = sp_ends_with(name, ".weight"), adapter = strstr(name.bytes, ".lora_");
  bool known = weight || sp_ends_with(name, ".bias") || sp_starts_with(name, "blk.");
  if (!known || !sp_is_float(*dtype)) return true;
  if (*dtype == SP_F64) return sp_fail(rt, "llama.cpp does not compute with f64; use f32, f16 or bf16");
  if (is_vector(tensor) || !(weight || adapter) || has_any(name, in_f32, SP_COUNT_OF(in_f32)))
    *dtype = SP_F32;
  return true;
}
