-- The losses of training.py, by the names of their functions there.
local nn = require("statepack").nn

local losses = {}

local function parameters(w, name) return w:get(name .. ".weight"), w:get(name .. ".bias") end

local function perceptron(w, name, x)
  x = nn.linear(x, parameters(w, name .. "1")):tanh()
  return nn.linear(nn.linear(x, parameters(w, name .. "2")):relu(), parameters(w, name .. "3"))
end

function losses.imitation(w, senses, choices) return nn.crossEntropy(perceptron(w, "fc", senses), choices) end

function losses.values(w, senses, wanted) return nn.huberLoss(perceptron(w, "fc", senses), wanted) end

function losses.memory(w, senses, h, choices)
  for t = 1, #senses do
    h = nn.gruCell(
      senses[t],
      h,
      w:get "input.weight",
      w:get "state.weight",
      w:get "input.bias",
      w:get "state.bias"
    )
  end
  return nn.crossEntropy(nn.linear(h, parameters(w, "head")), choices)
end

function losses.vision(w, x, classes)
  for stride, name in ipairs { "first", "second" } do
    x = nn.conv2d(x, w:get(name .. ".weight"), w:get(name .. ".bias"), { stride = stride, padding = 1 })
      :relu()
  end
  return nn.crossEntropy(nn.linear(x:flatten(2), parameters(w, "head")), classes)
end

function losses.language(w, ids, following)
  local x = nn.embedding(ids, w:get "tokens.weight")
  local qkv = nn.linear(nn.layerNorm(x), parameters(w, "qkv"))
    :rearrange("b t (n h d) -> n b h t d", { n = 3, h = 4 })
  local mixed = nn.attention(qkv[1], qkv[2], qkv[3], { causal = true }):rearrange "b h t d -> b t (h d)"
  x = x + nn.linear(mixed, parameters(w, "out"))
  x = x + nn.linear(nn.linear(nn.layerNorm(x), parameters(w, "up")):gelu(), parameters(w, "down"))
  return nn.crossEntropy(nn.linear(x, parameters(w, "tokens")), following)
end

return losses
