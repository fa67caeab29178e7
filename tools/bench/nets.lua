-- The nets of nets.py, by the names of their classes there.
local nn = require("statepack").nn

local nets = {}

local function parameters(w, name) return w:get(name .. ".weight"), w:get(name .. ".bias") end

function nets.Steering(w, senses)
  local x = nn.linear(senses, parameters(w, "first")):tanh()
  return nn.linear(nn.linear(x, parameters(w, "second")):relu(), parameters(w, "head"))
end

nets.Population = nets.Steering

function nets.Policy(w, senses)
  local x = nn.layerNorm(nn.linear(senses, parameters(w, "first")), parameters(w, "norm")):silu()
  return nn.linear(x + nn.linear(x, parameters(w, "second")):gelu(), parameters(w, "head")):softmax(-1)
end

function nets.Vision(w, view)
  local filters, bias = parameters(w, "first")
  local x = nn.maxPool2d(nn.conv2d(view, filters, bias, { padding = 1 }):relu(), 2)
  return nn.linear(nn.conv2d(x, parameters(w, "second")):relu():flatten(2), parameters(w, "head"))
end

function nets.Memory(w, senses, h, c)
  h = nn.lstmCell(
    senses,
    h,
    c,
    w:get "cell.weight_ih",
    w:get "cell.weight_hh",
    w:get "cell.bias_ih",
    w:get "cell.bias_hh"
  )
  return nn.linear(h, parameters(w, "head"))
end

function nets.Neighbours(w, others)
  local function heads(name)
    return nn.linear(others, parameters(w, name))
      :view({ others:size(1), others:size(2), 3, -1 })
      :transpose(2, 3)
  end
  local mixed = nn.attention(heads "query", heads "key", heads "value"):rearrange "b h t d -> b t (h d)"
  return others + nn.linear(mixed, parameters(w, "output"))
end

return nets
