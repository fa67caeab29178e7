-- Fits a merge to data: each entry gets its own share of two fine-tunes' changes, and the shares learn by gradient,
-- through zipWith. Half of the held-out digits are for fitting, and the others for the score.
local sp = require "statepack"

local folder = arg[0]:gsub("[^/\\]*$", "") .. "checkpoints/"
local classify = dofile(folder .. "net.lua").classify
local function load(name) return (sp.load(folder .. name .. ".safetensors")) end

local base, a, b, data = load "base", load "tuned-a", load "tuned-b", load "heldout"
local images, classes = data:get("images"):chunk(2), (data:get "labels" + 1):chunk(2)

local function merge(shares)
  return sp.zipWith({ base, a, b }, function(x, y, z, name)
    if not shares:has(name) then return x:isFloat() and y:lerp(z, 0.5) or x end
    local share = shares:get(name):chunk(2)
    return x + share[1] * (y - x) + share[2] * (z - x)
  end)
end

local function loss(shares, half)
  return sp.nn.crossEntropy(classify(merge(shares), images[half]), classes[half])
end

-- BatchNorm's statistics get no shares, which could make a variance negative.
local shares = base:filter("^.*%.[wb]"):flatMap(function() return sp.full({ 2 }, 0.5) end)

local function report(name)
  local right = classify(merge(shares), images[2]):argmax(2):eq(classes[2]):mean()
  print(("%-7s loss %.3f, and %.1f%% of the other digits right"):format(name, loss(shares, 2), 100 * right))
  return loss(shares, 2)
end

local optimizer, gradient = sp.optim.adam { lr = 0.02 }, sp.grad(loss)
local learn = sp.compile(function() optimizer:step(shares, (gradient(shares, 1))) end)

local before = report "mean"
for _ = 1, 30 do
  learn()
end
assert(report "fitted" < before, "the fitted merge is no better than the mean")
for name, share in shares:entries() do
  print(("  %-13s %5.2f of a, %5.2f of b"):format(name, share[1], share[2]))
end
