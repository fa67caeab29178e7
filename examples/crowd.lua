-- An ONNX policy steers a crowd to its goals. Then a wind rises that it never met, and it is fine-tuned in place,
-- by the gradient of the game's own physics.
local sp = require "statepack"

local AGENTS, TICKS, DT = 500, 60, 0.1

local model = sp.onnx.load(arg[0]:gsub("[^/\\]*$", "") .. "checkpoints/seeker.onnx")
local weights, rng = model.weights, sp.rng(1)

-- One tick of a crowd. `way` leads from each agent to its goal.
local function tick(w, way, velocity, wind)
  local thrust = model.forward(w, sp.cat({ way, velocity }, 2))
  velocity = velocity + DT * (thrust + wind)
  return way - DT * velocity, velocity
end

-- The frame loop: no Lua runs inside a frame, and nothing is allocated.
local frame = sp.compile(tick)
local function play(name, wind)
  local world = { rng:normal { AGENTS, 2 }, sp.zeros { AGENTS, 2 } }
  for _ = 1, TICKS do
    frame:into(world, weights, world[1], world[2], wind)
  end
  local miss = world[1]:norm(2):mean()
  print(("%-22s %d agents stop %.3f from their goals"):format(name, AGENTS, miss))
  return miss
end

-- How far a small crowd strays over a whole episode.
local function straying(w, way, wind)
  local velocity, total = sp.zeros(way:shape()), 0
  for _ = 1, TICKS do
    way, velocity = tick(w, way, velocity, wind)
    total = total + (way * way):mean()
  end
  return total / TICKS
end

local gradient, optimizer = sp.grad(straying), sp.optim.adam { lr = 0.003 }
local learn = sp.compile(function(w, wind)
  local grads = gradient(w, rng:normal { 32, 2 }, wind)
  optimizer:step(w, grads:clipNorm_(1))
end)

local calm, gale = sp.zeros { 2 }, sp.tensor { 1, -0.5 }
assert(play("in calm weather", calm) < 0.05, "the policy does not steer")
local before = play("in the wind", gale)
for _ = 1, 300 do
  learn(weights, gale)
end
assert(play("after fine-tuning", gale) < before / 10, "fine-tuning did not help")
