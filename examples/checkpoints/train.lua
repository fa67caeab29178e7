-- Trains the checkpoints in this folder: `make checkpoints`. net.lua has the net.
-- Usage: lua train.lua DIGITS.npz FOLDER
--
--   base.safetensors      the net after a short training on 150 images
--   tuned-a.safetensors   the base, trained further on one half of the other training images
--   tuned-b.safetensors   the base, trained further on the other half
--   heldout.safetensors   360 images that no training saw: `images`, f32 [360, 1, 8, 8], and `labels`,
--                         i64 [360], the digits 0 to 9
--
-- Each checkpoint's metadata holds its `accuracy` on the held-out images. The data is scikit-learn's copy of "Optical
-- Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (1998), from the UCI Machine Learning Repository.
local sp = require "statepack"

local net = dofile((arg[0]:gsub("[^/\\]*$", "net.lua")))
local digits, folder = sp.load(arg[1]), assert(arg[2], "usage: lua train.lua DIGITS.npz FOLDER")
local images, labels = (digits:get "images" / 16):to("f32"):unsqueeze(2), digits:get("labels"):to "i64"

local CREDIT =
  "Optical Recognition of Handwritten Digits, E. Alpaydin and C. Kaynak, UCI Machine Learning Repository"

local rng = sp.rng(2)
local function shuffled(indices) return indices:take(1, rng:uniform({ #indices }):argsort(1)) end

local gradient = sp.grad(function(parameters, statistics, batch)
  local scores = net.classify(parameters:append(statistics), images:take(1, batch), true)
  return sp.nn.crossEntropy(scores, labels:take(1, batch) + 1)
end)

--- A copy of `start`, trained further on these images.
local function trained(start, indices, epochs, lr)
  local state, optimizer = start:clone(), sp.optim.adamw { lr = lr }
  local parameters, statistics = state:filter "%.[wb]", state:drop "%.[wb]"
  local learn = sp.compile(
    function(batch) optimizer:step(parameters, (gradient(parameters, statistics, batch))) end
  )
  for _ = 1, epochs do
    for _, batch in ipairs(shuffled(indices):split(32)) do
      learn(batch)
    end
  end
  return state
end

local parts = shuffled(sp.arange(#labels, "i64") + 1):split { 360, 150, #labels - 510 }
local heldout = sp.State { images = images:take(1, parts[1]), labels = labels:take(1, parts[1]) }
heldout:save(folder .. "/heldout.safetensors", { metadata = { source = CREDIT } })

local function save(name, state)
  local guesses = net.classify(state, heldout:get "images"):argmax(2) - 1
  local accuracy = ("%.4f"):format(guesses:eq(heldout:get "labels"):mean())
  print(("%s: held-out accuracy %s"):format(name, accuracy))
  state:save(
    ("%s/%s.safetensors"):format(folder, name),
    { metadata = { format = "pt", accuracy = accuracy } }
  )
end

local base, halves = trained(sp.nn.init(net.layout, rng), parts[2], 8, 3e-3), parts[3]:chunk(2)
save("base", base)
save("tuned-a", trained(base, halves[1], 6, 2e-3))
save("tuned-b", trained(base, halves[2], 8, 2e-3))
