-- A model soup: the mean of two fine-tunes of one digit classifier, scored beside its parents.
-- examples/checkpoints/train.py describes the net.
local sp = require "statepack"

local folder = arg[0]:gsub("[^/\\]*$", "") .. "checkpoints/"
local function path(name) return folder .. name .. ".safetensors" end

local nn = sp.nn

local function block(x, conv, norm)
  x = nn.conv2d(x, conv.weight, { padding = 1 })
  return nn.batchNorm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias):relu()
end

local function classify(state, images)
  local net = sp.unflatten(state)
  local x = nn.maxPool2d(block(block(images, net.conv1, net.bn1), net.conv2, net.bn2), 2)
  return nn.linear(x:flatten(2), net.fc.weight, net.fc.bias):argmax(2) - 1 -- The first score is the digit 0's.
end

local data = sp.load(path "heldout")
local function score(name, state)
  local labels = data:get "labels"
  local accuracy = classify(state, data:get "images"):eq(labels):sum() / #labels
  print(("%-8s %.1f%% of %d held-out digits"):format(name, 100 * accuracy, #labels))
  return accuracy
end

local accuracy = {}
for _, name in ipairs { "base", "tuned-a", "tuned-b" } do
  local state, metadata = sp.load(path(name))
  accuracy[name] = score(name, state)
  assert(math.abs(accuracy[name] - tonumber(metadata.accuracy)) < 1e-3, "PyTorch scored it differently")
end

local soup = sp.merge.mean { path "tuned-a", path "tuned-b" }
assert(
  score("soup", soup) >= (accuracy["tuned-a"] + accuracy["tuned-b"]) / 2,
  "the soup is worse than its parents"
)
