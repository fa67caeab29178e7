--- What only training needs: first values for parameters, and dropout.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local sp = require("statepack.core").public

local training = {}

---@param x statepack.Tensor
---@param p number
---@param rng statepack.Rng?
---@return statepack.Tensor
function training.dropout(x, p, rng)
  operands.shapeOf("x", x, 0)
  p = numeric.runTimeFraction("p", p)
  if p == 0 and rng == nil then return x:clone() end
  check.expect(check.typeOf(rng) == "Rng", "an Rng", rng)
  ---@cast rng -nil
  local scaled = x * (1 / (1 - p % 1)) -- Where nothing is kept, any finite scale will do.
  local function drop() return sp.where(rng:uniform(x, "f32"):ge(p), scaled, 0.0) end
  if internal.isTracing() then return drop() end
  -- Memory may run out after the draw, and a call that fails leaves the generator as it was.
  local before = rng:state() ---@type statepack.State?
  return check.finally(function()
    if before then rng:load(before) end
  end, function()
    local result = drop()
    before = nil
    return result
  end)
end

local function fanIn(weight) return weight:nElement() / math.max(weight:size(1), 1) end

local function isEmbedding(layer)
  layer = layer:lower():match "([^.]*)%.?$"
  return layer:find "emb" or layer == "wte" or layer == "wpe"
end

--- How PyTorch's modules start an entry: the bound of uniform values, or else "normal", "ones" or "zeros". The
--- other entries of its layer say what kind that is.
local function startOf(state, name, tensor)
  local layer, field = name:match "^(.-)([^.]*)$"
  local function sibling(other) return state:has(layer .. other) and state:get(layer .. other) or nil end
  local weight, suffix = sibling "weight", field:match "^weight_[ih]h(.*)" or field:match "^bias_[ih]h(.*)"
  local recurrent = suffix and sibling("weight_hh" .. suffix)
  if recurrent and recurrent:nDimension() > 0 then return 1 / math.sqrt(recurrent:size(-1)) end
  if tensor:nDimension() > 1 then
    if field == "in_proj_weight" then return math.sqrt(6 / (#tensor + fanIn(tensor))) end
    if tensor:nDimension() == 2 and field == "weight" and isEmbedding(layer) and not sibling "bias" then
      return "normal"
    end
    return 1 / math.sqrt(fanIn(tensor))
  end
  if field == "weight" or field == "running_var" then return "ones" end
  local ofAttention = layer:find "out_proj%.$" and state:has((layer:gsub("out_proj%.$", "in_proj_weight")))
  if field == "bias" and weight and weight:nDimension() > 1 and weight:nElement() > 0 and not ofAttention then
    return 1 / math.sqrt(fanIn(weight))
  end
  return "zeros"
end

---@param layout any
---@param rng statepack.Rng
---@return statepack.State
function training.init(layout, rng)
  check.expect(check.typeOf(rng) == "Rng", "an Rng", rng)
  local state = sp.State.zeros(layout)
  -- An empty draw refuses a type that has no draws, before the generator has moved.
  for _, tensor in state:entries() do
    if tensor:isFloat() then sp.zeros(0, tensor:dtype()):normal_(rng) end
  end
  for key, tensor in state:entries() do
    local start = tensor:isFloat() and tensor:nElement() > 0 and startOf(state, tostring(key), tensor)
    if start == "normal" then
      tensor:normal_(rng)
    elseif start == "ones" then
      tensor:fill_(1)
    elseif type(start) == "number" and start < math.huge then
      tensor:uniform_(rng, -start, start)
    end
  end
  return state
end

return training
