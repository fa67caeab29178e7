-- Evolution strategies with centered RMSprop teach a small net to balance a pole on a cart.
-- The run is saved halfway, and a second run resumes from that file and ends with the same bits.
local sp = require "statepack"

local GENERATIONS, PAIRS, SIGMA, HIDDEN = 40, 32, 0.1, 8
local TICKS, TRIALS = 300, 100
local LAYOUT = { w1 = { HIDDEN, 4 }, b1 = { HIDDEN }, w2 = { 1, HIDDEN } }

-- One tick of many carts, each pushed by its own net. A trial is over when the cart leaves the track or the
-- pole leans 12 degrees.
local tick = sp.compile(function(nets, carts, upright, ticks)
  local gravity, totalMass, poleMass, halfLength, dt = 9.8, 1.1, 0.1, 0.5, 0.02
  local hidden = sp.nn.linear(carts, nets:get "w1", nets:get "b1"):tanh()
  local push = 10 * sp.nn.linear(hidden, nets:get "w2"):tanh():squeeze(2)
  local x, speed, angle, spin = carts:select(2, 1), carts:select(2, 2), carts:select(2, 3), carts:select(2, 4)
  local sin, cos = angle:sin(), angle:cos()
  local thrust = (push + poleMass * halfLength * spin * spin * sin) / totalMass
  local turn = (gravity * sin - cos * thrust) / (halfLength * (4 / 3 - poleMass * cos * cos / totalMass))
  local pull = thrust - poleMass * halfLength * turn * cos / totalMass
  upright = upright * x:abs():lt(2.4) * angle:abs():lt(math.rad(12))
  return carts + dt * sp.stack({ speed, pull, spin, turn }, 2), upright, ticks + upright
end)

-- Plays one trial for each of a stack of nets, from the rows of `starts`. Returns how many ticks each lasted.
local function play(nets, starts)
  local world = { starts:clone(), sp.ones { #starts }, sp.zeros { #starts } }
  for _ = 1, TICKS do
    tick:into(world, nets, world[1], world[2], world[3])
  end
  return world[3]
end

local function drawStarts(rng, count) return (rng:uniform { count, 4 } - 0.5) * 0.2 end
local function copies(net, count)
  return sp.State.stackLeading({ count }, function() return net end)
end

-- Each direction of noise is tried both ways from the same start, and counts by how much the better way won.
local function trainHalf(run)
  for _ = 1, GENERATIONS / 2 do
    local centre = copies(run.net, PAIRS)
    local noise, starts = run.rng:normal(centre), drawStarts(run.rng, PAIRS)
    local loss = play(centre - noise * SIGMA, starts) - play(centre + noise * SIGMA, starts)
    local weights = loss / (loss:norm() + 1e-6) / PAIRS
    local function weighted(directions) return sp.einsum(weights, directions, "pair, pair ... -> ...") end
    run.optimizer:step(run.net, noise:flatMap(weighted))
  end
end

local function newRun()
  local rng = sp.rng(7)
  local net = sp.State.zeros(LAYOUT):normal_(rng, 0, 0.1)
  return { net = net, rng = rng, optimizer = sp.optim.rmsprop { lr = 0.1, alpha = 0.9, centered = true } }
end

local function snapshot(run)
  return sp.flatten { net = run.net, optimizer = run.optimizer:state(), rng = run.rng:state() }
end

local function resume(path)
  local saved, run = sp.unflatten(sp.load(path)), newRun()
  run.net:copy_(saved.net)
  run.optimizer:load(saved.optimizer)
  run.rng:load(saved.rng)
  return run
end

local function score(name, run)
  local ticks = play(copies(run.net, TRIALS), drawStarts(sp.rng(0), TRIALS)):mean()
  print(("%-10s the pole stays up for %5.1f of %d ticks"):format(name, ticks, TICKS))
  return ticks
end

local run, path = newRun(), os.tmpname()
assert(score("untrained", run) < TICKS / 3, "there was nothing to learn")
trainHalf(run)
score("halfway", run)
local halfway = snapshot(run):clone()
halfway:save(path, { format = "safetensors" })
trainHalf(run)
assert(score("trained", run) > 0.95 * TICKS, "the net did not learn to balance")

local resumed = resume(path)
os.remove(path)
trainHalf(resumed)
score("resumed", resumed)
assert(snapshot(run) ~= halfway, "the second half changed nothing")
assert(snapshot(resumed) == snapshot(run), "the resumed run ended elsewhere")
print("The resumed run's net, optimizer and generator match the first run's, bit for bit.")
