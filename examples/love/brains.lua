-- A population of 8-16-4 nets, kept as one State with the individuals along the first dimension.
local sp = require "statepack"

local INPUTS, HIDDEN, ACTIONS = 8, 16, 4
local SURVIVORS = 8

local Brains = {}
Brains.__index = Brains

local policy = sp.compile(function(genes, senses)
  local hidden = sp.nn.linear(senses, genes:get "w1", genes:get "b1"):tanh()
  return sp.nn.linear(hidden, genes:get "w2", genes:get "b2"):argmax(-1)
end)

function Brains.new(count, seed)
  local rng = sp.rng(seed)
  local genes = sp.State.zeros {
    { "w1", { count, HIDDEN, INPUTS } },
    { "b1", { count, HIDDEN } },
    { "w2", { count, ACTIONS, HIDDEN } },
    { "b2", { count, ACTIONS } },
  }
  local senses, choices = sp.zeros { count, INPUTS }, sp.zeros({ count }, "i64")
  return setmetatable(
    { rng = rng, genes = genes:normal_(rng, 0, 0.5), senses = senses, choices = choices },
    Brains
  )
end

--- Reads everyone's senses from one flat list, and writes their actions to another. Makes no garbage.
function Brains:think(senses, actions)
  policy:into(self.choices, self.genes, self.senses:copy_(senses)):toList(actions)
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
  local chosen, strength = sp.vector(parents, "i64"), sp.vector(strengths)
  self.genes:zipWith_(
    self.rng:normal(self.genes),
    function(genes, noise)
      return genes:take(1, chosen) + sp.einsum(noise, strength, "car ..., car -> car ...")
    end
  )
end

return Brains
