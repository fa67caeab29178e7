-- A population of 8-16-4 nets, kept as one State with the individuals along the first dimension.
local sp = require "statepack"

local INPUTS, HIDDEN, ACTIONS = 8, 16, 4
local SURVIVORS = 8

local Brains = {}
Brains.__index = Brains

local activate = sp.kernel(function(x, bias) return (x + bias):tanh() end)

function Brains.new(count, seed)
  local rng = sp.rng(seed)
  local genes = sp.State.zeros {
    { "w1", { count, INPUTS, HIDDEN } },
    { "b1", { count, 1, HIDDEN } },
    { "w2", { count, HIDDEN, ACTIONS } },
    { "b2", { count, 1, ACTIONS } },
  }
  local brains = {
    rng = rng,
    genes = genes:normal_(rng, 0, 0.5),
    inputs = sp.zeros { count, 1, INPUTS },
    hidden = sp.zeros { count, 1, HIDDEN },
    scores = sp.zeros { count, 1, ACTIONS },
    choices = sp.zeros({ count, 1 }, "i64"),
  }
  for name, tensor in genes:entries() do
    brains[name] = tensor
  end
  return setmetatable(brains, Brains)
end

--- Reads everyone's senses from one flat list, and writes their actions to another. Makes no garbage.
function Brains:think(senses, actions)
  activate:into(self.hidden, self.hidden:matmul_(self.inputs:copy_(senses), self.w1), self.b1)
  self.choices:argmax_(self.scores:matmul_(self.hidden, self.w2):add_(self.b2), -1)
  self.choices:toList(actions)
end

--- `ranking` lists the individuals, best first. The best few survive as they are, and the others make way
--- for mutated children of good parents.
function Brains:evolve(ranking)
  local parents, strengths = {}, {}
  for i = 1, #ranking do
    local survives = i <= SURVIVORS
    parents[i] = ranking[survives and i or math.floor(self.rng:random() ^ 2 * #ranking / 8) + 1]
    strengths[i] = survives and 0 or 0.2 * self.rng:random() ^ 2
  end
  local chosen, strength = sp.vector(parents, "i64"), sp.fromList({ #ranking, 1, 1 }, strengths)
  self.genes:zipWith_(
    self.rng:normal(self.genes),
    function(genes, noise) return genes:take(1, chosen) + noise * strength end
  )
end

return Brains
