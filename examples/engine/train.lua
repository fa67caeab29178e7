-- Usage: lua train.lua WEIGHTS [HIDDEN UNITS]
-- Teaches 200 nets to head for the goal, and saves them for the engine to pick up.
local sp = require "statepack"

local path = assert(arg[1], "usage: lua train.lua WEIGHTS [HIDDEN UNITS]")
local agents, units, batch = 200, tonumber(arg[2] or 16), 16
local rng = sp.rng(7)

local net = sp.State.zeros {
  { "hidden.weight", { agents, 8, units } },
  { "hidden.bias", { agents, 1, units } },
  { "out.weight", { agents, units, 4 } },
  { "out.bias", { agents, 1, 4 } },
}
net:normal_(rng, 0, 0.3)

-- An action's score should be how well it points at the goal, whose direction is the first two sensors.
local wanted = sp.zeros { 8, 4 }
wanted:narrow(1, 1, 2):copy_ { { 1, -1, 0, 0 }, { 0, 0, 1, -1 } }

local optimizer = sp.optim.adam { lr = 0.02 }
local inputs = sp.zeros { agents, batch, 8 }
for _ = 1, 150 do
  inputs:uniform_(rng, -1.5, 1.5)
  local hidden = (inputs:matmul(net:get "hidden.weight") + net:get "hidden.bias"):relu()
  local miss = hidden:matmul(net:get "out.weight") + net:get "out.bias" - inputs:matmul(wanted)
  local hiddenMiss = miss:matmul(net:get("out.weight"):transpose(2, 3)) * hidden:gt(0)
  local gradients = sp.State {
    ["hidden.weight"] = inputs:transpose(2, 3):matmul(hiddenMiss),
    ["hidden.bias"] = hiddenMiss:sum(2):unsqueeze(2),
    ["out.weight"] = hidden:transpose(2, 3):matmul(miss),
    ["out.bias"] = miss:sum(2):unsqueeze(2),
  }
  optimizer:step(net, gradients)
end
net:save(path)
