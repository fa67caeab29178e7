-- The engine's script. It gets the engine's buffers, and returns a function for each frame and one for new
-- weights. Every agent has a net of its own.
local sp = require "statepack"

local sensors, actions = ...
local agents = sensors:size(1)

local layout = sp.Layout {
  { "hidden.weight", { agents, 8, 16 }, "f32" },
  { "hidden.bias", { agents, 1, 16 }, "f32" },
  { "out.weight", { agents, 16, 4 }, "f32" },
  { "out.bias", { agents, 1, 4 }, "f32" },
}
local net = sp.rng(1):normal(sp.State.zeros(layout))

-- Views and buffers are made once, so that a frame makes no garbage.
local w1, b1 = net:get "hidden.weight", net:get "hidden.bias"
local w2, b2 = net:get "out.weight", net:get "out.bias"
local inputs, choices = sensors:unsqueeze(2), actions:unsqueeze(2)
local hidden, scores = sp.zeros { agents, 1, 16 }, sp.zeros { agents, 1, 4 }
local activate = sp.kernel(function(x, bias) return (x + bias):relu() end)

local function think()
  activate:into(hidden, hidden:matmul_(inputs, w1), b1)
  choices:argmax_(scores:matmul_(hidden, w2):add_(b2), -1)
end

-- `cast` raises on weights of another layout, before anything is written.
local function reload(bytes) net:copy_(sp.decode(bytes):cast(layout)) end

return think, reload
