-- The engine's script. It gets the engine's buffers, and returns a function for each frame and one for new
-- weights. Every agent has a net of its own.
local sp = require "statepack"
local nn = sp.nn

local sensors, actions = ...
local agents = sensors:size(1)

local net = sp.rng(1):normal(sp.State.zeros {
  { "hidden.weight", { agents, 16, 8 } },
  { "hidden.bias", { agents, 16 } },
  { "out.weight", { agents, 4, 16 } },
  { "out.bias", { agents, 4 } },
})

local policy = sp.compile(function(w, x)
  local hidden = nn.linear(x, w:get "hidden.weight", w:get "hidden.bias"):relu()
  return nn.linear(hidden, w:get "out.weight", w:get "out.bias"):argmax(-1)
end)

local function think() policy:into(actions, net, sensors) end

-- `copy_` raises on weights of another layout, before anything is written.
local function reload(bytes) net:copy_(sp.decode(bytes)) end

return think, reload
