-- Loads two checkpoints, blends them, runs them, converts the layout, casts, saves and reloads.
--
--   lua5.4 examples/demo.lua [MODEL [OTHER]]
--
-- With no argument it takes the two fine-tunes in checkpoints/, and scores them on held-out digits. A MODEL
-- alone is blended with a copy of itself whose small weights are zeroed.

local sp = require "statepack"

local SHOWN = 6
local PATTERNS = { [2] = "o i -> i o", [4] = "o i h w -> h w i o" }

local function say(step, format, ...) print(("%-10s " .. format):format(step, ...)) end

local function load(path)
  local state = sp.load(path)
  say("load", "%s: %d tensors, %d values", path, #state, state:nElement())
  return state
end

local function prune(state)
  say("prune", "a copy without the weights below 0.01, to blend with")
  return state:map(function(x)
    if not x:isFloat() then return x end
    x = x:to "f32"
    return sp.where(x:abs():lt(0.01), 0, x)
  end)
end

local nn = sp.nn

local function block(w, n, x)
  local function norm(part) return w:get("bn" .. n .. "." .. part) end
  x = nn.conv2d(x, w:get("conv" .. n .. ".weight"), { padding = 1 })
  return nn.batchNorm(x, norm "running_mean", norm "running_var", norm "weight", norm "bias"):relu()
end

-- The shipped net, and the share of the images whose digit it names. It is traced once, for all three models.
local accuracy = sp.compile(function(w, images, labels)
  local features = nn.maxPool2d(block(w, 2, block(w, 1, images)), 2):flatten(2)
  local scores = nn.linear(features, w:get "fc.weight", w:get "fc.bias")
  return (scores:argmax(2) - 1):eq(labels):to("f32"):mean()
end)

local function describe(tensor) return ("%s [%s]"):format(tensor:dtype(), table.concat(tensor:shape(), ",")) end

local function showLargest(before, after)
  local rows = {}
  for key, tensor in before:entries() do
    rows[#rows + 1] = { key = key, tensor = tensor, size = tensor:nElement(), place = #rows }
  end
  table.sort(rows, function(x, y) return x.size > y.size or x.size == y.size and x.place < y.place end)
  for i = 1, math.min(#rows, SHOWN) do
    local row = rows[i]
    print(
      ("  %-32s %-20s -> %s"):format(tostring(row.key), describe(row.tensor), describe(after:get(row.key)))
    )
  end
  if #rows > SHOWN then print(("  and %d more, none larger"):format(#rows - SHOWN)) end
end

local config = sp.config()
say("statepack", "%s, %s kernels, threads: %d", config.version, config.isa, config.threads)

local model, other = ...
local heldout
if not model then
  local shipped = arg[0]:gsub("[^/\\]*$", "") .. "checkpoints/"
  model, other = shipped .. "tuned-a.safetensors", shipped .. "tuned-b.safetensors"
  heldout = sp.load(shipped .. "heldout.safetensors")
end
local a = load(model)
local b = other and load(other) or prune(a)

-- The layouts are checked, then the whole model goes through one fused, parallel pass.
local soup = a:zipWith(b, function(x, y)
  if not x:isFloat() then return x end -- such as BatchNorm's counters
  return 0.5 * x:to "f32" + 0.5 * y:to "f32"
end)
say("blend", "half of each; integer entries stay those of the first")

if heldout then
  local function score(w) return 100 * accuracy(w, heldout:get "images", heldout:get "labels"):item() end
  say(
    "score",
    "%.1f%% and %.1f%% of held-out digits before the blend, %.1f%% after",
    score(a),
    score(b),
    score(soup)
  )
end

local moved = 0
local converted = soup:flatMap(function(x)
  local pattern = PATTERNS[x:nDimension()]
  if not pattern then return x end
  moved = moved + 1
  return sp.rearrange(x, pattern)
end)
say("rearrange", '%d tensors, by "%s" or "%s"', moved, PATTERNS[4], PATTERNS[2])

local result = converted:to "bf16"
say("cast", "floating entries to bf16")

local path = os.tmpname()
result:save(path, { format = "safetensors" })
local file = assert(io.open(path, "rb"))
say("save", "%d bytes of safetensors, in a temporary file", file:seek "end")
file:close()

local reloaded = sp.load(path)
os.remove(path)
assert(reloaded == result, "the file does not hold what was saved")
say("reload", "the same names, types, shapes and bits\n")
showLargest(a, reloaded)
