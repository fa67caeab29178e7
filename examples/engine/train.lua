-- Usage: lua train.lua WEIGHTS [HIDDEN UNITS]
-- Teaches 200 nets to head for the goal, and saves them for the engine to pick up.
local sp = require "statepack"

local path = assert(arg[1], "usage: lua train.lua WEIGHTS [HIDDEN UNITS]")
local agents, units, batch = 200, tonumber(arg[2] or 16), 16
local rng, optimizer = sp.rng(7), sp.optim.adam { lr = 0.02 }

local net = sp.State.zeros {
  { "hidden.weight", { agents, units, 8 } },
  { "hidden.bias", { agents, units } },
  { "out.weight", { agents, 4, units } },
  { "out.bias", { agents, 4 } },
}
net:normal_(rng, 0, 0.3)

-- An action's score should be how well it points at the goal, whose direction is the first two sensors.
local wanted = sp.tensor { { 1, -1, 0, 0 }, { 0, 0, 1, -1 } }

local gradient = sp.grad(function(w, x)
  local hidden = sp.nn.linear(x, w:get "hidden.weight", w:get "hidden.bias"):relu()
  local scores = sp.nn.linear(hidden, w:get "out.weight", w:get "out.bias")
  return sp.nn.mseLoss(scores, x:narrow(3, 1, 2):matmul(wanted), { reduction = "sum" })
end)

for _ = 1, 150 do
  optimizer:step(net, (gradient(net, rng:uniform { agents, batch, 8 } * 3 - 1.5)))
end
net:save(path)
