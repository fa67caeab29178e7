-- A model soup: the mean of two fine-tunes of one digit classifier, scored beside its parents.
local sp = require "statepack"

local folder = arg[0]:gsub("[^/\\]*$", "") .. "checkpoints/"
local function path(name) return folder .. name .. ".safetensors" end

local classify = dofile(folder .. "net.lua").classify

local data = sp.load(path "heldout")
local function score(name, state)
  local labels = data:get "labels"
  local accuracy = classify(state, data:get "images"):argmax(2):eq(labels + 1):sum() / #labels
  print(("%-8s %.1f%% of %d held-out digits"):format(name, 100 * accuracy, #labels))
  return accuracy
end

local accuracy = {}
for _, name in ipairs { "base", "tuned-a", "tuned-b" } do
  local state, metadata = sp.load(path(name))
  accuracy[name] = score(name, state)
  assert(
    math.abs(accuracy[name] - tonumber(metadata.accuracy)) < 1e-3,
    "it scored differently when it was trained"
  )
end

local soup = sp.merge.mean { path "tuned-a", path "tuned-b" }
assert(
  score("soup", soup) >= (accuracy["tuned-a"] + accuracy["tuned-b"]) / 2,
  "the soup is worse than its parents"
)
