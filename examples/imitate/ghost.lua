-- A net that learns which key the player presses, from the last minute of play. It takes one step of training in
-- each frame, and none of these calls makes garbage.
local sp = require "statepack"

local nn = sp.nn

local SENSES, HIDDEN, MOVES, MEMORY, BATCH = 4, 32, 3, 3600, 64

local rng, optimizer = sp.rng(1), sp.optim.adam { lr = 5e-3 }
local weights = nn.init({
  ["hidden.weight"] = { HIDDEN, SENSES },
  ["hidden.bias"] = { HIDDEN },
  ["head.weight"] = { MOVES, HIDDEN },
  ["head.bias"] = { MOVES },
}, rng)

local function policy(w, senses)
  local hidden = nn.linear(senses, w:get "hidden.weight", w:get "hidden.bias"):tanh()
  return nn.linear(hidden, w:get "head.weight", w:get "head.bias")
end

local gradient = sp.grad(function(w, senses, moves) return nn.crossEntropy(policy(w, senses), moves) end)

local pastSenses, pastMoves, frames = sp.zeros { MEMORY, SENSES }, sp.ones({ MEMORY }, "i64"), 0

local learn = sp.compile(function(senses, place, filled)
  pastSenses:put_(1, place, senses)
  local batch = (rng:uniform({ BATCH }, "f64") * filled):to "i64" + 1
  local grads, loss = gradient(weights, pastSenses:take(1, batch), pastMoves:take(1, batch))
  optimizer:step(weights, grads:clipNorm_(1))
  return loss
end)

local choose = sp.compile(function(senses) return policy(weights, senses):argmax() end)

local senses, loss, choice = sp.zeros { SENSES }, sp.zeros({}, "f64"), sp.zeros({}, "i64")

local ghost = {}

--- Notes the player's move, learns a little, and returns the loss.
---@param seen number[]
---@param move integer From 1 to 3.
---@return number
function ghost.watch(seen, move)
  local place = frames % MEMORY + 1
  frames, pastMoves[place] = frames + 1, move
  return learn:into(loss, senses:copy_(seen), place, math.min(frames, MEMORY)):item()
end

--- What the player would do.
---@param seen number[]
---@return integer
function ghost.move(seen) return choose:into(choice, senses:copy_(seen)):item() end

return ghost
