-- PPO learns to swing a pendulum up and hold it there, from 300,000 steps of trial.
-- Usage: lua ppo.lua [SEED]
local sp = require "statepack"

local nn, rng = sp.nn, sp.rng(tonumber(arg[1] or 1))
sp.setThreads(1) -- The work is too small to share.

local TOTAL, WORLDS, STEPS, EPISODE = 300000, 4, 1024, 200
local BATCH, EPOCHS, DISCOUNT, LAMBDA, CLIP, HIDDEN = 256, 2, 0.9, 0.95, 0.2, 64

-- The world, as in Gymnasium's Pendulum-v1. An angle of 0 is upright.

local function newWorld(count) return sp.State.zeros { angle = { count }, speed = { count } } end

local function restart(world)
  world:get("angle"):uniform_(rng, -math.pi, math.pi)
  world:get("speed"):uniform_(rng, -1, 1)
end

local function observe(world)
  return sp.stack({ world:get("angle"):cos(), world:get("angle"):sin(), world:get "speed" / 4 }, 2)
end

local function advance(world, torque)
  local angle, speed = world:get "angle", world:get "speed"
  speed:copy_((speed + 0.05 * (15 * angle:sin() + 3 * torque:clamp(-2, 2))):clamp(-8, 8))
  angle:add_(0.05 * speed)
end

local function reward(seen, torque)
  local angle, speed = seen:select(2, 2):atan2(seen:select(2, 1)), 4 * seen:select(2, 3)
  return -(angle ^ 2 + 0.1 * speed ^ 2 + 0.001 * torque:clamp(-2, 2) ^ 2)
end

-- The agent. The actor gives the mean of a torque, and the critic a tenth of the rewards to come.

local layout = { logStd = { 1 } }
for _, net in ipairs { "actor", "critic" } do
  for i, shape in ipairs { { HIDDEN, 3 }, { HIDDEN, HIDDEN }, { 1, HIDDEN } } do
    layout[net .. i .. ".weight"], layout[net .. i .. ".bias"] = shape, { shape[1] }
  end
end
-- Weights are kept transposed, with a row for each input, which is quicker for as few worlds as these.
local weights = nn.init(layout, rng):flatMap(function(w) return w:transpose(1, -1):contiguous() end)
local optimizer = sp.optim.adam { lr = 1e-3 }

local function run(w, net, x)
  for i = 1, 3 do
    x =
      nn.linear(i > 1 and x:relu() or x, w:get(net .. i .. ".weight"):transpose(), w:get(net .. i .. ".bias"))
  end
  return x:squeeze(2)
end

local function logDensity(w, deviation) return -0.5 * deviation ^ 2 - w:get "logStd" end

-- Playing. A turn is a few steps, which note what was seen and done. The rest is worked out for all steps at once.

local TURN = 8
local worlds, clock = newWorld(WORLDS), 0
local seenLog, torqueLog = sp.zeros { STEPS / TURN, TURN, WORLDS, 3 }, sp.zeros { STEPS / TURN, TURN, WORLDS }

local act = sp.compile(function(noise, turn)
  local deviations, seen, torque = noise:take(1, turn) * weights:get("logStd"):exp(), {}, {}
  for t = 1, TURN do
    seen[t] = observe(worlds)
    torque[t] = run(weights, "actor", seen[t]) + deviations[t]
    advance(worlds, torque[t])
  end
  seenLog:put_(1, turn, sp.stack(seen))
  torqueLog:put_(1, turn, sp.stack(torque))
end)

local function later(x, steps) return x:pad(1, -steps, steps) end

--- How much better each step went than the critic foresaw: its own surprise, and a share of the next step's advantage.
--- Each round looks twice as far ahead. Nothing is known of what follows an episode's last step.
local function advantages(rewards, values, goesOn)
  local sum, share = goesOn * (rewards + DISCOUNT * later(values, 1) - values), goesOn * DISCOUNT * LAMBDA
  for round = 0, math.log(EPISODE, 2) do
    sum, share = sum + share * later(sum, 2 ^ round), share * later(share, 2 ^ round)
  end
  return sum
end

local judge = sp.compile(function(noise, goesOn)
  local seen, torque = seenLog:flatten(1, 3), torqueLog:flatten()
  local rewards, values = reward(seen, torque) / 10, run(weights, "critic", seen)
  local advantage =
    advantages(rewards:view { STEPS, WORLDS }, values:view { STEPS, WORLDS }, goesOn):flatten()
  return sp.State {
    seen = seen,
    torque = torque,
    density = logDensity(weights, noise:flatten()),
    advantage = (advantage - advantage:mean()) / (advantage:std() + 1e-8),
    target = values + advantage,
  }
end)

local function play()
  local noise, goesOn = rng:normal(torqueLog), sp.ones { STEPS, 1 }
  for turn = 1, STEPS / TURN do
    if clock % EPISODE == 0 then restart(worlds) end
    act(noise, turn)
    clock = clock + TURN
    if clock % EPISODE == 0 or turn == STEPS / TURN then goesOn[turn * TURN] = 0 end
  end
  return judge(noise, goesOn)
end

-- Learning.

local gradient = sp.grad(function(w, batch)
  local deviation = (batch.torque - run(w, "actor", batch.seen)) / w:get("logStd"):exp()
  local ratio = (logDensity(w, deviation) - batch.density):exp()
  local gain = (ratio * batch.advantage):minimum(ratio:clamp(1 - CLIP, 1 + CLIP) * batch.advantage)
  return nn.mseLoss(run(w, "critic", batch.seen), batch.target) - gain:mean()
end)

local learn = sp.compile(function(played, chosen)
  local batch = sp.unflatten(played:flatMap(function(column) return column:take(1, chosen) end))
  optimizer:step(weights, (gradient(weights, batch)))
end)

--- The mean return of 100 episodes, without noise.
local function score()
  local world, total = newWorld(100), 0
  restart(world)
  for _ = 1, EPISODE do
    local seen = observe(world)
    local torque = run(weights, "actor", seen)
    total = total + reward(seen, torque):mean()
    advance(world, torque)
  end
  return total
end

local began = os.clock()
while clock * WORLDS < TOTAL do
  local played = play()
  for _ = 1, EPOCHS do
    for _, chosen in ipairs(rng:uniform({ STEPS * WORLDS }):argsort(1):split(BATCH)) do
      learn(played, chosen)
    end
  end
end
local seconds, final = os.clock() - began, score()
print(
  ("%d steps in %.2f s of processor time; the mean return is %.0f"):format(clock * WORLDS, seconds, final)
)
assert(final > -250, "the pendulum does not stay up")
