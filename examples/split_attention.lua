-- Rebuilds GPT-2's checkpoint for a model made of ordinary linear layers: drops the attention masks, splits each
-- fused attention layer into query, key and value, stores weights as [out, in], and gives the entries plain names.
--
--   lua examples/split_attention.lua gpt2/model.safetensors gpt2-split.safetensors
local sp = require "statepack"

local source, target = ...
if not target then
  io.stderr:write "usage: lua examples/split_attention.lua SOURCE TARGET\n"
  os.exit(2)
end

local NAMES = {
  h = "layers",
  wte = "token_embedding",
  wpe = "position_embedding",
  ln_1 = "attention_norm",
  ln_2 = "mlp_norm",
  ln_f = "final_norm",
  attn = "attention",
  c_fc = "up",
  c_proj = "output",
}

-- GPT-2 stores the weights of its c_attn, c_fc and c_proj layers as [in, out].
local function asLinear(tensor, name) return name:find "%.c_%a+%.weight$" and tensor:transpose(1, 2) or tensor end

local function splitFused(tensor, name)
  local before, after = name:match "^(.*%.)c_attn(%..*)$"
  if not before then return tensor end
  local parts = tensor:chunk(3, 1)
  return {
    { before .. "query" .. after, parts[1] },
    { before .. "key" .. after, parts[2] },
    { before .. "value" .. after, parts[3] },
  }
end

-- Each step only makes views. No value moves until the file is written.
local original, metadata = sp.load(source)
local rebuilt = original
  :drop("%.attn%.bias$")
  :drop("%.attn%.masked_bias$")
  :flatMap(asLinear)
  :flatMap(splitFused)
  :rename("[^.]+", NAMES)
rebuilt:save(target, { metadata = metadata })

print(("%d entries became %d. The first layer:"):format(#original, #rebuilt))
print(rebuilt:filter("layers%.0%."):layout())
