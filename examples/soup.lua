-- A model soup: the mean of two fine-tunes of one digit classifier, scored beside its parents.
-- The net runs here, on views and matmul. examples/checkpoints/train.py describes it.
local sp = require "statepack"

local folder = arg[0]:gsub("[^/\\]*$", "") .. "checkpoints/"
local function path(name) return folder .. name .. ".safetensors" end

-- A 3x3 convolution with padding 1: each pixel's neighbourhood becomes a row of one matrix.
local function convolve(x, weight)
  local n, channels, height, width = x:size(1), x:size(2), x:size(3), x:size(4)
  local padded = sp.zeros { n, channels, height + 2, width + 2 }
  padded:narrow(3, 2, height):narrow(4, 2, width):copy_(x)
  local patches = sp.rearrange(padded:unfold(3, 3, 1):unfold(4, 3, 1), "n c h w y x -> (n h w) (c y x)")
  local rows = patches:matmul(sp.rearrange(weight, "o c y x -> (c y x) o"))
  return sp.rearrange(rows, "(n h w) o -> n o h w", { h = height, w = width })
end

local function batchNorm(x, layer)
  local function perChannel(name) return sp.rearrange(layer[name], "c -> c 1 1") end
  local normal = (x - perChannel "running_mean") * (perChannel "running_var" + 1e-5):rsqrt()
  return normal * perChannel "weight" + perChannel "bias"
end

local function classify(state, images)
  local net = sp.unflatten(state)
  local x = batchNorm(convolve(images, net.conv1.weight), net.bn1):relu()
  x = batchNorm(convolve(x, net.conv2.weight), net.bn2):relu()
  x = sp.reduce(x, "n c (h 2) (w 2) -> n (c h w)", "max")
  local scores = x:matmul(net.fc.weight:transpose(1, 2)) + net.fc.bias
  return scores:argmax(2) - 1 -- The first score is the digit 0's.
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
